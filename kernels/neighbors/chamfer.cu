// The chamfer loss of float32 clouds and its gradient, in so few launches that a small training step does not wait for
// the host. Sums are in float64 and in a fixed order. Constant: FEATURES, at most 4.
#include "common/block_sum.cuh"
#include "common/ptx.cuh"

constexpr int THREADS = 128, THREAD_ROWS = 2, BLOCK_ROWS = THREAD_ROWS * THREADS;
using Point = Pack<float, 4>;

struct Side {
  const float* points;  // [cloud][row][feature]
  const i64* lengths;   // of the clouds, or null
  i64* nearest;         // [cloud][row]: in the other side's cloud, or -1; null if this side's are not in the loss
  float* gradient;      // null if it is not wanted
  u32 rows, blocks;     // in a cloud

  DEVICE u32 length(u32 cloud) const { return lengths ? min(max(lengths[cloud], i64(0)), i64(rows)) : rows; }

  DEVICE Point point(u32 cloud, u32 row) const {
    Point point = {};
#pragma unroll
    for (int k = 0; k < FEATURES; ++k) point.at[k] = points[(i64(cloud) * rows + row) * FEATURES + k];
    return point;
  }
};

struct Chamfer {
  Side sides[2];
  double* block_sums;
  float* loss;  // or for the backward pass, its incoming gradient
  double factor;
  u32 clouds, takes_means;

  DEVICE double weight(int side, u32 cloud) const { return takes_means ? factor / max(sides[side].length(cloud), 1u) : factor; }
};

// A block owns some rows of one cloud, on one side.
struct Share {
  int side;
  u32 cloud, first_row;

  DEVICE Share(const Chamfer& job) : side(blockIdx.x >= job.clouds * job.sides[0].blocks) {
    const u32 block = blockIdx.x - side * job.clouds * job.sides[0].blocks, blocks = job.sides[side].blocks;
    cloud = block / blocks, first_row = block % blocks * BLOCK_ROWS;
  }
};

DEVICE float plain_square(const Point& a, const Point& b) {
  float square = 0;
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) square = fused(a.at[k] - b.at[k], a.at[k] - b.at[k], square);
  return square;
}

// As integers, squares keep their order and NaN comes last; and Hopper compares three integers in one instruction.
DEVICE float lesser_square(float a, float b) { return __uint_as_float(min(__float_as_uint(a), __float_as_uint(b))); }

// As in reference.cuh.
DEVICE double reference_square(const Point& a, const Point& b) {
  double square = 0;
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) {
    const double difference = __dsub_rn(a.at[k], b.at[k]);
    square = __dadd_rn(square, __dmul_rn(difference, difference));
  }
  return square;
}

struct Nearest {
  double square = infinity<double>();
  i64 row = -1;

  // By the reference, among every `step`-th row from `begin` whose plain square is within the limit.
  static DEVICE Nearest among(const Point& query, float limit, const Side& other, u32 cloud, u32 begin, u32 end, u32 step) {
    Nearest best;
#pragma unroll 4
    for (u32 row = begin; row < end; row += step) {
      const Point point = other.point(cloud, row);
      if (!(plain_square(query, point) <= limit)) continue;
      if (const double square = reference_square(query, point); square < best.square) best = {square, row};
    }
    return best;
  }

  DEVICE Nearest over_warp() const {
    Nearest best = *this;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const Nearest theirs = {__shfl_xor_sync(ALL_LANES, best.square, distance), __shfl_xor_sync(ALL_LANES, best.row, distance)};
      if (theirs.square < best.square || (theirs.square == best.square && theirs.row < best.row)) best = theirs;
    }
    return best;
  }
};

// One query's least plain square in any run of points, which run that is, and the least in any other.
struct RunMinima {
  static constexpr u32 LENGTH = 16;
  float least = infinity<float>(), second = infinity<float>();
  u32 first = 0;

  DEVICE void add(float square, u32 run_first) {
    second = fminf(second, fmaxf(square, least));
    first = square < least ? run_first : first;
    least = fminf(least, square);
  }

  // Takes the reference of every point whose plain square may be a tie with the least. Usually one run holds them all;
  // if not, the query's whole warp goes through the cloud again.
  DEVICE i64 nearest(const Point& query, const Side& other, u32 cloud) const {
    const float limit = __fmaf_ru(least, 1 + 0x1p-19f, 0x1p-110f);  // A plain square has six roundings, and may underflow.
    const u32 length = other.length(cloud);
    i64 found = Nearest::among(query, limit, other, cloud, first, min(first + LENGTH, length), 1).row;
    for (u32 lanes = __ballot_sync(ALL_LANES, second <= limit); lanes; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      Point its = {};
#pragma unroll
      for (int k = 0; k < FEATURES; ++k) its.at[k] = __shfl_sync(ALL_LANES, query.at[k], lane);
      const Nearest best = Nearest::among(its, __shfl_sync(ALL_LANES, limit, lane), other, cloud, lane_index(), length, WARP).over_warp();
      if (lane == lane_index()) found = best.row;
    }
    return found;
  }
};

// Compares every pair.
DEVICE void find_nearest(const Chamfer& job) {
  constexpr u32 STAGED = 8 * THREADS;
  __shared__ Point staged[STAGED];
  const Share share(job);
  const Side &own = job.sides[share.side], &other = job.sides[1 - share.side];
  const u32 length = own.length(share.cloud), points = other.length(share.cloud), first_row = share.first_row + threadIdx.x;
  if (!own.nearest || share.first_row >= length) return;
  Point queries[THREAD_ROWS];
  RunMinima minima[THREAD_ROWS];
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i) queries[i] = own.point(share.cloud, min(first_row + i * THREADS, length - 1));

  for (u32 first = 0; first < points; first += STAGED) {
    __syncthreads();  // The last points have been read.
#pragma unroll
    for (u32 place = threadIdx.x; place < STAGED; place += THREADS)
      staged[place] = first + place < points ? other.point(share.cloud, first + place) : Point{not_a_number()};
    __syncthreads();
    for (u32 run = 0; run < min(STAGED, points - first); run += RunMinima::LENGTH) {
      float least[THREAD_ROWS];
#pragma unroll
      for (float& square : least) square = infinity<float>();
#pragma unroll
      for (u32 j = 0; j < RunMinima::LENGTH; ++j) {
        const Point point = staged[run + j];
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; ++i) least[i] = lesser_square(least[i], plain_square(queries[i], point));
      }
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; ++i) minima[i].add(least[i], first + run);
    }
  }
#pragma unroll
  for (u32 i = 0, row = first_row; i < THREAD_ROWS; ++i, row += THREADS)
    if (const i64 found = minima[i].nearest(queries[i], other, share.cloud); row < length) own.nearest[i64(share.cloud) * own.rows + row] = found;
}

// A row that finds nothing in a cloud that has points is not finite, or they are not, and then neither is the loss.
DEVICE void sum_own_squares(const Chamfer& job) {
  const Share share(job);
  const Side &own = job.sides[share.side], &other = job.sides[1 - share.side];
  const u32 end = own.nearest && other.length(share.cloud) ? min(share.first_row + BLOCK_ROWS, own.length(share.cloud)) : 0;
  double sum = 0;
  for (u32 row = share.first_row + threadIdx.x; row < end; row += THREADS) {
    const i64 nearest = own.nearest[i64(share.cloud) * own.rows + row];
    sum += nearest < 0 ? not_a_number() : reference_square(own.point(share.cloud, row), other.point(share.cloud, nearest));
  }
  sum = sum_over_block<THREADS / WARP>(sum);
  if (threadIdx.x == 0) job.block_sums[blockIdx.x] = sum * job.weight(share.side, share.cloud);
}

extern "C" __global__ __launch_bounds__(THREADS) void sum_squares(const __grid_constant__ Chamfer job) { sum_own_squares(job); }

// A thread sums for the rows whose nearest it has found, so it need not wait for the others.
extern "C" __global__ __launch_bounds__(THREADS) void find_and_sum(const __grid_constant__ Chamfer job) {
  find_nearest(job);
  sum_own_squares(job);
}

// One block runs this.
extern "C" __global__ __launch_bounds__(THREADS) void sum_loss(const __grid_constant__ Chamfer job) {
  double sum = 0;
#pragma unroll 8
  for (u32 block = threadIdx.x; block < job.clouds * (job.sides[0].blocks + job.sides[1].blocks); block += THREADS)
    sum += job.block_sums[block];
  sum = sum_over_block<THREADS / WARP>(sum);
  if (threadIdx.x == 0) *job.loss = sum;
}

// Adds, to each of a warp's rows, its differences from the other side's rows that it is nearest to. The warp reads all
// of those rows' indices in order, which needs neither atomics nor a sort.
DEVICE void add_pulls(double (&sums)[THREAD_ROWS][FEATURES], const Point (&points)[THREAD_ROWS], u32 warp_row, const Side& other, u32 cloud) {
  constexpr int LOADS = 4;
  const u32 length = other.length(cloud);
  for (u32 first = lane_index(); first - lane_index() < length; first += LOADS * WARP) {
    u32 places[LOADS];
    Point theirs[LOADS];
#pragma unroll
    for (u32 load = 0, row = first; load < LOADS; ++load, row += WARP)
      places[load] = row < length ? u32(other.nearest[i64(cloud) * other.rows + row]) - warp_row : ~0u;
#pragma unroll
    for (int load = 0; load < LOADS; ++load)
      theirs[load] = places[load] < THREAD_ROWS * WARP ? other.point(cloud, first + load * WARP) : Point{};
#pragma unroll
    for (int load = 0; load < LOADS; ++load)
      for (u32 lanes = __ballot_sync(ALL_LANES, places[load] < THREAD_ROWS * WARP); lanes; lanes &= lanes - 1) {
        const u32 place = __shfl_sync(ALL_LANES, places[load], __ffs(lanes) - 1);
#pragma unroll
        for (int k = 0; k < FEATURES; ++k) {
          const float value = __shfl_sync(ALL_LANES, theirs[load].at[k], __ffs(lanes) - 1);
#pragma unroll
          for (int i = 0; i < THREAD_ROWS; ++i)
            if (place == i * WARP + lane_index()) sums[i][k] += double(points[i].at[k]) - value;
        }
      }
  }
}

extern "C" __global__ __launch_bounds__(THREADS, 4) void differentiate(const __grid_constant__ Chamfer job) {
  const Share share(job);
  const Side &own = job.sides[share.side], &other = job.sides[1 - share.side];
  const u32 cloud = share.cloud, warp_row = share.first_row + threadIdx.x / WARP * (THREAD_ROWS * WARP), length = own.length(cloud);
  if (!own.gradient || warp_row >= own.rows) return;
  Point points[THREAD_ROWS];
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i) points[i] = own.point(cloud, min(warp_row + i * WARP + lane_index(), own.rows - 1));
  double pulls[THREAD_ROWS][FEATURES] = {};
  if (other.nearest && warp_row < length) add_pulls(pulls, points, warp_row, other, cloud);

  const double own_weight = job.weight(share.side, cloud), other_weight = job.weight(1 - share.side, cloud);
#pragma unroll
  for (u32 i = 0, row = warp_row + lane_index(); i < THREAD_ROWS && row < own.rows; ++i, row += WARP) {
    const i64 index = i64(cloud) * own.rows + row, nearest = own.nearest && row < length ? own.nearest[index] : -1;
    const Point point = nearest < 0 ? Point{} : other.point(cloud, nearest);
#pragma unroll
    for (int k = 0; k < FEATURES; ++k) {
      const double sum = other_weight * pulls[i][k] + (nearest < 0 ? 0 : own_weight * (double(points[i].at[k]) - point.at[k]));
      own.gradient[index * FEATURES + k] = sum == 0 ? 0 : 2 * sum * *job.loss;
    }
  }
}

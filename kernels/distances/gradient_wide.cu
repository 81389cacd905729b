// The gradient for rows of any width. With w = g / distance and centred rows, a row's sum over its far pairs is
// x (sum of w) - sum of w y, and the second sum is a matrix product, which takes three fp16 products here. That
// cancels for a close pair, which is only marked, and then taken by the direct formula.
// Constants: VECTORS (that a thread has of each of its rows), and TENSOR_CORES, without which every pair is close.
#include "common/mma.cuh"
#include "distances/gradient.cuh"
#include "distances/split_rows.cuh"

static_assert(PANEL_ROWS == TILE_COLUMNS && (!TENSOR_CORES || sizeof(Real) + sizeof(Result) == 8), "a tile takes one panel of float32 rows");

// Sums go to float64 after so many tiles, so the error does not grow with the number of columns.
constexpr int PERIOD_TILES = 16;

// The v-th of a thread's vectors, among its row's.
DEVICE int vector_of(const Share& share, int v) { return (share.chunk * VECTORS + v) * QUAD + share.thread % QUAD; }

DEVICE void add_to_sums(const Gradient& job, const Share& share, int half, const Vector<Real> (&values)[VECTORS]) {
  if (!share.has_row(job, half)) return;
  Pack<double, WIDTH>* sums = reinterpret_cast<Pack<double, WIDTH>*>(share.sums(job, half));
  Pack<double, WIDTH> before[VECTORS];  // All are read first, so that their latencies overlap.
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) before[v] = vector_of(share, v) < job.pairs.vectors ? sums[vector_of(share, v)] : Pack<double, WIDTH>{};
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) before[v].at[k] += values[v].at[k];
    if (vector_of(share, v) < job.pairs.vectors) sums[vector_of(share, v)] = before[v];
  }
}

// Whether a pair adds nothing. A zero distance may have been rounded from wider rows, or be a square that underflowed.
DEVICE bool is_idle(Result g, Result distance) {
  return g == 0 || (!SQUARED && sizeof(Result) == sizeof(Real) && distance == 0);
}

// The direct formula for one of a quad's rows. next_column() lists its pairs, and then gives a negative number.
template <class Columns>
DEVICE void add_close_pairs(const Gradient& job, const Share& share, int half, Columns next_column) {
  i64 column = next_column();
  if (column < 0) return;
  const i64 row = share.row(job, half);
  const Vector<Real>* own = job.pairs.x.row(share.matrix, row);
  // Past a row's end its last vector is read again, and the sums are dropped.
  const auto place = [&](int v) { return min(vector_of(share, v), job.pairs.vectors - 1); };
  Vector<Real> x[VECTORS], sums[VECTORS] = {};
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) x[v] = own[place(v)];

  for (; column >= 0; column = next_column()) {
    const Result g = job.incoming_at(share.matrix, row, column), distance = job.distance_at(share.matrix, row, column);
    if (is_idle(g, distance)) continue;
    const Vector<Real>* other = job.pairs.y.row(share.matrix, column);
    const auto add = [&](auto slope) {
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const Vector<Real> y = other[place(v)];
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) sums[v].at[k] = fused(Real(g), Real(slope(x[v].at[k], y.at[k])), sums[v].at[k]);
      }
    };
    if (is_ordinary(distance)) {
      const Real factor = SQUARED ? 2 : reciprocal(Real(distance));
      add([&](Real a, Real b) { return (a - b) * factor; });
    } else if (const ExtremeSlope slope = ExtremeSlope::of(own->at, other->at, job.pairs.vectors * WIDTH); slope.factor != 0) {
      add(slope);
    }
  }
  add_to_sums(job, share, half, sums);
}

#if TENSOR_CORES
constexpr bool READS_AHEAD = __CUDA_ARCH__ == 900;  // Other cards would run out of registers.

struct Shared {
  Fragments panel[VECTORS * GROUP_FRAGMENTS];
  alignas(16) RowScale y_scales[2][PANEL_ROWS];  // of one tile, and the next
  alignas(8) u16 close[PERIOD_TILES][2][THREADS];  // a bit for each of a thread's columns
};

// The sums over far pairs, for a thread's two rows.
struct FarSums {
  Four of_y[2][VECTORS];  // of w y
  float of_weights[2];    // of w, times the row's own unit; each lane of a quad has a part
};

DEVICE void fetch_panel(const SplitRows& split, const Share& share, i64 tile, Shared& shared) {
  const i64 panel = share.matrix * split.panel_count + tile;
  const Fragments* from = split.panels + (panel * split.groups + share.chunk * VECTORS) * GROUP_FRAGMENTS;
#pragma unroll
  for (int first = 0; first < VECTORS * GROUP_FRAGMENTS; first += THREADS)
    copy_async_16(shared_address(shared.panel + first + threadIdx.x), from + first + threadIdx.x);
}

DEVICE void fetch_scales(const SplitRows& split, const Share& share, i64 tile, Shared& shared) {
  const RowScale* from = split.y_scales + (share.matrix * split.panel_count + tile) * PANEL_ROWS;
  if (threadIdx.x < PANEL_ROWS / 2) copy_async_16(shared_address(shared.y_scales[tile % 2] + 2 * threadIdx.x), from + 2 * threadIdx.x);
}

// Turns one row's g into w times each column's unit, with zeros for close pairs. Returns those pairs' bits.
DEVICE u32 weigh(float (&g)[LANE_COLUMNS], const float (&distances)[LANE_COLUMNS], RowScale own, const RowScale* y_scales, float& of_weights) {
  u32 close = 0;
  float sum = 0;
#pragma unroll
  for (int c = 0; c < LANE_COLUMNS; ++c) {
    const RowScale other = y_scales[column_in_tile(threadIdx.x % QUAD, c)];
    const float reach = own.threshold + other.threshold, distance = distances[c];
    const bool is_far = distance > (SQUARED ? reach * reach : reach) && distance < 0x1p100f;
    close |= u32(!is_far && !is_idle(g[c], distance)) << c;
    // A far pair's distance is not far below either unit, so no product here leaves the range that g is in.
    const float far_g = is_far ? g[c] : 0, factor = SQUARED ? 2 : is_far ? reciprocal(distance) : 0;
    sum = fused(far_g, factor * own.unit, sum);
    g[c] = far_g * (factor * other.unit);
  }
  of_weights += sum;
  return close;
}

// The power of two that brings the greatest of a row's weights in this tile to just under 2^15.
DEVICE float scale_for(const float (&weights)[LANE_COLUMNS]) {
  float greatest = 0x1p-98f;
#pragma unroll
  for (int c = 0; c < LANE_COLUMNS; ++c) greatest = fmaxf(greatest, fabsf(weights[c]));
#pragma unroll
  for (int distance = 1; distance < QUAD; distance *= 2) greatest = fmaxf(greatest, __shfl_xor_sync(ALL_LANES, greatest, distance));
  return __uint_as_float(((2 * 127u + 14) << 23) - (__float_as_uint(greatest) & 0x7F800000));
}

// A thread's weights in a tile, as `mma` takes them.
struct SplitWeights {
  u32 high[PANEL_STEPS][4], low[PANEL_STEPS][4];
  float unscale[2];

  DEVICE void take(const float (&weights)[LANE_COLUMNS], int half) {
    const float scale = scale_for(weights);
    unscale[half] = reciprocal_of_power(scale) / (1 << PANEL_EXPONENT);
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 2)
      split_in_two(weights[c] * scale, weights[c + 1] * scale, high[c / 4][c % 4 + half], low[c / 4][c % 4 + half]);
  }
};

// `vectors` is the length of a row from the start of the block's chunk.
DEVICE void multiply_tile(const SplitWeights& weights, const Fragments* panel, int vectors, FarSums& far) {
  const auto& [high, low, unscale] = weights;
#pragma unroll
  for (int eight = 0; eight < 2 * VECTORS; ++eight) {
    if (eight % 4 == 0 && 2 * eight >= vectors) break;  // This also keeps the compiler from starting all chains at once.
    // The large products have a short chain to themselves, as each step of one is truncated.
    float large[2][2] = {}, small[2][2] = {};
#pragma unroll
    for (int step = 0; step < PANEL_STEPS; ++step) {
      const Fragments y = panel[(eight * PANEL_STEPS + step) * WARP + lane_index()];
      mma_16x8(small[0], small[1], low[step], y.at);
      mma_16x8(large[0], large[1], high[step], y.at);
      mma_16x8(small[0], small[1], high[step], y.at + 2);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        float& sum = far.of_y[half][eight / 2].at[eight % 2 * 2 + k];
        sum = fused(large[half][k] + small[half][k], unscale[half], sum);
      }
  }
}

// Sums over the far pairs of some tiles, and marks the close ones.
DEVICE FarSums sum_far_pairs(const Gradient& job, const SplitRows& split, const Share& share, i64 first_tile, int tiles, Shared& shared) {
  const RowScale* x_scales = split.x_scales + share.matrix * job.pairs.x.count;
  const RowScale own[2] = {x_scales[share.row(job, 0)], x_scales[share.row(job, 1)]};
  TileValues g, distances;
  const auto read_pairs = [&](i64 tile) {
    const Share now = Share::of(job);
    job.distances.read_tile(now.matrix, now.rows(job), tile, job.pairs.y.count, distances);
    job.read_incoming(now.matrix, now.rows(job), tile, g);
  };
  fetch_scales(split, share, first_tile, shared);
  if (READS_AHEAD) read_pairs(first_tile);
  wait_for_all_copies();

  // A tile's panel arrives while its pairs are weighed, and the next tile's pairs while it is multiplied.
  FarSums far = {};
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    __syncthreads();  // All have finished with the last panel, and with the last period's marks.
    fetch_panel(split, share, first_tile + tile, shared);
    if (!READS_AHEAD) read_pairs(first_tile + tile);
    if (tile + 1 < tiles) fetch_scales(split, share, first_tile + tile + 1, shared);
    SplitWeights weights;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowScale* y_scales = shared.y_scales[(first_tile + tile) % 2];
      shared.close[tile][half][threadIdx.x] = weigh(g[half], distances[half], own[half], y_scales, far.of_weights[half]);
      weights.take(g[half], half);
    }
    wait_for_all_copies();
    if (READS_AHEAD && tile + 1 < tiles) read_pairs(first_tile + tile + 1);
    __syncthreads();
    multiply_tile(weights, shared.panel, job.pairs.vectors - share.chunk * VECTORS * QUAD, far);
  }
  return far;
}

DEVICE void add_far_sums(const Gradient& job, const SplitRows& split, const Share& share, FarSums& far) {
  const Four* centre = reinterpret_cast<const Four*>(split.centres + share.matrix * split.groups * GROUP_FEATURES);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float of_weights = sum_over_lanes(far.of_weights[half], QUAD);
    const float unit = split.x_scales[share.matrix * job.pairs.x.count + share.row(job, half)].unit;
    if (unit == 0) continue;
    const Four* x = job.pairs.x.row(share.matrix, share.row(job, half));
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const int place = min(vector_of(share, v), job.pairs.vectors - 1);
      const Four values = x[place], middle = centre[place];
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) {
        float& sum = far.of_y[half][v].at[k];
        sum = fused((values.at[k] - middle.at[k]) * reciprocal_of_power(unit), of_weights, -sum);
      }
    }
    add_to_sums(job, share, half, far.of_y[half]);
  }
}

// Lists the columns that a quad has marked for one of its rows.
struct MarkedColumns {
  const Shared& shared;
  i64 first_tile;
  int tiles, half, tile = -1;
  u64 left = 0;

  DEVICE i64 operator()() {
    while (!left) {
      if (++tile >= tiles) return -1;
      left = *reinterpret_cast<const u64*>(&shared.close[tile][half][threadIdx.x / QUAD * QUAD]);
    }
    const int bit = __ffsll(left) - 1;
    left &= left - 1;
    return (first_tile + tile) * TILE_COLUMNS + column_in_tile(bit / LANE_COLUMNS, bit % LANE_COLUMNS);
  }
};
#endif

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void gradient_wide(const __grid_constant__ Gradient job,
                                                                        const __grid_constant__ SplitRows split) {
  const Share share = Share::of(job);
  for (i64 first_tile = share.first_tile; first_tile < share.end_tile; first_tile += PERIOD_TILES) {
    const int tiles = min(share.end_tile - first_tile, i64(PERIOD_TILES));
#if TENSOR_CORES
    __shared__ Shared shared;
    FarSums far = sum_far_pairs(job, split, Share::of(job), first_tile, tiles, shared);
    add_far_sums(job, split, Share::of(job), far);
    __syncwarp();  // A quad reads all its lanes' marks.
#pragma unroll 1
    for (int half = 0; half < 2; ++half) add_close_pairs(job, Share::of(job), half, MarkedColumns{shared, first_tile, tiles, half});
#else
    const i64 end = min((first_tile + tiles) * TILE_COLUMNS, job.pairs.y.count);
#pragma unroll 1
    for (int half = 0; half < 2; ++half)
      add_close_pairs(job, Share::of(job), half, [end, column = first_tile * TILE_COLUMNS]() mutable { return column < end ? column++ : -1; });
#endif
  }
}

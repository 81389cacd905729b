// Looks at the points before a search: whether they are clustered, and which rows repeat others.
#include "neighbors/groups.cuh"
#include "neighbors/stored.cuh"

constexpr int ROW_LANES = 8;  // that read one row

DEVICE i64 own_row() { return (blockIdx.x * i64(blockDim.x) + threadIdx.x) / ROW_LANES; }
DEVICE bool leads_row() { return threadIdx.x % ROW_LANES == 0; }

// Adding zero gives both zeros one sign.
DEVICE u64 word_of(Vector<double> values, int half) { return __double_as_longlong(values.at[half] + 0.0); }
DEVICE u64 word_of(Vector<float> values, int half) {
  return u64(__float_as_uint(values.at[2 * half] + 0.f)) << 32 | __float_as_uint(values.at[2 * half + 1] + 0.f);
}

// Equal rows have equal hashes. Whole warps call this.
DEVICE u64 hash_of(StoredRow row, int vectors) {
  u64 hash = 0;
#pragma unroll 4
  for (int vector = threadIdx.x % ROW_LANES; vector < vectors; vector += ROW_LANES) {
    const Vector<Real> values = row[vector];
    u64 mixed = vector + 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mixed = (mixed * 0x9E3779B97F4A7C15u ^ word_of(values, half)) * 0xD6E8FEB86659FD93u;
      mixed ^= mixed >> 32;
    }
    hash += mixed * 0xD6E8FEB86659FD93u;
  }
  return sum_over_lanes(hash, ROW_LANES);
}

// Totals over the sample. They are zeros to begin with.
struct Tally {
  u32 near, far;  // points within twice the distance of a query's nearest, and beyond sixteen times that
  u32 repeats;    // rows whose hash has been seen before
};

struct Surveying {
  SearchPairs pairs;
  Groups groups;
  StridePermutation queries;
  Tally* tally;
  u32* seen;  // a table of hashes, of zeros to begin with
  u32 compared, hashed;  // points, of which there are no more
};

constexpr int SURVEY_THREADS = 1024, MOST_COMPARED = 2048, SEEN_HASHES = 1 << 14;

// A block compares one query with a sample of the points, and hashes its share of a larger sample.
extern "C" __global__ __launch_bounds__(SURVEY_THREADS, 1) void survey(const __grid_constant__ Surveying job) {
  __shared__ Real squares[MOST_COMPARED];
  __shared__ Real least_of_warps[WARP];
  const auto point = [&](u32 number) { return job.pairs.point(job.groups.point(job.groups.lone.order.at(number))); };

  for (u32 first = 0; first < job.hashed; first += gridDim.x * (SURVEY_THREADS / ROW_LANES)) {
    const u32 number = first + threadIdx.x / ROW_LANES * gridDim.x + blockIdx.x;
    const u64 hash = hash_of(point(number), number < job.hashed ? job.pairs.vectors : 0);
    const u32 mark = hash >> 32 | 1;
    if (number < job.hashed && leads_row() && atomicExch(job.seen + (hash >> 18) % SEEN_HASHES, mark) == mark)
      atomicAdd(&job.tally->repeats, 1);
  }

  const Vector<Real>* query = job.pairs.x.row(0, job.queries.at(job.queries.count - 1 + blockIdx.x * 61));
  Real least = infinity<Real>();  // Copies of the query do not count.
#pragma unroll 2
  for (u32 first = 0; first < job.compared; first += SURVEY_THREADS / ROW_LANES) {
    const u32 number = first + threadIdx.x / ROW_LANES;
    const StoredRow row = point(number);
    Real square = 0;
#pragma unroll 4
    for (int vector = threadIdx.x % ROW_LANES; vector < job.pairs.vectors; vector += ROW_LANES) {
      const Vector<Real> x = query[vector], y = row[vector];
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) square = fused(x.at[k] - y.at[k], x.at[k] - y.at[k], square);
    }
    square = sum_over_lanes(square, ROW_LANES);
    if (leads_row()) squares[number] = square;
    if (square > 0) least = fmin(least, square);
  }
  const auto least_over_lanes = [](Real value) {
    for (int distance = WARP / 2; distance; distance /= 2) value = fmin(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
  };
  least = least_over_lanes(least);
  if (lane_index() == 0) least_of_warps[threadIdx.x / WARP] = least;
  __syncthreads();
  if (threadIdx.x >= WARP) return;

  least = least_over_lanes(least_of_warps[lane_index()]);
  u32 near = 0, far = 0;
  for (u32 number = lane_index(); number < job.compared; number += WARP)
    near += squares[number] <= 4 * least, far += squares[number] > 256 * least;
  near = __reduce_add_sync(ALL_LANES, near), far = __reduce_add_sync(ALL_LANES, far);
  if (lane_index() == 0) atomicAdd(&job.tally->near, near), atomicAdd(&job.tally->far, far);
}

// Gives each row its copy number: how many equal rows come before it, or else 0.
struct Numbering {
  Rows<Stored> rows;
  Groups groups;
  u64* keys;      // 33 bits of hash and 31 of row, which the host sorts after `hash_rows`
  u32* numbers;   // by row; zeros to begin with
  u32* clashes;   // whether the keys from this one on have its hash and yet other values; zeros to begin with
  u32* greatest;  // number; likewise
  int vectors;

  static constexpr u64 ROW_BITS = 0x7FFFFFFF;
};

extern "C" __global__ __launch_bounds__(256) void hash_rows(const __grid_constant__ Numbering job) {
  const bool exists = own_row() < job.groups.lone.points;
  const u32 row = job.groups.point(exists ? own_row() : 0);
  const u64 hash = hash_of({job.rows, row}, job.vectors);
  if (exists && leads_row()) job.keys[own_row()] = hash & ~job.ROW_BITS | row;
}

// Compares each row with the first that has its hash.
extern "C" __global__ __launch_bounds__(256) void compare_rows(const __grid_constant__ Numbering job) {
  const i64 own = own_row();
  if (own == 0 || own >= job.groups.lone.points) return;
  const u64 hash = job.keys[own] & ~job.ROW_BITS;
  u32 number = 0, step = 1;
  const auto is_alike = [&](u64 back) { return back <= own && job.keys[own - back] >= hash; };
  for (; is_alike(u64(number) + step); step *= 2) number += step;
  while (step /= 2) number += is_alike(u64(number) + step) ? step : 0;
  if (!number) return;

  const u32 row = job.keys[own] & job.ROW_BITS;
  const StoredRow x(job.rows, row), y(job.rows, job.keys[own - number] & job.ROW_BITS);
  bool differs = false;
  for (int vector = threadIdx.x % ROW_LANES; vector < job.vectors; vector += ROW_LANES) {
    const Vector<Real> mine = x[vector], theirs = y[vector];
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) differs |= mine.at[k] != theirs.at[k];
  }
  if (differs) job.clashes[own - number] = 1;
  if (leads_row()) job.numbers[row] = number;
}

extern "C" __global__ __launch_bounds__(256) void undo_clashes(const __grid_constant__ Numbering job) {
  const u32 own = blockIdx.x * blockDim.x + threadIdx.x;
  u32 number = 0;
  if (own && own < job.groups.lone.points && (job.keys[own] ^ job.keys[own - 1]) <= job.ROW_BITS) {
    u32& stored = job.numbers[job.keys[own] & job.ROW_BITS];
    stored = number = job.clashes[own - stored] ? 0 : stored;
  }
  number = __reduce_max_sync(ALL_LANES, number);
  if (lane_index() == 0 && number > *job.greatest) atomicMax(job.greatest, number);
}

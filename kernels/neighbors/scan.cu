// The direct route: the direct formula in float32 on every pair, and the reference for those that come
// within a query's bound so far. It has no list to overflow, so it also takes what the sweeps leave over.
//
// A block takes 32 queries through a share of the points. A warp owns eight of them, and a lane four points
// of each tile. CHUNK_FEATURES is the features in a chunk: a whole row, or 32.
#include "common/ptx.cuh"
#include "common/team.cuh"
#include "neighbors/goals.cuh"
#include "neighbors/threshold.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int WARP_QUERIES = 8, QUERIES = WARPS * WARP_QUERIES, LANE_POINTS = TILE / WARP;
constexpr int VECTORS = (CHUNK_FEATURES + 3) / 4, STAGE_TILES = 8 / VECTORS;
constexpr float UNDERFLOW = 0x1p-110f;  // more than all that a sum can lose by it
constexpr int SAMPLE_PARTS = 32;         // One such part of a share sets the first bounds.
static_assert(VECTORS * STAGE_TILES == 8, "a thread stages eight vectors");

struct Scan {
  Search search;
  FallbackQueries fallback;
  StridePermutation tile_order;  // Points are often sorted, and coming steadily closer they would all be candidates.
  double growth;       // at least the factor by which rounding can raise a sum
  i64 most_shares;     // in all

  DEVICE u32 queries() const { return fallback.queries ? *fallback.count : search.pairs.x.count; }
  DEVICE u32 query(u32 position) const { return fallback.queries ? fallback.queries[position].index : position; }

  // Few queries share out the points, so that they still fill the card.
  DEVICE u32 shares() const {
    const u32 groups = max(ceil_div(queries(), u32(QUERIES)), 1u);
    return max(1u, min(u32(most_shares) / groups, tile_order.count / STAGE_TILES));
  }
};

struct Shared {
  // The padding spreads the vectors that eight lanes store together over the banks.
  Vector<float> y[VECTORS][STAGE_TILES * TILE + STAGE_TILES], x[QUERIES][VECTORS];
  alignas(16) float limits[QUERIES];
  double margins[QUERIES];
  u32 queries[QUERIES];
  CandidateQueue queues[QUERIES];
};

using Sums = float[WARP_QUERIES][LANE_POINTS];

DEVICE float least_of(const float (&sums)[LANE_POINTS]) { return fminf(least_of(sums[0], sums[1], sums[2]), sums[3]); }

// Four features of a row. float64 is taken from an origin nearby and clamped, which can only bring rows closer.
DEVICE Vector<float> narrowed(const Vector<Real>* row, const Vector<Real>* origin, int vector, int vectors) {
  Vector<float> values = {};
#pragma unroll
  for (int part = 0, at = vector * sizeof(Real) / 4; part < sizeof(Real) / 4; ++part, ++at) {
    if (at >= vectors) break;
    const Vector<Real> given = row[at];
#pragma unroll
    for (int k = 0; k < 16 / sizeof(Real); ++k)
      values.at[2 * part + k] =
          sizeof(Real) == 4 ? given.at[k] : fminf(fmaxf(float(given.at[k] - origin[at].at[k]), -0x1p126f), 0x1p126f);
  }
  return values;
}

struct Scanner {
  const Scan& job;
  const Goal& goal;
  Shared& shared;
  u32 first_position, share, shares;
  int live;  // of the warp's queries
  const Vector<Real>* origin;
  // Copies from shared memory. They are read again after taking candidates, which needs their registers.
  Pack<float, WARP_QUERIES> limits;
  Vector<float> short_queries[WARP_QUERIES];

  DEVICE int first_slot() const { return threadIdx.x / WARP * WARP_QUERIES; }
  DEVICE i64 list(int slot) const { return i64(first_position + slot) * shares + share; }

  // The greatest sum that a point can have if its reference is at most `square`.
  DEVICE float limit_of(double square, int slot) const {
    if (sizeof(Real) == 8) {
      const double distance = add_up(__dsqrt_ru(square), shared.margins[slot]);
      square = multiply_up(distance, distance);
    }
    return __double2float_ru(__fma_ru(square, job.growth, UNDERFLOW));
  }

  // Narrowing moves a query, and a point near it, by 2^-24 of their distances from the origin.
  DEVICE double margin_of(u32 query) const {
    const Real* row = job.search.pairs.x.row(0, query)->at;
    double norm = 0;
    for (i64 k = lane_index(); k < 2 * i64(job.search.pairs.vectors); k += WARP) {
      const double offset = row[k] - (&origin->at[0])[k];
      norm = fused(offset, offset, norm);
    }
    return __fma_ru(__dsqrt_ru(sum_over_lanes(norm, WARP)), 0x1.1p-23, 0x1p-130);
  }

  DEVICE void open() {
#pragma unroll 1
    for (int q = 0, slot = first_slot(); q < WARP_QUERIES; ++q, ++slot) {
      const u32 position = first_position + (q < live ? slot : 0), query = job.query(position);
      const double margin = sizeof(Real) == 8 ? margin_of(query) : 0;
      if (q < live) goal.open(list(slot));
      if (lane_index()) continue;
      shared.queries[slot] = query, shared.margins[slot] = margin, shared.queues[slot].length = 0;
      const double square = job.fallback.queries ? job.fallback.queries[position].square : infinity<double>();
      shared.limits[slot] = q < live ? limit_of(fmin(square, goal.first_bound()), slot) : -1;
    }
  }

  DEVICE u32 next_tile(u32 tile) const {
    tile += job.tile_order.stride;
    return min(tile, tile - job.tile_order.count);
  }

  DEVICE void stage_queries(int chunk) {
    const RowPairs<Real>& pairs = job.search.pairs;
    for (int i = threadIdx.x; i < QUERIES * VECTORS; i += THREADS)
      shared.x[i / VECTORS][i % VECTORS] =
          narrowed(pairs.x.row(0, shared.queries[i / VECTORS]), origin, chunk + i % VECTORS, pairs.vectors);
  }

  DEVICE void stage_points(u32 tile, int chunk) {
    const RowPairs<Real>& pairs = job.search.pairs;
    const int vector = threadIdx.x % VECTORS;
#pragma unroll
    for (int t = 0; t < STAGE_TILES; ++t, tile = next_tile(tile))
#pragma unroll
      for (int part = 0; part < VECTORS; ++part) {
        const int in_tile = (part * THREADS + threadIdx.x) / VECTORS;
        const Vector<Real>* row = pairs.y.row(0, min(tile * TILE + in_tile, u32(pairs.y.count) - 1));
        shared.y[vector][t * TILE + in_tile] = narrowed(row, origin, chunk + vector, pairs.vectors);
      }
  }

  DEVICE void read_copies() {
    limits = *reinterpret_cast<const Pack<float, WARP_QUERIES>*>(shared.limits + first_slot());
#pragma unroll
    for (int q = 0; q < WARP_QUERIES; ++q) short_queries[q] = shared.x[first_slot() + q][0];
  }

  DEVICE void add_chunk(Sums& sums, int staged_tile) const {
#pragma unroll 1
    for (int vector = 0; vector < VECTORS; ++vector) {
      Vector<float> y[LANE_POINTS];
#pragma unroll
      for (int p = 0; p < LANE_POINTS; ++p) y[p] = shared.y[vector][staged_tile * TILE + p * WARP + lane_index()];
#pragma unroll
      for (int q = 0; q < WARP_QUERIES; ++q) {
        const Vector<float> x = VECTORS == 1 ? short_queries[q] : shared.x[first_slot() + q][vector];
#pragma unroll
        for (int k = 0; k < (CHUNK_FEATURES < 4 ? CHUNK_FEATURES : 4); ++k)
#pragma unroll
          for (int p = 0; p < LANE_POINTS; ++p) {
            const float difference = x.at[k] - y[p].at[k];
            sums[q][p] = fused(difference, difference, sums[q][p]);
          }
      }
    }
  }

  DEVICE void drain(int slot) {
    if (!shared.queues[slot].drain(job.search, goal, shared.queries[slot], list(slot))) return;
    if (lane_index() == 0) shared.limits[slot] = fminf(shared.limits[slot], limit_of(goal.bound(list(slot)), slot));
    __syncwarp();
  }

  DEVICE void take_candidates(const Sums& sums, u32 tile) {
    if (VECTORS > 1) read_copies();
    bool any = false;
#pragma unroll
    for (int q = 0; q < WARP_QUERIES; ++q)
      any |= least_of(sums[q]) <= limits.at[q];
    if (!__any_sync(ALL_LANES, any)) return;

    u32 mine = 0;
#pragma unroll
    for (int i = 0; i < WARP; ++i)
      if (sums[i / LANE_POINTS][i % LANE_POINTS] <= limits.at[i / LANE_POINTS]) mine |= 1u << i;
    for (u32 left = __reduce_or_sync(ALL_LANES, mine); left; left &= left - 1) {
      const int i = __ffs(left) - 1, slot = first_slot() + i / LANE_POINTS;
      const u32 point = tile * TILE + i % LANE_POINTS * WARP + lane_index();
      if (shared.queues[slot].push(mine >> i & 1 && job.search.admits(shared.queries[slot], point), point)) drain(slot);
    }
    read_copies();
  }

  // Calls visit(sums, tile) for the tiles from place `begin` in their order up to `end`.
  template <class Visitor>
  DEVICE void for_each_tile(u32 begin, u32 end, Visitor visit) {
    const int row_vectors = STAGE_TILES > 1 ? VECTORS : ceil_div(job.search.pairs.vectors, int(sizeof(Real) / 4));
    u32 tile = job.tile_order.at(begin);
    for (u32 turn = begin; turn < end; turn += STAGE_TILES) {
      Sums sums = {};
#pragma unroll 1
      for (int chunk = 0; chunk < row_vectors; chunk += VECTORS) {
        __syncthreads();  // The last stage has been read, and the queries are known.
        stage_points(tile, chunk);
        if (turn == begin || row_vectors > VECTORS) stage_queries(chunk);
        __syncthreads();
        if (STAGE_TILES == 1 && live > 0) add_chunk(sums, 0);
      }
      if (live <= 0) {  // Such a warp only helps to stage.
        for (int t = 0; t < STAGE_TILES; ++t) tile = next_tile(tile);
        continue;
      }
      read_copies();
      const int tiles = min(end - turn, STAGE_TILES);
#pragma unroll 1
      for (int t = 0; t < tiles; ++t, tile = next_tile(tile)) {
        Sums of_short_rows = {};
        if (STAGE_TILES > 1) add_chunk(of_short_rows, t);
        visit(STAGE_TILES > 1 ? of_short_rows : sums, tile);
      }
    }
  }

  // Each lane's least sum is that of a point of its own, so the rank-th least bounds the neighbours.
  DEVICE void limit_by_sample(u32 begin, u32 end, int rank) {
    float minima[WARP_QUERIES];
    for (float& least : minima) least = infinity<float>();
    for_each_tile(begin, end, [&](const Sums& sums, u32 tile) {
      if (tile >= job.search.pairs.y.count / TILE) return;  // A short tile repeats its last point.
#pragma unroll
      for (int q = 0; q < WARP_QUERIES; ++q) minima[q] = fminf(minima[q], least_of(sums[q]));
    });
    float own = 0;
#pragma unroll
    for (int q = 0; q < WARP_QUERIES; ++q) {
      int at_most_mine = 0;
#pragma unroll 8
      for (int lane = 0; lane < WARP; ++lane) at_most_mine += __shfl_sync(ALL_LANES, minima[q], lane) <= minima[q];
      const u32 bits = __reduce_min_sync(ALL_LANES, at_most_mine >= rank ? __float_as_uint(minima[q]) : ~0u);
      if (lane_index() == q) own = __uint_as_float(bits);
    }
    // A sum bounds its reference just as a reference bounds its sum.
    const int slot = first_slot() + lane_index();
    if (lane_index() < live) shared.limits[slot] = limit_of(limit_of(add_up(own, UNDERFLOW), slot), slot);
    __syncwarp();
  }

  DEVICE void run() {
    const u32 tiles = job.tile_order.count, begin = u64(share) * tiles / shares, end = u64(share + 1) * tiles / shares;
    open();
    const int rank = goal.most_kept() + (job.search.own_point >= 0);
    if (rank <= WARP && !job.fallback.queries)
      limit_by_sample(begin, min(end, begin + max((end - begin) / SAMPLE_PARTS, u32(STAGE_TILES))), rank);
    for_each_tile(begin, end, [&](const Sums& sums, u32 tile) { take_candidates(sums, tile); });
#pragma unroll 1
    for (int q = 0; q < live; ++q) drain(first_slot() + q);
  }
};

extern "C" __global__ __launch_bounds__(THREADS, 4) void scan(const __grid_constant__ Scan job,
                                                              const __grid_constant__ Goal goal) {
  __shared__ Shared shared;
  if (job.search.status->refused) return;
  const u32 queries = job.queries(), groups = ceil_div(queries, u32(QUERIES)), shares = job.shares();
  if (blockIdx.x + threadIdx.x == 0) job.search.status->rejected += queries;
  for (u32 item = blockIdx.x; item < groups * shares; item += gridDim.x) {
    const u32 first = item % groups * QUERIES;
    const int live = min(int(queries - first) - int(threadIdx.x / WARP * WARP_QUERIES), WARP_QUERIES);
    Scanner{job, goal, shared, first, item / groups, shares, live, job.search.pairs.x.row(0, job.query(first))}.run();
  }
}

// Merges each query's lists into its first, and reports that. A warp owns a query, and a lane follows a list.
extern "C" __global__ __launch_bounds__(THREADS, 4) void merge(const __grid_constant__ Scan job,
                                                           const __grid_constant__ KeepNearest goal) {
  if (job.search.status->refused) return;
  const u32 queries = job.queries(), shares = job.shares();
  for (u32 position = blockIdx.x * WARPS + threadIdx.x / WARP; position < queries; position += gridDim.x * WARPS) {
    const u32 query = job.query(position);
    const i64 list = i64(position) * shares;
    for (u32 first = 1; first < shares; first += WARP) {
      const u32 share = first + lane_index();
      for (int i = 0; i < goal.k; ++i) {
        const Neighbour next = share < shares ? goal.lists[(list + share) * goal.k + i] : Neighbour::none();
        if (!goal.take(job.search, query, list, next)) break;
      }
    }
    goal.close(job.search, query, list);
  }
}

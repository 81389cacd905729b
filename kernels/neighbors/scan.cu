// The direct route: the direct formula in float32 on every pair, and the reference for those that come
// within a query's bound so far. It has no list to overflow, so it also takes what the sweeps leave over.
//
// A block takes 32 queries through a part of their group's points. A warp owns eight of them, and a lane four
// points of each tile. CHUNK_FEATURES is the features in a chunk: a whole row, or 32.
//
// For inner products a sum is minus the product, rounded down at every step, so it is never above minus the reference.
#include "common/ptx.cuh"
#include "common/team.cuh"
#include "neighbors/goals.cuh"
#include "neighbors/narrowing.cuh"
#include "neighbors/ranks.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int WARP_QUERIES = 8, QUERIES = WARPS * WARP_QUERIES, LANE_POINTS = TILE / WARP;
constexpr int VECTORS = (CHUNK_FEATURES + 3) / 4, STAGE_TILES = 8 / VECTORS;
// One in so many of a part's tiles set the first bounds. A few stages cost less than the candidates that they save.
constexpr int SAMPLE_RATIO = 32, LEAST_SAMPLE_TILES = 4 * STAGE_TILES;
constexpr int MINIMA = 2 * WARP, MOST_SAMPLED_RANK = 48;  // that the sample leaves for each query
static_assert(QUERIES == SCAN_QUERIES, "the table of groups counts this kernel's items");
static_assert(VECTORS * STAGE_TILES == 8, "a thread stages eight vectors");

struct Scan {
  Search search;
  FallbackQueries fallback;
  double growth;   // at least the factor by which rounding can raise a sum
  i64 most_parts;  // in all

  // A lone group's share of the scan is worked out here, and not by groups.cu. Few queries cut up the points, so that
  // they still fill the card.
  DEVICE Group planned(Group group) const {
    if (search.groups.table) return group;
    group.pending = fallback.queries ? *fallback.counts : group.queries;
    const u32 runs = max(ceil_div(group.pending, u32(QUERIES)), 1u);
    group.parts = max(1u, min(u32(most_parts) / runs, group.tile_order.count / STAGE_TILES));
    return group;
  }

  // A position is a place in a group's list of pending queries.
  DEVICE FallbackQueries::Query pending(const Group& group, u32 position) const {
    const u32 index = group.first_query + position;
    return fallback.queries ? fallback.queries[index] : FallbackQueries::Query{infinity<double>(), index};
  }
};

struct Shared {
  // The padding spreads the vectors that eight lanes store together over the banks.
  Vector<float> y[VECTORS][STAGE_TILES * TILE + STAGE_TILES], x[QUERIES][VECTORS];
  alignas(16) float limits[QUERIES];
  double margins[QUERIES];
  u32 queries[QUERIES];
  CandidateQueue queues[QUERIES];
  Group group;
};

using Sums = float[WARP_QUERIES][LANE_POINTS];

DEVICE float least_of(const float (&sums)[LANE_POINTS]) {
  return fminf(BY_PRODUCT ? fminf(fminf(sums[0], sums[1]), sums[2]) : least_of(sums[0], sums[1], sums[2]), sums[3]);
}

// The origin is a query, which must not spoil the others if it is not finite. Inner products have none.
DEVICE Real finite_or_zero(Real value) { return !BY_PRODUCT && isfinite(value) ? value : 0; }

// Four features of a query or a `StoredRow`.
template <class Row>
DEVICE Vector<float> narrowed(Row row, const Vector<Real>* origin, int vector, int vectors) {
  Vector<float> values = {};
#pragma unroll
  for (int part = 0, at = vector * sizeof(Real) / 4; part < sizeof(Real) / 4; ++part, ++at) {
    if (at >= vectors) break;
    const Vector<Real> given = row[at];
#pragma unroll
    for (int k = 0; k < 16 / sizeof(Real); ++k)
      values.at[2 * part + k] = narrowed(given.at[k], finite_or_zero(origin[at].at[k]));
  }
  return values;
}

struct Scanner {
  const Scan& job;
  const Goal& goal;
  Shared& shared;
  u32 first_position, part;
  int live;  // of the warp's queries
  const Vector<Real>* origin;
  // Copies from shared memory. They are read again after taking candidates, which needs their registers.
  Pack<float, WARP_QUERIES> limits;
  Vector<float> short_queries[WARP_QUERIES];

  DEVICE int first_slot() const { return threadIdx.x / WARP * WARP_QUERIES; }
  DEVICE i64 list(int slot) const {
    // Lists that no merge will read are the block's own, after all those that one may.
    if (shared.group.parts == 1) return (job.most_parts + blockIdx.x) * QUERIES + slot;
    return shared.group.first_list + i64(first_position + slot) * shared.group.parts + part;
  }

  DEVICE SumLimits limits_of(int slot) const { return {job.growth, shared.margins[slot]}; }

  DEVICE double margin_of(u32 query) const {
    const Real* row = job.search.pairs.x.row(0, query)->at;
    double norm = 0;
    for (i64 k = lane_index(); k < 2 * i64(job.search.pairs.vectors); k += WARP) {
      const double offset = row[k] - finite_or_zero((&origin->at[0])[k]);
      norm = fused(offset, offset, norm);
    }
    return narrowing_margin(sum_over_lanes(norm, WARP));
  }

  // A lane sets up a query. Slots that are left over repeat the block's first, with a limit that admits nothing.
  DEVICE void open() {
    const int own = first_slot() + lane_index();
    const auto [square, query] = job.pending(shared.group, first_position + (lane_index() < live ? own : 0));
    if (lane_index() < WARP_QUERIES) shared.queries[own] = query, shared.queues[own].clear();
    __syncwarp();
#pragma unroll 1
    for (int q = 0, slot = first_slot(); sizeof(Real) == 8 && !BY_PRODUCT && q < WARP_QUERIES; ++q, ++slot) {
      const double margin = margin_of(shared.queries[slot]);
      if (lane_index() == q) shared.margins[slot] = margin;
    }
    if (lane_index() < WARP_QUERIES)
      shared.limits[own] =
          lane_index() < live ? limits_of(own).of_square(fmin(square, job.search.square_of_radius(query))) : not_a_number();
  }

  DEVICE void stage_queries(int chunk) {
    const SearchPairs& pairs = job.search.pairs;
    for (int i = threadIdx.x; i < QUERIES * VECTORS; i += THREADS)
      shared.x[i / VECTORS][i % VECTORS] =
          narrowed(pairs.x.row(0, shared.queries[i / VECTORS]), origin, chunk + i % VECTORS, pairs.vectors);
  }

  DEVICE void stage_points(u32 turn, int chunk) {
    const SearchPairs& pairs = job.search.pairs;
    const int vector = threadIdx.x % VECTORS;
    const u32 first_point = shared.group.first_point, last = shared.group.points - 1;
    const StridePermutation order = shared.group.tile_order;
    u32 tile = order.at(turn);
#pragma unroll
    for (int t = 0; t < STAGE_TILES; ++t, tile = order.after(tile))
#pragma unroll
      for (int round = 0; round < VECTORS; ++round) {
        const u32 in_tile = (round * THREADS + threadIdx.x) / VECTORS, point = tile * TILE + in_tile;
        const StoredRow row = pairs.point(job.search.groups.point(first_point + min(point, last)));
        Vector<float> values = narrowed(row, origin, chunk + vector, pairs.vectors);
        if (point > last) values.at[0] = not_a_number();
        shared.y[vector][t * TILE + in_tile] = values;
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
          for (int p = 0; p < LANE_POINTS; ++p) sums[q][p] = with_feature(sums[q][p], x.at[k], y[p].at[k]);
      }
    }
  }

  DEVICE void drain(int slot, bool closes) {
    if (!shared.queues[slot].drain(job.search, goal, shared.queries[slot], list(slot), job.search.groups.visible, closes)) return;
    if (lane_index() == 0 && !closes)
      shared.limits[slot] = fminf(shared.limits[slot], limits_of(slot).of_square(goal.last(list(slot)).square_above()));
    __syncwarp();
  }

  DEVICE void take_candidates(const Sums& sums, u32 turn) {
    if (VECTORS > 1) read_copies();
    bool any = false;
#pragma unroll
    for (int q = 0; q < WARP_QUERIES; ++q)
      any |= least_of(sums[q]) <= limits.at[q];
    if (!__any_sync(ALL_LANES, any)) return;

    const u32 tile = shared.group.tile_order.at(turn);
    u32 mine = 0;
#pragma unroll
    for (int i = 0; i < WARP; ++i)
      if (sums[i / LANE_POINTS][i % LANE_POINTS] <= limits.at[i / LANE_POINTS]) mine |= 1u << i;
    // Every lane queues one of its candidates in each round, whichever query that is for.
    for (; __any_sync(ALL_LANES, mine); mine &= mine - 1) {
      const int i = __ffs(mine) - 1, q = i / LANE_POINTS;
      const u32 point = shared.group.first_point + tile * TILE + i % LANE_POINTS * WARP + lane_index();
      const bool fills = mine && shared.queues[first_slot() + q].push_from_lane(point);
      __syncwarp();
      for (u32 full = __reduce_or_sync(ALL_LANES, fills ? 1u << q : 0); full; full &= full - 1)
        drain(first_slot() + __ffs(full) - 1, false);
    }
    read_copies();
  }

  // Calls visit(sums, turn) for the tiles from turn `begin` in their order up to `end`.
  template <class Visitor>
  DEVICE void for_each_tile(u32 begin, u32 end, Visitor visit) {
    const int row_vectors = STAGE_TILES > 1 ? VECTORS : ceil_div(job.search.pairs.vectors, int(sizeof(Real) / 4));
    for (u32 turn = begin; turn < end; turn += STAGE_TILES) {
      Sums sums = {};
#pragma unroll 1
      for (int chunk = 0; chunk < row_vectors; chunk += VECTORS) {
        __syncthreads();  // The last stage has been read, and the queries are known.
        stage_points(turn, chunk);
        if (turn == begin || row_vectors > VECTORS) stage_queries(chunk);
        __syncthreads();
        if (STAGE_TILES == 1 && live > 0) add_chunk(sums, 0);
      }
      if (live <= 0) continue;  // Such a warp only helps to stage.
      read_copies();
      const int tiles = min(end - turn, STAGE_TILES);
#pragma unroll 1
      for (int t = 0; t < tiles; ++t) {
        Sums of_short_rows = {};
        if (STAGE_TILES > 1) add_chunk(of_short_rows, t);
        visit(STAGE_TILES > 1 ? of_short_rows : sums, turn + t);
      }
    }
  }

  // A lane keeps two least sums for each query. Each is that of a point of its own, so the rank-th least of them all
  // bounds the neighbours.
  DEVICE void limit_by_sample(u32 begin, u32 end, int rank) {
    float minima[WARP_QUERIES][2];
    for (auto& pair : minima) pair[0] = pair[1] = infinity<float>();
    for_each_tile(begin, end, [&](const Sums& sums, u32) {
#pragma unroll
      for (int q = 0; q < WARP_QUERIES; ++q)
#pragma unroll
        for (int h = 0; h < 2; ++h) minima[q][h] = least_of(minima[q][h], sums[q][h], sums[q][h + 2]);
    });
    // The queues are still empty, and lend their room, so that the loop over queries need not be unrolled.
#pragma unroll
    for (int i = 0; i < 2 * WARP_QUERIES; ++i)
      shared.queues[first_slot() + i / 2].entries[i % 2 * WARP + lane_index()] = __float_as_uint(minima[i / 2][i % 2]);
    float own = 0;
#pragma unroll 1
    for (int q = 0; q < min(live, WARP_QUERIES); ++q) {
      const u32* bits = shared.queues[first_slot() + q].entries;
      const float at_rank = score_at_rank<2>([&](int i) { return __uint_as_float(bits[i]); }, MINIMA, rank);
      if (lane_index() == q) own = at_rank;
    }
    const int slot = first_slot() + lane_index();
    if (lane_index() < live)
      shared.limits[slot] = fminf(shared.limits[slot], limits_of(slot).of_sum(own));
    __syncwarp();
  }

  DEVICE void run() {
    const u32 tiles = shared.group.tile_order.count, parts = shared.group.parts;
    const u32 begin = u64(part) * tiles / parts, end = u64(part + 1) * tiles / parts;
    open();
    const int rank = goal.most_kept() + job.search.skips_own();
    // The queries that a sweep has left have their bounds already, and the sample's points may be excluded ones.
    if (!BY_PRODUCT && rank <= MOST_SAMPLED_RANK && !job.search.y_labels && !(job.fallback.queries && shared.group.has_frame))
      limit_by_sample(begin, min(end, begin + max((end - begin) / SAMPLE_RATIO, u32(LEAST_SAMPLE_TILES))), rank);
    for_each_tile(begin, end, [&](const Sums& sums, u32 turn) { take_candidates(sums, turn); });
#pragma unroll 1
    for (int q = 0; q < live; ++q) drain(first_slot() + q, shared.group.parts == 1);
  }
};

extern "C" __global__ __launch_bounds__(THREADS, 4) void scan(const __grid_constant__ Scan job,
                                                              const __grid_constant__ Goal goal) {
  __shared__ Shared shared;
  if (job.search.status->refused) return;
  for (u32 item = blockIdx.x;; item += gridDim.x) {
    const Group group = job.planned(job.search.groups.of_item(item));
    const u32 runs = ceil_div(group.pending, u32(QUERIES)), in_group = item - group.first_item;
    if (in_group >= runs * group.parts) return;
    const u32 first = in_group % runs * QUERIES, part = in_group / runs, queries = min(group.pending - first, QUERIES);
    __syncthreads();  // Every warp has left the last item.
    if (threadIdx.x == 0) {
      shared.group = group;
      if (part == 0) atomicAdd(&job.search.status->rejected, u64(queries));
    }
    __syncthreads();
    const int live = min(int(queries) - int(threadIdx.x / WARP * WARP_QUERIES), WARP_QUERIES);
    Scanner{job, goal, shared, first, part, live, job.search.pairs.x.row(0, job.pending(group, first).index)}.run();
  }
}

// Where the points were cut into parts, merges each query's lists into its first, and reports that. A warp owns a
// query, and a lane follows a list.
extern "C" __global__ __launch_bounds__(THREADS, 4) void merge(const __grid_constant__ Scan job,
                                                               const __grid_constant__ KeepNearest goal) {
  if (job.search.status->refused) return;
  const Groups& groups = job.search.groups;
  const Group last = job.planned(groups.table ? groups.table[groups.count] : groups.lone);
  if (groups.table ? last.first_list == 0 : last.parts == 1) return;
  const u32 end = groups.table ? job.search.pairs.x.count : last.pending;
  for (u32 index = blockIdx.x * WARPS + threadIdx.x / WARP; index < end; index += gridDim.x * WARPS) {
    const Group group = job.planned(groups.of_query(index));
    const u32 position = index - group.first_query;
    if (position >= group.pending || group.parts == 1) continue;
    const u32 query = job.pending(group, position).index;
    const i64 list = group.first_list + i64(position) * group.parts;
    for (u32 first = 1; first < group.parts; first += WARP) {
      const u32 part = first + lane_index();
      for (int i = 0; i < goal.k; ++i) {
        const Neighbour next = part < group.parts ? goal.lists[(list + part) * goal.k + i] : Neighbour::none();
        if (!goal.take(query, list, next)) break;
      }
    }
    goal.close(job.search, query, list);
  }
}

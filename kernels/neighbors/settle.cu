// Turns the spans' best scores into indices. A warp goes through some queries, and gathers those in doubt
// until each lane has one. Then it tries the direct formula on their contenders, and each lane takes the
// reference only for what still looks tied.
//
// Constant: IN_CELLS, if the queries lie in cells, as in cell_admit.cu.
#include "common/direct.cuh"
#include "common/panels.cuh"
#include "common/spans.cuh"
#include "neighbors/findings.cuh"
#include "neighbors/threshold.cuh"
#include "neighbors/reference.cuh"

constexpr int WARPS = 4;
constexpr int BLOCKS = (__CUDA_ARCH__ == 900 ? 8 : 7) - IN_CELLS;  // on a multiprocessor, as registers allow
constexpr int MOST_CONTENDERS = 256;  // compared at once. A query with more goes to the scan.

// Where a query lies in the panels, and the spans of points that it has met.
struct Seat {
  u32 slot, first_panel;
  Spans spans;
};

struct Settlement {
  Search search;
  ScoreErrorBounds errors;
  SpanBests found;
  FallbackQueries fallback;
  const u32* ids;  // the point at each place in the panels
  i64* indices;
  i64 row_stride;
  // A direct sum above least * tie_ratio + tie_floor is of a farther point than the least is.
  double tie_ratio, tie_floor;
  Spans spans;  // of each group, as all are of one size
  u32 warp_queries;  // a multiple of 32
  const uint2* cells_and_slots;  // of the queries, with IN_CELLS
  const PanelRange* ranges;      // likewise, by panel of the queries

  DEVICE i64 index(u32 span, u32 slot) const { return span * found.slots + slot; }

  DEVICE Seat seat_of(const Group& group, u32 query) const {
    if (!IN_CELLS) return {group.slot_of(query), group.first_panel, spans};
    const u32 slot = cells_and_slots[query].y;
    const PanelRange& range = ranges[slot / TILE];
    const Spans cut = {min(spans.count, range.panels), range.panels / spans.count, range.panels % spans.count};
    return {slot, range.first_panel, cut};
  }

  DEVICE float limit(Seat seat) const {
    float least = found.bests[seat.slot].limit;
    for (u32 span = 1; span < seat.spans.count; ++span) least = fminf(least, found.bests[index(span, seat.slot)].limit);
    return least;
  }
};

struct TieCandidates {
  Real squares[MOST_CONTENDERS];
  u32 queries[MOST_CONTENDERS], points[MOST_CONTENDERS];
};

// Calls sure(place) or in_doubt(first_bundle, contenders) for what may be the query's nearest point.
template <class Sure, class InDoubt>
DEVICE void for_each_contender(const Settlement& job, Seat seat, float limit, Sure sure, InDoubt in_doubt) {
#pragma unroll 1
  for (u32 span = 0; span < seat.spans.count; ++span) {
    const SpanBest span_best = job.found.bests[job.index(span, seat.slot)];
    if (span_best.score > limit) continue;
    if (span_best.place != SpanBest::IN_DOUBT) {
      sure(span_best.place);
      continue;
    }
    const auto quad = reinterpret_cast<const Pack<Contenders, QUAD>*>(job.found.contenders)[job.index(span, seat.slot)];
#pragma unroll
    for (int lane = 0; lane < QUAD; ++lane)
      in_doubt((seat.first_panel + seat.spans.first_panel(span)) * QUAD + lane, quad.at[lane]);
  }
}

// The place of the query's nearest point, if there is only one contender.
DEVICE u32 sure_place(const Settlement& job, u32 query) {
  const Seat seat = job.seat_of(job.search.groups.of_query(query), query);
  const float limit = job.limit(seat);
  u32 place = SpanBest::IN_DOUBT, spans = 0;
  for (u32 span = 0; span < seat.spans.count; ++span) {
    const SpanBest span_best = job.found.bests[job.index(span, seat.slot)];
    if (span_best.score <= limit) place = span_best.place, ++spans;
  }
  return spans == 1 && is_usable(limit) ? place : SpanBest::IN_DOUBT;
}

DEVICE void sum_directly(TieCandidates& ties, int count, const Search& search) {
#ifdef STORED  // The reference's own sum is within the margins too.
  for (int entry = lane_index(); entry < count; entry += WARP)
    ties.squares[entry] = fmin(Real(search.plain_sum(ties.queries[entry], ties.points[entry])), infinity<Real>());
#else
  const RowPairs<Real> pairs = {search.pairs.x, search.pairs.y, search.pairs.vectors, search.pairs.block_vectors};
  for (int first = 0; first < count; first += WARP / LANES_PER_PAIR) {
    const int entry = first + lane_index() / LANES_PER_PAIR, read = min(entry, count - 1);
    Real sum[1];
    sum_listed_pairs(sum, {pairs.x.row(0, ties.queries[read])}, {pairs.y.row(0, ties.points[read])}, pairs);
    if (entry == read && lane_index() % LANES_PER_PAIR == 0) ties.squares[entry] = fmin(fabs(sum[0]), infinity<Real>());  // not NaN
  }
#endif
}

DEVICE u32 winner(const Settlement& job, u32 query, const TieCandidates& ties, int begin, int end) {
  int leader = begin, close = 0;
  for (int entry = begin; entry < end; ++entry)
    if (ties.squares[entry] < ties.squares[leader]) leader = entry;
  const Real tie = fused(ties.squares[leader], Real(job.tie_ratio), Real(job.tie_floor));
  for (int entry = begin; entry < end; ++entry) close += ties.squares[entry] <= tie;
  if (close == 1) return ties.points[leader];

  Neighbour best = Neighbour::none();
  for (int entry = begin; close; --close, ++entry) {
    while (!(ties.squares[entry] <= tie)) ++entry;  // so that lanes take their references together
    const Neighbour contender = job.search.reference(query, ties.points[entry]);
    if (contender < best) best = contender;
  }
  return best.point;
}

// Whole warps call this, with a query in each lane that `has_query`.
DEVICE void decide(const Settlement& job, TieCandidates& ties, u32 query, bool has_query) {
  const Group group = job.search.groups.of_query(query);
  const Seat seat = job.seat_of(group, query);
  const float limit = has_query ? job.limit(seat) : infinity<float>();
  int count = 0;
  if (is_usable(limit))
    for_each_contender(job, seat, limit, [&](u32) { ++count; }, [&](u32, Contenders some) { count += some.size(); });
  if (count > MOST_CONTENDERS) count = 0;
  if (has_query && !count) job.fallback.add(group, query, job.errors.square_within(limit, seat.slot, group.frame));

  while (__any_sync(ALL_LANES, count)) {
    const int end = running_sum_over_lanes(count), begin = end - count;
    const bool enters = count && end <= MOST_CONTENDERS;
    int entry = begin;
    // Contenders may include places that are left over, for which another point of the group stands in.
    const auto add = [&](u32 place) { ties.points[entry] = job.ids[place], ties.queries[entry++] = query; };
    const auto add_all = [&](u32 first_bundle, Contenders some) {
      for (u32 tiles = some.mask ? some.tiles : 0; tiles; tiles &= tiles - 1)
        for (u32 mask = some.mask; mask; mask &= mask - 1)
          add(place_in_bundle(first_bundle + (__ffs(tiles) - 1) * QUAD, __ffs(mask) - 1));
    };
    if (enters) for_each_contender(job, seat, limit, add, add_all);
    __syncwarp();
    sum_directly(ties, __reduce_max_sync(ALL_LANES, enters ? end : 0), job.search);
    __syncwarp();
    if (enters) job.indices[query * job.row_stride] = winner(job, query, ties, begin, end), count = 0;
    __syncwarp();
  }
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, BLOCKS) void settle(const __grid_constant__ Settlement job) {
  __shared__ TieCandidates warps_ties[WARPS];
  __shared__ u32 queues[WARPS][2 * WARP];
  if (job.search.status->refused) return;
  const int lane = lane_index(), warp = threadIdx.x / WARP;
  const u32 begin = (blockIdx.x * WARPS + warp) * job.warp_queries;
  const u32 end = min(begin + job.warp_queries, u32(job.search.pairs.x.count));
  int waiting = 0;
  for (u32 first = begin; first < end || waiting > 0;) {
    for (; first < end && waiting < WARP; first += WARP) {
      const u32 query = min(first + lane, end - 1), place = sure_place(job, query);
      const bool in_doubt = first + lane < end && place == SpanBest::IN_DOUBT;
      if (place != SpanBest::IN_DOUBT) job.indices[query * job.row_stride] = job.ids[place];
      const u32 lanes = __ballot_sync(ALL_LANES, in_doubt);
      if (in_doubt) queues[warp][waiting + lanes_before(lanes)] = query;
      waiting += __popc(lanes);
    }
    __syncwarp();
    decide(job, warps_ties[warp], lane < waiting ? queues[warp][waiting - 1 - lane] : 0, lane < waiting);
    __syncwarp();
    waiting = max(waiting - WARP, 0);
  }
}

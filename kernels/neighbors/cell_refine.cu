// The kernels on either side of `list_cell_hits`: one bounds each query's distance, and one gives the listed candidates
// their reference distances. A warp owns a query.
#include "neighbors/cells.cuh"
#include "neighbors/hits.cuh"
#include "neighbors/ranks.cuh"

constexpr int WARPS = 4;

// Points over 2^13 from the common centre are in no cell, so a query must not reach that far.
constexpr float FARTHEST_REACH = 0x1p12f;

struct CellRefinement {
  Search search;
  ScoreErrorBounds errors;  // with the queries' terms in the common frame
  CellShortlists lists;
  FallbackQueries fallback;
  const NearCentres* near;
  QueryBounds* bounds;
  const u32* ids;  // the point at each place in the panels
  // What the sweep of each query's nearest few cells has left.
  const uint2* probes;      // [query][probe]: its cell and slot
  const QueryTerms* terms;  // by slot
  const float* minima;      // [slot][minima_per_slot]
  float* squares;           // [query][probe][minima_per_slot], as scratch
  u32* unlimited;
  int probe_count, minima_per_slot, rank;
};

DEVICE u32 warp_index() { return blockIdx.x * WARPS + threadIdx.x / WARP; }

// At least the square of the query's rank-th nearest point. Each minimum is the score of a point of its own.
DEVICE float sampled_square(const CellRefinement& job, u32 query) {
  const int count = job.probe_count * job.minima_per_slot;
  float* squares = job.squares + i64(query) * count;
#pragma unroll 2
  for (int i = lane_index(); i < count; i += WARP) {
    const auto [cell, slot] = job.probes[i64(query) * job.probe_count + i / job.minima_per_slot];
    float square = infinity<float>();
    if (cell != NOBODY) {
      const QueryTerms terms = job.terms[slot];
      const float score = job.minima[i64(slot) * job.minima_per_slot + i % job.minima_per_slot];
      const float limit = PruneThreshold(terms, job.errors.extents[cell], job.errors).of_score(score);
      if (is_usable(limit)) square = add_up(limit, terms.norm);
    }
    squares[i] = square;
  }
  return score_at_rank<8>([&](int i) { return squares[i]; }, count, job.rank);
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, 10) void bound_queries(const __grid_constant__ CellRefinement job) {
  const Search& search = job.search;
  const u32 query = warp_index();
  if (search.status->refused || query >= search.pairs.x.count) return;
  float distance = job.rank ? __fsqrt_ru(sampled_square(job, query)) : infinity<float>();
  const CentreKey home = {__reduce_min_sync(ALL_LANES, job.near[query].at[lane_index() % 16])};
  if (lane_index()) return;
  if (search.radius_of(query) < infinity<double>())
    distance = fminf(distance, __double2float_ru(__dsqrt_ru(search.square_of_radius(query)) * *job.errors.scales));
  const QueryTerms terms = job.errors.queries[query];
  // Rounding moves a neighbour by up to 2^-11 of its length. The spare 1/32 covers the errors of that, and of the reference.
  const float moved = add_up(distance, __fmaf_ru(2, job.errors.residual_floor, terms.residual));
  const float reach = __fmaf_ru(0x1.08p-11f, sqrtf(terms.norm) + moved, moved);
  job.bounds[query] = {not_a_number(), not_a_number()};
  job.lists.lengths[query] = 0;
  if (home.exists() && sqrtf(terms.norm) + reach <= FARTHEST_REACH)
    job.bounds[query] = {distance, reach, CentreErrors(terms.norm, job.errors).above(home.square()), home.cell()};
  else if (home.exists() && sqrtf(terms.norm) <= FARTHEST_REACH / 2)
    atomicAdd(job.unlimited, 1);
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, 6) void refine_in_cells(const __grid_constant__ CellRefinement job,
                                                                          const __grid_constant__ Goal goal) {
  __shared__ CandidateQueue queues[WARPS];
  const Search& search = job.search;
  const u32 query = warp_index();
  if (search.status->refused || query >= search.pairs.x.count) return;

  const u32 length = job.lists.lengths[query];
  const int listed = length & CellShortlists::INCOMPLETE ? 0 : min(length, u32(job.lists.capacity));
  const CellHit* hits = job.lists.hits + query * job.lists.capacity;
  const float distance = job.bounds[query].distance;
  float square = distance >= 0 ? multiply_up(distance, distance) : infinity<float>();
  if (job.rank && listed > job.rank)
    square = fminf(square, score_at_rank<4>([&](int i) { return hits[i].square; }, listed, job.rank));
  const float least_spare = __fmaf_rd(distance, distance, -square);
  if (distance >= 0 && length == listed)
    take_hits(queues[threadIdx.x / WARP], search, goal, query, job.ids, hits, listed, [&](CellHit hit) { return hit.spare >= least_spare; });
  else if (lane_index() == 0)
    job.fallback.add(search.groups.lone, query, square / *job.errors.scales / *job.errors.scales);
}

// The kernels on either side of `list_hits`: one sets the limits, and one gives the listed candidates
// their reference distances. A warp owns a query.
#include "neighbors/findings.cuh"
#include "neighbors/goals.cuh"
#include "neighbors/threshold.cuh"

constexpr int WARPS = 4;

struct Refinement {
  Search search;
  ScoreErrorBounds errors;
  Shortlists lists;
  FallbackQueries fallback;
  StridePermutation order;
  const float* minima;  // of the sample
  int minima_per_query;
  int rank;  // of the score that sets a limit: k, and one more for the query itself; 0 for a radius
};

// An integer in the order of the floats.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

// The rank-th least of `count` scores, by bisection; infinite if there are too few.
template <class Scores>
DEVICE float score_at_rank(Scores score, int count, int rank) {
  if (count < rank) return infinity<float>();
  // The answer stays from `low` to `high`, each of which is one of the keys after the first round.
  int low = -0x7FFFFFFF, high = 0x7FFFFFFF;
  while (low < high) {
    const int middle = (i64(low) + high) >> 1;
    int under = 0, below = low, above = high;
    for (int i = lane_index(); i < count; i += WARP) {
      const int key = ordered(__float_as_int(score(i)));
      if (key <= middle) ++under, below = max(below, key);
      else above = min(above, key);
    }
    under = __reduce_add_sync(ALL_LANES, under);
    if (under >= rank) high = __reduce_max_sync(ALL_LANES, below);
    else low = __reduce_min_sync(ALL_LANES, above);
    if (under == rank) break;
  }
  return __int_as_float(ordered(high));
}

DEVICE u32 query_of_warp() { return blockIdx.x * WARPS + threadIdx.x / WARP; }

extern "C" __global__ __launch_bounds__(WARPS * WARP) void set_limits(const __grid_constant__ Refinement job,
                                                                     const __grid_constant__ Goal goal) {
  if (job.search.status->refused) return;
  const u32 query = query_of_warp();
  float limit = infinity<float>();
  if (query < job.search.pairs.x.count) {
    const PruneThreshold threshold(job.errors.queries[query], *job.errors.extent, job.errors);
    const float* minima = job.minima + i64(query) * job.minima_per_query;
    const auto minimum = [&](int i) { return minima[i]; };
    limit = job.rank ? threshold.of_score(score_at_rank(minimum, job.minima_per_query, job.rank))
                     : threshold.of_distance(__double2float_ru(__dsqrt_ru(goal.first_bound()) * *job.errors.scale));
  }
  if (lane_index()) return;
  job.lists.limits[query] = is_usable(limit) ? limit : -infinity<float>();
  job.lists.lengths[query] = 0;
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, 6) void refine(const __grid_constant__ Refinement job,
                                                                 const __grid_constant__ Goal goal) {
  __shared__ CandidateQueue queues[WARPS];
  const Search& search = job.search;
  const u32 query = query_of_warp();
  if (search.status->refused || query >= search.pairs.x.count) return;

  const Hit* hits = job.lists.hits + query * job.lists.capacity;
  const u32 length = job.lists.lengths[query];
  const int listed = min(length, u32(job.lists.capacity));
  const QueryTerms terms = job.errors.queries[query];
  float limit = job.lists.limits[query];
  const bool has_limit = limit > -infinity<float>();
  if (job.rank) {
    // Each bundle's least score is that of a point of its own.
    const float score = score_at_rank([&](int i) { return hits[i].score; }, listed, job.rank);
    limit = fminf(limit, PruneThreshold(terms, *job.errors.extent, job.errors).of_score(score));
  }
  if (!has_limit || length > listed) {
    if (lane_index() == 0)
      job.fallback.add(query, has_limit ? job.errors.square_within(limit, terms) : infinity<double>());
    return;
  }

  CandidateQueue& queue = queues[threadIdx.x / WARP];
  if (lane_index() == 0) queue.length = 0;
  __syncwarp();
  goal.open(query);
  for (int first = 0; first < listed; first += WARP) {
    const Hit hit = hits[min(first + lane_index(), listed - 1)];
    u32 mask = first + lane_index() < listed && hit.score <= limit ? hit.mask : 0;
    for (; __any_sync(ALL_LANES, mask); mask &= mask - 1) {
      const u32 point = mask ? job.order.at(place_in_bundle(hit.bundle, __ffs(mask) - 1)) : ~0u;
      if (queue.push(search.admits(query, point), point)) queue.drain(search, goal, query, query);
    }
  }
  queue.drain(search, goal, query, query);
  goal.close(search, query, query);
}

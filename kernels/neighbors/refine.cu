// The kernels on either side of `list_hits`: one sets the limits, and one gives the listed candidates
// their reference distances.
#include "neighbors/findings.cuh"
#include "neighbors/goals.cuh"
#include "neighbors/ranks.cuh"
#include "neighbors/threshold.cuh"

constexpr int WARPS = 4;

struct Refinement {
  Search search;
  ScoreErrorBounds errors;
  Shortlists lists;
  FallbackQueries fallback;
  const u32* ids;       // the point at each place in the panels
  const float* minima;  // of the sample
  int minima_per_query;
  int rank;  // of the score that sets a limit: k, and one more for the query itself; 0 for a radius
};

DEVICE u32 warp_index() { return blockIdx.x * WARPS + threadIdx.x / WARP; }

// A warp owns a slot, which may hold no query.
extern "C" __global__ __launch_bounds__(WARPS * WARP) void set_limits(const __grid_constant__ Refinement job) {
  const Search& search = job.search;
  if (search.status->refused) return;
  const u32 slot = warp_index();
  const Group group = search.groups.of_slot(slot);
  float limit = infinity<float>();
  if (slot - group.first_slot < group.queries) {
    const u32 query = group.first_query + (slot - group.first_slot);
    const PruneThreshold threshold(job.errors.queries[slot], job.errors.extents[group.frame], job.errors);
    const float* minima = job.minima + i64(query) * job.minima_per_query;
    if (job.rank) limit = threshold.of_score(score_at_rank<4>([&](int i) { return minima[i]; }, job.minima_per_query, job.rank));
    if (search.radius_of(query) < infinity<double>()) {
      const double radius = __dsqrt_ru(search.square_of_radius(query)) * job.errors.scales[group.frame];
      limit = fminf(limit, threshold.of_distance(__double2float_ru(radius)));
    }
    if (lane_index() == 0) job.lists.lengths[query] = 0;
  }
  if (lane_index() == 0) job.lists.limits[slot] = is_usable(limit) ? limit : -infinity<float>();
}

// A warp owns a query.
extern "C" __global__ __launch_bounds__(WARPS * WARP, 6) void refine(const __grid_constant__ Refinement job,
                                                                 const __grid_constant__ Goal goal) {
  __shared__ CandidateQueue queues[WARPS];
  const Search& search = job.search;
  const u32 query = warp_index();
  if (search.status->refused || query >= search.pairs.x.count) return;

  const Group group = search.groups.of_query(query);
  const u32 slot = group.slot_of(query), length = group.has_frame ? job.lists.lengths[query] : 0;
  const Hit* hits = job.lists.hits + query * job.lists.capacity;
  const int listed = min(length, u32(job.lists.capacity));
  float limit = group.has_frame ? job.lists.limits[slot] : -infinity<float>();
  const bool has_limit = limit > -infinity<float>();
  if (job.rank && listed > job.rank) {
    // Each bundle's least score is that of a point of its own.
    const PruneThreshold threshold(job.errors.queries[slot], job.errors.extents[group.frame], job.errors);
    limit = fminf(limit, threshold.of_score(score_at_rank<4>([&](int i) { return hits[i].score; }, listed, job.rank)));
  }
  if (!has_limit || length > listed) {
    if (lane_index() == 0)
      job.fallback.add(group, query, has_limit ? job.errors.square_within(limit, slot, group.frame) : infinity<double>());
    return;
  }

  CandidateQueue& queue = queues[threadIdx.x / WARP];
  if (lane_index() == 0) queue.clear();
  __syncwarp();
  for (int first = 0; first < listed; first += WARP) {
    const Hit hit = hits[min(first + lane_index(), listed - 1)];
    u32 mask = first + lane_index() < listed && hit.score <= limit ? hit.mask : 0;
    for (; __any_sync(ALL_LANES, mask); mask &= mask - 1)
      if (queue.push(mask, place_in_bundle(hit.bundle, __ffs(mask) - 1)))
        queue.drain(search, goal, query, query, job.ids, false);
  }
  queue.drain(search, goal, query, query, job.ids, true);
}

// From the bundles that a sweep has listed for a query to its results.
#pragma once
#include "neighbors/findings.cuh"
#include "neighbors/goals.cuh"

// Hands the points of the hits that are `wanted` to the goal, and closes the query. A whole warp calls this.
template <class AnyHit, class Wanted>
DEVICE void take_hits(CandidateQueue& queue, const Search& search, const Goal& goal, u32 query, const u32* ids,
                      const AnyHit* hits, int listed, Wanted wanted) {
  if (lane_index() == 0) queue.clear();
  __syncwarp();
  for (int first = 0; first < listed; first += WARP) {
    const AnyHit hit = hits[min(first + lane_index(), listed - 1)];
    u32 mask = first + lane_index() < listed && wanted(hit) ? hit.mask : 0;
    for (; __any_sync(ALL_LANES, mask); mask &= mask - 1)
      if (queue.push(mask, place_in_bundle(hit.bundle, __ffs(mask) - 1))) queue.drain(search, goal, query, query, ids, false);
  }
  queue.drain(search, goal, query, query, ids, true);
}

// The kernels on either side of `list_hits`: one sets the limits, and one gives the listed candidates
// their reference distances. `tighten` runs between the rounds of half_sweep.cu.
#include "neighbors/hits.cuh"
#include "neighbors/products.cuh"
#include "neighbors/ranks.cuh"

constexpr int WARPS = 4;

struct Refinement {
  Search search;
  ScoreErrorBounds errors;
  Shortlists lists;
  FallbackQueries fallback;
  const u32* ids;       // the point at each place in the panels
  const float* norms;   // likewise
  const float* minima;  // of the sample
  int minima_per_query;
  int rank;  // of the score that sets a limit: k, and one more for the query itself; 0 for a radius
  int in_order_of_points;  // Slots, minima and lists then go by the queries' places in the points' panels.

  DEVICE u32 query_at(u32 list) const { return in_order_of_points ? ids[list] : list; }

  // For inner products: a score that one of the hit's points truly has or is under.
  DEVICE float from_above(Hit hit) const {
    float error = 0;
    for (u32 mask = hit.mask; mask; mask &= mask - 1) error = fmaxf(error, -norms[place_in_bundle(hit.bundle, __ffs(mask) - 1)]);
    return __fmaf_ru(2, error, hit.score);
  }

  // Lowers a limit by the hits so far. Each bundle's least score is that of a point of its own.
  DEVICE float lowered(float limit, const Hit* hits, int listed, u32 slot, u32 frame) const {
    if (!rank || listed <= rank) return limit;
    if (BY_PRODUCT) return fminf(limit, score_at_rank<12>([&](int i) { return from_above(hits[i]); }, listed, rank));
    const PruneThreshold threshold(errors.queries[slot], errors.extents[frame], errors);
    return fminf(limit, threshold.of_score(score_at_rank<4>([&](int i) { return hits[i].score; }, listed, rank)));
  }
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
    const u32 list = group.first_query + (slot - group.first_slot), query = job.query_at(list);
    const PruneThreshold threshold(job.errors.queries[slot], job.errors.extents[group.frame], job.errors);
    const float* minima = job.minima + i64(list) * job.minima_per_query;
    if (job.rank) {
      const float score = score_at_rank<4>([&](int i) { return minima[i]; }, job.minima_per_query, job.rank);
      limit = !BY_PRODUCT ? threshold.of_score(score) : has_product_errors(job.errors.queries[slot]) ? score : limit;
    }
    if (search.radius_of(query) < infinity<double>()) {
      const double radius = __dsqrt_ru(search.square_of_radius(query)) * job.errors.scales[group.frame];
      limit = fminf(limit, threshold.of_distance(__double2float_ru(radius)));
    }
    if (lane_index() == 0) job.lists.lengths[list] = 0;
  }
  if (lane_index() == 0) job.lists.limits[slot] = is_usable(limit) ? limit : -infinity<float>();
}

// A warp owns a query.
extern "C" __global__ __launch_bounds__(WARPS * WARP, 6) void refine(const __grid_constant__ Refinement job,
                                                                 const __grid_constant__ Goal goal) {
  __shared__ CandidateQueue queues[WARPS];
  const Search& search = job.search;
  const u32 list = warp_index();
  if (search.status->refused || list >= search.pairs.x.count) return;

  const Group group = search.groups.of_query(list);
  const u32 query = job.query_at(list), slot = group.slot_of(list), length = group.has_frame ? job.lists.lengths[list] : 0;
  const Hit* hits = job.lists.hits + list * job.lists.capacity;
  const int listed = min(length, u32(job.lists.capacity));
  float limit = group.has_frame ? job.lists.limits[slot] : -infinity<float>();
  const bool has_limit = limit > -infinity<float>();
  limit = job.lowered(limit, hits, listed, slot, group.frame);
  if (has_limit && length == listed)
    take_hits(queues[threadIdx.x / WARP], search, goal, query, job.ids, hits, listed, [&](Hit hit) { return hit.score <= limit; });
  else if (lane_index() == 0)
    job.fallback.add(group, query, has_limit && !BY_PRODUCT ? job.errors.square_within(limit, slot, group.frame) : infinity<double>());
}

struct HalfSweepTerms {
  const float* norms;  // by place
  float* terms;        // [panel][norms, limits][TILE]
};

// Lowers each limit by the hits so far, drops those above it, and writes the next round's terms. A warp owns a place.
extern "C" __global__ __launch_bounds__(WARPS * WARP, 12) void tighten(const __grid_constant__ Refinement job,
                                                                   const __grid_constant__ HalfSweepTerms next) {
  if (job.search.status->refused) return;
  const u32 place = warp_index(), points = job.search.pairs.x.count, length = place < points ? job.lists.lengths[place] : 0;
  Hit* hits = job.lists.hits + place * job.lists.capacity;
  const bool overflows = length > job.lists.capacity;  // Such a query takes no more hits, and `refine` passes it on.
  const float limit = job.lowered(job.lists.limits[place], hits, overflows ? 0 : length, place, 0);
  u32 kept = 0;
  for (u32 first = 0; !overflows && first < length; first += WARP) {
    const Hit hit = hits[min(first + lane_index(), length - 1)];
    const bool stays = first + lane_index() < length && hit.score <= limit;
    const u32 lanes = __ballot_sync(ALL_LANES, stays);
    if (stays) hits[kept + lanes_before(lanes)] = hit;
    kept += __popc(lanes);
  }
  __syncwarp();
  if (lane_index()) return;
  if (place < points && !overflows) job.lists.lengths[place] = kept, job.lists.limits[place] = limit;
  float* terms = next.terms + 2 * i64(place / TILE) * TILE + place % TILE;
  terms[0] = place < points ? next.norms[place] : infinity<float>();
  terms[TILE] = overflows ? -infinity<float>() : limit;
}

// From the bounds that code_scores.cu has left to a query's results. A block owns a query.
#include "neighbors/codes.cuh"
#include "neighbors/goals.cuh"
#include "neighbors/ranks.cuh"

constexpr int THREADS = 512;
constexpr int MOST_CANDIDATES = 4096;  // A query with more goes to the scan.
constexpr int MOST_RANK = 256, LEAST_SLOTS = 128, SLOTS_PER_RANK = 4;

struct CodeRefinement {
  Search search;
  CodedPoints points;
  const CodeTerms* queries;
  CodeFindings found;
  FallbackQueries fallback;
  const double* scale;
};

struct Shared {
  int slots[SLOTS_PER_RANK * MOST_RANK];
  u32 candidates[MOST_CANDIDATES];
  SortKey referenced[THREADS];
  float bound;
  int count;
};

// The rank-th least of some upper bounds, each of a point of its own. Folding the warps' minima into fewer slots seldom
// hides one of the least, and then only loosens the bound.
DEVICE float upper_bound(Shared& shared, const CodeRefinement& job, u32 query) {
  const int rank = job.points.rank, slots = max(LEAST_SLOTS, SLOTS_PER_RANK * rank);
  for (int slot = threadIdx.x; slot < slots; slot += THREADS) shared.slots[slot] = ordered(__float_as_int(HIDDEN));
  if (threadIdx.x == 0) shared.count = 0;
  __syncthreads();
#pragma unroll 8
  for (u32 warp = threadIdx.x; warp < job.found.warps; warp += THREADS)
    atomicMin(shared.slots + warp % slots, ordered(__float_as_int(job.found.minima[query * job.found.warps + warp])));
  __syncthreads();
  if (threadIdx.x < WARP) {
    const int key = key_at_rank<LEAST_SLOTS / WARP>([&](int slot) { return shared.slots[slot]; }, slots, rank);
    if (threadIdx.x == 0) shared.bound = __int_as_float(ordered(key));
  }
  __syncthreads();
  return shared.bound;
}

// A strip with one lower bound at or under the limit gives that point, and one with more gives them all.
DEVICE void list_candidates(Shared& shared, const CodeRefinement& job, u32 query, float limit) {
  constexpr int LOADS = 8;  // in flight
  using Two = Pack<StripBest, 2>;
  const Two* bests = reinterpret_cast<const Two*>(job.found.bests + i64(query) * job.found.padded_strips);
  const u32 twos = job.found.padded_strips / 2;
  for (u32 first = threadIdx.x; first < twos; first += LOADS * THREADS) {
    Two some[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) some[i] = bests[min(first + i * THREADS, twos - 1)];
#pragma unroll
    for (int i = 0; i < 2 * LOADS; ++i) {
      const StripBest best = some[i / 2].at[i % 2];
      const u32 two = first + i / 2 * THREADS;
      if (two >= twos || best.first > limit) continue;
      const int count = best.second <= limit ? STRIP : 1, place = atomicAdd(&shared.count, count);
      const u32 point = (2 * two + i % 2) * STRIP + (count == 1 ? best.point() : 0);
#pragma unroll 1
      for (int j = 0; j < count && place + j < MOST_CANDIDATES; ++j) shared.candidates[place + j] = point + j;
    }
  }
  __syncthreads();
}

// A reference reads its row from first to last, and would wait for memory at every step.
DEVICE void prefetch_rows(const Shared& shared, const CodeRefinement& job, int first, int count) {
  constexpr int LINE = 128;
  const int bytes = job.search.pairs.vectors * WIDTH * sizeof(Stored), lines = ceil_div(bytes, LINE) + 1;
  for (int i = threadIdx.x; i < count * lines; i += THREADS) {
    const u32 point = min(shared.candidates[first + i / lines], job.points.count - 1);
    prefetch_to_l2(reinterpret_cast<const char*>(job.search.pairs.y.row(0, point)) + min(i % lines * LINE, bytes - 1));
  }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void refine_codes(const __grid_constant__ CodeRefinement job,
                                                                     const __grid_constant__ KeepNearest goal) {
  __shared__ Shared shared;
  const Search& search = job.search;
  if (search.status->refused) return;
  const u32 query = blockIdx.x;
  const float own_error = job.queries[query].error, spare = BY_PRODUCT ? 0 : own_error;
  const float bound = add_up(upper_bound(shared, job, query), spare);
  const bool has_bound = bound < GREATEST_CODE_LIMIT && own_error < UNBOUNDED_ERROR;
  if (has_bound) list_candidates(shared, job, query, add_up(bound, spare));
  const int count = shared.count;
  if (!has_bound || count > MOST_CANDIDATES) {
    const double distance = has_bound && !BY_PRODUCT ? bound / *job.scale : infinity<double>();
    if (threadIdx.x == 0) job.fallback.add(search.groups.lone, query, multiply_up(distance, distance));
    return;
  }

  if (threadIdx.x < WARP) goal.open(query);
  for (int first = 0; first < count; first += THREADS) {
    const int in_round = min(count - first, THREADS);
    prefetch_rows(shared, job, first, in_round);
    const u32 point = threadIdx.x < in_round ? shared.candidates[first + threadIdx.x] : ~0u;
    shared.referenced[threadIdx.x] = SortKey::of(job.points.shows(point) ? search.candidate(query, point) : Neighbour::none());
    __syncthreads();
    for (int i = 0; threadIdx.x < WARP && i < in_round; i += WARP) goal.take(query, query, shared.referenced[i + threadIdx.x].neighbour());
    __syncthreads();
  }
  if (threadIdx.x < WARP) goal.close(search, query, query);
}

// The reference squares of pairs that a search has found. Lists from several blocks of points are merged by them.
#include "neighbors/reference.cuh"

constexpr int THREADS = 128;

struct Referencing {
  Search search;
  const i64 *queries, *points;  // of each pair
  double* squares;
  signed char* bands;
  i64 pairs;
};

// One thread sums a pair, since the reference is defined in feature order.
extern "C" __global__ __launch_bounds__(THREADS) void write_references(const __grid_constant__ Referencing job) {
  const i64 pair = blockIdx.x * i64(THREADS) + threadIdx.x;
  if (pair >= job.pairs) return;
  const Neighbour found = job.search.reference(job.queries[pair], job.points[pair]);
  job.squares[pair] = found.square;
  job.bands[pair] = found.square == 0 ? TINY : found.band;  // for float32 too, since other blocks may be the host's
}

// Merges two sorted lists of candidates for each query, and keeps the first so many. No point is in both,
// but either may end in blanks, whose index is -1.
#include "common/types.cuh"

constexpr int THREADS = 256;

// Each is [query][place].
struct Lists {
  void* distances;
  i64* indices;
  double* squares;
  signed char* bands;  // See `Neighbour` in reference.cuh.
  i64 length;

  // How many of the query's candidates come before one from the other list.
  DEVICE i64 count_before(i64 query, int band, double square, i64 index) const {
    i64 low = 0, high = length;
    while (low < high) {
      const i64 middle = (low + high) / 2, entry = query * length + middle;
      const bool before_in_band = squares[entry] < square || (squares[entry] == square && indices[entry] < index);
      if (bands[entry] == band ? before_in_band : bands[entry] < band) low = middle + 1;
      else high = middle;
    }
    return low;
  }
};

struct Merging {
  Lists first, second, merged;
  i64 queries, in_float64;
};

// A thread takes one candidate to its place.
extern "C" __global__ __launch_bounds__(THREADS) void merge_lists(const __grid_constant__ Merging job) {
  const i64 thread = blockIdx.x * i64(THREADS) + threadIdx.x, both = job.first.length + job.second.length;
  const i64 query = thread / both, number = thread - query * both;
  if (query >= job.queries) return;
  const bool in_first = number < job.first.length;
  const Lists &own = in_first ? job.first : job.second, &other = in_first ? job.second : job.first;
  const i64 own_place = in_first ? number : number - job.first.length, from = query * own.length + own_place;
  const i64 place = own_place + other.count_before(query, own.bands[from], own.squares[from],
                                                   own.indices[from] + !in_first);  // The first list's blanks come first.
  if (place >= job.merged.length) return;
  const i64 to = query * job.merged.length + place;
  job.merged.squares[to] = own.squares[from], job.merged.indices[to] = own.indices[from];
  job.merged.bands[to] = own.bands[from];
  if (job.in_float64) static_cast<double*>(job.merged.distances)[to] = static_cast<double*>(own.distances)[from];
  else static_cast<float*>(job.merged.distances)[to] = static_cast<float*>(own.distances)[from];
}

// Distances for pairs whose indices are known.
#include "common/ptx.cuh"
#include "neighbors/reference.cuh"

constexpr int THREADS = 256, ROW_LANES = 8;

struct Reporting {
  Search search;
  Results results;
  const i64* keys;   // as `KeepWithin` writes them
  const i64* order;  // which sorts them; or null, where lists are short
  const i64* ends;   // of each query's pairs
  i64 pairs;
  i64 listed, kept;  // If every query has so many pairs, its first few make a row of the results. Else both are 0.
};

// From each query to the one point that its index names. It sums in any order, which will do for k-means.
extern "C" __global__ __launch_bounds__(THREADS) void measure(const __grid_constant__ Reporting job) {
  const SearchPairs& pairs = job.search.pairs;
  if (job.search.status->refused) return;
  const i64 index = (blockIdx.x * i64(THREADS) + threadIdx.x) / ROW_LANES;
  const u32 query = min(index, pairs.x.count - 1), point = job.results.indices[query];
  const Vector<Real>* x = pairs.x.row(0, query);
  const StoredRow y = pairs.point(point);
  double square = 0;
#pragma unroll 4
  for (int vector = threadIdx.x % ROW_LANES; vector < pairs.vectors; vector += ROW_LANES)
    square = add_in_order(square, x[vector], y[vector]);
  square = sum_over_lanes(square, ROW_LANES);
  if (index == query && threadIdx.x % ROW_LANES == 0)
    job.search.report(job.results, query, query, job.search.in_its_band(query, point, square));
}

// The same from the reference itself, as a search must report it. One thread sums a pair, in feature order.
extern "C" __global__ __launch_bounds__(THREADS) void report_nearest(const __grid_constant__ Reporting job) {
  const i64 query = blockIdx.x * i64(THREADS) + threadIdx.x;
  if (job.search.status->refused || query >= job.search.pairs.x.count) return;
  const i64 index = query * job.results.row_stride, point = job.results.indices[index];
  job.search.report(job.results, index, query, point < 0 ? Neighbour::none() : job.search.candidate(query, point));
}

// A pair's place in the results, by counting the pairs of its query that come before it.
DEVICE i64 counted_place(const Reporting& job, u32 query, Neighbour found) {
  const i64 begin = query ? job.ends[query - 1] : 0, end = job.ends[query];
  const i64 *squares = job.keys + job.pairs, *leading = squares + job.pairs;
  int before = 0;
#pragma unroll 4
  for (i64 other = begin; other < end; ++other) {
    const Band band = HAS_BANDS ? band_of_key(leading[other]) : PLAIN;
    before += Neighbour{__longlong_as_double(squares[other]), u32(job.keys[other]), band} < found;
  }
  return begin + before;
}

// A thread takes a pair to its place.
extern "C" __global__ __launch_bounds__(THREADS) void report_sorted(const __grid_constant__ Reporting job) {
  i64 index = blockIdx.x * i64(THREADS) + threadIdx.x;
  if (index >= job.pairs || (job.listed && index % job.listed >= job.kept)) return;
  const i64* keys = job.keys + (job.order ? job.order[index] : index);
  const i64 leading = keys[2 * job.pairs];
  const Neighbour found = {__longlong_as_double(keys[job.pairs]), u32(keys[0]), band_of_key(leading)};
  const u32 query = query_of_key(leading);
  if (!job.order) index = counted_place(job, query, found);
  job.search.report(job.results, job.listed ? query * job.results.row_stride + index % job.listed : index, query, found);
}

// Sums each row of a contiguous matrix over segments of its columns, in float64 and in a fixed order.
#include "common/types.cuh"

using Real = REAL;

constexpr int THREADS = 128, LOADS = 8;

struct SegmentSumming {
  const Real* values;  // [row][column]
  const i64* starts;   // of the segments. The last one ends with the row.
  double* sums;        // [row][segment]
  i64 rows, columns, segments;
};

// A warp owns a row.
extern "C" __global__ __launch_bounds__(THREADS) void sum_segments(const __grid_constant__ SegmentSumming job) {
  const i64 row = warp_number();
  if (row >= job.rows) return;
  const Real* values = job.values + row * job.columns;
  for (i64 segment = 0; segment < job.segments; ++segment) {
    const int end = segment + 1 < job.segments ? job.starts[segment + 1] : job.columns;
    double sum = 0;
    for (int first = job.starts[segment] + lane_index(); first < end; first += LOADS * WARP) {
      Real some[LOADS];
#pragma unroll
      for (int i = 0; i < LOADS; ++i) some[i] = first + i * WARP < end ? values[first + i * WARP] : 0;
#pragma unroll
      for (const Real value : some) sum += value;
    }
    sum = sum_over_lanes(sum, WARP);
    if (lane_index() == 0) job.sums[row * job.segments + segment] = sum;
  }
}

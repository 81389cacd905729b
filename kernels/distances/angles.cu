// Haversine distances, from float64 unit vectors. A thread owns an entry, and a block a few runs of neighbouring ones.
#include "common/sphere.cuh"
#include "distances/direct_job.cuh"

extern "C" __global__ __launch_bounds__(TEAM_THREADS) void angles(const __grid_constant__ DirectJob job) {
  if (job.status->refused) return;
  const RowPairs<Real>& pairs = job.pairs;
  const i64 entries = job.matrices * pairs.x.count * pairs.y.count;
  for (i64 index = blockIdx.x * i64(TEAM_THREADS) + threadIdx.x; index < entries; index += gridDim.x * i64(TEAM_THREADS)) {
    const i64 line = index / pairs.y.count, column = index - line * pairs.y.count;
    const i64 matrix = job.matrices == 1 ? 0 : line / pairs.x.count, row = line - matrix * pairs.x.count;
    if (TRIANGULAR && column <= row) {
      if (LAYOUT == SYMMETRIC && column == row) *job.output.address(matrix, row, row) = 0;
      continue;
    }
    const auto x = *reinterpret_cast<const Pack<double, 4>*>(pairs.x.row(matrix, row));
    const auto y = *reinterpret_cast<const Pack<double, 4>*>(pairs.y.row(matrix, column));
    double square = 0;
#pragma unroll
    for (int k = 0; k < 3; ++k) square += (x.at[k] - y.at[k]) * (x.at[k] - y.at[k]);
    job.output.store_entry(matrix, row, column, angle_between(x.at, y.at, __dsqrt_rn(square)));
  }
}

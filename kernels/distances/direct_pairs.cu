// Distances by the direct formula, for results too thin or small to fill tiles.
// LANES_PER_PAIR lanes own an entry.
#include "distances/direct_job.cuh"

extern "C" __global__ __launch_bounds__(TEAM_THREADS, 8) void direct_pairs(const __grid_constant__ DirectJob job) {
  if (job.status->refused) return;
  const RowPairs<Real>& pairs = job.pairs;
  const bool has_extremes = job.status->has_extremes;
  // The shorter side varies fastest, so the longer is read from memory once.
  const i64 shorter = min(pairs.x.count, pairs.y.count), longer = max(pairs.x.count, pairs.y.count);
  const i64 entries = job.matrices * shorter * longer;
  constexpr int PER_BLOCK = TEAM_THREADS / LANES_PER_PAIR;
  for (i64 first = blockIdx.x * i64(PER_BLOCK); first < entries; first += gridDim.x * i64(PER_BLOCK)) {
    const i64 mine = first + threadIdx.x / LANES_PER_PAIR, index = min(mine, entries - 1);
    const i64 line = index / shorter, fast = index - line * shorter, matrix = line / longer,
              slow = line - matrix * longer;
    const i64 row = pairs.x.count == longer ? slow : fast, column = pairs.x.count == longer ? fast : slow;
    Real sum[1];
    sum_listed_pairs(sum, {pairs.x.row(matrix, row)}, {pairs.y.row(matrix, column)}, pairs);
    if (threadIdx.x % LANES_PER_PAIR || mine >= entries) continue;
    if (TRIANGULAR && column <= row) {
      if (LAYOUT == SYMMETRIC && column == row) *job.output.address(matrix, row, row) = 0;
    } else if (!has_extremes || is_trusted(sum[0])) {
      job.output.store_entry(matrix, row, column, from_sum(sum[0]));
    } else {
      job.output.store_entry(matrix, row, column, compensated_distance(pairs, matrix, row, column));
    }
  }
}

// Draws a row for k-means++, with a chance in proportion to its weight times its square to the nearest centre.
#pragma once
#include "common/rows.cuh"

constexpr int THREADS = 256, MOST_TRIALS = 16;

// `weights` is null for ones. A row of no weight counts for nothing, even if its square is infinite.
DEVICE double weighted(const double* weights, double square, i64 row) {
  return !weights ? square : weights[row] > 0 ? weights[row] * square : 0;
}

DEVICE double sum_by_warp(const double* values, i64 count) {
  double total = 0;
#pragma unroll 16
  for (i64 i = lane_index(); i < count; i += WARP) total += values[i];
  return sum_over_lanes(total, WARP);
}

// The entry in which a running sum passes `target`, which loses what came before it. A warp narrows the
// range 32-fold in each round. Where rounding carries the target past the end, it takes the last positive entry.
template <class Values>
DEVICE i64 find_passing(Values value, i64 begin, i64 end, double& target) {
  while (end - begin > 1) {
    const i64 run = ceil_div(end - begin, i64(WARP)), first = begin + lane_index() * run;
    double mine = 0;
#pragma unroll 16
    for (i64 i = first; i < min(first + run, end); ++i) mine += value(i);
    const double running = running_sum_over_lanes(mine);
    const u32 positive = __ballot_sync(ALL_LANES, mine > 0);
    const u32 passed = __ballot_sync(ALL_LANES, running > target) & positive;
    const int lane = passed ? __ffs(passed) - 1 : 31 - __clz(positive | 1);
    target -= __shfl_sync(ALL_LANES, running - mine, lane);
    begin += lane * run, end = min(begin + run, end);
  }
  return begin;
}

// A warp draws one of so many rows. `potentials` are the weighted squares' sums over each THREADS rows, and come to `total`.
template <class Real>
DEVICE i64 draw_row(double uniform, const double* weights, const Real* squares, i64 rows, const double* potentials, double total) {
  if (!(total > 0 && isfinite(total))) return min(i64(uniform * rows), rows - 1);  // The squares say nothing.
  double target = uniform * total;
  const i64 first = THREADS * find_passing([&](i64 i) { return potentials[i]; }, 0, ceil_div(rows, i64(THREADS)), target);
  return find_passing([&](i64 i) { return weighted(weights, squares[i], i); }, first, min(first + THREADS, rows), target);
}

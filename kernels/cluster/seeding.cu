// A step of greedy k-means++: try a few rows as the next centre, keep the one that leaves the least
// potential, and draw the next few. All state is on the device, so the host only repeats two launches.
// They take the step for every problem of a stack.
#include "cluster/drawing.cuh"
#include "common/direct.cuh"

using Real = REAL;

struct Progress {
  u32 step, winner;  // of the last step
  u32 trial_rows[MOST_TRIALS];
};

// Each array has the problems one after another. `rows` has a matrix for each.
struct Seeding {
  Rows<Real> rows;
  const double* weights;   // null for ones
  const double* uniforms;  // [step][trial], in [0, 1)
  Real* squares;           // [trial][row]: to the nearest centre, were the trial chosen
  double* potentials;      // [trial][block]: the weighted sums of those
  Progress* progress;
  i64* chosen;  // [step]
  int vectors, trials, steps;

  DEVICE i64 blocks() const { return ceil_div(rows.count, i64(THREADS)); }

  DEVICE Seeding of_problem(i64 problem) const {
    const i64 tried = problem * trials;
    return {{rows.row(problem, 0)->at, 0, rows.row_stride, rows.count}, weights ? weights + problem * rows.count : nullptr,
            uniforms + tried * steps, squares + tried * rows.count, potentials + tried * blocks(), progress + problem,
            chosen + problem * steps, vectors, trials, steps};
  }
};

// A thread owns a row, and reads it a 128-byte line at a time.
extern "C" __global__ __launch_bounds__(THREADS) void try_rows(const __grid_constant__ Seeding all) {
  constexpr int LINE = 8, STAGED = 32;
  __shared__ Vector<Real> staged[MOST_TRIALS][STAGED];
  __shared__ double of_warps[MOST_TRIALS][THREADS / WARP];
  const u32 block = blockIdx.x % u32(all.blocks());
  const Seeding job = all.of_problem(blockIdx.x / u32(all.blocks()));
  const Progress& progress = *job.progress;
  const i64 index = block * i64(THREADS) + threadIdx.x, row = min(index, job.rows.count - 1);
  const Vector<Real>* mine = job.rows.row(0, row);
  const Real before = progress.step ? job.squares[progress.winner * job.rows.count + row] : infinity<Real>();

  Real sums[MOST_TRIALS] = {};
#pragma unroll 1
  for (int first = 0; first < job.vectors; first += LINE) {
    Vector<Real> values[LINE] = {};
#pragma unroll
    for (int v = 0; v < LINE; ++v)
      if (first + v < job.vectors) values[v] = mine[first + v];
    const int at = first % STAGED;
    if (at == 0) {
      __syncthreads();
      for (int t = threadIdx.x / STAGED, v = threadIdx.x % STAGED; t < job.trials; t += THREADS / STAGED)
        staged[t][v] = first + v < job.vectors ? job.rows.row(0, progress.trial_rows[t])[first + v] : Vector<Real>{};
      __syncthreads();
    }
#pragma unroll
    for (int t = 0; t < MOST_TRIALS && t < job.trials; ++t) {
      sums[t] = add_squared_differences(sums[t], values[0], staged[t][at]);
      if (first + 1 == job.vectors) continue;
#pragma unroll
      for (int v = 1; v < LINE; ++v) sums[t] = add_squared_differences(sums[t], values[v], staged[t][at + v]);
    }
  }

#pragma unroll
  for (int t = 0; t < MOST_TRIALS && t < job.trials; ++t) {
    const Real square = fmin(sums[t], before);
    if (index == row) job.squares[t * job.rows.count + row] = square;
    const double potential = sum_over_lanes(index == row ? weighted(job.weights, square, row) : 0, WARP);
    if (lane_index() == 0) of_warps[t][threadIdx.x / WARP] = potential;
  }
  __syncthreads();
  if (threadIdx.x >= job.trials) return;
  double potential = 0;
  for (const double part : of_warps[threadIdx.x]) potential += part;
  job.potentials[threadIdx.x * job.blocks() + block] = potential;
}

// A block owns a problem, and a warp a trial.
extern "C" __global__ __launch_bounds__(MOST_TRIALS * WARP, 1) void choose_row(const __grid_constant__ Seeding all) {
  __shared__ double totals[MOST_TRIALS];
  const Seeding job = all.of_problem(blockIdx.x);
  const int trial = threadIdx.x / WARP;
  const i64 blocks = job.blocks();
  const double total = sum_by_warp(job.potentials + trial * blocks, blocks);
  if (lane_index() == 0) totals[trial] = total;
  __syncthreads();
  int winner = 0;
  for (int other = 1; other < job.trials; ++other)
    if (totals[other] < totals[winner]) winner = other;
  Progress& progress = *job.progress;
  const u32 step = progress.step, winning_row = progress.trial_rows[winner];
  __syncthreads();  // All have read the progress.

  const i64 row = draw_row(job.uniforms[i64(step) * job.trials + trial], job.weights, job.squares + winner * job.rows.count,
                           job.rows.count, job.potentials + winner * blocks, totals[winner]);
  if (lane_index() == 0) progress.trial_rows[trial] = row;
  if (threadIdx.x == 0) job.chosen[step] = blockIdx.x * job.rows.count + winning_row, progress.step = step + 1, progress.winner = winner;
}

// A round of greedy k-means++ that picks several centres, each the best of its own trials. docs/methods.md describes it.
// Between `draw_trials` and `sum_potentials`, the host has `cdist` fill `tried`.
#include "cluster/drawing.cuh"
#include "common/block_sum.cuh"

using Real = REAL;
constexpr int RUN_ROWS = 16 * THREADS, WARPS = THREADS / WARP;

struct Progress {
  u32 chosen, kept;       // centres: in all, and by the last round
  u32 winners[THREADS];  // the trials that it kept
};

struct Round {
  Rows<Real> rows;
  const double* weights;       // null for ones
  const double* uniforms;      // [centre][trial], in [0, 1)
  Real* squares;               // [row]: to the nearest centre
  double* potentials;          // [block]: the weighted sums of those
  u32* trial_rows;             // [pick][trial]
  Vector<Real>* trial_values;  // [pick][trial][vector]
  const Real* tried;           // [pick][trial][tried_stride]: the squares from each trial to all rows
  double* trial_potentials;    // [pick][trial][run of rows], were the trial chosen
  Progress* progress;
  i64* chosen;  // [centre]
  i64 tried_stride;
  u32 vectors, trials, centres;
  u32 picks, earlier_picks;  // in this round, at most THREADS; and in all before it

  DEVICE u32 runs() const { return ceil_div(rows.count, i64(RUN_ROWS)); }
};

// A thread owns a row, which the last round's centres may have brought nearer.
extern "C" __global__ __launch_bounds__(THREADS) void lower_squares(const __grid_constant__ Round job) {
  const i64 row = blockIdx.x * i64(THREADS) + threadIdx.x;
  double potential = 0;
  if (row < job.rows.count) {
    Real square = job.squares[row];
#pragma unroll 8
    for (u32 i = 0; i < job.progress->kept; ++i) square = fmin(square, job.tried[job.progress->winners[i] * job.tried_stride + row]);
    job.squares[row] = square, potential = weighted(job.weights, square, row);
  }
  potential = sum_over_block<WARPS>(potential);
  if (threadIdx.x == 0) job.potentials[blockIdx.x] = potential;
}

// A block owns a pick, and a warp a trial.
extern "C" __global__ __launch_bounds__(MOST_TRIALS * WARP, 1) void draw_trials(const __grid_constant__ Round job) {
  constexpr double GOLDEN_RATIO = 0.6180339887498949;
  const u32 pick = job.earlier_picks + blockIdx.x, trial = threadIdx.x / WARP, place = blockIdx.x * job.trials + trial;
  // Dropped picks use up the uniforms, which then serve again with a shift.
  const double shifted = job.uniforms[i64(pick % job.centres) * job.trials + trial] + pick / job.centres * GOLDEN_RATIO;
  const double total = sum_by_warp(job.potentials, ceil_div(job.rows.count, i64(THREADS)));
  const i64 row = draw_row(shifted - floor(shifted), job.weights, job.squares, job.rows.count, job.potentials, total);
  if (lane_index() == 0) job.trial_rows[place] = row;
  for (u32 v = lane_index(); v < job.vectors; v += WARP) job.trial_values[i64(place) * job.vectors + v] = job.rows.row(0, row)[v];
}

// A block owns a pick's trials and a run of rows.
extern "C" __global__ __launch_bounds__(THREADS) void sum_potentials(const __grid_constant__ Round job) {
  const u32 run = blockIdx.x % job.runs(), first_trial = blockIdx.x / job.runs() * job.trials;
  const Real* tried = job.tried + first_trial * job.tried_stride;
  double sums[MOST_TRIALS] = {};
#pragma unroll 1
  for (i64 row = run * i64(RUN_ROWS) + threadIdx.x; row < min((run + 1) * i64(RUN_ROWS), job.rows.count); row += THREADS) {
    const Real square = job.squares[row];
    Real values[MOST_TRIALS];
#pragma unroll
    for (u32 t = 0; t < MOST_TRIALS; ++t) values[t] = t < job.trials ? tried[t * job.tried_stride + row] : 0;
#pragma unroll
    for (u32 t = 0; t < MOST_TRIALS; ++t) sums[t] += weighted(job.weights, fmin(values[t], square), row);
  }
#pragma unroll
  for (u32 t = 0; t < MOST_TRIALS; ++t) {
    if (t >= job.trials) break;
    const double potential = sum_over_block<WARPS>(sums[t]);
    if (threadIdx.x == 0) job.trial_potentials[i64(first_trial + t) * job.runs() + run] = potential;
  }
}

// One block, in which a thread owns a pick. Its winner is dropped if an earlier pick's has brought it nearer.
extern "C" __global__ __launch_bounds__(THREADS) void keep_winners(const __grid_constant__ Round job) {
  __shared__ u32 winners[THREADS];
  __shared__ bool is_kept[THREADS];
  const u32 pick = threadIdx.x, chosen = job.progress->chosen;
  u32 winner = pick * job.trials;
  double least = infinity<double>();
  for (u32 trial = winner; pick < job.picks && trial < (pick + 1) * job.trials; ++trial) {
    double potential = 0;
#pragma unroll 8
    for (u32 run = 0; run < job.runs(); ++run) potential += job.trial_potentials[i64(trial) * job.runs() + run];
    if (potential < least) least = potential, winner = trial;
  }
  winners[pick] = winner;
  __syncthreads();

  const u32 row = pick < job.picks ? job.trial_rows[winner] : 0;
  Real nearest = infinity<Real>();
#pragma unroll 8
  for (u32 earlier = 0; earlier < (pick < job.picks ? pick : 0); ++earlier)
    nearest = fmin(nearest, job.tried[winners[earlier] * job.tried_stride + row]);
  is_kept[pick] = pick < job.picks && !(nearest < job.squares[row]);
  __syncthreads();

  u32 place = 0;
  for (u32 earlier = 0; earlier < pick; ++earlier) place += is_kept[earlier];
  if (is_kept[pick]) job.progress->winners[place] = winner, job.chosen[chosen + place] = row;
  if (pick == THREADS - 1) job.progress->kept = place + is_kept[pick], job.progress->chosen = chosen + place + is_kept[pick];
}

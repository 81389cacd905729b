// Looks at a sample of one matrix's rows, and takes some as local centres if the test would then reject many fewer
// pairs. It affects only speed. Constant: REAL, the rows' type.
#include "common/direct.cuh"
#include "pairs/centre.cuh"
#include "pairs/offsets.cuh"

using Real = REAL;

constexpr int SIDE_SAMPLES = 2 * WARP, SAMPLES = 2 * SIDE_SAMPLES;  // from X, and then from Y
constexpr int CHOOSING_THREADS = SAMPLES * LANES_PER_PAIR;

struct CentreChoice {
  Centring<Real> centring;   // Its centre becomes the first of the local ones.
  float* squares;            // [SAMPLES][SAMPLES], the squared distances within the sample
  float share, local_share;  // of a row's squared length in the threshold, without and with local centres
  float least_gain;          // the fall in `repair_time` that pays for local centres
  float least_crowding;      // of a row that is worth a centre; see `SampledRow`
};

DEVICE const Vector<Real>* sample(const RowPairs<Real>& pairs, int number) {
  const Rows<Real>& rows = number < SIDE_SAMPLES ? pairs.x : pairs.y;
  return rows.row(0, sampled_row(number % WARP, number / WARP, rows.count));
}

// The first blocks find the common centre, as pairs/prepare.cu's do. The last each measure 64 pairs of the sample.
extern "C" __global__ __launch_bounds__(128) void centre_and_sample(const __grid_constant__ CentreChoice job) {
  constexpr int PAIRS = 4, BLOCK_PAIRS = 128 / LANES_PER_PAIR * PAIRS;
  const int block = gridDim.x - 1 - blockIdx.x;
  if (block >= SAMPLES * SAMPLES / BLOCK_PAIRS) return find_centre(job.centring);

  const int first = block * BLOCK_PAIRS + threadIdx.x / LANES_PER_PAIR * PAIRS;
  const Vector<Real>*x[PAIRS], *y[PAIRS];
#pragma unroll
  for (int p = 0; p < PAIRS; ++p) x[p] = sample(job.centring.pairs, first / SAMPLES), y[p] = sample(job.centring.pairs, first % SAMPLES + p);
  Real sums[PAIRS];
  sum_listed_pairs(sums, x, y, job.centring.pairs);
  if (threadIdx.x % LANES_PER_PAIR) return;
#pragma unroll
  for (int p = 0; p < PAIRS; ++p) job.squares[first + p] = fabs(sums[p]);
}

// Repair's time grows as the root of the share of pairs that are rejected. Each thread gives its count of the sampled pairs
// between X and Y, in halves.
DEVICE float repair_time(int halves) {
  __shared__ int of_warps[CHOOSING_THREADS / WARP];
  halves = __reduce_add_sync(ALL_LANES, halves);
  __syncthreads();  // The last call's counts have been read.
  if (lane_index() == 0) of_warps[threadIdx.x / WARP] = halves;
  __syncthreads();
  return square_root(float(__reduce_add_sync(ALL_LANES, of_warps[lane_index()])) / (2 * SIDE_SAMPLES * SIDE_SAMPLES));
}

// A quick overestimate of the repair that the common centre leaves, which settles most calls. A row's mean square to the
// other side is more than its squared length, and a close pair's two lengths are about equal.
DEVICE float greatest_gain(const CentreChoice& job) {
  constexpr int ROW_LANES = SIDE_SAMPLES / QUAD;
  const Four squares = four(job.squares + threadIdx.x / ROW_LANES * SAMPLES + SIDE_SAMPLES + threadIdx.x % ROW_LANES * QUAD);
  const float mean = sum_over_lanes((squares.at[0] + squares.at[1]) + (squares.at[2] + squares.at[3]), ROW_LANES) / SIDE_SAMPLES;
  int close = 0;
#pragma unroll
  for (const float square : squares.at) close += square > 0 && square < 2 * job.share * mean;
  return repair_time(2 * close);
}

// Squared lengths of the sample's rows: about the common centre, and about the nearest centre so far.
struct SampleLengths {
  float common[SAMPLES], local[SAMPLES];
};

// A row of the sample, and its squared distances to the others, of which each of its lanes holds some.
struct SampledRow {
  static constexpr int OTHERS = SAMPLES / LANES_PER_PAIR;

  int number = threadIdx.x / LANES_PER_PAIR, first_other = threadIdx.x % LANES_PER_PAIR * OTHERS;
  Pack<float, OTHERS> squares;

  // No centre can spare equal rows, so they count as far apart.
  DEVICE SampledRow(const float* all_squares) : squares(reinterpret_cast<const Pack<float, OTHERS>*>(all_squares)[threadIdx.x]) {
#pragma unroll
    for (float& square : squares.at) square = square > 0 ? square : infinity<float>();
  }

  // The fall in `repair_time`. A centre may have been chosen for just one row, so sparing that pair counts half.
  DEVICE float gain(const CentreChoice& job, const SampleLengths& lengths) const {
    const float common = lengths.common[number], local = lengths.local[number];
    int before = 0, after = 0;
    if (number < SIDE_SAMPLES && first_other >= SIDE_SAMPLES)
#pragma unroll
      for (int k = 0; k < OTHERS; ++k) {
        const float square = squares.at[k], other_local = lengths.local[first_other + k];
        const bool was_rejected = square < job.share * (common + lengths.common[first_other + k]);
        const bool is_rejected = square < job.local_share * (local + other_local);
        before += 2 * was_rejected;
        after += square == local || square == other_local ? was_rejected : 2 * is_rejected;
      }
    return repair_time(before) - repair_time(after);
  }

  // How many rows are within a threshold of this one. Those beyond count a little, and stand for the rows not sampled.
  DEVICE float crowding(float threshold) const {
    float total = 0;
#pragma unroll
    for (const float square : squares.at) {
      const float nearness = fminf(threshold * reciprocal(square), 1);
      total = fused(nearness, nearness, total);
    }
    return sum_over_lanes(total, LANES_PER_PAIR);
  }
};

// Takes the most crowded row as a centre, again and again. Returns the number of centres, with the common one.
DEVICE int take_centres(const CentreChoice& job, const SampledRow& row, SampleLengths& lengths, u32 (&best)[MOST_LOCAL_CENTRES]) {
  constexpr float FARTHEST = 0x1p118f;  // keeps offsets within float32's range
  float length = lengths.common[row.number];
  const bool may_be_centre = length <= FARTHEST;
  int count = 1;
  for (; count < MOST_LOCAL_CENTRES; ++count) {
    const float crowding = row.crowding(2 * job.local_share * length);
    const bool is_worthwhile = may_be_centre && crowding > job.least_crowding;
    const u32 of_warp = __reduce_max_sync(ALL_LANES, is_worthwhile ? __float_as_uint(crowding) / SAMPLES * SAMPLES + row.number : 0);
    if (lane_index() == 0) atomicMax(&best[count], of_warp);
    __syncthreads();
    if (!best[count]) break;
    length = fminf(length, job.squares[best[count] % SAMPLES * SAMPLES + row.number]);
  }
  if (row.first_other == 0) lengths.local[row.number] = length;
  __syncthreads();
  return count;
}

// One block. It leaves the status alone unless it takes local centres.
extern "C" __global__ __launch_bounds__(CHOOSING_THREADS) void choose_centres(const __grid_constant__ CentreChoice job) {
  __shared__ SampleLengths lengths;
  __shared__ u32 best[MOST_LOCAL_CENTRES];  // for each centre, a row's crowding in the upper bits and its number in the lower
  if (greatest_gain(job) < job.least_gain) return;

  const RowPairs<Real>& pairs = job.centring.pairs;
  const SampledRow row(job.squares);
  Vector<Real>* const centres = reinterpret_cast<Vector<Real>*>(job.centring.centres);
  Real length[1];
  sum_listed_pairs(length, {sample(pairs, row.number)}, {centres}, pairs);
  if (row.first_other == 0) lengths.common[row.number] = fabs(length[0]);
  if (threadIdx.x < MOST_LOCAL_CENTRES) best[threadIdx.x] = 0;
  __syncthreads();

  const int count = take_centres(job, row, lengths, best);
  if (row.gain(job, lengths) < job.least_gain) return;

  if (threadIdx.x == 0) job.centring.status->local_centres = count;
  const int centre = threadIdx.x / WARP, vectors = job.centring.padded_features * sizeof(Real) / 16;
  if (centre == 0 || centre >= count) return;
  const Vector<Real>* from = sample(pairs, best[centre] % SAMPLES);
  for (int vector = lane_index(); vector < vectors; vector += WARP)
    centres[centre * vectors + vector] = vector < pairs.vectors ? from[vector] : Vector<Real>{};
}

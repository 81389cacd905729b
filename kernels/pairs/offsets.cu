// Gives each row its nearest local centre, and its offsets. They are summed in float64, and rounded to float32 once.
// A block owns a panel, a warp some of its rows, and a lane a centre. Constant: REAL, the rows' type.
#include "common/panels.cuh"
#include "common/direct.cuh"
#include "pairs/offsets.cuh"

using Real = REAL;

constexpr int WARP_ROWS = 16;
constexpr int BLOCK_ROWS = TILE + MOST_LOCAL_CENTRES;  // The centres are rows too, for their distances to each other.

struct Tabulation {
  RowPairs<Real> pairs;
  Rows<Real> centres;
  const Status* status;
  Terms<float>* terms[2];
  Offsets* offsets[2];
  i64 x_panels;
};

// A warp's worth of features of each row. The padding gives neighbouring centres different banks.
using StagedFeatures = double[BLOCK_ROWS][WARP + 2];

// The squared distances from a warp's rows to each lane's centre. What does not exist is zero.
DEVICE void measure(double (&squares)[WARP_ROWS], StagedFeatures& staged, const Rows<Real>& rows, i64 first, int present, int features) {
  const int lane = lane_index(), top = threadIdx.x / WARP * WARP_ROWS;
  Real next[WARP_ROWS];
  const auto fetch = [&](int feature) {
    const Real* from = rows.row(0, first)->at + feature;
#pragma unroll
    for (int i = 0; i < WARP_ROWS; ++i, from += rows.row_stride) next[i] = feature < features && i < present ? *from : 0;
  };
  fetch(lane);
#pragma unroll 1
  for (int begin = 0; begin < features; begin += WARP) {
#pragma unroll
    for (int i = 0; i < WARP_ROWS; ++i) staged[top + i][lane] = next[i];
    __syncthreads();
    fetch(begin + WARP + lane);
#pragma unroll 1
    for (int k = 0; k < min(features - begin, WARP); k += 2) {
      const auto two = [&](int row) { return *reinterpret_cast<const Vector<double>*>(&staged[row][k]); };
      const Vector<double> centre = two(TILE + lane);
#pragma unroll
      for (int i = 0; i < WARP_ROWS; ++i) squares[i] = add_squared_differences(squares[i], two(top + i), centre);
    }
    __syncthreads();
  }
}

extern "C" __global__ __launch_bounds__(BLOCK_ROWS / WARP_ROWS * WARP, 8 / sizeof(Real)) void tabulate_offsets(const __grid_constant__ Tabulation job) {
  alignas(16) __shared__ StagedFeatures staged;
  const int count = job.status->local_centres;
  if (!count) return;
  const int lane = lane_index(), top = threadIdx.x / WARP * WARP_ROWS;
  const bool is_y = blockIdx.x >= job.x_panels, has_centres = top >= TILE;
  const i64 panel = blockIdx.x - is_y * job.x_panels;
  const Rows<Real>& rows = has_centres ? job.centres : is_y ? job.pairs.y : job.pairs.x;

  double squares[WARP_ROWS] = {};
  const i64 first = has_centres ? top - TILE : panel * TILE + top;
  const int present = min((has_centres ? count : rows.count) - first, i64(WARP_ROWS));
  measure(squares, staged, rows, first, present, job.pairs.vectors * (16 / sizeof(Real)));
  if (has_centres)
#pragma unroll
    for (int i = 0; i < WARP_ROWS; ++i) staged[top - TILE + i][lane] = squares[i] / 2;
  __syncthreads();
  if (has_centres) return;

  // Only rows that are sent to repair go past this. Their estimates must be finite too.
  constexpr float GREATEST = 0x1p123f;
#pragma unroll
  for (int i = 0; i < WARP_ROWS; i += QUAD) {
    Four offsets;
#pragma unroll
    for (int j = 0; j < QUAD; ++j) {
      const u32 square_and_lane = __float_as_uint(squares[i + j]) / WARP * WARP + lane;
      const int home = __reduce_min_sync(ALL_LANES, lane < count ? square_and_lane : ~0u) % WARP;
      if (lane == 0) job.terms[is_y][panel].home[top + i + j] = Offsets::key(home, !is_y);
      offsets.at[j] = fmaxf(fminf(squares[i + j] - staged[home][lane], GREATEST), -GREATEST);
    }
    if (lane < count) job.offsets[is_y][panel].at(Offsets::key(lane, is_y), top + i) = offsets;
  }
}

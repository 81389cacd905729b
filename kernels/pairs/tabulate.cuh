// Gives each row its nearest local centre, and its offsets. They are summed in float64, and rounded to float32 once.
// A block owns a panel, a warp three centres, and a lane every 32nd row.
#pragma once
#include "common/direct.cuh"
#include "pairs/offsets.cuh"

constexpr int TABULATING_WARPS = 8, WARP_CENTRES = MOST_LOCAL_CENTRES / TABULATING_WARPS;
constexpr int BLOCK_ROWS = TILE + WARP;  // The centres follow as rows, for their distances to each other.
constexpr int LANE_ROWS = BLOCK_ROWS / WARP;
static_assert(WARP_CENTRES * TABULATING_WARPS == MOST_LOCAL_CENTRES && MOST_LOCAL_CENTRES <= WARP);

// The paddings give neighbouring rows different banks.
union Room {
  alignas(16) double features[BLOCK_ROWS][WARP + 2];
  double squares[BLOCK_ROWS][MOST_LOCAL_CENTRES + 1];
};

// A thread's share of 32 features of some rows, on its way to shared memory. What does not exist is zero.
template <int ROWS, class Real>
struct FetchedFeatures {
  const Real* first;
  i64 row_stride;
  int rows;
  Real values[ROWS / TABULATING_WARPS];

  DEVICE FetchedFeatures(const Rows<Real>& of, i64 top, i64 end)
      : first(of.row(0, top + threadIdx.x / WARP)->at), row_stride(of.row_stride), rows(min(end - top, i64(ROWS))) {}

  DEVICE void fetch(int feature, int features) {
    const Real* from = first + feature;
#pragma unroll
    for (int i = 0; i < ROWS / TABULATING_WARPS; ++i, from += TABULATING_WARPS * row_stride)
      values[i] = feature < features && i * TABULATING_WARPS + threadIdx.x / WARP < rows ? *from : 0;
  }

  DEVICE void stage(Room& room, int top) const {
#pragma unroll
    for (int i = 0; i < ROWS / TABULATING_WARPS; ++i) room.features[top + i * TABULATING_WARPS + threadIdx.x / WARP][lane_index()] = values[i];
  }
};

// Leaves the squared distance from each row to each centre in the room.
template <class Real>
DEVICE void measure(Room& room, FetchedFeatures<TILE, Real> rows, FetchedFeatures<WARP, Real> centres, int features) {
  const int lane = lane_index(), first_centre = threadIdx.x / WARP * WARP_CENTRES;
  double squares[LANE_ROWS][WARP_CENTRES] = {};
  rows.fetch(lane, features), centres.fetch(lane, features);
#pragma unroll 1
  for (int begin = 0; begin < features; begin += WARP) {
    rows.stage(room, 0), centres.stage(room, TILE);
    __syncthreads();
    rows.fetch(begin + WARP + lane, features), centres.fetch(begin + WARP + lane, features);
    const int length = first_centre < centres.rows ? min(features - begin, WARP) : 0;
#pragma unroll 1
    for (int k = 0; k < length; k += 2) {
      const auto two = [&](int row) { return *reinterpret_cast<const Vector<double>*>(&room.features[row][k]); };
#pragma unroll
      for (int c = 0; c < WARP_CENTRES; ++c)
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i)
          squares[i][c] = add_squared_differences(squares[i][c], two(i * WARP + lane), two(TILE + first_centre + c));
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < LANE_ROWS; ++i)
#pragma unroll
    for (int c = 0; c < WARP_CENTRES; ++c) room.squares[i * WARP + lane][first_centre + c] = squares[i][c];
  __syncthreads();
}

template <class Real>
DEVICE void tabulate(const RowPairs<Real>& pairs, bool is_y, i64 panel, const Rows<Real>& centres, u32* homes, Offsets& offsets) {
  __shared__ Room room;
  const Rows<Real>& rows = is_y ? pairs.y : pairs.x;
  const int count = centres.count;
  measure<Real>(room, {rows, panel * TILE, rows.count}, {centres, 0, count}, pairs.vectors * (16 / sizeof(Real)));

  const int row = threadIdx.x % TILE;
  int home = 0;
  double least = infinity<double>();
#pragma unroll 4
  for (int centre = 0; centre < count; ++centre)
    if (room.squares[row][centre] < least) least = room.squares[row][centre], home = centre;
  if (threadIdx.x < TILE) homes[row] = Offsets::key(home, !is_y);

  constexpr float GREATEST = 0x1p123f;  // Only rows that are sent to repair go past it. Their estimates must be finite too.
#pragma unroll 4
  for (int centre = threadIdx.x / TILE; centre < count; centre += TABULATING_WARPS * WARP / TILE) {
    const float offset = room.squares[row][centre] - room.squares[TILE + home][centre] / 2;
    Four& of_quad = offsets.at(Offsets::key(centre, is_y), row / QUAD * QUAD);
    of_quad.at[row % QUAD] = fmaxf(fminf(offset, GREATEST), -GREATEST);
  }
}

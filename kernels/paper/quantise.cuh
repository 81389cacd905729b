// Rounds rows to the low format and measures them. A block takes WARP rows of X, or of Y if blockIdx.y
// is 1. All its threads load and round; then a thread sums each quantity of a row, in feature order.
#pragma once
#include "paper/chunk.cuh"
#include "paper/formats.cuh"

template <class Method>
DEVICE void quantise_rows(const Chunk& chunk) {
  using Low = typename Method::Low;
  __shared__ float original[WARP][THREADS + 1], low[WARP][THREADS + 1];
  const Operand& rows = blockIdx.y ? chunk.y : chunk.x;
  const i64 first_row = blockIdx.x * i64(WARP);
  const int present = min(rows.rows - first_row, i64(WARP)), row = lane_index(), quantity = threadIdx.x / WARP;
  if (blockIdx.x + blockIdx.y == 0 && threadIdx.x < 2) chunk.lists.counts[threadIdx.x] = 0;
  if (present <= 0) return;

  float norm = 0;
  double squares = 0;
  for (int first = 0; first < chunk.padded_features; first += THREADS) {
    const int feature = first + threadIdx.x;
    __syncthreads();
#pragma unroll 16
    for (int i = 0; i < WARP; ++i) {
      const bool exists = i < present && feature < chunk.features;
      original[i][threadIdx.x] =
          exists ? rows.data[(first_row + i) * rows.row_stride + feature * rows.feature_stride] : 0;
    }
    for (int i = 0; i < WARP; ++i) {
      const auto bits = Low::encode(original[i][threadIdx.x]);
      low[i][threadIdx.x] = Low::decode(bits);
      if (i < present && feature < chunk.padded_features)
        static_cast<typename Low::Bits*>(rows.quantised)[(first_row + i) * chunk.padded_features + feature] = bits;
    }
    __syncthreads();
    if (quantity && !Method::BOUNDS) continue;
#pragma unroll 8
    for (int k = 0; k < min(THREADS, chunk.features - first); ++k) {
      const float x = original[row][k], q = low[row][k];
      const double value = quantity == 1 ? x : quantity == 2 ? q : __fsub_rn(x, q);  // The difference is exact.
      if (quantity == 0) norm = fused(q, q, norm);
      else squares = __fma_ru(value, value, squares);
    }
  }

  if (row >= present) return;
  if (quantity == 0) rows.norms[first_row + row] = rounded<typename Method::Stored>(norm);
  if (!Method::BOUNDS) return;
  RowLengths& lengths = rows.lengths[first_row + row];
  if (quantity == 1) lengths.original = __dsqrt_ru(squares);
  if (quantity == 2) lengths.squared_quantised = squares;
  if (quantity == 3) lengths.residual = __dsqrt_ru(squares);
}

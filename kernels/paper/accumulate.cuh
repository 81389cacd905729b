// Sums over features, strictly in order, for one pair or a whole tile. Both give the same bits.
#pragma once
#include "paper/chunk.cuh"
#include "paper/formats.cuh"

template <class Sum>
DEVICE typename Sum::Value accumulate_pair(const Chunk& chunk, i64 row, i64 column) {
  const float *x = chunk.x.data + row * chunk.x.row_stride, *y = chunk.y.data + column * chunk.y.row_stride;
  typename Sum::Value sum = 0;
#pragma unroll 16
  for (int k = 0; k < chunk.features; ++k)
    sum = Sum::add(sum, Sum::read(x[k * chunk.x.feature_stride]), Sum::read(y[k * chunk.y.feature_stride]));
  return sum;
}

// The whole block calls this.
template <class Sum>
DEVICE void accumulate_tile(typename Sum::Value (&sums)[OWN_ROWS][OWN_COLUMNS], const Chunk& chunk,
                            const Place& place) {
  using Value = typename Sum::Value;
  constexpr int DEPTH = 16, WIDTH = 16 / sizeof(Value), LOADS = SIDE * DEPTH / THREADS, ROW_STEP = THREADS / DEPTH;
  // Feature by feature. The spare vector spreads a warp's writes over the banks.
  __shared__ Vector<Value> x_smem[DEPTH][SIDE / WIDTH + 1], y_smem[DEPTH][SIDE / WIDTH + 1];
  // Y's vectors are ordered so that neighbouring threads read neighbouring ones.
  const auto y_vector = [](int column) {
    return column % OWN_COLUMNS / WIDTH * (SIDE / OWN_COLUMNS) + column / OWN_COLUMNS;
  };
  const int my_feature = threadIdx.x % DEPTH, my_row = threadIdx.x / DEPTH;

  float x_next[LOADS], y_next[LOADS];
  const auto fetch = [&](float (&to)[LOADS], const Operand& rows, int first_row, int feature) {
    const float* from = rows.data + (first_row + my_row) * rows.row_stride + feature * rows.feature_stride;
    const int present = feature < chunk.features ? rows.rows - first_row - my_row : 0;
#pragma unroll
    for (int i = 0; i < LOADS; ++i, from += ROW_STEP * rows.row_stride) to[i] = i * ROW_STEP < present ? *from : 0;
  };
  fetch(x_next, chunk.x, place.tile_row, my_feature);
  fetch(y_next, chunk.y, place.tile_column, my_feature);
#pragma unroll
  for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; ++i) sums[i / OWN_COLUMNS][i % OWN_COLUMNS] = 0;

  for (int first = 0; first < chunk.features; first += DEPTH) {
    __syncthreads();
#pragma unroll
    for (int i = 0, row = my_row; i < LOADS; ++i, row += ROW_STEP) {
      x_smem[my_feature][row / WIDTH].at[row % WIDTH] = Sum::read(x_next[i]);
      y_smem[my_feature][y_vector(row)].at[row % WIDTH] = Sum::read(y_next[i]);
    }
    __syncthreads();
    fetch(x_next, chunk.x, place.tile_row, first + DEPTH + my_feature);
    fetch(y_next, chunk.y, place.tile_column, first + DEPTH + my_feature);
#pragma unroll(sizeof(Value) == 8 ? 8 : 2)
    for (int k = 0; k < min(DEPTH, chunk.features - first); ++k) {
      Vector<Value> x[OWN_ROWS / WIDTH], y[OWN_COLUMNS / WIDTH];
#pragma unroll
      for (int i = 0; i < OWN_ROWS / WIDTH; ++i) x[i] = x_smem[k][(place.row - place.tile_row) / WIDTH + i];
#pragma unroll
      for (int c = 0; c < OWN_COLUMNS; c += WIDTH)
        y[c / WIDTH] = y_smem[k][y_vector(threadIdx.x * OWN_COLUMNS % SIDE + c)];
#pragma unroll
      for (int i = 0; i < OWN_ROWS; ++i)
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; ++c)
          sums[i][c] = Sum::add(sums[i][c], x[i / WIDTH].at[i % WIDTH], y[c / WIDTH].at[c % WIDTH]);
    }
  }
}

template <class Result, class Value>
DEVICE Result finished(const Chunk& chunk, Value square) {
  return chunk.root ? Result(sqrtf(float(square))) : Result(square);
}

// Writes the entries of a tile that each thread's `wanted` names. The whole block calls this.
template <class Sum, class Result>
DEVICE void write_tile(const Chunk& chunk, const Place& place, u32 wanted) {
  typename Sum::Value sums[OWN_ROWS][OWN_COLUMNS];
  accumulate_tile<Sum>(sums, chunk, place);
  Result* to = static_cast<Result*>(chunk.distances) + place.row * chunk.result_stride + place.column;
#pragma unroll
  for (int i = 0; i < OWN_ROWS; ++i, to += chunk.result_stride) {
    Result values[OWN_COLUMNS];
#pragma unroll
    for (int c = 0; c < OWN_COLUMNS; ++c) values[c] = finished<Result>(chunk, sums[i][c]);
    store_four(to, values, wanted >> OWN_COLUMNS * i);
  }
}

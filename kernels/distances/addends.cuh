// What an estimate adds to the product of two rows: their squared lengths or, about local centres, their offsets.
#pragma once
#include "common/panels.cuh"
#include "pairs/offsets.cuh"

template <class T>
DEVICE Pack<T, QUAD> quad_at(const T* first) {
  return *reinterpret_cast<const Pack<T, QUAD>*>(first);
}

// X's and Y's, for a thread's four rows and four of its columns. They are indexed by row and then column.
template <class Estimate>
struct Addends {
  Estimate x[QUAD][QUAD], y[QUAD][QUAD];
};

template <class Estimate>
struct NormAddends {
  const Terms<Estimate>& y;
  Pack<Estimate, QUAD> x_norm;

  DEVICE NormAddends(const Terms<Estimate>& x, const Terms<Estimate>& y, int first_row) : y(y), x_norm(quad_at(x.norm + first_row)) {}

  DEVICE Addends<Estimate> at(int first_column) const {
    const auto y_norm = quad_at(y.norm + first_column);
    Addends<Estimate> addends;
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
#pragma unroll
      for (int c = 0; c < QUAD; ++c) addends.x[i][c] = x_norm.at[i], addends.y[i][c] = y_norm.at[c];
    return addends;
  }
};

struct TileOffsets {
  Offsets x, y;
};

struct OffsetAddends {
  const Terms<float>& y;
  TileOffsets& offsets;
  int first_row;
  Pack<u32, QUAD> x_home;

  DEVICE OffsetAddends(const Terms<float>& x, const Terms<float>& y, TileOffsets& offsets, int first_row)
      : y(y), offsets(offsets), first_row(first_row), x_home(quad_at(x.home + first_row)) {}

  DEVICE Addends<float> at(int first_column) const {
    const auto y_home = quad_at(y.home + first_column);
    Addends<float> addends;
#pragma unroll
    for (int k = 0; k < QUAD; ++k) {
      const Four of_rows = offsets.x.at(y_home.at[k], first_row), of_columns = offsets.y.at(x_home.at[k], first_column);
#pragma unroll
      for (int j = 0; j < QUAD; ++j) addends.x[j][k] = of_rows.at[j], addends.y[k][j] = of_columns.at[j];
    }
    return addends;
  }
};

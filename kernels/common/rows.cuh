// The points, in the one form that kernels read: float32 or float64 rows that start on 16-byte
// boundaries and are padded with zeros to whole vectors.
#pragma once
#include "common/types.cuh"

template <class Real>
struct Rows {
  const Real* data;
  i64 matrix_stride, row_stride;  // in values
  i64 count;                      // in each matrix

  DEVICE const Vector<Real>* row(i64 matrix, i64 index) const {
    return reinterpret_cast<const Vector<Real>*>(data + matrix * matrix_stride + index * row_stride);
  }
};

template <class Real>
struct RowPairs {
  Rows<Real> x, y;
  int vectors;        // in a row
  int block_vectors;  // Squares are summed in blocks of this length, which bounds the rounding error.
};

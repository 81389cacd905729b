// Rows as a fitted index stores them: in their own dtype STORED, and for cosine undivided. Reading one gives the very
// values that a copy in `Real` would hold. Without STORED, rows are `Rows<Real>` and are read as they are.
#pragma once
#include "common/ptx.cuh"
#include "neighbors/ranking.cuh"
#include "pairs/centre.cuh"

using Real = REAL;

struct Half {
  u16 bits;
  DEVICE operator float() const { return half_to_float(bits); }
};

struct Bfloat {
  u16 bits;
  DEVICE operator float() const { return __uint_as_float(u32(bits) << 16); }
};

using i8 = signed char;

#ifdef STORED
using Stored = STORED;
constexpr bool IS_STORED = true, DIVIDES = HAS_LENGTHS;
#else
using Stored = Real;
constexpr bool IS_STORED = false, DIVIDES = false;
#endif

constexpr int WIDTH = 16 / sizeof(Real);
constexpr int STORED_PARTS = sizeof(Real) / sizeof(Stored);  // vectors of `Real` in one of `Stored`

// For cosine, it lies in the 16 bytes before its row.
struct alignas(16) RowLength {
  double length, inverse;

  // The correctly rounded quotient, by Markstein's correction. No step can underflow for a value that float32 holds.
  DEVICE double divided(double value) const {
    const double quotient = value * inverse;
    return fused(fused(-quotient, length, value), inverse, quotient);
  }
};

struct StoredRow {
  const Stored* values;
  RowLength length;

  DEVICE StoredRow(const Rows<Stored>& rows, i64 index) : values(rows.row(0, index)->at) {
    if constexpr (DIVIDES) length = reinterpret_cast<const RowLength*>(values)[-1];
  }

  DEVICE Real widened(Stored value) const { return DIVIDES ? Real(length.divided(value)) : Real(value); }

  DEVICE Vector<Real> widened(const Stored* some) const {
    Vector<Real> wide;
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) wide.at[k] = widened(some[k]);
    return wide;
  }

  DEVICE Real feature(i64 k) const { return widened(values[k]); }

  DEVICE Vector<Real> operator[](int vector) const {
    struct alignas(WIDTH * sizeof(Stored)) Narrow {
      Stored at[WIDTH];
    };
    const Narrow narrow = reinterpret_cast<const Narrow*>(values)[vector];
    return widened(narrow.at);
  }

  // Calls visit(vector, values) for each vector in order, from loads of 16 bytes.
  template <class Visitor>
  DEVICE void for_each_vector(int vectors, Visitor visit) const {
#pragma unroll(STORED_PARTS > 2 ? 1 : 2)
    for (int whole = 0; whole < vectors / STORED_PARTS; ++whole) {
      const Vector<Stored> some = reinterpret_cast<const Vector<Stored>*>(values)[whole];
#pragma unroll
      for (int part = 0; part < STORED_PARTS; ++part) visit(whole * STORED_PARTS + part, widened(some.at + part * WIDTH));
    }
#pragma unroll 1
    for (int vector = vectors - vectors % STORED_PARTS; vector < vectors; ++vector) visit(vector, (*this)[vector]);
  }
};

// A feature of the rows' centre, as in pairs/centre.cuh. A whole warp calls this.
DEVICE Real centre_among(const Rows<Stored>& rows, int features, int feature) {
  return trimmed_mean<Real>([&](int side) {
    const StoredRow row(rows, sampled_row(lane_index(), side, rows.count));
    return feature < features ? row.feature(feature) : 0;
  });
}

// Queries, and points as they are stored.
struct SearchPairs {
  Rows<Real> x;
  Rows<Stored> y;
  int vectors, block_vectors;  // as in `RowPairs<Real>`

  DEVICE StoredRow point(i64 index) const { return {y, index}; }
};

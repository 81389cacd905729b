// A tree of boxes over points of FEATURES features, in float32. A leaf has up to 32 points that lie close together, and
// a node usually has up to 64 children, so that a warp tests a leaf's points or a node's children at once.
//
// Each cloud of a batch has a root, and all have the same depth. Nodes are numbered level by level from the leaves up,
// and some numbers are unused.
#pragma once
#include "common/rows.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/narrowing.cuh"

constexpr u32 MOST_CHILDREN = 2 * WARP;
constexpr u32 PART_POINTS = 1024;  // at which the build's rounds aim
constexpr u32 NO_ID = ~0u;

struct Point {
  float at[FEATURES];
};

struct alignas(16) LeafPoint {
  Point point;  // NaN if the row is not finite, or there is none
  u32 id;
};

struct alignas(16) Box {
  Point low, high;
  u32 tag;  // 0 for no box

  static DEVICE u32 tag_of(u32 least_id, bool is_uniform) { return 2 * (least_id + 1) + is_uniform; }
  DEVICE u32 least_id() const { return tag / 2 - 1; }
  DEVICE bool is_uniform() const { return tag & 1; }  // All its rows are equal, even before they were narrowed.
};

// The direct formula in float32.
DEVICE float sum_between(const Point& query, const Point& point) {
  float sum = 0;
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) sum = fused(query.at[k] - point.at[k], query.at[k] - point.at[k], sum);
  return sum;
}

// The sum to the nearest place in a box. Rounding keeps order, so no point in the box has a smaller one.
DEVICE float gap_between(const Point& query, const Box& box) {
  Point nearest;
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) nearest.at[k] = fminf(fmaxf(query.at[k], box.low.at[k]), box.high.at[k]);
  return sum_between(query, nearest);
}

// An array of records, with each vector of a record in a plane of its own, so that a warp reads whole lines.
template <class Record>
struct Planes {
  static constexpr int VECTORS = sizeof(Record) / 16;
  union Cast {
    Record record;
    Vector<u32> vectors[VECTORS];
  };

  Vector<u32>* data;
  i64 length;

  DEVICE Record operator[](u32 index) const {
    Cast cast;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) cast.vectors[v] = (data + v * length)[index];
    return cast.record;
  }

  DEVICE void store(u32 index, const Record& record) const {
    const Cast cast = {record};
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) (data + v * length)[index] = cast.vectors[v];
  }
};

// A node's children. For a leaf, `first` is its parent instead, and `count` is that of its points.
struct alignas(8) Link {
  u32 first, count;
};

// A row as the tree sees it.
struct Located {
  Point point;
  double margin;
  bool is_finite;
};

struct Tree {
  Planes<LeafPoint> points;  // 32 for each leaf
  Planes<Box> boxes;         // by node, but for the roots of a deep tree
  Link* links;               // by node; zeros for unused numbers
  Real* origins;             // [frame][feature], about which float64 is narrowed
  u32 leaves, first_root;    // The leaves' parents are numbered from `leaves` on.
  u32 rounds;                // of the build. Each adds a level, to the leaves and their parents.

  DEVICE Real origin(u32 frame, int feature) const { return sizeof(Real) == 8 ? origins[frame * FEATURES + feature] : 0; }

  // `row` is a query's or a `StoredRow`.
  template <class Row>
  DEVICE Located located(Row row, u32 frame) const {
    Located found;
    Real zero = 0, square = 0;  // The first becomes NaN if a value is not finite.
#pragma unroll
    for (int first = 0; first < FEATURES; first += WIDTH) {
      const Vector<Real> values = row[first / WIDTH];
#pragma unroll
      for (int k = first; k < first + WIDTH && k < FEATURES; ++k) {
        const Real value = values.at[k - first], offset = value - origin(frame, k);
        found.point.at[k] = narrowed(value, origin(frame, k));
        zero = fused(value, Real(0), zero), square = fused(offset, offset, square);
      }
    }
    found.margin = sizeof(Real) == 8 ? narrowing_margin(square) : 0, found.is_finite = zero == 0;
    return found;
  }
};

// A tree of boxes over points of FEATURES features, in float32. A leaf has up to 32 points that lie close together, and
// a node is 32 consecutive boxes of the level below, so that a warp tests all of a node's children at once.
//
// All the clouds of a batch share one tree. Each has a run of its leaves, some of which stay empty.
#pragma once
#include "common/rows.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/narrowing.cuh"

constexpr int LEVEL_BITS = 5, MOST_LEVELS = 6;  // enough for 2^30 leaves
constexpr u32 PART_POINTS = 1024;               // at which the build's rounds aim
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
  u32 tag;  // 0 if the box is empty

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

// Records lie in runs of 32, a vector of each after another, so that a warp reads whole lines.
template <class Record>
struct Interleaved {
  static constexpr int VECTORS = sizeof(Record) / 16;
  union Cast {
    Record record;
    Vector<u32> vectors[VECTORS];
  };

  Vector<u32>* data;

  DEVICE Vector<u32>* first_vector(u32 run, u32 lane) const { return data + (u64(run) * (VECTORS * WARP) + lane); }

  DEVICE Record load(u32 run, u32 lane) const {
    Cast cast;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) cast.vectors[v] = first_vector(run, lane)[v * WARP];
    return cast.record;
  }

  DEVICE void store(u32 run, u32 lane, const Record& record) const {
    const Cast cast = {record};
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) first_vector(run, lane)[v * WARP] = cast.vectors[v];
  }
};

// A row as the tree sees it.
struct Located {
  Point point;
  double margin;
  bool is_finite;
};

struct Tree {
  Interleaved<LeafPoint> points;  // A run is a leaf.
  Interleaved<Box> boxes;         // zeros to begin with
  Real* origins;                  // [frame][feature], about which float64 is narrowed
  u32 first_runs[MOST_LEVELS];    // of each level's boxes; the leaves' come first
  u32 rounds;                     // of the build

  // Each round of the build leaves room for one more leaf in every PART_POINTS, and each cloud for one more still.
  DEVICE u32 leaves_before(u32 point, u32 frame) const { return point / WARP + rounds * (point / PART_POINTS) + frame; }
  DEVICE u32 first_leaf(const Group& group) const { return leaves_before(group.first_point, group.frame); }
  DEVICE u32 last_leaf(const Group& group) const { return leaves_before(group.first_point + group.points, group.frame); }

  DEVICE Box box(int level, u32 parent, u32 child) const { return boxes.load(first_runs[level] + parent, child); }

  DEVICE Real origin(u32 frame, int feature) const { return sizeof(Real) == 8 ? origins[frame * FEATURES + feature] : 0; }

  DEVICE Located located(const Rows<Real>& rows, u32 row, u32 frame) const {
    constexpr int WIDTH = 16 / sizeof(Real);
    Located found;
    Real zero = 0, square = 0;  // The first becomes NaN if a value is not finite.
#pragma unroll
    for (int first = 0; first < FEATURES; first += WIDTH) {
      const Vector<Real> values = rows.row(0, row)[first / WIDTH];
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

// What a score proves. A pair's score is |y|^2 - 2 x.y for its rounded rows, in the frame's units: the
// squared distance, less a constant of the query. docs/search.md has the argument.
#pragma once
#include "common/ptx.cuh"

// Rows beyond these squared lengths get an infinite norm. Such a point is farther than any usable
// limit reaches, and such a query has no usable limit.
constexpr float GREATEST_POINT_NORM = 0x1p30f, GREATEST_QUERY_NORM = 0x1p26f, GREATEST_LIMIT = 0x1p27f;

DEVICE bool is_usable(float limit) { return limit <= GREATEST_LIMIT; }

struct alignas(8) QueryTerms {
  float norm;      // the rounded row's squared length
  float residual;  // at least its distance from the row as given
};

// The largest values among the points that have a finite norm.
struct Extent {
  float norm;
  float residual_ratio;  // A point's residual is at most this times its length, plus `residual_floor`.
};

// All that limits depend on.
struct ScoreErrorBounds {
  const QueryTerms* queries;  // by slot
  const Extent* extents;      // by frame
  const double* scales;       // likewise: from the data's units to the frame's
  // A score is within arithmetic * (|x|^2 + |y|^2) + arithmetic_floor of its exact value.
  float arithmetic, arithmetic_floor, residual_floor;

  // At least the reference square of every point that a limit was made to admit.
  DEVICE double square_within(float limit, u32 slot, u32 frame) const {
    return is_usable(limit) ? add_up(limit, queries[slot].norm) / scales[frame] / scales[frame] : infinity<double>();
  }
};

// One query's limits: scores that no point exceeds unless it is farther than a given point or distance.
struct PruneThreshold {
  float to_square, margin, growth, to_score;

  PruneThreshold() = default;

  DEVICE PruneThreshold(QueryTerms query, Extent extent, const ScoreErrorBounds& errors) {
    constexpr float LOOSE = 1 + 0x1p-5f;  // covers the rounding of norms and roots, and terms of second order
    const float x_length = LOOSE * square_root(query.norm), longest = LOOSE * square_root(extent.norm);
    const float ratio = LOOSE * extent.residual_ratio;
    // A point is no longer than the longest, nor than the query plus their distance. Either bound will do.
    const bool by_distance = longest > 2 * x_length;
    const float y_length = by_distance ? x_length : longest;
    const float norms = fused(x_length, x_length, (by_distance ? 2 : 1) * y_length * y_length);
    const float arithmetic = __fmaf_ru(errors.arithmetic, norms, errors.arithmetic_floor);
    to_square = add_up(arithmetic, query.norm), to_score = add_up(arithmetic, -query.norm);
    margin = 2 * __fmaf_ru(ratio, y_length, __fmaf_ru(2, errors.residual_floor, query.residual));
    growth = __fmaf_ru(by_distance ? 4 * LOOSE : 0, errors.arithmetic + ratio, 1 + 0x1p-19f);
  }

  DEVICE float of_distance(float distance) const {
    const float widened = add_up(distance, margin);
    return __fmaf_ru(multiply_up(widened, widened), growth, to_score);
  }

  // `of_distance`, less the score itself, for the distance that a score stands for. It grows with the score.
  DEVICE float window_above(float score) const {
    const float square = add_up(score, to_square), cross = fused(2.f, square_root(square), margin) * margin;
    return fused(growth - 1, square, fused(growth, cross, add_up(to_square, to_score))) * (1 + 0x1p-16f);
  }

  DEVICE float of_score(float score) const { return add_up(score, window_above(score)); }
};

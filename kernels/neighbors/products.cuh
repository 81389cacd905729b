// What a sweep's score proves of an inner product. docs/search.md has the argument.
//
// Points are rounded about their centre, which changes all of a query's products alike. Each query is scaled to one
// length, so that a score's error depends on its point alone. Minus that error takes the place of the point's norm, and
// then a score is at most -2 x.y in those units. With the error added, it is at least that.
#pragma once
#include "neighbors/stored.cuh"
#include "neighbors/threshold.cuh"

constexpr float QUERY_LENGTH = 4, QUERY_RESIDUAL = QUERY_LENGTH * 0x1p-11f;
// It keeps what the reference loses by underflow far below every other error.
constexpr double GREATEST_QUERY_SCALE = sizeof(Real) == 4 ? 0x1p120 : 0x1p480;

// Whether the points' errors hold for a rounded query.
DEVICE bool has_product_errors(QueryTerms query) {
  return query.norm <= QUERY_LENGTH * QUERY_LENGTH && query.residual <= QUERY_RESIDUAL;
}

// What the centre adds to the reference's own rounding, for a query of length 1.
DEVICE float reference_error(int features, float centre_length) { return features * 0x1p-52f * centre_length; }

// A point that fp16 cannot hold gets an error so large that it is every query's candidate, and sets no limit.
DEVICE float product_error(QueryTerms point, float of_centre, float arithmetic, float residual_floor) {
  constexpr float LOOSE = 1 + 0x1p-5f, UNBOUNDED = 0x1p126f;
  const float subnormals = 0x1p10f * residual_floor;  // Each counts as 2^-14 in the tensor cores' error.
  const float length = square_root(point.norm) + point.residual + subnormals;
  const float by_length = QUERY_RESIDUAL + arithmetic * (QUERY_LENGTH + subnormals);
  const float error = 2 * LOOSE * (by_length * length + QUERY_LENGTH * (point.residual + of_centre));
  return point.norm <= GREATEST_POINT_NORM && error < UNBOUNDED ? error : UNBOUNDED;
}

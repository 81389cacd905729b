// The direct formula in float32, as the scan and the tree use it to rule points out.
#pragma once
#include "neighbors/stored.cuh"

constexpr float UNDERFLOW = 0x1p-110f;  // more than all that a sum can lose by it

// float64 is taken from a finite origin nearby and clamped, which can only bring rows closer.
DEVICE float narrowed(Real value, Real origin) {
  return sizeof(Real) == 4 ? value : fminf(fmaxf(float(value - origin), -0x1p126f), 0x1p126f);
}

// Narrowing moves a query, and a point near it, by 2^-24 of their distances from the origin.
DEVICE double narrowing_margin(double square_from_origin) {
  return __fma_ru(__dsqrt_ru(square_from_origin), 0x1.1p-23, 0x1p-130);
}

// At least 2^24 times what narrowing has moved a float64 value by.
DEVICE float narrowed_size(float value) { return fabsf(value) < 0x1p126f ? fabsf(value) + 0x1p-100f : infinity<float>(); }

// Adds a feature's term to a sum of squared differences, or takes its product from a lower bound.
DEVICE float with_feature(float sum, float x, float y) {
  if (!BY_PRODUCT) return fused(x - y, x - y, sum);
  if (sizeof(Real) == 8) sum = __fmaf_rd(-0x1p-22f * narrowed_size(x), narrowed_size(y), sum);
  return __fmaf_rd(-x, y, sum);
}

struct SumLimits {
  double growth;  // at least the factor by which rounding can raise a sum
  double margin;  // of the query, for float64 rows

  // The greatest sum that a point can have if its reference is at most `square`.
  DEVICE float of_square(double square) const {
    if (BY_PRODUCT) return __double2float_ru(square);
    if (sizeof(Real) == 8) {
      const double distance = add_up(__dsqrt_ru(square), margin);
      square = multiply_up(distance, distance);
    }
    return __double2float_ru(__fma_ru(square, growth, UNDERFLOW));
  }

  // At least the reference of a point with this sum. A sum bounds its reference just as a reference bounds its sum.
  DEVICE float square_above(float sum) const { return of_square(add_up(sum, UNDERFLOW)); }

  // The greatest sum of a point that is no farther than one with this sum.
  DEVICE float of_sum(float sum) const {
    if (sizeof(Real) == 8) return of_square(square_above(sum));
    const float factor = __double2float_ru(growth);  // The same in float32, which most cards do much faster.
    return __fmaf_ru(__fmaf_ru(add_up(sum, UNDERFLOW), factor, UNDERFLOW), factor, UNDERFLOW);
  }
};

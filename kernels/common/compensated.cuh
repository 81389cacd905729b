// Sums of squares that are right at any magnitude and length, for the rare inputs that need it.
#pragma once
#include "common/rows.cuh"

struct WithError {
  double value, error;
};

DEVICE WithError add_exactly(double a, double b) {
  const double sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// Carries its own rounding errors, so the total is rounded about once however many terms it has.
struct SumOfSquares {
  double value = 0, error = 0;

  DEVICE void add(WithError term) {
    const double square = term.value * term.value;
    const WithError sum = add_exactly(value, square);
    value = sum.value;
    error += sum.error + __fma_rn(term.value, term.value, -square) + 2 * term.value * term.error;
  }

  DEVICE double total() const { return value + error; }
};

DEVICE double power_of_two(int exponent) { return __hiloint2double((exponent + 1023) << 20, 0); }

// The exponent of `size`, kept where both that power of two and its inverse are normal.
DEVICE int moderate_exponent(double size) { return max(-1000, min((__double2hiint(size) >> 20) - 1023, 1000)); }

// A squared distance, as sum * unit^2.
struct ScaledSquare {
  double sum, unit;
};

// y(k) is the other row's feature k.
template <class Real, class Features>
DEVICE ScaledSquare scaled_squared_distance(const Real* x, Features y, i64 features) {
  double largest = 0;
#pragma unroll 1
  for (i64 k = 0; k < features; ++k) {
    const double size = fabs(double(x[k]) - double(y(k)));
    if (size > largest || size != size) largest = size;
  }
  if (largest == 0 || !(largest < infinity<double>())) return {largest, 1};

  const int exponent = moderate_exponent(largest);
  const double scale = power_of_two(-exponent);
  SumOfSquares squares;
#pragma unroll 1
  for (i64 k = 0; k < features; ++k) {
    const WithError difference = add_exactly(x[k], -double(y(k)));
    squares.add({difference.value * scale, difference.error * scale});
  }
  return {squares.total(), power_of_two(exponent)};
}

template <class Real>
DEVICE ScaledSquare scaled_squared_distance(const Vector<Real>* x_row, const Vector<Real>* y_row, int vectors) {
  const Real* y = y_row->at;
  return scaled_squared_distance(x_row->at, [=](i64 k) { return y[k]; }, vectors * i64(16 / sizeof(Real)));
}

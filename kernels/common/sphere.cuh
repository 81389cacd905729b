// Places on the unit sphere. These functions use only operations that IEEE 754 rounds correctly, in the order in which
// cupymix/_pairs/sphere.py does, so the host and every GPU get the same bits.
#pragma once
#include "common/types.cuh"

constexpr double QUARTER_TURN = 0x1.921fb54442d18p+0, GREATEST_LONGITUDE = 0x1p20;

DEVICE constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// 1 / FIRST! - square / (FIRST + 2)! + ..., as far as 17!.
template <int FIRST>
DEVICE double alternating_series(double square) {
  constexpr double TERM = 1 / factorial(FIRST);
  if constexpr (FIRST + 2 > 17) return TERM;
  else return TERM - square * alternating_series<FIRST + 2>(square);
}

struct SineAndCosine {
  double sine, cosine;
};

// A quarter turn is held in three parts. The first two are short enough for their products to be exact.
DEVICE SineAndCosine sine_and_cosine(double angle) {
  const double quarters = rint(angle * 0x1.45f306dc9c883p-1);
  const double rest = angle - quarters * 0x1.921fb544p+0 - quarters * 0x1.0b4611a4p-34 - quarters * 0x1.13198a2e03707p-65;
  const double square = rest * rest;
  const double sine = rest - rest * square * alternating_series<3>(square), cosine = 1 - square * alternating_series<2>(square);
  const int quadrant = int(quarters) & 3;
  return {(quadrant & 1 ? cosine : sine) * (quadrant & 2 ? -1 : 1), (quadrant & 1 ? -sine : cosine) * (quadrant & 2 ? -1 : 1)};
}

struct UnitVector {
  double at[3];
};

// It is NaN for coordinates out of range. float32 rounds a pole's latitude up.
DEVICE UnitVector unit_vector(double latitude, double longitude, bool was_float32) {
  const bool is_valid = fabs(latitude) <= (was_float32 ? float(QUARTER_TURN) : QUARTER_TURN) && fabs(longitude) <= GREATEST_LONGITUDE;
  const SineAndCosine up = sine_and_cosine(is_valid ? latitude : 0), around = sine_and_cosine(is_valid ? longitude : 0);
  const double factor = is_valid ? 1 : __longlong_as_double(0x7ff8000000000000);
  return {up.cosine * around.cosine * factor, up.cosine * around.sine * factor, up.sine * factor};
}

// 2 atan2(|x - y|, |x + y|), given the first length. Up to a right angle it depends on that alone.
DEVICE double angle_between(const double* x, const double* y, double chord) {
  double square = 4 - chord * chord;
  if (square < 2) square = (x[0] + y[0]) * (x[0] + y[0]) + (x[1] + y[1]) * (x[1] + y[1]) + (x[2] + y[2]) * (x[2] + y[2]);
  const double other = __dsqrt_rn(square);
  double tangent = chord > other ? other / chord : chord / other;
  // Halving the angle twice brings its tangent under 0.2, where the series is short.
#pragma unroll 1
  for (int halvings = 0; halvings < 2; ++halvings) tangent = tangent / (1 + __dsqrt_rn(1 + tangent * tangent));
  double series = 0;
#pragma unroll
  for (int odd = 21; odd > 0; odd -= 2) series = 1.0 / odd - tangent * tangent * series;
  const double angle = 8 * tangent * series;
  return chord > other ? 2 * QUARTER_TURN - angle : angle;
}

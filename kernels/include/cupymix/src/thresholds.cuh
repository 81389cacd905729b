// The tests' coefficients, with the same upward roundings as cupymix/paper/_thresholds.py.
#pragma once
#include <cmath>

#include "cupymix/distance.cuh"
#include "paper/chunk.cuh"

namespace cupymix {
namespace {

// `excess` has the sign of the exact result less the nearest one.
double upward(double nearest, double excess) { return excess > 0 ? std::nextafter(nearest, INFINITY) : nearest; }

double sum_up(double a, double b) {
  const double sum = a + b, from_b = sum - a;
  return upward(sum, (a - (sum - from_b)) + (b - from_b));
}

double product_up(double a, double b) { return upward(a * b, std::fma(a, b, -(a * b))); }
double quotient_up(double a, double b) { return upward(a / b, std::fma(-(a / b), b, a)); }

Thresholds thresholds_for(const Options& options, Precision stored, double features) {
  constexpr double u = 0x1p-24, least = 0x1p-149;
  const double epsilon = options.precision == Precision::fp16   ? 0x1p-11
                         : options.precision == Precision::bf16 ? 0x1p-7
                                                                : 0x1p-23;
  const bool shorter = options.precision == Precision::fp32 && options.correction == Correction::fp64;
  const double wide = product_up(options.rho, (2 * features + (shorter ? 0 : 4)) * epsilon);
  const float original = float(wide) < wide ? std::nextafter(float(wide), float(INFINITY)) : float(wide);

  const double storage = 1 + (stored == Precision::fp16 ? 0x1p-11 : stored == Precision::bf16 ? 0x1p-8 : u);
  const double spacing = stored == Precision::fp16 ? 0x1p-24 : stored == Precision::bf16 ? 0x1p-133 : least;
  const double sums = quotient_up(1, 1 - features * u), last_two = quotient_up(1, 1 - 2 * u);  // 1 + gamma
  const double beta = sum_up(product_up(product_up(sums, storage), last_two), -1);
  const double in_storage = sum_up(product_up(product_up(storage, features * least), sums), spacing);
  const double underflow = sum_up(product_up(4 * last_two, in_storage), 2 * least * last_two);
  return {original, options.rho, 2 * beta, underflow};
}

}  // namespace
}  // namespace cupymix

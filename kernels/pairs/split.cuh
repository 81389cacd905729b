// Splits a centred, scaled value v into fp16 parts, and measures what the parts miss.
//
//     one product:     high = fp16(v)
//     three products:  high = fp16(round(v)),  low = fp16(v - high),  whole = fp16(high + low)
#pragma once
#include "common/panels.cuh"
#include "common/ptx.cuh"

// Squared lengths, in units of the parts. All but the first are rounded upward.
struct alignas(8) Lengths {
  double point;
  float residual, low, whole_error;

  DEVICE void add(const Lengths& other) {
    point += other.point;
    residual = add_up(residual, other.residual);
    low = add_up(low, other.low);
    whole_error = add_up(whole_error, other.whole_error);
  }
};

struct Parts {
  Vector<u32> high, low, whole;
};

DEVICE void add_square_up(float& sum, float value) { sum = __fmaf_ru(value, value, sum); }

template <int PRODUCTS, class Real>
struct Splitter {
  Real unit, scale;  // The scale is the unit's rounded inverse.
  bool is_y;
  Lengths lengths = {};

  DEVICE float leading(Real difference) const {
    const float scaled = difference * scale;
    return PRODUCTS == 3 ? (scaled + 0x1.8p23f) - 0x1.8p23f : scaled;
  }

  // v - high, to within a few roundings of its own size: the rounding of the centring is put back.
  DEVICE float rest(Real value, Real centre, float high) const {
    const Real difference = value - centre, from_centre = difference - value;
    const Real lost = (value - (difference - from_centre)) - (centre + from_centre);
    return (fused(Real(-high), unit, difference) + lost) * scale;
  }

  DEVICE Parts split(const Pack<Real, OCTET>& values, const Pack<Real, OCTET>& centre) {
    Parts parts;
    float high_squares = 0, cross_terms = 0;  // With three products the first is a sum of integers, and exact.
#pragma unroll
    for (int k = 0; k < OCTET; k += 2) {
      const Real *x = values.at + k, *c = centre.at + k;
      const float2 high =
          halves_to_floats(parts.high.at[k / 2] = round_to_halves(leading(x[0] - c[0]), leading(x[1] - c[1])));
      const float2 left = {rest(x[0], c[0], high.x), rest(x[1], c[1], high.y)};
      high_squares = fused(high.x, high.x, fused(high.y, high.y, high_squares));
      float2 low = {};
      if (PRODUCTS == 3) {
        low = halves_to_floats(parts.low.at[k / 2] = round_to_halves(left.x, left.y));
        cross_terms = fused(low.x, fused(2.f, high.x, low.x), fused(low.y, fused(2.f, high.y, low.y), cross_terms));
        add_square_up(lengths.low, low.x), add_square_up(lengths.low, low.y);
      }
      // Each difference below is exact: it cancels the leading bits of its operands.
      add_square_up(lengths.residual, left.x - low.x), add_square_up(lengths.residual, left.y - low.y);
      if (PRODUCTS == 3 && is_y) {
        const float2 whole = halves_to_floats(parts.whole.at[k / 2] = round_to_halves(high.x + low.x, high.y + low.y));
        add_square_up(lengths.whole_error, (whole.x - high.x) - low.x);
        add_square_up(lengths.whole_error, (whole.y - high.y) - low.y);
      }
    }
    lengths.point += PRODUCTS == 3 ? double(high_squares) + double(cross_terms) : double(high_squares);
    return parts;
  }
};

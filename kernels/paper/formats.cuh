// The paper's number formats and its ways to accumulate. Every rounding is written out, so that the
// flag set decides only whether subnormals are flushed.
#pragma once
#include "common/ptx.cuh"

struct Fp16 {
  using Bits = u16;
  static DEVICE Bits encode(float value) { return u16(round_to_halves(value, 0)); }
  static DEVICE float decode(Bits bits) { return half_to_float(bits); }
};

struct Bf16 {
  using Bits = u16;
  static DEVICE Bits encode(float value) { return round_to_bfloat(value); }
  static DEVICE float decode(Bits bits) { return __uint_as_float(u32(bits) << 16); }
};

struct Fp32 {
  using Bits = float;
  static DEVICE Bits encode(float value) { return value; }
  static DEVICE float decode(Bits bits) { return bits; }
};

template <class Format>
DEVICE float rounded(float value) {
  return Format::decode(Format::encode(value));
}

// An accumulation reads each feature as a Value and adds pairs of them in feature order.

template <class Real>
struct FusedDifferences {
  using Value = Real;
  static DEVICE Value read(float feature) { return feature; }
  static DEVICE Value add(Value sum, Value x, Value y) { return fused(x - y, x - y, sum); }
};

// float32 has more than twice the low formats' precision, so rounding through it changes nothing.
template <class Format>
struct LowDifferences {
  using Value = float;
  static DEVICE Value read(float feature) { return rounded<Format>(feature); }
  static DEVICE Value add(Value sum, Value x, Value y) {
    const float difference = rounded<Format>(__fsub_rn(x, y));
    return rounded<Format>(__fadd_rn(sum, rounded<Format>(__fmul_rn(difference, difference))));
  }
};

template <class Format>
struct FusedProducts {
  using Value = float;
  static DEVICE Value read(float feature) { return rounded<Format>(feature); }
  static DEVICE Value add(Value sum, Value x, Value y) { return fused(x, y, sum); }
};

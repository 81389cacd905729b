// PTX that every card from Ampere on has: asynchronous copies, conversions, directed rounding.
#pragma once
#include "common/types.cuh"

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

DEVICE void copy_async_16(u32 to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Writes zeros, and reads nothing, unless `present`.
DEVICE void copy_async_16_or_zero(u32 to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING_GROUPS>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING_GROUPS) : "memory");
}

DEVICE void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Two floats, each rounded to nearest fp16; `first` lies at the lower address.
DEVICE u32 round_to_halves(float first, float second) {
  u32 halves;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(halves) : "f"(first), "f"(second));
  return halves;
}

DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE float2 halves_to_floats(u32 halves) { return {half_to_float(u16(halves)), half_to_float(u16(halves >> 16))}; }

// For zero or a normal argument. The PTX manual bounds its relative error by 2^-23.
DEVICE float square_root(float value) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
  return root;
}

DEVICE double square_root(double value) { return __dsqrt_rn(value); }

DEVICE float add_up(float a, float b) { return __fadd_ru(a, b); }
DEVICE double add_up(double a, double b) { return __dadd_ru(a, b); }

// The strict flag set never fuses by itself, so every FMA in a bound is one written here.
DEVICE float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double fused(double a, double b, double c) { return __fma_rn(a, b, c); }

// PTX that every card from Ampere on has: asynchronous copies, conversions, directed rounding.
#pragma once
#include "common/types.cuh"

// threadIdx.x, read anew. Left alone, the compiler works out a later phase's addresses early and spills them.
DEVICE u32 thread_index_now() {
  u32 thread = threadIdx.x;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

DEVICE void copy_async_16(u32 to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Predicated, since a branch would stop the compiler from scheduling across it.
DEVICE void copy_async_16_if(bool wanted, u32 to, const void* from) {
  asm volatile("{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted cp.async.cg.shared.global [%1], [%2], 16;}"
               ::"r"(int(wanted)), "r"(to), "l"(from) : "memory");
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

DEVICE u16 round_to_bfloat(float value) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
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

// For zero or a normal argument, with no branch. Two Newton steps raise the seed's 2^-20 to the fourth
// power, so the last FMA's rounding is all but the whole error, which is under 2^-52.
DEVICE double square_root(double value) {
  double seed;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(seed) : "d"(value));
  const int seed_bits = __double2hiint(value) ? __double2hiint(seed) : 0x3FF00000;  // any finite seed keeps 0
  double root = value * __hiloint2double(seed_bits, 0), half_inverse = __hiloint2double(seed_bits - (1 << 20), 0);
  const double error = __fma_rn(-root, half_inverse, 0.5);
  root = __fma_rn(root, error, root);
  half_inverse = __fma_rn(half_inverse, error, half_inverse);
  return __fma_rn(__fma_rn(-root, root, value), half_inverse, root);
}

// For a normal argument and result. The PTX manual bounds the errors by one unit in the last place, and by 2^-22.9.
DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

DEVICE float reciprocal_root(float value) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

DEVICE double reciprocal(double value) { return 1 / value; }

// Within two units in the last place, and exactly 1 at 0. Results below the normal range are 0.
DEVICE float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

DEVICE u32 sign_word(float value) { return __float_as_uint(value); }
DEVICE u32 sign_word(double value) { return __double2hiint(value); }

// Stores of results bypass L1, which has no use for them and is slower when they pass through it.
DEVICE void store_streaming(float* to, float value) {
  asm volatile("st.global.L1::no_allocate.f32 [%0], %1;" ::"l"(to), "f"(value));
}

DEVICE void store_streaming(double* to, double value) {
  asm volatile("st.global.L1::no_allocate.f64 [%0], %1;" ::"l"(to), "d"(value));
}

DEVICE void store_streaming(void* to, float a, float b, float c, float d) {
  asm volatile("st.global.L1::no_allocate.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(a), "f"(b), "f"(c), "f"(d));
}

// For data that is read once, so that L1 keeps what is read again.
DEVICE Vector<u32> load_streaming(const Vector<u32>* from) {
  Vector<u32> words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) : "l"(from));
  return words;
}

DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE float add_up(float a, float b) { return __fadd_ru(a, b); }
DEVICE double add_up(double a, double b) { return __dadd_ru(a, b); }
DEVICE float multiply_up(float a, float b) { return __fmul_ru(a, b); }
DEVICE double multiply_up(double a, double b) { return __dmul_ru(a, b); }

// The strict flag set never fuses by itself, so every FMA in a bound is one written here.
DEVICE float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double fused(double a, double b, double c) { return __fma_rn(a, b, c); }

// For values of zero or more, whose bits are in their order. On Hopper it is one instruction.
DEVICE float least_of(float a, float b, float c) {
  return __int_as_float(min(min(__float_as_int(a), __float_as_int(b)), __float_as_int(c)));
}

// CUDA's keywords and intrinsics, as far as the kernels that run here use them.
#pragma once
#include <math.h>

#include <cfenv>
#include <cstring>
#include <type_traits>

#include "threads.h"

#define __CUDA_ARCH__ 900
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __noinline__
#define __restrict__
#define __shared__ static
#define __align__(bytes) alignas(bytes)

struct float2 {
  float x, y;
};

struct double2 {
  double x, y;
};

struct uint2 {
  unsigned x, y;
};

template <class To, class From>
To from_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b) {
  return T(a) < T(b) ? a : b;
}

template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b) {
  return T(a) > T(b) ? a : b;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) << by >> 32; }

inline float __int_as_float(int x) { return from_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return from_bits<float>(x); }
inline int __float_as_int(float x) { return x != x ? 0x7FFFFFFF : from_bits<int>(x); }  // A card makes only this NaN.
inline unsigned __float_as_uint(float x) { return __float_as_int(x); }
inline long long __double_as_longlong(double x) { return from_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return from_bits<double>(x); }
inline int __double2hiint(double x) { return from_bits<long long>(x) >> 32; }
inline double __hiloint2double(int high, int low) { return from_bits<double>(uint64_t(high) << 32 | unsigned(low)); }
inline unsigned __float2uint_ru(float x) { return ceilf(x); }

inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dsqrt_rn(double a) { return sqrt(a); }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline double rsqrt(double a) { return 1 / sqrt(a); }

// Volatile values keep the operation between the two changes of mode.
#define ROUNDED(name, mode, Result, T, expression)            \
  inline Result name(T first, T second = 0, T third = 0) {    \
    const volatile T a = first, b = second, c = third;        \
    fesetround(mode);                                         \
    const volatile Result result = expression;                \
    fesetround(FE_TONEAREST);                                 \
    return result;                                            \
  }
ROUNDED(__fadd_ru, FE_UPWARD, float, float, a + b)
ROUNDED(__fmul_ru, FE_UPWARD, float, float, a * b)
ROUNDED(__fmaf_ru, FE_UPWARD, float, float, fmaf(a, b, c))
ROUNDED(__fsqrt_ru, FE_UPWARD, float, float, sqrtf(a))
ROUNDED(__fadd_rd, FE_DOWNWARD, float, float, a + b)
ROUNDED(__fmul_rd, FE_DOWNWARD, float, float, a * b)
ROUNDED(__fmaf_rd, FE_DOWNWARD, float, float, fmaf(a, b, c))
ROUNDED(__dadd_ru, FE_UPWARD, double, double, a + b)
ROUNDED(__dmul_ru, FE_UPWARD, double, double, a * b)
ROUNDED(__fma_ru, FE_UPWARD, double, double, fma(a, b, c))
ROUNDED(__dsqrt_ru, FE_UPWARD, double, double, sqrt(a))
ROUNDED(__double2float_ru, FE_UPWARD, float, double, float(a))

#define ATOMIC(name, expression)          \
  template <class T, class Given>         \
  T name(T* address, Given given) {       \
    const T old = *address, value = given; \
    *address = expression;                \
    return old;                           \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicExch, value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicMin, min(old, value))

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  const unsigned old = *address;
  *address = old == expected ? value : old;
  return old;
}

inline void __syncthreads() { cpu_card::barrier(); }
inline void __syncwarp() { cpu_card::exchange(0); }
inline void __threadfence() {}

static char shared_origin;  // Shared memory is static too, so it lies within 32 bits of this.
inline size_t __cvta_generic_to_shared(const void* pointer) { return size_t(pointer) - size_t(&shared_origin); }
inline char* in_shared(unsigned address) { return reinterpret_cast<char*>(size_t(&shared_origin) + int(address)); }
inline void copy_to_shared(unsigned to, const void* from, bool present) { present ? memcpy(in_shared(to), from, 16) : memset(in_shared(to), 0, 16); }

// ldmatrix.x4: lane 8 i + r gives the address of row r of block i.
inline void load_four_blocks(unsigned (&blocks)[4], unsigned address) {
  const uint64_t* rows = cpu_card::exchange(address);
  for (int i = 0; i < 4; ++i) memcpy(&blocks[i], in_shared(rows[8 * i + threadIdx.x % 32 / 4]) + 4 * (threadIdx.x % 4), 4);
}

inline bool __syncthreads_or(bool holds) {
  static bool found;
  __syncthreads(), found = false, __syncthreads(), found |= holds, __syncthreads();
  return found;
}

template <class T>
T __shfl_sync(unsigned, T value, int lane, int width = 32) {
  return from_bits<T>(cpu_card::exchange(from_bits<uint64_t>(value))[(threadIdx.x % 32 & -width) | (lane & (width - 1))]);
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  return __shfl_sync(lanes, value, threadIdx.x ^ distance);
}

template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 < distance ? threadIdx.x : threadIdx.x - distance);
}

#define REDUCTION(name, expression)                                         \
  template <class T>                                                        \
  T name(unsigned, T own) {                                                 \
    const uint64_t* values = cpu_card::exchange(from_bits<uint64_t>(own)); \
    T total = from_bits<T>(values[0]);                                      \
    for (int lane = 1; lane < 32; ++lane) {                                 \
      const T value = from_bits<T>(values[lane]);                           \
      total = expression;                                                   \
    }                                                                       \
    return total;                                                           \
  }
REDUCTION(__reduce_add_sync, total + value)
REDUCTION(__reduce_or_sync, total | value)
REDUCTION(__reduce_min_sync, min(total, value))
REDUCTION(__reduce_max_sync, max(total, value))

inline unsigned __ballot_sync(unsigned lanes, bool holds) { return __reduce_or_sync(lanes, unsigned(holds) << threadIdx.x % 32); }
inline bool __any_sync(unsigned lanes, bool holds) { return __ballot_sync(lanes, holds); }
inline bool __all_sync(unsigned lanes, bool holds) { return __ballot_sync(lanes, holds) == ~0u; }

// mma.m16n8k32 for signed bytes, with the fragments that the PTX manual gives.
inline void multiply_bytes(int (&sums)[4], const unsigned (&x)[4], const unsigned* y) {
  const int group = threadIdx.x % 32 / 4, in_group = threadIdx.x % 4;
  for (int half = 0; half < 2; ++half) {
    uint64_t rows[4];  // four features of the rows `group` and `group` + 8
    memcpy(rows, cpu_card::exchange(uint64_t(x[2 * half + 1]) << 32 | x[2 * half]) + 4 * group, sizeof rows);
    const uint64_t* columns = cpu_card::exchange(y[half]);
    for (int i = 0; i < 4; ++i)
      for (int k = 0; k < 16; ++k)
        sums[i] += int8_t(rows[k / 4] >> (32 * (i / 2) + 8 * (k % 4))) * int8_t(columns[4 * (2 * in_group + i % 2) + k / 4] >> 8 * (k % 4));
  }
}

// mma.m16n8k16 for fp16, which truncates as Hopper's does; see tests/support/emulator.py.
inline void multiply_halves(float* upper, float* lower, const unsigned (&x)[4], const unsigned* y) {
  const int group = threadIdx.x % 32 / 4, in_group = threadIdx.x % 4;
  _Float16 rows[2][16], columns[2][16];
  for (int half = 0; half < 2; ++half) memcpy(rows[half], cpu_card::exchange(uint64_t(x[half + 2]) << 32 | x[half]) + 4 * group, 32);
  memcpy(columns, cpu_card::exchange(uint64_t(y[1]) << 32 | y[0]) + 8 * in_group, 64);
  const auto exponent = [](_Float16 value) { return max(from_bits<uint16_t>(value) >> 10 & 31, 1) - 15; };
  for (int i = 0; i < 4; ++i) {
    float& sum = (i / 2 ? lower : upper)[i % 2];
    int greatest = sum ? ilogbf(sum) : -200;
    double products[16];
    for (int k = 0; k < 16; ++k)
      if ((products[k] = float(rows[i / 2][k]) * float(columns[i % 2][k])))
        greatest = max(greatest, exponent(rows[i / 2][k]) + exponent(columns[i % 2][k]));
    const double grid = ldexp(1, greatest - 25), steps = 1 / grid;
    double total = trunc(sum * steps);
    for (const double product : products) total += trunc(product * steps);
    sum = from_bits<double>(from_bits<uint64_t>(total * grid) >> 29 << 29);
  }
}

// Warp-wide matrix instructions. Each adds a 16 x 8 block of products; a thread gets two
// neighbouring columns of two rows, `upper` and `lower`.
#pragma once
#include "common/ptx.cuh"

// Four 8 x 8 blocks of fp16. Lanes 8i to 8i + 7 give the addresses of block i's rows.
DEVICE void load_matrices(u32 (&blocks)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3]) : "r"(address) : "memory");
}

// The same, with each block transposed.
DEVICE void load_transposed(u32 (&blocks)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3]) : "r"(address) : "memory");
}

// 16 features of fp16.
DEVICE void mma_16x8(float* upper, float* lower, const u32 (&x)[4], const u32* y) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

// 16 features of bfloat16. `sums` holds the upper row's pair, and then the lower's.
DEVICE void mma_16x8_bfloat(float (&sums)[4], const u32 (&x)[4], const u32 (&y)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

// 32 features of signed bytes, whose sums are exact.
DEVICE void mma_16x8_bytes(int (&sums)[4], const u32 (&x)[4], const u32* y) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

// 8 features of TF32.
DEVICE void mma_16x8_tf32(float (&sums)[4], const u32 (&x)[4], const u32 (&y)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

DEVICE u32 round_to_tf32(float value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits & 0xFFFFE000;  // The manual leaves the other bits undefined.
}

DEVICE void mma_8x8(double* row, double x, double y) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(row[0]), "+d"(row[1]) : "d"(x), "d"(y));
}

// 8 features of float64. Hopper reaches its full rate only with the shape that Ampere lacks.
template <bool HOPPER>
DEVICE void mma_16x8(double* upper, double* lower, double2 x_upper, double2 x_lower, double2 y) {
  if constexpr (HOPPER) {
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        " {%0, %1, %2, %3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"(x_upper.x), "d"(x_lower.x), "d"(x_upper.y), "d"(x_lower.y), "d"(y.x), "d"(y.y));
  } else {
    mma_8x8(upper, x_upper.x, y.x);
    mma_8x8(lower, x_lower.x, y.x);
    mma_8x8(upper, x_upper.y, y.y);
    mma_8x8(lower, x_lower.y, y.y);
  }
}

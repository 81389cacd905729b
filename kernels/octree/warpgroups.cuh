// A warpgroup's products of swizzled 16-bit operands in shared memory, for teams.cuh.
// With TRANSPOSED, the summed axis runs down an operand's rows instead of along them.
#pragma once
#include "common/ptx_sm90.cuh"

static_assert(sizeof(Stored) == 2 && WARPS_N == 1);

// wgmma reads through another proxy than the one by which cp.async writes.
DEVICE void publish_to_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Rows of PITCH bytes, whose vectors are swizzled over each eight. A transposed operand that is wider than
// that has several such panels.
template <int PITCH>
DEVICE u64 swizzled_operand(u32 address, u32 panel_bytes = 16) {
  static_assert(PITCH == 64 || PITCH == 128);
  constexpr u64 EIGHT_ROWS = 8 * PITCH / 16, SWIZZLE_MODE = PITCH == 128 ? 1 : 2;
  return SWIZZLE_MODE << 62 | EIGHT_ROWS << 32 | wgmma_descriptor(address, panel_bytes);
}

#define NAMES_32 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_64 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_128 NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
                           ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define SUMS_8(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define SUMS_32(j) SUMS_8(j), SUMS_8(j + 1), SUMS_8(j + 2), SUMS_8(j + 3)
#define SUMS_64(j) SUMS_32(j), SUMS_32(j + 4)
#define SUMS_128(j) SUMS_64(j), SUMS_64(j + 8)
#define TYPES_FLOAT16 ".f32.f16.f16"
#define TYPES_BFLOAT16 ".f32.bf16.bf16"
// The operands are listed as outputs, so that their numbers are the same at every width.
#define WGMMA(width, element, transposed)                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16" TYPES_##element " {" NAMES_##width "}, %0, %1," \
               " 1, 1, 1, " #transposed ", " #transposed ";" : "+l"(a), "+l"(b), SUMS_##width(0))
#define EXPANDED_WGMMA(...) WGMMA(__VA_ARGS__)

// Starts to add one step to 64 rows of sums.
DEVICE void start_product(float (&sums)[TILE_N / 8][4], u64 a, u64 b) { EXPANDED_WGMMA(TILE_N, ELEMENT, TRANSPOSED); }

DEVICE void finish_products(Sums& sums) {
  wgmma_wait<0>();
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
    for (int j = 0; j < TILE_N / 2; ++j) pin_register(sums[i][j / 4][j % 4]);
}

// The convolution's number formats, and a warp's products in each. The constant ELEMENT picks one, and
// STORED is its type in memory. An MMA step takes 32 bytes of each row, and sums in float32.
#pragma once
#include "common/mma.cuh"
#include "octree/features.cuh"
#include "octree/ordered.cuh"

enum Element { FLOAT16, BFLOAT16, FLOAT32, TF32 };

using Stored = STORED;
constexpr int STEP_BYTES = 32, STEP_VALUES = STEP_BYTES / sizeof(Stored);

DEVICE Stored stored(float value) {
  if (ELEMENT == FLOAT16) return u16(round_to_halves(value, 0));
  if (ELEMENT == BFLOAT16) return round_to_bfloat(value);
  return value;
}

DEVICE void multiply_block(float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  if (ELEMENT == FLOAT16) mma_16x8(sums, sums + 2, a, b);
  else if (ELEMENT == BFLOAT16) mma_16x8_bfloat(sums, a, b);
  else mma_16x8_tf32(sums, a, b);
}

// Rounds float32 values to TF32, and gives what that leaves out.
template <int BLOCKS, int WORDS>
DEVICE void split(u32 (&values)[BLOCKS][WORDS], u32 (&rests)[BLOCKS][WORDS]) {
#pragma unroll
  for (int i = 0; i < BLOCKS * WORDS; ++i) {
    u32& word = values[i / WORDS][i % WORDS];
    const float value = __uint_as_float(word);
    word = round_to_tf32(value);
    rests[i / WORDS][i % WORDS] = round_to_tf32(value - __uint_as_float(word));
  }
}

// One step of a warp's tile, which is M blocks of 16 rows by N of 8 columns.
template <int M, int N>
DEVICE void multiply(float (&sums)[M][N][4], u32 (&a)[M][4], u32 (&b)[N][2]) {
  u32 a_rests[M][4], b_rests[N][2];
  if (sizeof(Stored) == 4) split(a, a_rests), split(b, b_rests);
#pragma unroll
  for (int i = 0; i < M; ++i)
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (ELEMENT != FLOAT32) {
        multiply_block(sums[i][j], a[i], b[j]);
        continue;
      }
      // Tensor cores truncate, which would bias a long sum. So they start afresh, and the sum is rounded.
      float step[4] = {};
      multiply_block(step, a_rests[i], b[j]), multiply_block(step, a[i], b_rests[j]), multiply_block(step, a[i], b[j]);
#pragma unroll
      for (int k = 0; k < 4; ++k) sums[i][j][k] += step[k];
    }
}

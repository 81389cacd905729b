// Rows that are prepared about local centres. With x about the centre g, and y about h,
//
//     |x - y|^2     =  offset(x, h) + offset(y, g) - 2 (x - g).(y - h)
//     offset(x, h)  =  |x - h|^2 - |g - h|^2 / 2
//
// The product is then of short vectors, and so is its error. docs/numerics.md has the argument.
#pragma once
#include "common/team.cuh"

constexpr int MOST_LOCAL_CENTRES = 24;  // Each takes four bytes of scratch memory for every row.

// Of a panel's rows, for each centre. Only the centres that are in use are written.
struct alignas(16) Offsets {
  float values[MOST_LOCAL_CENTRES * TILE];

  static constexpr int CENTRE_BYTES = TILE * sizeof(float);

  // Where a centre's offsets are, in bytes, and their swizzle. Eight lanes read together: of X, eight rows for four
  // centres, and of Y, sixteen rows for two. The swizzle gives most of those centres different banks.
  static DEVICE u32 key(int centre, bool of_y) { return centre * CENTRE_BYTES | centre * (of_y ? 64 : 32) % 128; }
  static DEVICE int centre(u32 key) { return key / CENTRE_BYTES; }

  // Of four neighbouring rows. The swizzle is within 32 rows; saying so lets the rest of the address be a constant.
  DEVICE Four& at(u32 key, u32 first_row) {
    return *reinterpret_cast<Four*>(reinterpret_cast<char*>(values + first_row / 32 * 32) + (key ^ first_row % 32 * u32(sizeof(float))));
  }
};

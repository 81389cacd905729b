// Centred float32 rows, in the form that the gradient's tensor cores take.
#pragma once
#include "common/ptx.cuh"

// A pair is far if its distance is over the sum of its rows' thresholds. A row that is too long or not finite has an
// infinite threshold, and no unit.
struct alignas(8) RowScale {
  float threshold;
  float unit;  // the power of two next above its length
};

// A panel is 64 rows of Y, each over its unit and times 2^PANEL_EXPONENT, as the sum of two fp16 parts. For each group
// of 16 features it holds [8 features][16 rows][lane], where a lane has its `mma` fragment of high parts and then of low.
constexpr int PANEL_ROWS = 64, PANEL_EXPONENT = 14, PANEL_STEPS = PANEL_ROWS / 16, GROUP_FEATURES = 16;
constexpr int GROUP_FRAGMENTS = 2 * PANEL_STEPS * WARP;
using Fragments = Vector<u32>;

// Features are so ordered that a thread's sums for a group are those of four in a row.
DEVICE int feature_in_group(int eight, int place) { return place / 2 * 4 + eight * 2 + place % 2; }

struct SplitRows {
  float* centres;     // [matrix][feature], for whole groups
  RowScale* x_scales;  // [matrix][row]
  RowScale* y_scales;  // [matrix][row], for whole panels
  Fragments* panels;  // [matrix][panel][group]
  i64 panel_count, groups;
};

// The two parts of two values.
DEVICE void split_in_two(float first, float second, u32& high, u32& low) {
  high = round_to_halves(first, second);
  const float2 rounded = halves_to_floats(high);
  low = round_to_halves(first - rounded.x, second - rounded.y);
}

// Exact, for a power of two whose reciprocal is normal too.
DEVICE float reciprocal_of_power(float power) { return __uint_as_float(0x7F000000 - __float_as_uint(power)); }

// Selection by a whole warp.
#pragma once
#include "common/types.cuh"

// An integer in the order of the floats.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

// The rank-th least of `count` scores, by bisection; infinite if there are too few.
template <class Scores>
DEVICE float score_at_rank(Scores score, int count, int rank) {
  if (count < rank) return infinity<float>();
  // The answer stays from `low` to `high`, each of which is one of the keys after the first round.
  int low = -0x7FFFFFFF, high = 0x7FFFFFFF;
  while (low < high) {
    const int middle = (i64(low) + high) >> 1;
    int under = 0, below = low, above = high;
    for (int i = lane_index(); i < count; i += WARP) {
      const int key = ordered(__float_as_int(score(i)));
      if (key <= middle) ++under, below = max(below, key);
      else above = min(above, key);
    }
    under = __reduce_add_sync(ALL_LANES, under);
    if (under >= rank) high = __reduce_max_sync(ALL_LANES, below);
    else low = __reduce_min_sync(ALL_LANES, above);
    if (under == rank) break;
  }
  return __int_as_float(ordered(high));
}

// Selection by a whole warp.
#pragma once
#include "common/types.cuh"

// An integer in the order of the floats.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

// The rank-th least of `count` scores, by bisection; infinite if there are too few. A lane holds its first HELD scores
// in registers, and reads any others again in each round.
template <int HELD, class Scores>
DEVICE float score_at_rank(Scores score, int count, int rank) {
  constexpr int ABSENT = 0x7FFFFFFF;
  if (count < rank) return infinity<float>();
  int held[HELD];
#pragma unroll
  for (int h = 0, i = lane_index(); h < HELD; ++h, i += WARP) held[h] = i < count ? ordered(__float_as_int(score(i))) : ABSENT;
  const auto for_each_key = [&](auto visit) {
#pragma unroll
    for (const int key : held) visit(key);
#pragma unroll 4
    for (int i = HELD * WARP + lane_index(); i < count; i += WARP) visit(ordered(__float_as_int(score(i))));
  };
  const auto greatest_up_to = [&](int bound) {
    int greatest = -ABSENT;
    for_each_key([&](int key) { greatest = key <= bound ? max(greatest, key) : greatest; });
    return __reduce_max_sync(ALL_LANES, greatest);
  };

  int low = ABSENT;
  for_each_key([&](int key) { low = min(low, key); });
  low = __reduce_min_sync(ALL_LANES, low);
  if (rank == 1) return __int_as_float(ordered(low));
  int high = greatest_up_to(ABSENT - 1);  // At least `rank` keys stay at or under this.
  while (low < high) {
    const int middle = low + (u32(high) - u32(low)) / 2;
    int under = 0;
    for_each_key([&](int key) { under += key <= middle; });
    under = __reduce_add_sync(ALL_LANES, under);
    if (under == rank) return __int_as_float(ordered(greatest_up_to(middle)));
    if (under > rank) high = middle;
    else low = middle + 1;
  }
  return __int_as_float(ordered(high));
}

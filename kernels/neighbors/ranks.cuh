// Selection by a whole warp.
#pragma once
#include "common/types.cuh"

// An integer in the order of the floats.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

constexpr int ABSENT = 0x7FFFFFFF;  // above every key

// The rank-th least of `count` keys, by bisection. A lane holds its first HELD keys in registers, and reads any others
// again in each round.
template <int HELD, class Keys>
DEVICE int key_at_rank(Keys key_at, int count, int rank) {
  int held[HELD];
#pragma unroll
  for (int h = 0, i = lane_index(); h < HELD; ++h, i += WARP) held[h] = i < count ? key_at(i) : ABSENT;
  const auto for_each_key = [&](auto visit) {
#pragma unroll
    for (int h = 0; h < HELD; ++h) visit(held[h]);
#pragma unroll 4
    for (int i = HELD * WARP + lane_index(); i < count; i += WARP) visit(key_at(i));
  };
  const auto greatest_up_to = [&](int bound) {
    int greatest = -ABSENT;
    for_each_key([&](int key) { greatest = key <= bound ? max(greatest, key) : greatest; });
    return __reduce_max_sync(ALL_LANES, greatest);
  };

  int low = ABSENT;
  for_each_key([&](int key) { low = min(low, key); });
  low = __reduce_min_sync(ALL_LANES, low);
  if (rank == 1) return low;
  int high = greatest_up_to(ABSENT - 1);  // At least `rank` keys stay at or under this.
  while (low < high) {
    const int middle = low + (u32(high) - u32(low)) / 2;
    int under = 0;
    for_each_key([&](int key) { under += key <= middle; });
    under = __reduce_add_sync(ALL_LANES, under);
    if (under == rank) return greatest_up_to(middle);
    if (under > rank) high = middle;
    else low = middle + 1;
  }
  return high;
}

// The same for scores, none of which is NaN. It is infinite if there are too few.
template <int HELD, class Scores>
DEVICE float score_at_rank(Scores score, int count, int rank) {
  if (count < rank) return infinity<float>();
  return __int_as_float(ordered(key_at_rank<HELD>([&](int i) { return ordered(__float_as_int(score(i))); }, count, rank)));
}

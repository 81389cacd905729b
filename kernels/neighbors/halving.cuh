// Puts up to BLOCK_POINTS points in the order of a k-d tree, in shared memory: a block cuts them into runs of nearly
// equal length, by halving them again and again along their widest feature. It affects only speed.
#pragma once
#include "neighbors/ranks.cuh"
#include "neighbors/tree.cuh"

constexpr int HALVING_WARPS = 8, HALVING_THREADS = HALVING_WARPS * WARP;
constexpr int HALVING_BLOCKS = FEATURES <= 4 ? 4 : 2;  // on a multiprocessor
constexpr int BLOCK_POINTS = 2 * PART_POINTS;

// Points go left if they are at or under this. Their ids break ties, so that even equal points are halved.
struct Split {
  int feature, key;
  u32 id;

  DEVICE bool sends_left(int its_key, u32 its_id) const { return (its_key < key) | ((its_key == key) & (its_id <= id)); }
};

// One cloud's rows.
struct Coordinates {
  const Rows<Stored>& rows;
  const Tree& tree;
  u32 frame;

  DEVICE int key(u32 id, int feature) const {
    const float value = narrowed(StoredRow(rows, id).feature(feature), tree.origin(frame, feature));
    return ordered(__float_as_int(isfinite(value) ? value : infinity<float>()));
  }
};

// The runs from `first` up to `end`.
struct Runs {
  u32 first, end;

  DEVICE u32 middle() const { return (first + end + 1) / 2; }
  DEVICE Runs half(bool right) const { return right ? Runs{middle(), end} : Runs{first, middle()}; }
};

DEVICE float least_over_lanes(float value) {
  return __int_as_float(ordered(__reduce_min_sync(ALL_LANES, ordered(__float_as_int(value)))));
}

struct Halving {
  u32 ids[2][BLOCK_POINTS];  // Each level reads one and writes the other.
  int keys[BLOCK_POINTS];

  // It is judged by 64 of the points, which are quick to read and seldom include an outlier.
  static DEVICE int widest_feature(const Coordinates& cloud, const u32* ids, int count) {
    const Located a = cloud.tree.located(StoredRow(cloud.rows, ids[lane_index() * count / (2 * WARP)]), cloud.frame);
    const Located b = cloud.tree.located(StoredRow(cloud.rows, ids[(WARP + lane_index()) * count / (2 * WARP)]), cloud.frame);
    int widest = 0;
    float greatest = 0;
#pragma unroll
    for (int k = 0; k < FEATURES; ++k) {
      const auto least = [&](float sign) {
        const float of_a = a.is_finite ? sign * a.point.at[k] : infinity<float>();
        return least_over_lanes(b.is_finite ? fminf(of_a, sign * b.point.at[k]) : of_a);
      };
      const float width = -least(-1) - least(1);
      if (width > greatest) widest = k, greatest = width;
    }
    return widest;
  }

  // A warp moves the `left` least of some points to the front.
  static DEVICE Split halve(const Coordinates& cloud, const u32* from, u32* to, int* keys, int count, int left) {
    Split split = {widest_feature(cloud, from, count), 0, NO_ID};
#pragma unroll 4
    for (int i = lane_index(); i < count; i += WARP) keys[i] = cloud.key(from[i], split.feature);
    split.key = key_at_rank<4>([&](int i) { return keys[i]; }, count, left);
    int up_to = 0;
    for (int i = lane_index(); i < count; i += WARP) up_to += keys[i] <= split.key;
    if (__reduce_add_sync(ALL_LANES, up_to) > left) {
      const auto tie_key = [&](int i) { return keys[i] < split.key ? -1 : keys[i] == split.key ? int(from[i]) : ABSENT; };
      split.id = key_at_rank<1>(tie_key, count, left);
    }
    for (int first = 0, lefts = 0; first < count; first += WARP) {
      const int i = first + lane_index();
      const bool goes_left = i < count && split.sends_left(keys[i], from[i]);
      const u32 lanes = __ballot_sync(ALL_LANES, goes_left);
      const int lefts_before = lefts + lanes_before(lanes);
      if (i < count) to[goes_left ? lefts_before : left + i - lefts_before] = from[i];
      lefts += __popc(lanes);
    }
    return split;
  }

  // Orders ids[0], which are distinct, and returns them. Run j starts at j * count / runs, and is set apart from the
  // runs before it by the split that goes to take(j, split).
  template <class Take>
  DEVICE const u32* order(const Coordinates& cloud, u32 count, u32 runs, Take take) {
    int level = 0;
    for (; 1u << level < runs; ++level) {
      __syncthreads();
      const u32* from = ids[level % 2];
      u32* to = ids[1 - level % 2];
      for (u32 path = threadIdx.x / WARP; path < 1u << level; path += HALVING_WARPS) {
        Runs own = {0, runs};
        for (int bit = level - 1; bit >= 0; --bit) own = own.half(path >> bit & 1);
        const u32 begin = own.first * count / runs, middle = own.middle() * count / runs, end = own.end * count / runs;
        if (middle < end) take(own.middle(), halve(cloud, from + begin, to + begin, keys + begin, end - begin, middle - begin));
        else
          for (u32 i = begin + lane_index(); i < end; i += WARP) to[i] = from[i];
      }
    }
    __syncthreads();
    return ids[level % 2];
  }
};

// What becomes of candidates once they have their reference distances; the constant GOAL names one of the
// two structs here. Whole warps call every function, with one query for the warp and a candidate a lane.
#pragma once
#include "neighbors/reference.cuh"

// A neighbour as one 96-bit number in the same order: two bits of band, 63 of square and 31 of point.
struct SortKey {
  u64 high;
  u32 low;

  static DEVICE SortKey of(Neighbour neighbour) {
    const u64 square = __double_as_longlong(neighbour.square);
    return {u64(neighbour.band - TINY) << 62 | square >> 1, u32(square) << 31 | (neighbour.point & NO_POINT)};
  }

  DEVICE Neighbour neighbour() const {
    const u32 point = low & NO_POINT;
    return {__longlong_as_double(high << 2 >> 1 | low >> 31), point == NO_POINT ? ~0u : point,
            HAS_BANDS ? Band(int(high >> 62) + TINY) : PLAIN};
  }

  // It has no branch, on which the lanes would diverge.
  DEVICE bool operator<(const SortKey& other) const {
    return (high < other.high) | ((high == other.high) & (low < other.low));
  }

  static constexpr u32 NO_POINT = ~0u >> 1;
};

DEVICE Neighbour from_lane(Neighbour neighbour, int lane) {
  return {__shfl_sync(ALL_LANES, neighbour.square, lane), __shfl_sync(ALL_LANES, neighbour.point, lane),
          HAS_BANDS ? Band(__shfl_sync(ALL_LANES, int(neighbour.band), lane)) : PLAIN};
}

DEVICE u32 exchanged(u32 mine, int distance, bool keeps_lesser) {
  const u32 other = __shfl_xor_sync(ALL_LANES, mine, distance);
  return keeps_lesser ? min(mine, other) : max(mine, other);
}

DEVICE SortKey exchanged(SortKey mine, int distance, bool keeps_lesser) {
  const SortKey other = {__shfl_xor_sync(ALL_LANES, mine.high, distance), __shfl_xor_sync(ALL_LANES, mine.low, distance)};
  return (other < mine) == keeps_lesser ? other : mine;
}

// A bitonic network, from its stage that makes runs of FIRST_RUN lanes. In this form every run ascends, so a lane's
// part in an exchange depends on one bit of its number.
template <int FIRST_RUN, class Key>
DEVICE Key sorted_keys(Key key) {
#pragma unroll
  for (int run = FIRST_RUN; run <= WARP; run *= 2)
#pragma unroll
    for (int bit = run / 2; bit; bit /= 2) key = exchanged(key, bit == run / 2 && run > FIRST_RUN ? run - 1 : bit, !(lane_index() & bit));
  return key;
}

// Lane i gets the i-th nearest. The squares' leading bits usually tell the order, and take a third of the work.
DEVICE Neighbour sorted_over_lanes(Neighbour candidate) {
  constexpr u32 LAST = ~0u / WARP;
  const u32 in_band = candidate.band == PLAIN ? __double2hiint(candidate.square) >> 4 : candidate.band == TINY ? 0 : LAST - 1;
  const u32 key = sorted_keys<2>((candidate.exists() ? in_band : LAST) * WARP + lane_index());
  const u32 before = __shfl_up_sync(ALL_LANES, key, 1);
  const bool is_tied = lane_index() && key / WARP == before / WARP && key / WARP != LAST;
  return __any_sync(ALL_LANES, is_tied) ? sorted_keys<2>(SortKey::of(candidate)).neighbour() : from_lane(candidate, key % WARP);
}

// The k nearest so far, in sorted lists.
struct KeepNearest {
  Neighbour* lists;
  Results results;
  int k;

  DEVICE int most_kept() const { return k; }

  // A route that gives a query up goes back to a mark that it took at the start. Lists need none.
  DEVICE u64 mark(u32) const { return 0; }
  DEVICE void go_back(u32, u64) const {}

  DEVICE void open(i64 list) const {
    for (int i = lane_index(); i < k; i += WARP) lists[list * k + i] = Neighbour::none();
    __syncwarp();
  }

  // Returns whether any candidate was taken.
  DEVICE bool take(u32, i64 list, Neighbour candidate) const {
    Neighbour* kept = lists + list * k;
    const int lane = lane_index();
    const Neighbour own_entry = lane < k ? kept[lane] : Neighbour::none();
    if (!__any_sync(ALL_LANES, candidate < last(list))) return false;
    candidate = sorted_over_lanes(candidate);
    if (k <= WARP) {
      // The lesser of each entry and the opposite candidate are the 32 nearest, rising and then falling.
      const Neighbour opposite = from_lane(candidate, WARP - 1 - lane);
      const Neighbour merged = sorted_keys<WARP>(SortKey::of(opposite < own_entry ? opposite : own_entry)).neighbour();
      if (lane < k) kept[lane] = merged;
      __syncwarp();
      return true;
    }

    int nearer = 0;  // among those kept
    for (int step = 1 << (31 - __clz(k)); step; step /= 2)
      if (nearer + step <= k && kept[nearer + step - 1] < candidate) nearer += step;
    if (!candidate.exists()) nearer = k;

    // Each kept entry moves back by the candidates that come before it, starting from the far end.
    const int first_moved = __shfl_sync(ALL_LANES, nearer, 0);
    for (int end = k; end > first_moved; end -= WARP) {
      const int index = end - 1 - lane;
      int moves = 0;
      for (int step = WARP / 2; step; step /= 2)
        if (__shfl_sync(ALL_LANES, nearer, moves + step - 1) <= index) moves += step;
      moves += __shfl_sync(ALL_LANES, nearer, moves) <= index;
      const Neighbour entry = kept[max(index, 0)];
      __syncwarp();
      if (moves && index + moves < k) kept[index + moves] = entry;
    }
    __syncwarp();
    if (nearer + lane < k) kept[nearer + lane] = candidate;
    __syncwarp();
    return true;
  }

  DEVICE Neighbour last(i64 list) const { return lists[list * k + k - 1]; }

  DEVICE void close(const Search& search, u32 query, i64 list) const {
    for (int i = lane_index(); i < k; i += WARP)
      search.report(results, query * results.row_stride + i, query, lists[list * k + i]);
  }

  // `open`, `take` and `close` for a query's only candidates, which need no list.
  DEVICE void take_only(const Search& search, u32 query, Neighbour candidate) const {
    candidate = sorted_over_lanes(candidate);
    for (int i = lane_index(); i < k; i += WARP, candidate = Neighbour::none())
      search.report(results, query * results.row_stride + i, query, candidate);
  }
};

// All within a radius, in no order. One pass counts them, and a second writes them as keys to sort by.
struct KeepWithin {
  u64* cursors;  // of each query: zero for the first pass, its offset for the second
  i64* keys;     // [point, square, leading_key][pair]; null in the first pass
  i64 pairs;

  DEVICE int most_kept() const { return 1 << 30; }
  DEVICE u64 mark(u32 query) const { return cursors[query]; }
  DEVICE void go_back(u32 query, u64 mark) const { atomicExch(cursors + query, mark); }
  DEVICE void open(i64) const {}

  DEVICE bool take(u32 query, i64, Neighbour candidate) const {
    const bool inside = candidate.exists();
    const u32 lanes = __ballot_sync(ALL_LANES, inside);
    u64 first = 0;
    if (lanes && lane_index() == 0) first = atomicAdd(cursors + query, u64(__popc(lanes)));
    const i64 pair = __shfl_sync(ALL_LANES, first, 0) + lanes_before(lanes);
    if (inside && pair < pairs) {
      keys[pair] = candidate.point;
      keys[pairs + pair] = __double_as_longlong(candidate.square);
      keys[2 * pairs + pair] = leading_key(query, candidate.band);
    }
    return false;  // The bound stays.
  }

  DEVICE Neighbour last(i64) const { return Neighbour::none(); }
  DEVICE void close(const Search&, u32, i64) const {}
  DEVICE void take_only(const Search&, u32 query, Neighbour candidate) const { take(query, 0, candidate); }
};

using Goal = GOAL;

// Gathers a query's candidates in shared memory until every lane has a reference to compute.
struct CandidateQueue {
  u32 entries[2 * WARP];  // points; or with `ids`, their places in that list
  int length;
  bool has_list;

  DEVICE void clear() { length = 0, has_list = false; }

  // Each lane may call this on another queue. It is time to drain if that returns true, which it does to one lane.
  DEVICE bool push_from_lane(u32 entry) {
    const int before = atomicAdd(&length, 1);
    entries[before] = entry;
    return before == WARP - 1;
  }

  // Returns whether it is time to drain.
  DEVICE bool push(bool wanted, u32 entry) {
    const u32 lanes = __ballot_sync(ALL_LANES, wanted);
    const int before = length;
    __syncwarp();
    if (wanted) entries[before + lanes_before(lanes)] = entry;
    if (lane_index() == 0) length = before + __popc(lanes);
    __syncwarp();
    return before + __popc(lanes) >= WARP;
  }

  // Hands up to 32 candidates to the goal, and returns whether its bound may have fallen. `closes` says that the
  // query will have no more, in this list or any other, and has its results written.
  DEVICE bool drain(const Search& search, const Goal& goal, u32 query, i64 list, const u32* ids, bool closes) {
    const int index = length - 1 - lane_index(), left = max(length - WARP, 0);
    const bool had_list = has_list;
    const u32 point = index < 0 ? 0 : ids ? ids[entries[index]] : entries[index];
    const Neighbour candidate = index >= 0 ? search.candidate(query, point) : Neighbour::none();
    __syncwarp();
    if (closes && !had_list) return goal.take_only(search, query, candidate), false;
    if (lane_index() == 0) length = left, has_list = true;
    __syncwarp();
    if (!had_list) goal.open(list);
    const bool has_changed = goal.take(query, list, candidate);
    if (closes) goal.close(search, query, list);
    return has_changed;
  }
};

// The entries of a tile whose estimates failed the test, and the lists that their repair works from.
#pragma once
#include "distances/recompute.cuh"

// A thread's entries that failed the test: bit j of word i stands for `at[i][j]`.
struct Rejections {
  u32 bits[QUAD];

  DEVICE int count() const { return __popc(bits[0]) + __popc(bits[1]) + __popc(bits[2]) + __popc(bits[3]); }

  DEVICE u32 in_any_row() const { return bits[0] | bits[1] | bits[2] | bits[3]; }

  DEVICE bool any() const { return in_any_row(); }

  static DEVICE u32 left_of(int column, Team team) {
    const int in_group = column % GROUP_COLUMNS - team.column(0);
    const int entries = column / GROUP_COLUMNS * QUAD + max(0, min(in_group, QUAD));
    return entries >= 32 ? ~0u : (1u << entries) - 1;
  }

  DEVICE void keep_live(const Patch& patch, Team team) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const Span live = live_columns(patch, team.row(i));
      bits[i] &= left_of(max(live.end, 0), team) & ~left_of(live.begin, team);
    }
  }

  // Calls visit(i, place, column) for each entry, where row i's places count up from places[i]. It is also called with
  // the place -1. One loop serves the four rows, since each step waits for the last of its own row.
  template <class Visit>
  DEVICE void for_each(int (&places)[QUAD], Team team, Visit visit) const {
    for (Rejections left = *this; left.any();)
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        const int j = 31 - __clz(left.bits[i]);
        visit(i, j < 0 ? -1 : places[i]++, team.column(j & 31));
        left.bits[i] &= ~(1u << (j & 31));
      }
  }

  DEVICE void list(PairCode* codes, int first, Team team) const {
    int places[QUAD] = {first};
#pragma unroll
    for (int i = 1; i < QUAD; ++i) places[i] = places[i - 1] + __popc(bits[i - 1]);
    for_each(places, team, [&](int i, int place, int column) {
      if (place >= 0) codes[place] = PairCode::of(team.row(i), column);
    });
  }

  // A byte for each row.
  DEVICE u32 counts() const { return __popc(bits[0]) | __popc(bits[1]) << 8 | __popc(bits[2]) << 16 | __popc(bits[3]) << 24; }

  // Each lane of a quad looks after the fans of one of the quad's rows. This is the number of that row's pairs.
  DEVICE int in_own_row(Team team) const { return sum_over_lanes(counts(), QUAD) >> 8 * (team.lane() % QUAD) & 0xFF; }

  // Writes those of the quad's fans that fall within the list. The own row's start at `first`, which may be negative.
  template <int FANS>
  DEVICE void list_fans(FanList<FANS>& list, int first, int in_own_row, Team team) const {
    const int own = team.lane() % QUAD;
    const auto put = [&](int place, int column) {
      if (u32(place) < sizeof list.columns) list.columns[place] = column;
    };
#pragma unroll 1
    for (int fan = max(first, 0); fan < min(first + ceil_div(in_own_row, Fan::PAIRS), FANS); ++fan) list.rows[fan] = team.row(own);
#pragma unroll
    for (int spare = 0; spare < Fan::PAIRS - 1; ++spare)
      if (spare < u32(-in_own_row) % Fan::PAIRS) put(first * Fan::PAIRS + in_own_row + spare, Fan::ABSENT);
    u32 before = 0;  // in the quad's earlier lanes
#pragma unroll
    for (int lane = 0; lane < QUAD - 1; ++lane) {
      const u32 theirs = __shfl_sync(ALL_LANES, counts(), lane, QUAD);
      before += lane < own ? theirs : 0;
    }
    int places[QUAD];
#pragma unroll
    for (int i = 0; i < QUAD; ++i) places[i] = __shfl_sync(ALL_LANES, first, i, QUAD) * Fan::PAIRS + (before >> 8 * i & 0xFF);
    for_each(places, team, [&](int, int place, int column) { put(place, column); });
  }
};

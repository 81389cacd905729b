// Recomputes a tile's rejected entries, by the form of the direct formula that suits their number.
#pragma once
#include "distances/rejections.cuh"

// One team's, for all its tiles.
template <int COLUMNS>
struct Repairer {
  struct Memory {
    UsedRows used;
    int warp_counts[TEAM_WARPS];
    u32 listed_pairs;  // It is never reset, which would need a barrier.
  };

  // Measured on Hopper. Up to the first, the wait for L2 is the cost, so the pairs are spread thinly. Past the second,
  // staging a tile beats reading each pair from L2. Past the third, the dense form wins.
  static constexpr int MAX_SINGLE_PAIRS = 2 * TEAM_THREADS / LANES_PER_PAIR;
  static constexpr int MAX_FEW_PAIRS = Recomputer::MAX_FEW_PAIRS * COLUMNS / TILE;
  static constexpr int MAX_FANS = 11 * COLUMNS;
  static constexpr int DENSE_PASS = 256 / sizeof(Real);  // columns whose two fragments fit in registers

  Memory& memory;
  u32 earlier_pairs = 0;

  // A barrier must come before the first repair, and between repairs.
  DEVICE Repairer(Memory& memory, Team team) : memory(memory) {
    if (team.thread() == 0) memory.listed_pairs = 0;
  }

  // Returns the team's total; `before` becomes the total of the threads before this one.
  DEVICE int count_across_team(Team team, int mine, int& before) const {
    int running = mine;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const int earlier = __shfl_up_sync(ALL_LANES, running, distance);
      if (team.lane() >= distance) running += earlier;
    }
    if (team.lane() == WARP - 1) memory.warp_counts[team.warp()] = running;
    team.sync();
    int total = 0;
    before = running - mine;
#pragma unroll
    for (int warp = 0; warp < TEAM_WARPS; ++warp) {
      total += memory.warp_counts[warp];
      if (warp < team.warp()) before += memory.warp_counts[warp];
    }
    return total;
  }

  DEVICE void repair_many(Recomputer& recomputer, const Patch& patch, const Rejections& rejected) const {
    Team team = recomputer.team;
    const int in_own_row = rejected.in_own_row(team);
    memory.used.note(team, in_own_row, rejected.in_any_row());
    int before;
    const int fans = count_across_team(team, ceil_div(in_own_row, Fan::PAIRS), before);
    if (fans > MAX_FANS) return recomputer.all_pairs<DENSE_PASS, false>(patch);
#pragma unroll 1
    for (int left = fans, after = fans - before; left > 0; left -= Recomputer::PASS_FANS) {
      team.begin_phase();
      FetchedChunk<COLUMNS, Real> first_chunk(team, recomputer.pairs, patch, memory.used);
      if (left < fans) team.sync();  // The last pass's rows have been read.
      rejected.list_fans(recomputer.workspace.queue.fans, left - after, in_own_row, team);
      team.sync();
      recomputer.many_pairs(patch, min(left, Recomputer::PASS_FANS), first_chunk);
    }
  }

  // It adds the number of pairs to `tally`.
  DEVICE void repair(Recomputer recomputer, const Patch& patch, const Rejections& rejected, u64& tally) {
    const Team team = recomputer.team;
    // The order of the list changes from run to run, but no pair's sum depends on it.
    if (const int mine = rejected.count()) {
      const int first = atomicAdd(&memory.listed_pairs, mine) - earlier_pairs;
      if (first + mine <= MAX_FEW_PAIRS) rejected.list(recomputer.workspace.queue.codes, first, team);
    }
    team.sync();
    const int pairs = memory.listed_pairs - earlier_pairs;
    earlier_pairs += pairs;
    if (team.thread() == 0) atomicAdd(&tally, u64(pairs));
    if (pairs <= MAX_SINGLE_PAIRS) recomputer.few_pairs<1>(patch, pairs);
    else if (pairs <= MAX_FEW_PAIRS) recomputer.few_pairs<4>(patch, pairs);
    else repair_many(recomputer, patch, rejected);
    recomputer.settle_marks(patch);
  }
};

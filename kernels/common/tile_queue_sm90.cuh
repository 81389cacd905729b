// How persistent blocks share out tiles. Multiprocessors get unequal shares of the memory's bandwidth,
// and tiles need unequal repair, so blocks can claim work as they go. Results do not depend on who does it.
#pragma once
#include "common/ptx_sm90.cuh"
#include "common/schedule.cuh"

// A producer warp's view. A claim is a run of tiles or, near the end, so that blocks finish together, a single tile.
struct TileClaims {
  u32* counter;  // zero when the kernel starts
  u32 run, runs;
  u32 claim, index = 0, end = 0;

  DEVICE TileClaims(const Schedule& schedule, u32* counter) : counter(counter), run(schedule.run), claim(blockIdx.x) {
    runs = (schedule.tiles - min(schedule.tiles, gridDim.x * run / 2)) / run;
    if (runs < gridDim.x) runs = 0;  // Some blocks would start with nothing.
  }

  DEVICE u32 next() {
    if (index == end) {
      const u32 mine = __shfl_sync(ALL_LANES, claim, 0);
      index = mine + min(mine, runs) * (run - 1);
      end = index + (mine < runs ? run : 1);
    }
    // Asked for a tile early, so that the answer is there when it is needed.
    if (index + 1 == end && lane_index() == 0) claim = gridDim.x + atomicAdd(counter, 1);
    return index++;
  }
};

// Carries the numbers of tiles from a producer to its teams. Its length is even, so an entry has one reader.
struct TileQueue {
  static constexpr int LENGTH = 4;
  u64 written[LENGTH], taken[LENGTH];
  u32 indices[LENGTH];

  DEVICE void init() {
    for (int i = 0; i < LENGTH; ++i) {
      barrier_init(shared_address(written + i), 1);
      barrier_init(shared_address(taken + i), TEAM_THREADS);
    }
  }

  DEVICE void push(u32 turn, u32 index) {
    barrier_wait(shared_address(taken + turn % LENGTH), (turn / LENGTH + 1) % 2);
    if (!elect_one()) return;
    indices[turn % LENGTH] = index;
    barrier_arrive(shared_address(written + turn % LENGTH));
  }

  // Called by a whole team.
  DEVICE u32 pop(u32 turn) {
    barrier_wait(shared_address(written + turn % LENGTH), turn / LENGTH % 2);
    const u32 index = indices[turn % LENGTH];
    barrier_arrive(shared_address(taken + turn % LENGTH));
    return __shfl_sync(ALL_LANES, index, 0);  // which tells the compiler that the warp agrees
  }
};

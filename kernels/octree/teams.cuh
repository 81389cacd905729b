// How a block's teams share a tile of sums, and the ring of stages that feeds them. A team is a warp, which
// uses mma; or with BY_WARPGROUPS, on Hopper, four warps that use wgmma on 16-bit operands.
//
// Constants: TILE_M, TILE_N, WARPS_M, WARPS_N, STAGES, BY_WARPGROUPS.
#pragma once
#include "octree/elements.cuh"

constexpr int THREADS = WARPS_M * WARPS_N * WARP;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int TEAM_WARPS = BY_WARPGROUPS ? 4 : 1, TEAM_M = TEAM_WARPS * WARP_M;
// Given stages enough, a warpgroup's products run on through the next barrier, and so hold a stage longer.
constexpr int STEPS_IN_FLIGHT = BY_WARPGROUPS && STAGES > 3, STAGES_AHEAD = STAGES - 1 - STEPS_IN_FLIGHT;
static_assert(WARP_M % 16 == 0 && WARPS_M % TEAM_WARPS == 0);

using Sums = float[WARP_M / 16][WARP_N / 8][4];

#if BY_WARPGROUPS
#include "octree/warpgroups.cuh"
#endif

// The shuffle shows the compiler that a whole warp has the same value.
DEVICE int warp_in_block() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }
DEVICE int team_top() { return warp_in_block() % WARPS_M / TEAM_WARPS * TEAM_M; }
DEVICE int team_left() { return warp_in_block() / WARPS_M * WARP_N; }

// Where this thread's i-th row of sums lies in its team's. The warps take 16 rows each in turn.
DEVICE int row_in_team(int i) {
  return (i / 2 * TEAM_WARPS + threadIdx.x / WARP % TEAM_WARPS) * 16 + i % 2 * 8 + lane_index() / 4;
}

// `fetcher.fetch(slot)` commits one group of copies, and returns whether a step was left to fetch.
template <class Fetcher, class Multiply>
DEVICE void run_steps(Sums& sums, Fetcher& fetcher, Multiply multiply_slot) {
  int on_the_way = 0;
#pragma unroll 1
  for (int slot = 0; slot < STAGES_AHEAD; ++slot) on_the_way += fetcher.fetch(slot);
  // On an H100, unrolling speeds up the warpgroups' loop and slows the warps'.
#pragma unroll(BY_WARPGROUPS ? STAGES : 1)
  for (int slot = 0, free_slot = STAGES_AHEAD; on_the_way; --on_the_way) {
    // After the barrier this slot's stage has arrived, and every team has left the free one.
    wait_for_copies<STAGES_AHEAD - 1>();
#if BY_WARPGROUPS
    publish_to_warpgroups();
    __syncthreads();
    multiply_slot(slot);
    on_the_way += fetcher.fetch(free_slot);
    wgmma_wait<STEPS_IN_FLIGHT>();
#else
    __syncthreads();
    on_the_way += fetcher.fetch(free_slot);
    multiply_slot(slot);
#endif
    slot = slot + 1 == STAGES ? 0 : slot + 1;
    free_slot = free_slot + 1 == STAGES ? 0 : free_slot + 1;
  }
#if BY_WARPGROUPS
  finish_products(sums);
#endif
}

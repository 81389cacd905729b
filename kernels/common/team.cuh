// A team is the four warps that own one tile. A fragment is one thread's part of that tile.
#pragma once
#include "common/ptx.cuh"

constexpr int TILE = 128;
constexpr int TEAM_WARPS = 4;
constexpr int TEAM_THREADS = TEAM_WARPS * WARP;

// A warp holds 32 rows of a tile. A thread holds four neighbouring rows, and four neighbouring
// columns in each group of 16, so its entries form 4 x 4 blocks that store as vectors either way up.
constexpr int QUAD = 4;
constexpr int GROUP_COLUMNS = 16;

// One thread's view of its team.
struct Team {
  int barrier;  // Teams that share a block use different named barriers.
  u32 member = threadIdx.x;

  DEVICE void begin_phase() { member = thread_index_now(); }

  DEVICE int thread() const { return member % TEAM_THREADS; }
  DEVICE int warp() const { return member % TEAM_THREADS / WARP; }
  DEVICE int lane() const { return member % WARP; }

  // Where this thread's entry `at[i][j]` of a fragment lies in the tile.
  DEVICE int row(int i) const { return member % TEAM_THREADS / QUAD * QUAD + i; }
  DEVICE int column(int j) const { return j / QUAD * GROUP_COLUMNS + member % QUAD * QUAD + j % QUAD; }

  DEVICE void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(TEAM_THREADS) : "memory"); }

  // A barrier that also tells whether any thread's condition holds.
  DEVICE bool any(bool condition) const {
    u32 result;
    asm volatile("{.reg .pred mine, found; setp.ne.u32 mine, %1, 0; bar.red.or.pred found, %2, %3, mine;"
                 " selp.u32 %0, 1, 0, found;}"
                 : "=r"(result) : "r"(u32(condition)), "r"(barrier), "n"(TEAM_THREADS) : "memory");
    return result;
  }
};

template <class T, int COLUMNS>
struct Fragment {
  static constexpr int GROUPS = COLUMNS / GROUP_COLUMNS;
  static constexpr int WIDTH = GROUPS * QUAD;
  T at[QUAD][WIDTH];

  template <class Function>
  DEVICE void update(Function function) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) at[i][j] = function(at[i][j]);
  }

  DEVICE void clear() {
    update([](T) { return T(0); });
  }
};

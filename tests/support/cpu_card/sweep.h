// In place of kernels/common/sweep.cuh: one team makes every sweep of a launch, with products summed in float32.
#include "common/sweeps.cuh"

#define LOOP_SM90 0
#define LOOP_SM80 1
#define SWEEP_KERNEL

struct SweepLoop {
  static inline float tile[TILE][TILE];

  static void multiply(const Sweeps& sweeps, u32 x_panel, u32 y_panel) {
    memset(tile, 0, sizeof tile);
    for (int part = 0; part < PARTS; ++part)
      for (int feature = 0; feature < 2 * OCTET * sweeps.steps; ++feature) {
        const auto value = [&](const char* panel, int slot) {
          return float(reinterpret_cast<const _Float16*>(panel)[(feature / OCTET * TILE + slot) * OCTET + feature % OCTET]);
        };
        float y[TILE];
        for (int slot = 0; slot < TILE; ++slot) y[y_row_in_slot(slot)] = value(sweeps.y_part(y_panel, part), slot);
        for (int slot = 0; slot < TILE; ++slot) {
          const float x = value(sweeps.x_part(x_panel, part), slot);
          for (int column = 0; column < TILE; ++column) tile[x_row_in_slot(slot)][column] += x * y[column];
        }
      }
  }

  template <class Epilogue>
  static void run(const Sweeps& sweeps, const typename Epilogue::Arguments& arguments) {
    constexpr int TEAMS = LOOP == LOOP_SM90 ? 2 : 1;
    if (sweeps.status->refused || blockIdx.x || threadIdx.x >= TEAM_THREADS) return;
    for (u32 index = 0; index < sweeps.order.tiles * TEAMS; ++index) {
      const Sweep sweep = sweeps.at(index / TEAMS, TEAMS, index % TEAMS);
      // On Hopper, teams that disagreed would wait for each other for ever.
      const Sweep leader = sweeps.at(index / TEAMS, TEAMS, 0);
      if (sweep.panels != leader.panels || (sweep.panels && sweep.first_panel != leader.first_panel))
        cpu_card::fail("the teams of a block do not meet the same panels");
      const Team team = {0};
      Epilogue epilogue(arguments, team, sweep);
      for (u32 number = 0; number < sweep.panels; ++number) {
        __syncthreads();
        if (threadIdx.x == 0) multiply(sweeps, sweep.row_panel, sweep.first_panel + number);
        __syncthreads();
        Fragment<float, TILE> products;
        for (int i = 0; i < QUAD; ++i)
          for (int j = 0; j < products.WIDTH; ++j) products.at[i][j] = tile[team.row(i)][team.column(j)];
        epilogue.consume(number, products, sweeps.y_terms[sweep.first_panel + number].at);
      }
      epilogue.finish();
    }
  }
};

// The sweep of points against themselves that multiplies each pair once. Queries lie in the points' order, and a tile is
// tested against the limits of its rows, and then of its columns. The column terms are the norms, and then the limits.
#include "common/sweep.cuh"
#include "neighbors/scores.cuh"

static_assert(COLUMN_TERMS == 2);

struct ListBothWays {
  struct Arguments {
    Shortlists lists;    // by place
    const float* terms;  // of every panel
    int is_diagonal;     // The tile's mirror image is swept too, so its columns take no hits.
  };

  static constexpr u32 NO_ENTRY = ~0u;

  // An atomic takes about as long as a tile's products, so a hit is stored as late as can be.
  struct WaitingHit {
    u32 entry = NO_ENTRY, place = 0;
    Hit hit = {};

    DEVICE void store(const Shortlists& lists) {
      if (entry < lists.capacity) lists.hits[place * lists.capacity + entry] = hit;
      entry = NO_ENTRY;
    }
  };

  const Arguments& arguments;
  Team team;
  u32 first_place, first_panel;
  Four norms, limits;
  WaitingHit of_row, of_column;

  DEVICE ListBothWays(const Arguments& arguments, Team team, Sweep sweep)
      : arguments(arguments), team(team), first_place(sweep.first_row + team.row(0)), first_panel(sweep.first_panel),
        norms(four(arguments.terms + 2 * i64(sweep.first_row) + team.row(0))),
        limits(four(arguments.terms + 2 * i64(sweep.first_row) + TILE + team.row(0))) {}

  DEVICE void add(WaitingHit& waiting, u32 place, Hit hit) const {
    waiting.store(arguments.lists);
    waiting = {atomicAdd(arguments.lists.lengths + place, 1), place, hit};
  }

  // For a column, the thread's four rows are four points of one bundle.
  DEVICE void test_columns(u32 panel, const Scores& products, const float* y_terms) {
    const u32 bundle = first_place / TILE * QUAD + first_place / QUAD % QUAD, shift = first_place % TILE / GROUP_COLUMNS * QUAD;
#pragma unroll
    for (int j = 0; j < products.WIDTH; j += QUAD) {
      const Four their_limits = four(y_terms + TILE + team.column(j));
      float scores[QUAD][QUAD], least[QUAD];
      bool any = false;
#pragma unroll
      for (int c = 0; c < QUAD; ++c) {
#pragma unroll
        for (int i = 0; i < QUAD; ++i) scores[c][i] = fused(products.at[i][j + c], -2.f, norms.at[i]);
        least[c] = fminf(fminf(scores[c][0], scores[c][1]), fminf(scores[c][2], scores[c][3]));
        any |= least[c] <= their_limits.at[c];
      }
      if (!any) continue;
      u32 masks = 0;  // four bits for each column
#pragma unroll
      for (int bit = 0; bit < QUAD * QUAD; ++bit) masks |= (scores[bit / QUAD][bit % QUAD] <= their_limits.at[bit / QUAD]) << bit;
#pragma unroll 1
      for (int c = (__ffs(masks) - 1) / QUAD; masks; masks &= ~(15u << c * QUAD), c = (__ffs(masks) - 1) / QUAD) {
        const float score = c < 2 ? (c ? least[1] : least[0]) : (c == 2 ? least[2] : least[3]);
        add(of_column, panel * TILE + team.column(j) + c, {score, (masks >> c * QUAD & 15) << shift, bundle});
      }
    }
  }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_terms) {
    const u32 panel = first_panel + tile;
    if (!arguments.is_diagonal) test_columns(panel, scores, y_terms);
    float least[QUAD];
    make_scores(scores, y_terms, team, [](float norm) { return norm; });
    least_scores(least, scores);
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (least[i] <= limits.at[i])
        add(of_row, first_place + i, {least[i], mask_under(scores.at[i], limits.at[i]), panel * QUAD + team.lane() % QUAD});
  }

  DEVICE void finish() { of_row.store(arguments.lists), of_column.store(arguments.lists); }
};

extern "C" __global__ SWEEP_KERNEL void list_both_ways(const __grid_constant__ Sweeps sweeps,
                                                       const __grid_constant__ ListBothWays::Arguments arguments) {
  SweepLoop::run<ListBothWays>(sweeps, arguments);
}

// One round. The runs of two panels are cut into 2^level blocks.
struct Round {
  PanelRange* ranges;
  u32 points, runs, level;
  u32 is_diagonal;  // Each block meets itself. Otherwise every four blocks are the halves of two larger ones that meet.

  DEVICE u32 first_panel(u32 block) const { return 2 * (u64(block) * runs >> level); }
};

// The halves of A and B meet as A1 B1, A2 B2, B1 A2 and B2 A1, so that every row has as much work. A thread owns a panel.
extern "C" __global__ __launch_bounds__(TILE) void pair_blocks(const __grid_constant__ Round round) {
  const u32 panel = blockIdx.x * TILE + threadIdx.x, first_row = panel * TILE;
  if (panel >= 2 * round.runs) return;
  const u32 own = ((u64(panel / 2 + 1) << round.level) - 1) / round.runs;
  const u32 other = round.is_diagonal ? own : own ^ (own % 4 < 2 ? 2 : 3);
  const u32 begin = round.first_panel(other), end = min(round.first_panel(other + 1), ceil_div(round.points, u32(TILE)));
  round.ranges[panel] = {first_row, min(round.points - min(round.points, first_row), u32(TILE)), begin, end - min(begin, end)};
}

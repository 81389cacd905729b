// The sweep of each cell by the queries that keep it. A query's hits from all its cells go in one list.
#include "common/sweep.cuh"
#include "neighbors/cells.cuh"
#include "neighbors/scores.cuh"

struct ListCellHits {
  using Arguments = CellShortlists;
  static constexpr u32 NO_ENTRY = ~0u;

  const CellShortlists& lists;
  Team team;
  u32 first_bundle, panels;
  Scorer score;
  SlotLimit slots[QUAD] = {};
  // An atomic takes about as long as a tile's products, so a hit is stored one tile after it asks for an entry.
  u32 entries[QUAD] = {NO_ENTRY, NO_ENTRY, NO_ENTRY, NO_ENTRY}, masks[QUAD] = {};
  float least[QUAD] = {};

  DEVICE ListCellHits(const CellShortlists& lists, Team team, Sweep sweep)
      : lists(lists), team(team), first_bundle(sweep.first_panel * QUAD + team.lane() % QUAD), panels(sweep.panels),
        score(lists.labels, team, sweep) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) slots[i] = lists.limits[sweep.row_panel * TILE + team.row(i)];
  }

  DEVICE void store_hits_of(u32 tile) {
    if ((entries[0] & entries[1] & entries[2] & entries[3]) == NO_ENTRY) return;
    const u32 capacity = lists.capacity;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      if (entries[i] < capacity)
        lists.hits[slots[i].query * capacity + entries[i]] = {add_up(least[i], slots[i].to_square), add_up(slots[i].limit, -least[i]),
                                                              masks[i], first_bundle + tile * QUAD};
      entries[i] = NO_ENTRY;
    }
  }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_terms) {
    store_hits_of(tile - 1);
    score(scores, y_terms, team);
    least_scores(least, scores);
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (least[i] <= slots[i].limit) {
        entries[i] = atomicAdd(lists.lengths + slots[i].query, 1);
        masks[i] = mask_under(scores.at[i], slots[i].limit);
      }
  }

  DEVICE void finish() { store_hits_of(panels - 1); }
};

extern "C" __global__ SWEEP_KERNEL void list_cell_hits(const __grid_constant__ Sweeps sweeps,
                                                       const __grid_constant__ CellShortlists lists) {
  SweepLoop::run<ListCellHits>(sweeps, lists);
}

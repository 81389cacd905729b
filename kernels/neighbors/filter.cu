// The two sweeps behind k neighbours: one over a sample, from which each query gets a limit, and one
// over all the points, which lists the bundles under it.
#include "common/sweep.cuh"
#include "neighbors/scores.cuh"

// A thread keeps each row's least score in each quarter of its columns. That belongs to a point that no other quarter,
// lane or span has seen.
struct SampleMinima {
  static constexpr int QUARTERS = 4;

  struct Arguments {
    float* minima;  // [query][span][lane of a quad][quarter]
    i64 per_query;
    RowLabels labels;
  };

  const Arguments& arguments;
  Team team;
  Sweep sweep;
  Scorer score;
  Vector<float> minima[QUAD];

  DEVICE SampleMinima(const Arguments& arguments, Team team, Sweep sweep)
      : arguments(arguments), team(team), sweep(sweep), score(arguments.labels, team, sweep) {
#pragma unroll
    for (Vector<float>& row : minima) row = {infinity<float>(), infinity<float>(), infinity<float>(), infinity<float>()};
  }

  DEVICE void consume(u32, Scores& scores, const float* y_terms) {
    score(scores, y_terms, team, true);
#pragma unroll
    for (int j = 0; j < scores.WIDTH; ++j)
#pragma unroll
      for (int i = 0; i < QUAD; ++i) minima[i].at[j % QUARTERS] = fminf(minima[i].at[j % QUARTERS], scores.at[i][j]);
  }

  DEVICE void finish() {
    float* column = arguments.minima + (sweep.span * QUAD + team.lane() % QUAD) * QUARTERS;
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (team.row(i) < sweep.rows)
        *reinterpret_cast<Vector<float>*>(column + (sweep.first_row + team.row(i)) * arguments.per_query) = minima[i];
  }
};

struct ListHits {
  using Arguments = Shortlists;
  static constexpr u32 NO_ENTRY = ~0u;

  const Shortlists& lists;
  Team team;
  u32 first_query, first_bundle, panels;
  Scorer score;
  Vector<float> limits;
  // An atomic takes about as long as a tile's products, so a hit is stored one tile after it asks for an entry.
  u32 entries[QUAD] = {NO_ENTRY, NO_ENTRY, NO_ENTRY, NO_ENTRY}, masks[QUAD] = {};
  float least[QUAD] = {};

  DEVICE ListHits(const Shortlists& lists, Team team, Sweep sweep)
      : lists(lists), team(team), first_query(sweep.first_row + team.row(0)),
        first_bundle(sweep.first_panel * QUAD + team.lane() % QUAD), panels(sweep.panels), score(lists.labels, team, sweep),
        limits(*reinterpret_cast<const Vector<float>*>(lists.limits + sweep.row_panel * TILE + team.row(0))) {}

  DEVICE void store_hits_of(u32 tile) {
    if ((entries[0] & entries[1] & entries[2] & entries[3]) == NO_ENTRY) return;
    const u32 capacity = lists.capacity;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      if (entries[i] < capacity)
        lists.hits[(first_query + i) * capacity + entries[i]] = {least[i], masks[i], first_bundle + tile * QUAD};
      entries[i] = NO_ENTRY;
    }
  }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_terms) {
    store_hits_of(tile - 1);
    score(scores, y_terms, team);
    least_scores(least, scores);
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (least[i] <= limits.at[i]) {
        entries[i] = atomicAdd(lists.lengths + first_query + i, 1);
        masks[i] = mask_under(scores.at[i], limits.at[i]);
      }
  }

  DEVICE void finish() { store_hits_of(panels - 1); }
};

extern "C" __global__ SWEEP_KERNEL void sample_minima(const __grid_constant__ Sweeps sweeps,
                                                      const __grid_constant__ SampleMinima::Arguments arguments) {
  SweepLoop::run<SampleMinima>(sweeps, arguments);
}

extern "C" __global__ SWEEP_KERNEL void list_hits(const __grid_constant__ Sweeps sweeps,
                                                  const __grid_constant__ Shortlists lists) {
  SweepLoop::run<ListHits>(sweeps, lists);
}

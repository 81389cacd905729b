// The one sweep behind a single neighbour. It keeps no indices, since every instruction here takes time
// from the tensor cores. Instead a thread keeps each row's least score by place within a run of eight
// columns, and by run within a tile, and notes which tiles came near the best. A point that may be the
// nearest is near the best in all three ways, and usually only one point is.
#include "common/sweep.cuh"
#include "neighbors/findings.cuh"
#include "neighbors/threshold.cuh"
#include "neighbors/scores.cuh"

DEVICE float least_over_quad(float value) {
  for (int distance = 1; distance < QUAD; distance *= 2)
    value = fminf(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

// One thread's view of one query.
struct RowMinima {
  static constexpr int PLACES = 8, RUNS = Scores::WIDTH / PLACES;
  float by_place[PLACES], by_run[RUNS], best;
  u32 tiles = 0;

  DEVICE RowMinima() {
    for (float& least : by_place) least = infinity<float>();
    for (float& least : by_run) least = infinity<float>();
  }

  // Returns the tile's least score.
  DEVICE float add(const float (&scores)[Scores::WIDTH]) {
    float of_run[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const float* in_run = scores + run * PLACES;
      of_run[run] = in_run[0];
#pragma unroll
      for (int place = 0; place < PLACES; place += 2)
        of_run[run] = least_of(of_run[run], in_run[place], in_run[place + 1]);
      by_run[run] = fminf(by_run[run], of_run[run]);
    }
#pragma unroll
    for (int place = 0; place < PLACES; ++place)
#pragma unroll
      for (int run = 0; run < RUNS; run += 2)
        by_place[place] = least_of(by_place[place], scores[run * PLACES + place], scores[(run + 1) * PLACES + place]);
    return fminf(least_of(of_run[0], of_run[1], of_run[2]), of_run[3]);
  }

  DEVICE void note_tile(u32 tile, float least, float window) {
    const float excess = least - best;
    if (excess < -window) tiles = 0;
    if (excess <= window) tiles |= 1u << tile;
    best = fminf(best, least);
  }

  DEVICE Contenders under(float limit) const {
    u32 places = 0, runs = 0;
#pragma unroll
    for (int place = 0; place < PLACES; ++place)
      if (by_place[place] <= limit) places |= 1u << place;
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
      if (by_run[run] <= limit) runs |= 1u << run * PLACES;
    return {places * runs, tiles};
  }
};

// The lanes of a quad share four rows. Each works out the bounds of one of them.
struct Closest {
  struct Arguments {
    ScoreErrorBounds errors;
    SpanBests out;
  };

  const Arguments& arguments;
  Team team;
  Sweep sweep;
  QueryTerms terms;
  Extent extent;
  PruneThreshold threshold = {};
  float bias = 0;  // added to every score, so that none is negative
  float windows[QUAD] = {};
  RowMinima rows[QUAD];

  DEVICE Closest(const Arguments& arguments, Team team, Sweep sweep)
      : arguments(arguments), team(team), sweep(sweep), terms(arguments.errors.queries[slot(own_row())]),
        extent(arguments.errors.extents[sweep.frame]) {}

  DEVICE int own_row() const { return team.lane() % QUAD; }
  DEVICE u32 slot(int row) const { return sweep.row_panel * TILE + team.row(row); }

  // A score is at least minus its query's norm, but for errors that are a small part of that.
  DEVICE void choose_bias() {
    const float own = terms.norm <= GREATEST_QUERY_NORM ? terms.norm : 0;
    bias = fused(-least_over_quad(-own), 1 + 0x1p-4f, 2 * arguments.errors.arithmetic_floor);
  }

  // The best score so far of this lane's row.
  DEVICE float own_best() const {
    float own = 0;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const float best = least_over_quad(rows[i].best);
      if (i == own_row()) own = best;
    }
    return own;
  }

  DEVICE float window_above(float best) const { return threshold.window_above(add_up(best, -bias)); }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_norms) {
    if (tile == 0) choose_bias();  // only now, so that the first products do not wait for the terms
    make_scores(scores, y_norms, team, [&](float norm) { return norm + bias; });
    float least[QUAD];
#pragma unroll
    for (int i = 0; i < QUAD; ++i) least[i] = rows[i].add(scores.at[i]);
    if (tile) {
#pragma unroll
      for (int i = 0; i < QUAD; ++i) rows[i].note_tile(tile, least[i], windows[i]);
      return;
    }
    // Windows shrink as the best score falls, so the first tile's will do for all.
#pragma unroll
    for (int i = 0; i < QUAD; ++i) rows[i].best = least[i], rows[i].tiles = 1;
    ScoreErrorBounds errors = arguments.errors;
    errors.arithmetic_floor = __fmaf_ru(bias, 0x1p-22f, errors.arithmetic_floor);
    threshold = PruneThreshold(terms, extent, errors);
    const float window = window_above(own_best());
#pragma unroll
    for (int i = 0; i < QUAD; ++i) windows[i] = __shfl_sync(ALL_LANES, window, i, QUAD);
  }

  DEVICE void finish() {
    if (!sweep.panels) return;
    const SpanBests& out = arguments.out;
    const float best = own_best(), limit = add_up(best, window_above(best));
    const u32 first = sweep.span * u32(out.slots) + slot(0);
    Contenders found[QUAD];
    u32 counts = 0;  // a byte for each row; a lane with more than one point counts 2
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      found[i] = rows[i].under(__shfl_sync(ALL_LANES, limit, i, QUAD));
      counts |= min(found[i].size(), 2) << 8 * i;
    }
    counts = sum_over_lanes(counts, QUAD);
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const u32 bundle = (sweep.first_panel + 31 - __clz(found[i].tiles)) * QUAD + own_row();
      if ((counts >> 8 * i & 0xFF) != 1) out.contenders[(first + i) * QUAD + own_row()] = found[i];
      else if (found[i].mask) out.bests[first + i].place = place_in_bundle(bundle, 31 - __clz(found[i].mask));
    }
    SpanBest& span_best = out.bests[first + own_row()];
    span_best.score = __fadd_rd(best, -bias), span_best.limit = add_up(limit, -bias);
    if ((counts >> 8 * own_row() & 0xFF) != 1) span_best.place = SpanBest::IN_DOUBT;
  }
};

extern "C" __global__ SWEEP_KERNEL void closest(const __grid_constant__ Sweeps sweeps,
                                                const __grid_constant__ Closest::Arguments arguments) {
  SweepLoop::run<Closest>(sweeps, arguments);
}

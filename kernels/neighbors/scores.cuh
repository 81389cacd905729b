// What every epilogue of the search does first with a tile's products.
#pragma once
#include "common/ptx.cuh"
#include "common/sweeps.cuh"
#include "common/team.cuh"
#include "neighbors/findings.cuh"

using Scores = Fragment<float, TILE>;

// Turns products into scores. `adjust` may change each norm first.
template <class Adjust>
DEVICE void make_scores(Scores& scores, const float* y_norms, Team team, Adjust adjust) {
#pragma unroll
  for (int j = 0; j < scores.WIDTH; j += QUAD) {
    const Vector<float> norms = *reinterpret_cast<const Vector<float>*>(y_norms + team.column(j));
#pragma unroll
    for (int c = 0; c < QUAD; ++c)
#pragma unroll
      for (int i = 0; i < QUAD; ++i) scores.at[i][j + c] = fused(scores.at[i][j + c], -2.f, adjust(norms.at[c]));
  }
}

DEVICE void least_scores(float (&least)[QUAD], const Scores& scores) {
#pragma unroll
  for (int j = 0; j < scores.WIDTH; ++j)
#pragma unroll
    for (int i = 0; i < QUAD; ++i) least[i] = j ? fminf(least[i], scores.at[i][j]) : scores.at[i][j];
}

// Bit j tells whether score j is at or under the limit. Two chains of shifts hide each other's latency.
DEVICE u32 mask_under(const float (&scores)[Scores::WIDTH], float limit) {
  constexpr int HALF = Scores::WIDTH / 2;
  u32 over[2] = {};
#pragma unroll
  for (int j = HALF - 1; j >= 0; --j)
#pragma unroll
    for (int h = 0; h < 2; ++h) over[h] = __funnelshift_l(sign_word(limit - scores[h * HALF + j]), over[h], 1);
  return ~(over[1] << HALF | over[0]);
}

// Makes scores, in which an excluded pair's is infinite. The points' labels, if any, are two more runs of column terms.
struct Scorer {
  static constexpr bool EXCLUDES = COLUMN_TERMS == 3;
  i64 labels[QUAD] = {};

  DEVICE Scorer(const RowLabels& of_rows, Team team, Sweep sweep) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const u32 row = sweep.first_row + team.row(i);
      if (EXCLUDES && team.row(i) < sweep.rows) labels[i] = of_rows.labels[of_rows.queries ? of_rows.queries[row] : row];
    }
  }

  // For inner products, a point's term is minus its error; see products.cuh. `from_above` adds the error instead.
  DEVICE void operator()(Scores& scores, const float* y_terms, Team team, bool from_above = false) const {
    make_scores(scores, y_terms, team, [=](float norm) { return from_above ? fabsf(norm) : norm; });
#pragma unroll
    for (int j = 0; EXCLUDES && j < scores.WIDTH; j += QUAD) {
      const auto theirs = *reinterpret_cast<const Pack<i64, QUAD>*>(y_terms + TILE + 2 * team.column(j));
#pragma unroll
      for (int c = 0; c < QUAD; ++c)
#pragma unroll
        for (int i = 0; i < QUAD; ++i)
          if (theirs.at[c] == labels[i]) scores.at[i][j + c] = infinity<float>();
    }
  }
};

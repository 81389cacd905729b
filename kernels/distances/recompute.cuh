// Distances by the direct formula, written to the result. Constant: REAL, the rows' and the sums' type.
//
// A sum that may have overflowed or underflowed is written as a mark. `settle_marks` then replaces
// the marks with compensated sums, which keeps that slow code out of the loops.
#pragma once
#include "common/compensated.cuh"
#include "common/status.cuh"
#include "distances/fans.cuh"
#include "distances/output.cuh"

using Real = REAL;

// Equal rows are common, even beside extreme values: sentence embeddings have dead features near 1e-33.
template <int SIGN = 1>
DEVICE bool is_trusted(Real sum) {
  const bool rows_are_equal = (sign_word(sum) >> 31) != (SIGN == DOWNWARD);
  const bool is_in_range = (fabs(sum) >= Range<Real>::LEAST_SUM) & (fabs(sum) <= Range<Real>::GREATEST_SUM);
  return rows_are_equal | is_in_range;  // With `||`, each entry of a fragment would get a branch.
}

// The distance for a direct sum, whose sign is only a flag.
DEVICE Real from_sum(Real sum) { return from_square(fabs(sum)); }

DEVICE Result compensated_distance(const RowPairs<Real>& pairs, u32 matrix, i64 row, i64 column) {
  const ScaledSquare square =
      scaled_squared_distance<Real>(pairs.x.row(matrix, row), pairs.y.row(matrix, column), pairs.vectors);
  if (METRIC == EUCLIDEAN) return Result(__dsqrt_rn(square.sum) * square.unit);
  return Result((METRIC == COSINE ? square.sum / 2 : square.sum) * square.unit * square.unit);
}

// A pair within a patch.
struct PairCode {
  u16 bits;
  static DEVICE PairCode of(int row, int column) { return {u16(row * TILE + column)}; }
  DEVICE int row() const { return bits / TILE; }
  DEVICE int column() const { return bits % TILE; }
};

struct Recomputer {
  static constexpr Real MARK = -1;
  static constexpr int MAX_FEW_PAIRS = 7 * TILE / 2;
  static constexpr int THREAD_FANS = sizeof(Real) == 4 ? 4 : 2, PASS_FANS = THREAD_FANS * TEAM_THREADS;

  union Queue {
    PairCode codes[MAX_FEW_PAIRS];
    FanList<PASS_FANS> fans;
  };

  union Workspace {
    StagedRows<Real> staged;
    StoreRoom room;
    Queue queue;
  };

  const RowPairs<Real>& pairs;
  const Output& output;
  Team team;
  Workspace& workspace;
  bool has_extremes;
  bool marked = false;

  template <int SIGN = 1>
  DEVICE Real distance_or_mark(Real sum) {
    const bool doubtful = has_extremes && !is_trusted<SIGN>(sum);
    marked |= doubtful;
    const Real distance = from_sum(sum);
    return doubtful ? MARK : distance;
  }

  // Every live entry of a patch, PASS columns at a time.
  template <int PASS, bool SHORT_ROWS>
  DEVICE void all_pairs(const Patch& patch) {
#pragma unroll 1
    for (int offset = 0; offset < patch.columns; offset += PASS) {
      const Patch pass = patch.narrowed(offset, PASS);
      Fragment<Real, PASS> values;
      team.begin_phase();
      sum_densely<SHORT_ROWS>(values, team, workspace.staged, pairs, pass);
      if (has_extremes) values.update([&](Real sum) { return distance_or_mark<SHORT_ROWS ? DOWNWARD : 1>(sum); });
      else values.update([](Real sum) { return from_sum(sum); });
      team.begin_phase();
      output.store(values, pass, team, workspace.room, [](int) {});
    }
  }

  // The queue's first `count` fans, with their rows staged in shared memory.
  template <int COLUMNS>
  DEVICE void many_pairs(const Patch& patch, int count, FetchedChunk<COLUMNS, Real>& first_chunk) {
    Fan fans[THREAD_FANS];
#pragma unroll
    for (int f = 0; f < THREAD_FANS; ++f) fans[f] = workspace.queue.fans[min(f * TEAM_THREADS + team.thread(), count - 1)];
    Real sums[THREAD_FANS][Fan::PAIRS];
    const int of_warp = ceil_div(count - team.warp() * WARP, TEAM_THREADS);
    sum_fans(sums, fans, of_warp, team, workspace.staged, pairs, first_chunk);
    team.begin_phase();
#pragma unroll
    for (int f = 0; f < THREAD_FANS; ++f)
#pragma unroll
      for (int p = 0; p < Fan::PAIRS; ++p)
        if (f * TEAM_THREADS + team.thread() < count && fans[f].column(p) != Fan::ABSENT)
          output.store_entry(patch, fans[f].row, fans[f].column(p), distance_or_mark(sums[f][p]));
  }

  // The queue's first `count` pairs, with their rows read from L2. A group of lanes takes PAIRS at a time.
  template <int PAIRS>
  DEVICE void few_pairs(const Patch& patch, int count) {
    constexpr int PAIRS_PER_WARP = PAIRS * WARP / LANES_PER_PAIR;
#pragma unroll 1
    for (int first = team.warp() * PAIRS_PER_WARP; first < count; first += TEAM_WARPS * PAIRS_PER_WARP) {
      const int mine = first + team.lane() / LANES_PER_PAIR * PAIRS;
      const Vector<Real>*x[PAIRS], *y[PAIRS];
#pragma unroll
      for (int p = 0; p < PAIRS; ++p) {
        const PairCode code = workspace.queue.codes[min(mine + p, count - 1)];
        x[p] = pairs.x.row(patch.matrix, patch.first_row + code.row());
        y[p] = pairs.y.row(patch.matrix, patch.first_column + code.column());
      }
      Real sums[PAIRS];
      sum_listed_pairs(sums, x, y, pairs);
      // Lane p of a group writes the group's pair p.
      const int p = threadIdx.x % LANES_PER_PAIR;
      Real sum = sums[0];
#pragma unroll
      for (int other = 1; other < PAIRS; ++other) sum = p == other ? sums[other] : sum;
      if (p >= PAIRS || mine + p >= count) continue;
      const PairCode code = workspace.queue.codes[mine + p];
      output.store_entry(patch, code.row(), code.column(), distance_or_mark(sum));
    }
  }

  DEVICE void settle_marks(const Patch& patch) {
    if (!has_extremes || !team.any(marked)) return;
    marked = false;
    const int column = team.thread();
#pragma unroll 1
    for (int row = 0; row < patch.rows; ++row) {
      if (!live_columns(patch, row).holds(column) || *output.address(patch, row, column) != Result(MARK)) continue;
      const i64 x_row = patch.first_row + row, y_row = patch.first_column + column;
      output.store_entry(patch, row, column, compensated_distance(pairs, patch.matrix, x_row, y_row));
    }
  }
};

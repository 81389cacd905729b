// The direct formula, sum of (x - y)^2, for a few pairs or a whole tile.
//
// Rounding: each form subtracts, squares and adds by FMA within a block of `block_vectors`, and adds
// the blocks in order. `chain_length` on the host bounds the additions that any term passes through.
//
// Zeros: a sum is -0 if the rows are equal, and +0 if they differ so little that it underflows. Take `fabs` of it.
// Telling them apart costs nothing. A block is summed downward from +0, where only an underflow can give -0; blocks
// are subtracted from -0, which only +0 leaves as it is; and two sums add up to -0 only if both are.
#pragma once
#include "common/ptx.cuh"
#include "common/rows.cuh"
#include "common/team.cuh"

// The part of one matrix that a team is working on.
struct Patch {
  u32 matrix;
  i64 first_row, first_column;
  int rows, columns;  // that exist; columns may be zero or less

  template <class Real>
  static DEVICE Patch at(const RowPairs<Real>& pairs, u32 matrix, i64 first_row, i64 first_column, int width) {
    return {matrix, first_row, first_column, int(min(pairs.x.count - first_row, i64(TILE))),
            int(min(pairs.y.count - first_column, i64(width)))};
  }

  DEVICE Patch narrowed(int offset, int width) const {
    return {matrix, first_row, first_column + offset, rows, min(columns - offset, width)};
  }
};

// A chunk is the 128 bytes of a row that span the banks of shared memory once.
constexpr int CHUNK_VECTORS = 8;

template <class Real>
struct StagedRows {
  Vector<Real> x[TILE][CHUNK_VECTORS], y[TILE][CHUNK_VECTORS];
};

constexpr int DOWNWARD = -1;

template <int SIGN = 1, class Real>
DEVICE Real add_squared_differences(Real sum, const Vector<Real>& x, const Vector<Real>& y) {
#pragma unroll
  for (int k = 0; k < 16 / sizeof(Real); ++k) {
    const Real difference = x.at[k] - y.at[k];
    sum = fused(SIGN < 0 ? -difference : difference, difference, sum);
  }
  return sum;
}

// Rows that a warp's fragments read together are four apart. The swizzle spreads them over the banks.
DEVICE int swizzled(int row, int vector) { return vector ^ (row / QUAD % CHUNK_VECTORS); }

// Brings one chunk of a patch's rows to shared memory, with zeros for what does not exist.
template <int COLUMNS, class Real>
DEVICE void stage_chunk(Team team, StagedRows<Real>& staged, const RowPairs<Real>& pairs, const Patch& patch,
                        int first_vector) {
  constexpr int ROWS_AT_ONCE = TEAM_THREADS / CHUNK_VECTORS;
  team.begin_phase();
  const int vector = team.thread() % CHUNK_VECTORS, top = team.thread() / CHUNK_VECTORS;
  const auto stage = [&](auto& to, const Rows<Real>& rows, i64 first, int present, int wanted) {
    const Vector<Real>* from = rows.row(patch.matrix, first + top) + first_vector + vector;
    if (first_vector + vector >= pairs.vectors) present = 0;
#pragma unroll
    for (int offset = 0; offset < wanted; offset += ROWS_AT_ONCE) {
      const int row = top + offset;
      copy_async_16_or_zero(shared_address(&to[row][swizzled(row, vector)]),
                            row < present ? from : rows.row(0, 0), row < present);
      from += ROWS_AT_ONCE * rows.row_stride * i64(sizeof(Real)) / 16;
    }
  };
  team.sync();  // The last chunk has been read.
  stage(staged.x, pairs.x, patch.first_row, patch.rows, TILE);
  stage(staged.y, pairs.y, patch.first_column, patch.columns, COLUMNS);
  wait_for_all_copies();
  team.sync();
}

// Every pair of a patch, downward over the vectors [begin, end).
template <class Real, int COLUMNS>
DEVICE void sum_block_densely(Fragment<Real, COLUMNS>& sums, Team team, StagedRows<Real>& staged,
                              const RowPairs<Real>& pairs, const Patch& patch, int begin, int end) {
  sums.clear();
#pragma unroll 1
  for (int chunk = begin; chunk < end; chunk += CHUNK_VECTORS) {
    stage_chunk<COLUMNS>(team, staged, pairs, patch, chunk);
    const int vectors = team.warp() * WARP < patch.rows ? min(end - chunk, CHUNK_VECTORS) : 0;
#pragma unroll 1
    for (int vector = 0; vector < vectors; ++vector) {
      Vector<Real> x[QUAD];
#pragma unroll
      for (int i = 0; i < QUAD; ++i) x[i] = staged.x[team.row(i)][swizzled(team.row(0), vector)];
#pragma unroll
      for (int j = 0; j < sums.WIDTH; ++j) {
        // The swizzle repeats every two groups; saying so lets the offsets be constants.
        const int position = swizzled(team.column(j / QUAD % 2 * QUAD), vector);
        const Vector<Real> y = staged.y[team.column(j)][position];
#pragma unroll
        for (int i = 0; i < QUAD; ++i) sums.at[i][j] = add_squared_differences<DOWNWARD>(sums.at[i][j], x[i], y);
      }
    }
  }
}

// Every pair of a patch. SHORT_ROWS are one block long, and their sums stay downward. Others need a second fragment.
template <bool SHORT_ROWS, class Real, int COLUMNS>
DEVICE void sum_densely(Fragment<Real, COLUMNS>& sums, Team team, StagedRows<Real>& staged,
                        const RowPairs<Real>& pairs, const Patch& patch) {
  if constexpr (SHORT_ROWS) {
    sum_block_densely(sums, team, staged, pairs, patch, 0, pairs.vectors);
  } else {
    sums.update([](Real) { return Real(-0.0); });
#pragma unroll 1
    for (int begin = 0; begin < pairs.vectors; begin += pairs.block_vectors) {
      Fragment<Real, COLUMNS> block;
      sum_block_densely(block, team, staged, pairs, patch, begin, min(begin + pairs.block_vectors, pairs.vectors));
#pragma unroll
      for (int i = 0; i < QUAD; ++i)
#pragma unroll
        for (int j = 0; j < sums.WIDTH; ++j) sums.at[i][j] -= block.at[i][j];
    }
  }
}

constexpr int LANES_PER_PAIR = 8;

// A few pairs, straight from global memory, each shared by LANES_PER_PAIR lanes. Whole warps call it.
template <class Real, int PAIRS>
DEVICE void sum_listed_pairs(Real (&sums)[PAIRS], const Vector<Real>* const (&x)[PAIRS],
                             const Vector<Real>* const (&y)[PAIRS], const RowPairs<Real>& pairs) {
  constexpr int LOADS = 4;  // of each row in flight, as latency is the cost here
#pragma unroll
  for (int p = 0; p < PAIRS; ++p) sums[p] = -0.0;
#pragma unroll 1
  for (int begin = 0; begin < pairs.vectors; begin += LOADS * pairs.block_vectors) {
    const int end = min(begin + LOADS * pairs.block_vectors, pairs.vectors);
    Real block[PAIRS] = {};
#pragma unroll 1
    for (int first = begin + threadIdx.x % LANES_PER_PAIR; first < end; first += LOADS * LANES_PER_PAIR) {
      Vector<Real> x_part[PAIRS][LOADS] = {}, y_part[PAIRS][LOADS] = {};
#pragma unroll
      for (int load = 0; load < LOADS; ++load) {
        const int vector = first + load * LANES_PER_PAIR;
#pragma unroll
        for (int p = 0; p < PAIRS; ++p)
          if (vector < end) x_part[p][load] = x[p][vector], y_part[p][load] = y[p][vector];
      }
#pragma unroll
      for (int load = 0; load < LOADS; ++load)
#pragma unroll
        for (int p = 0; p < PAIRS; ++p) block[p] = add_squared_differences<DOWNWARD>(block[p], x_part[p][load], y_part[p][load]);
    }
#pragma unroll
    for (int p = 0; p < PAIRS; ++p) sums[p] -= block[p];
  }
#pragma unroll
  for (int p = 0; p < PAIRS; ++p) sums[p] = sum_over_lanes(sums[p], LANES_PER_PAIR);
}

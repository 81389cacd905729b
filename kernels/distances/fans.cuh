// The direct formula for many scattered pairs of a patch, from rows that are staged in shared memory.
// It rounds, and signs its zeros, as common/direct.cuh says. Reading shared memory bounds it.
#pragma once
#include "common/direct.cuh"

// Up to four pairs of one row, which is then read once for them all. The first always exists.
struct Fan {
  static constexpr int PAIRS = 4;
  static constexpr u8 ABSENT = TILE;  // which reads as column 0
  u32 columns, row;  // The first has a byte for each pair.

  DEVICE int column(int pair) const { return columns >> 8 * pair & 0xFF; }
};

template <int FANS>
struct FanList {
  alignas(Fan::PAIRS) u8 columns[FANS * Fan::PAIRS];
  u8 rows[FANS];

  DEVICE Fan operator[](int fan) const { return {reinterpret_cast<const u32*>(columns)[fan], rows[fan]}; }
};

// The rows and columns of a patch that have a pair. In real data most often have none, and those are not staged.
struct alignas(16) UsedRows {
  u32 rows[TEAM_WARPS];           // a bit for each of a warp's rows
  u32 columns[QUAD][TEAM_WARPS];  // for each lane of a quad, a bit for each of its columns, as each warp uses them

  // A lane speaks for the row of its own number, and for its own columns. A barrier must follow.
  DEVICE void note(Team team, bool uses_row, u32 column_bits) {
#pragma unroll
    for (int distance = QUAD; distance < WARP; distance *= 2) column_bits |= __shfl_xor_sync(ALL_LANES, column_bits, distance);
    const u32 row_bits = __ballot_sync(ALL_LANES, uses_row);
    if (team.lane() < QUAD) columns[team.lane()][team.warp()] = column_bits;
    if (team.lane() == 0) rows[team.warp()] = row_bits;
  }
};

alignas(16) __device__ char ZERO_VECTOR[16];

// A thread's share of a chunk, on its way to shared memory: one vector of every sixteenth row. In registers, it can
// arrive while the fans are listed or the last chunk is in use.
template <int COLUMNS, class Real>
struct FetchedChunk {
  static constexpr int ROWS_AT_ONCE = TEAM_THREADS / CHUNK_VECTORS;
  static_assert(ROWS_AT_ONCE == GROUP_COLUMNS, "a thread has the same column of each group");

  template <int ROWS>
  struct Side {
    const Vector<Real>* first;
    u32 used;  // bit QUAD * i, for its row i
    Vector<Real> values[ROWS / ROWS_AT_ONCE] = {};

    DEVICE void fetch(const Rows<Real>& rows, int vector, bool exists) {
      // Choosing between a value and zero would wait for the value.
      const char* from = exists ? reinterpret_cast<const char*>(first + vector) : ZERO_VECTOR;
      const i64 step = exists ? rows.row_stride * i64(ROWS_AT_ONCE * sizeof(Real)) : 0;
#pragma unroll
      for (int i = 0; i < ROWS / ROWS_AT_ONCE; ++i, from += step)
        if (used >> QUAD * i & 1) values[i] = *reinterpret_cast<const Vector<Real>*>(from);
    }

    DEVICE void stage(Team team, Vector<Real> (&to)[TILE][CHUNK_VECTORS]) const {
#pragma unroll
      for (int i = 0; i < ROWS / ROWS_AT_ONCE; ++i)
        if (used >> QUAD * i & 1) to[team.thread() / CHUNK_VECTORS + i * ROWS_AT_ONCE][team.thread() % CHUNK_VECTORS] = values[i];
    }
  };

  Side<TILE> x;
  Side<COLUMNS> y;

  // Starts to fetch the first chunk.
  DEVICE FetchedChunk(Team team, const RowPairs<Real>& pairs, const Patch& patch, const UsedRows& used) {
    const int top = team.thread() / CHUNK_VECTORS;
    x.first = pairs.x.row(patch.matrix, patch.first_row + top), y.first = pairs.y.row(patch.matrix, patch.first_column + top);
    x.used = y.used = 0;
#pragma unroll
    for (int warp = 0; warp < TEAM_WARPS; ++warp) {
      const u32 of_warp = used.rows[warp] >> top;
      x.used |= (of_warp & 1 | of_warp >> (ROWS_AT_ONCE - QUAD) & 1 << QUAD) << 2 * QUAD * warp;
      y.used |= used.columns[top / QUAD][warp] >> top % QUAD;
    }
    fetch(team, pairs, 0);
  }

  DEVICE void fetch(Team team, const RowPairs<Real>& pairs, int first_vector) {
    const int vector = first_vector + team.thread() % CHUNK_VECTORS;
    x.fetch(pairs.x, vector, vector < pairs.vectors);
    y.fetch(pairs.y, vector, vector < pairs.vectors);
  }

  DEVICE void stage(Team team, StagedRows<Real>& staged) const {
    team.sync();  // What was there has been read.
    x.stage(team, staged.x);
    y.stage(team, staged.y);
    team.sync();
  }
};

// Takes one chunk from the sums of a thread's first `count` fans. A loop for each count has no branch between its loads.
template <int MOST, class Real, int FANS>
DEVICE void subtract_staged_chunk(Real (&sums)[FANS][Fan::PAIRS], const Fan (&fans)[FANS], int count, Team team,
                                  const StagedRows<Real>& staged) {
  if (count < MOST) {
    if constexpr (MOST > 1) subtract_staged_chunk<MOST - 1>(sums, fans, count, team, staged);
    return;
  }
#pragma unroll 1
  for (int step = 0; step < CHUNK_VECTORS; ++step) {
    // Neighbouring lanes read different vectors, and so different banks, whatever their rows.
    const int vector = step ^ (team.lane() % CHUNK_VECTORS);
#pragma unroll
    for (int f = 0; f < MOST; ++f) {
      const Vector<Real> x = staged.x[fans[f].row][vector];
#pragma unroll
      for (int p = 0; p < Fan::PAIRS; ++p)
        sums[f][p] = add_squared_differences<DOWNWARD>(sums[f][p], x, Vector<Real>(staged.y[fans[f].column(p) % TILE][vector]));
    }
  }
}

// `count` of a thread's fans are needed; it is the same for a whole warp. `next` is the first chunk.
template <int COLUMNS, class Real, int FANS>
DEVICE void sum_fans(Real (&sums)[FANS][Fan::PAIRS], const Fan (&fans)[FANS], int count, Team team, StagedRows<Real>& staged,
                     const RowPairs<Real>& pairs, FetchedChunk<COLUMNS, Real>& next) {
  Real block[FANS][Fan::PAIRS] = {};
#pragma unroll
  for (int f = 0; f < FANS; ++f)
#pragma unroll
    for (int p = 0; p < Fan::PAIRS; ++p) sums[f][p] = -0.0;
#pragma unroll 1
  for (int end = CHUNK_VECTORS, block_end = pairs.block_vectors;; end += CHUNK_VECTORS) {
    next.stage(team, staged);
    if (end < pairs.vectors) next.fetch(team, pairs, end);
    subtract_staged_chunk<FANS>(block, fans, count, team, staged);
    if (end < block_end && end < pairs.vectors) continue;
#pragma unroll
    for (int f = 0; f < FANS; ++f)
#pragma unroll
      for (int p = 0; p < Fan::PAIRS; ++p) sums[f][p] -= block[f][p], block[f][p] = 0;
    if (end >= pairs.vectors) return;
    block_end += pairs.block_vectors;
  }
}

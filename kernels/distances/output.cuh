// Where distances go. Constants: RESULT (float or double), METRIC, LAYOUT, UNIT_STRIDE (columns are adjacent).
#pragma once
#include "common/direct.cuh"

using Result = RESULT;

// With X against itself only the pairs i < j are computed. They are mirrored, or packed in SciPy's order.
enum Layout { FULL, SYMMETRIC, CONDENSED };
constexpr bool TRIANGULAR = LAYOUT != FULL;

enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE };

template <class Value>
DEVICE Value from_square(Value square) {
  return METRIC == EUCLIDEAN ? square_root(square) : METRIC == COSINE ? square / 2 : square;
}

// A warp's room for turning fragments into runs along a row. The pitches avoid bank conflicts.
template <class Value, int COLUMNS>
union Turntable {
  Pack<Value, QUAD> rows[WARP / QUAD][COLUMNS / QUAD + 4];
  Pack<Value, QUAD> columns[GROUP_COLUMNS][WARP / QUAD + 2];
};

struct alignas(16) StoreRoom {
  char bytes[TEAM_WARPS][sizeof(Turntable<float, TILE>) + 512];
};

// The columns [begin, end) of one row of a patch that are to be computed.
struct Span {
  int begin, end;
  DEVICE bool holds(int column) const { return column >= begin && column < end; }
};

// How far the patch's first row lies below the diagonal; anything at or under -TILE is clear of it.
DEVICE int diagonal_offset(const Patch& patch) {
  return TRIANGULAR ? int(max(patch.first_row - patch.first_column, i64(-TILE))) : -TILE;
}

DEVICE Span live_columns(const Patch& patch, int row) {
  return {max(row + diagonal_offset(patch) + 1, 0), row < patch.rows ? patch.columns : 0};
}

template <int COLUMNS>
DEVICE bool is_whole(const Patch& patch) {
  return patch.rows == TILE && patch.columns == COLUMNS && diagonal_offset(patch) == -TILE;
}

struct Output {
  Result* data;
  i64 matrix_stride, row_stride, column_stride;  // in values; when condensed, row_stride is the row count
  i64 aligned;                                   // Every row starts on a 16-byte boundary.

  DEVICE i64 column_step() const { return UNIT_STRIDE ? 1 : column_stride; }

  DEVICE Result* address(u32 matrix, i64 row, i64 column) const {
    if (LAYOUT == CONDENSED) return data + (row * (2 * row_stride - row - 3) / 2 + column - 1) * column_step();
    return data + matrix * matrix_stride + row * row_stride + column * column_step();
  }

  DEVICE Result* address(const Patch& patch, int row, int column) const {
    return address(patch.matrix, patch.first_row + row, patch.first_column + column);
  }

  DEVICE Result* mirror_address(const Patch& patch, int row, int column) const {
    return address(patch.matrix, patch.first_column + column, patch.first_row + row);
  }

  DEVICE void store_entry(u32 matrix, i64 row, i64 column, Result value) const {
    *address(matrix, row, column) = value;
    if (LAYOUT == SYMMETRIC) *address(matrix, column, row) = value;
  }

  DEVICE void store_entry(const Patch& patch, int row, int column, Result value) const {
    store_entry(patch.matrix, patch.first_row + row, patch.first_column + column, value);
  }

  // Writes the live entries of a fragment, and any part of the diagonal that crosses it. No team barrier.
  // `finish(first)` must leave distances in columns first to first + 3 of the fragment. Where vectors
  // can be stored, each such block leaves as soon as it is finished.
  template <class Value, int COLUMNS, class Finish>
  DEVICE void store(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team, StoreRoom& room,
                    Finish finish) const {
    constexpr bool HAS_VECTORS = sizeof(Result) == 4 && LAYOUT != CONDENSED && UNIT_STRIDE;
    const bool as_vectors = HAS_VECTORS && aligned && is_whole<COLUMNS>(patch);
    Result* corner = address(patch, team.row(0), team.column(0));
    Result* mirror = mirror_address(patch, team.row(0), team.column(0));
#pragma unroll
    for (int j = 0; j < values.WIDTH; j += QUAD) {
      finish(j);
      if (!HAS_VECTORS) continue;
      const auto& at = values.at;
      const int column = j / QUAD * GROUP_COLUMNS;
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        store_four_if(as_vectors, corner + i * row_stride + column, at[i][j], at[i][j + 1], at[i][j + 2], at[i][j + 3]);
        if (LAYOUT != SYMMETRIC) continue;
        store_four_if(as_vectors, mirror + i * row_stride, at[0][j + i], at[1][j + i], at[2][j + i], at[3][j + i]);
      }
      mirror += GROUP_COLUMNS * row_stride;
    }
    if (as_vectors) return;

    team.begin_phase();
    static_assert(sizeof(Turntable<Value, COLUMNS>) <= sizeof(room.bytes[0]), "the fragment is too wide");
    auto& turntable = *reinterpret_cast<Turntable<Value, COLUMNS>*>(room.bytes[team.warp()]);
    if (is_whole<COLUMNS>(patch)) store_runs<true>(values, patch, team, turntable);
    else store_runs<false>(values, patch, team, turntable);
    if (LAYOUT != SYMMETRIC) return;
    store_mirrored_runs(values, patch, team, turntable);
    const int row = team.thread(), column = row + diagonal_offset(patch);
    if (row < patch.rows && column >= 0 && column < patch.columns) *address(patch, row, column) = 0;
  }

  // Eight rows at a time pass through shared memory, and leave as runs that start on 128-byte lines.
  template <bool WHOLE, class Value, int COLUMNS>
  DEVICE void store_runs(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team,
                         Turntable<Value, COLUMNS>& turntable) const {
    const int lane = team.lane();
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const Value* at = values.at[i];
#pragma unroll
      for (int j = 0; j < values.WIDTH; j += QUAD)
        turntable.rows[lane / QUAD][j + lane % QUAD] = {at[j], at[j + 1], at[j + 2], at[j + 3]};
      __syncwarp();
#pragma unroll(WHOLE ? 8 : 1)
      for (int slot = 0; slot < WARP / QUAD; ++slot) {
        const int row = team.warp() * WARP + slot * QUAD + i;
        const Span live = live_columns(patch, row);
        const Value* from = turntable.rows[slot][0].at;
        Result* to = address(patch, row, 0);
        const int first = lane - int(u64(to) % 128 / sizeof(Result));
#pragma unroll
        for (int run = 0; run < COLUMNS; run += WARP) {
          // The lanes that start before the row take its tail.
          const int column = run ? first + run : first & (COLUMNS - 1);
          if (WHOLE || live.holds(column)) to[column * column_step()] = Result(from[column]);
        }
      }
      __syncwarp();
    }
  }

  template <class Value, int COLUMNS>
  DEVICE void store_mirrored_runs(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team,
                                  Turntable<Value, COLUMNS>& turntable) const {
    const auto& at = values.at;
    const int lane = team.lane();
    const Span live = live_columns(patch, team.thread());
    Result* to = mirror_address(patch, team.thread(), 0);
#pragma unroll
    for (int group = 0; group < values.GROUPS; ++group) {
#pragma unroll
      for (int c = 0, j = group * QUAD; c < QUAD; ++c, ++j)
        turntable.columns[c * QUAD + lane % QUAD][lane / QUAD] = {at[0][j], at[1][j], at[2][j], at[3][j]};
      __syncwarp();
#pragma unroll
      for (int column = 0; column < GROUP_COLUMNS; ++column, to += row_stride) {
        const Value* from = turntable.columns[column % QUAD * QUAD + column / QUAD][0].at;
        if (live.holds(group * GROUP_COLUMNS + column)) *to = Result(from[lane]);
      }
      __syncwarp();
    }
  }
};

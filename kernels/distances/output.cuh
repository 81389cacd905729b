// Where distances go. Constants: RESULT (float or double), METRIC, LAYOUT, UNIT_STRIDE (columns are adjacent).
#pragma once
#include "common/direct.cuh"
#include "distances/layouts.cuh"

using Result = RESULT;

// With X against itself only the pairs i < j are computed. They are mirrored, or packed in SciPy's order.
constexpr bool TRIANGULAR = LAYOUT != FULL;

enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE, HAVERSINE };

template <class Value>
DEVICE Value from_square(Value square) {
  return METRIC == EUCLIDEAN ? square_root(square) : METRIC == COSINE ? square / 2 : square;
}

// Shared memory in which fragments are turned into runs along a row, or along a column for the
// mirror image. The pitches avoid bank conflicts.
template <class Value, int COLUMNS>
union Turntable {
  static constexpr int MIRRORED = 128 / sizeof(Value);  // columns at a time
  Pack<Value, QUAD> rows[TEAM_WARPS][WARP / QUAD][COLUMNS / QUAD + 4];
  Pack<Value, QUAD> columns[MIRRORED][TILE / QUAD + 2];
};

struct alignas(16) StoreRoom {
  char bytes[20 * 1024];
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
  i64 aligned;                                   // Every row starts on a 32-byte sector.

  DEVICE i64 column_step() const { return UNIT_STRIDE ? 1 : column_stride; }

  DEVICE Result* address(u32 matrix, i64 row, i64 column) const {
    if (LAYOUT == CONDENSED) return data + condensed_place(row, column, row_stride) * column_step();
    return data + matrix * matrix_stride + row * row_stride + column * column_step();
  }

  DEVICE Result* address(const Patch& patch, int row, int column) const {
    return address(patch.matrix, patch.first_row + row, patch.first_column + column);
  }

  DEVICE Result* mirror_address(const Patch& patch, int row, int column) const {
    return address(patch.matrix, patch.first_column + column, patch.first_row + row);
  }

  DEVICE void store_entry(u32 matrix, i64 row, i64 column, Result value) const {
    store_streaming(address(matrix, row, column), value);
    if (LAYOUT == SYMMETRIC) store_streaming(address(matrix, column, row), value);
  }

  DEVICE void store_entry(const Patch& patch, int row, int column, Result value) const {
    store_entry(patch.matrix, patch.first_row + row, patch.first_column + column, value);
  }

  // Writes the live entries of a fragment, and any part of the diagonal that crosses it.
  // `finish(first)` must leave distances in columns first to first + 3 of the fragment. Where vectors
  // can be stored, each such block leaves as soon as it is finished. The room may be in use until the last is.
  template <class Value, int COLUMNS, class Finish>
  DEVICE void store(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team, StoreRoom& room,
                    Finish finish) const {
    constexpr bool FLOATS = sizeof(Result) == 4 && sizeof(Value) == 4;
    if (FLOATS && LAYOUT != CONDENSED && UNIT_STRIDE && aligned && is_whole<COLUMNS>(patch)) {
      store_vectors(values, patch, team, finish);
      return;
    }
#pragma unroll
    for (int j = 0; j < values.WIDTH; j += QUAD) {
      finish(j);
      // Otherwise the compiler starts more blocks than the registers hold.
      if (sizeof(Value) == 8 || j + QUAD == values.WIDTH / 2) __syncwarp();
    }
    team.sync();
    static_assert(sizeof(Turntable<Value, COLUMNS>) <= sizeof(room), "the fragment is too wide");
    auto& turntable = *reinterpret_cast<Turntable<Value, COLUMNS>*>(room.bytes);
    if (sizeof(Value) <= sizeof(Result) && is_whole<COLUMNS>(patch)) store_runs<true>(values, patch, team, turntable);
    else store_runs<false>(values, patch, team, turntable);
    if (LAYOUT != SYMMETRIC) return;
    store_mirrored_runs(values, patch, team, turntable);
    const int row = team.thread(), column = row + diagonal_offset(patch);
    if (row < patch.rows && column >= 0 && column < patch.columns) *address(patch, row, column) = 0;
  }

  template <class Value, int COLUMNS, class Finish>
  DEVICE void store_vectors(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team,
                            Finish finish) const {
    const auto& at = values.at;
    Result* corner = address(patch, team.row(0), team.column(0));
    Result* mirror = mirror_address(patch, team.row(0), team.column(0));
#pragma unroll
    for (int j = 0; j < values.WIDTH; j += QUAD, corner += GROUP_COLUMNS, mirror += GROUP_COLUMNS * row_stride) {
      finish(j);
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        store_streaming(corner + i * row_stride, at[i][j], at[i][j + 1], at[i][j + 2], at[i][j + 3]);
        if (LAYOUT != SYMMETRIC) continue;
        store_streaming(mirror + i * row_stride, at[0][j + i], at[1][j + i], at[2][j + i], at[3][j + i]);
      }
    }
  }

  // A warp writes LENGTH values, in runs that start on 32-byte sectors.
  template <bool WHOLE, int LENGTH, class Value>
  DEVICE void store_line(Result* to, const Value* from, Span live, Team team) const {
    const int first = team.lane() - int(u32(u64(to)) % 32 / sizeof(Result));
    to += first * column_step(), from += first;
#pragma unroll
    for (int run = 0; run < LENGTH; run += WARP) {
      // The lanes that start before the line take its tail.
      const int offset = run == 0 && first < 0 ? LENGTH : run;
      if (WHOLE || live.holds(first + offset)) store_streaming(to + offset * column_step(), Result(from[offset]));
    }
  }

  template <bool WHOLE, class Value, int COLUMNS>
  DEVICE void store_runs(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team,
                         Turntable<Value, COLUMNS>& turntable) const {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      team.begin_phase();
      auto& rows = turntable.rows[team.warp()];
      const Value* at = values.at[i];
#pragma unroll
      for (int j = 0; j < values.WIDTH; j += QUAD)
        rows[team.lane() / QUAD][j + team.lane() % QUAD] = {at[j], at[j + 1], at[j + 2], at[j + 3]};
      __syncwarp();
      int row = team.warp() * WARP + i;
      Result* to = address(patch, row, 0);
#pragma unroll(WHOLE ? 4 : 1)
      for (int slot = 0; slot < WARP / QUAD; ++slot) {
        store_line<WHOLE, COLUMNS>(to, rows[slot][0].at, live_columns(patch, row), team);
        row += QUAD;
        to = LAYOUT == CONDENSED ? address(patch, row, 0) : to + QUAD * row_stride;
      }
      __syncwarp();
    }
  }

  template <class Value, int COLUMNS>
  DEVICE void store_mirrored_runs(const Fragment<Value, COLUMNS>& values, const Patch& patch, Team team,
                                  Turntable<Value, COLUMNS>& turntable) const {
    constexpr int MIRRORED = Turntable<Value, COLUMNS>::MIRRORED, ENTRIES = MIRRORED / QUAD;
    const auto& at = values.at;
#pragma unroll
    for (int first = 0; first < values.WIDTH; first += ENTRIES) {
      team.sync();  // What was here has been written out.
      team.begin_phase();
#pragma unroll
      for (int j = first; j < first + ENTRIES; ++j)
        turntable.columns[(j - first) * QUAD + team.lane() % QUAD][team.thread() / QUAD] = {at[0][j], at[1][j],
                                                                                            at[2][j], at[3][j]};
      team.sync();
      // Warp w writes the columns that lanes 4g + w held.
#pragma unroll 2
      for (int j = 0; j < ENTRIES; ++j) {
        const int column = (first + j) / QUAD * GROUP_COLUMNS + team.warp() * QUAD + j % QUAD;
        const Span live = {0, column < patch.columns ? min(patch.rows, column - diagonal_offset(patch)) : 0};
        const Value* from = turntable.columns[j * QUAD + team.warp()][0].at;
        store_line<false, TILE>(mirror_address(patch, 0, column), from, live, team);
      }
    }
  }
};

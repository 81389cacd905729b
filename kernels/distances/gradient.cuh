// What the kernels for the gradient of distances share. They give row i of X the sum over j of g(i, j) times the
// derivative of its distance to row j of Y. docs/numerics.md bounds the error.
// Constants: REAL (of the rows), RESULT (of g and the distances), LAYOUT, SQUARED (the distances are squares).
#pragma once
#include "common/ptx.cuh"
#include "common/rows.cuh"
#include "distances/layouts.cuh"

using Real = REAL;
using Result = RESULT;

// A block of four warps owns 64 rows, and walks along a span of tiles of 64 columns. As `mma` wants for its first
// operand, a quad of lanes has two rows. Each lane has 16 columns of a tile, in runs of four.
constexpr int BLOCK_ROWS = 64, TILE_COLUMNS = 64, THREADS = 128, QUAD = 4, LANE_COLUMNS = TILE_COLUMNS / QUAD;
constexpr int WIDTH = 16 / sizeof(Real);

DEVICE int column_in_tile(int lane_in_quad, int c) { return c / 4 * 16 + 4 * lane_in_quad + c % 4; }

using TileValues = float[2][LANE_COLUMNS];

// Those of a thread. Past the end, the last row is read again, and its sums are dropped.
struct TwoRows {
  i64 first;
  bool has_second;
};

// A value for each pair. A condensed array has only its `column_stride`.
struct PairValues {
  const Result* data;
  i64 matrix_stride, row_stride, column_stride;

  DEVICE Result at(i64 matrix, i64 row, i64 column, i64 columns) const {
    if (LAYOUT != CONDENSED) return data[matrix * matrix_stride + row * row_stride + column * column_stride];
    return row == column ? 0 : data[condensed_place(min(row, column), max(row, column), columns) * column_stride];
  }

  DEVICE PairValues transposed() const { return {data, matrix_stride, column_stride, row_stride}; }

  // Reads two rows' values in this lane's columns of a tile, with zeros past the last column.
  DEVICE void read_tile(i64 matrix, TwoRows rows, i64 tile, i64 columns, TileValues& values) const {
    const i64 first = tile * TILE_COLUMNS + column_in_tile(threadIdx.x % QUAD, 0);
    const int left = min(columns - first, i64(TILE_COLUMNS)), step = rows.has_second;
    const bool is_whole = LAYOUT != CONDENSED && left > column_in_tile(0, LANE_COLUMNS - 1);
    const Result* from = data + matrix * matrix_stride + rows.first * row_stride + first * column_stride;
    const auto each_column = [&](auto read) {
#pragma unroll
      for (int c = 0; c < LANE_COLUMNS; ++c) {
        read(c);
        from += (column_in_tile(0, c + 1) - column_in_tile(0, c)) * column_stride;
      }
    };
    if (is_whole && column_stride == 1 && (u64(from) | row_stride * sizeof(Result)) % 16 == 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half, from += step * row_stride)
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c += 4) {
          const Pack<Result, 4> run = *reinterpret_cast<const Pack<Result, 4>*>(from + column_in_tile(0, c));
#pragma unroll
          for (int k = 0; k < 4; ++k) values[half][c + k] = run.at[k];
        }
    } else if (is_whole && sizeof(Result) == 4 && row_stride == 1 && step && (u64(from) | column_stride * 4) % 8 == 0) {
      each_column([&](int c) {  // A transposed matrix has the two rows side by side.
        const float2 both = *reinterpret_cast<const float2*>(from);
        values[0][c] = both.x, values[1][c] = both.y;
      });
    } else {
      each_column([&](int c) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int column = column_in_tile(0, c), down = half * step;
          values[half][c] = column >= left ? 0 : LAYOUT == CONDENSED ? at(0, rows.first + down, first + column, columns) : from[down * row_stride];
        }
      });
    }
  }
};

struct Gradient {
  RowPairs<Real> pairs;
  PairValues incoming, distances;
  double* sums;  // [span][matrix][row][feature], which start as zeros
  i64 matrices;
  u32 row_blocks, spans, span_tiles, chunks;

  // In a symmetric matrix, a row is the first of one pair and the second of another.
  DEVICE Result incoming_at(i64 matrix, i64 row, i64 column) const {
    const Result own = incoming.at(matrix, row, column, pairs.y.count);
    return LAYOUT == SYMMETRIC ? own + incoming.at(matrix, column, row, pairs.y.count) : own;
  }

  DEVICE void read_incoming(i64 matrix, TwoRows rows, i64 tile, TileValues& values) const {
    incoming.read_tile(matrix, rows, tile, pairs.y.count, values);
    if (LAYOUT != SYMMETRIC) return;
    TileValues mirrored;
    incoming.transposed().read_tile(matrix, rows, tile, pairs.y.count, mirrored);
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; ++c) values[0][c] += mirrored[0][c], values[1][c] += mirrored[1][c];
  }

  DEVICE Result distance_at(i64 matrix, i64 row, i64 column) const { return distances.at(matrix, row, column, pairs.y.count); }
};

// A thread's part of the work. Blocks that read the same pairs, for other chunks of features, run side by side.
struct Share {
  u32 thread, chunk, span, matrix;
  i64 first_row, first_tile, end_tile;

  static DEVICE Share of(const Gradient& job) {
    const u32 thread = thread_index_now(), block = blockIdx.x / job.chunks, span = block % job.spans, rows = block / job.spans;
    const i64 first_tile = i64(span) * job.span_tiles, tiles = ceil_div<i64>(job.pairs.y.count, TILE_COLUMNS);
    const i64 first_row = i64(rows % job.row_blocks) * BLOCK_ROWS + thread / QUAD * 2;
    return {thread, blockIdx.x % job.chunks, span, rows / job.row_blocks, first_row, first_tile, min(first_tile + job.span_tiles, tiles)};
  }

  DEVICE bool has_row(const Gradient& job, int half) const { return first_row + half < job.pairs.x.count; }

  DEVICE i64 row(const Gradient& job, int half) const { return min(first_row + half, job.pairs.x.count - 1); }
  DEVICE TwoRows rows(const Gradient& job) const { return {row(job, 0), has_row(job, 1)}; }

  DEVICE double* sums(const Gradient& job, int half) const {
    return job.sums + ((span * job.matrices + matrix) * job.pairs.x.count + row(job, half)) * job.pairs.vectors * WIDTH;
  }
};

// A pair's derivative from its rows alone, in float64 and for any finite values. It is for distances that are so
// small or so large that they, or their reciprocals, have lost digits. Equal rows get a factor of zero.
struct ExtremeSlope {
  double before, after, factor;  // Values are scaled down before they are subtracted, or their differences up.

  DEVICE double difference(Real x, Real y) const { return (x * before - y * before) * after; }
  DEVICE double operator()(Real x, Real y) const { return difference(x, y) * factor; }

  static DEVICE ExtremeSlope of(const Real* x, const Real* y, int features) {
    double greatest = 0, square = 0;
#pragma unroll 1
    for (int k = 0; k < features; ++k) greatest = fmax(greatest, fabs(double(x[k]) - y[k]));
    ExtremeSlope slope = {greatest > 0x1p400 ? 0x1p-600 : 1, greatest < 0x1p-400 ? 0x1p600 : 1};
#pragma unroll 1
    for (int k = 0; k < features; ++k) square = fused(slope.difference(x[k], y[k]), slope.difference(x[k], y[k]), square);
    if (square == 0) return {};
    if (SQUARED) return {1, 1, 2};
    slope.factor = rsqrt(square);
    return slope;
  }
};

// Whether a value and its reciprocal both have all their digits.
DEVICE bool is_ordinary(float value) { return value > 0x1p-100f && value < 0x1p100f; }
DEVICE bool is_ordinary(double value) { return value > 0x1p-1000 && value < 0x1p1000; }

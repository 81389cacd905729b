// The gradient for float32 rows of up to four features, by the direct formula. Computing a distance again costs less
// than reading it, so only g is read. Constants: FEATURES, and BLOCKS on a multiprocessor.
#include "distances/gradient.cuh"

static_assert(sizeof(Real) == 4, "a row is one vector");

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void gradient_narrow(const __grid_constant__ Gradient job) {
  __shared__ Four staged[TILE_COLUMNS];
  const Share share = Share::of(job);
  const RowPairs<Real>& pairs = job.pairs;
  const int lane_in_quad = threadIdx.x % QUAD;
  const Four x[2] = {*pairs.x.row(share.matrix, share.row(job, 0)), *pairs.x.row(share.matrix, share.row(job, 1))};
  double totals[2][WIDTH] = {};

  TileValues next;  // g and Y are read a tile ahead.
  Four next_row;
  const auto read_next = [&](i64 tile) {
    next_row = *pairs.y.row(share.matrix, min(tile * TILE_COLUMNS + threadIdx.x % TILE_COLUMNS, pairs.y.count - 1));
    job.read_incoming(share.matrix, share.rows(job), tile, next);
  };
  read_next(share.first_tile);

  for (i64 tile = share.first_tile; tile < share.end_tile; ++tile) {
    const auto column_of = [&](int c) { return tile * TILE_COLUMNS + column_in_tile(lane_in_quad, c); };
    __syncthreads();  // All have finished with the last tile's rows.
    if (threadIdx.x < TILE_COLUMNS) staged[threadIdx.x] = next_row;
    __syncthreads();
    float g[2][LANE_COLUMNS], sums[2][WIDTH] = {};
    memcpy(g, next, sizeof g);
    if (tile + 1 < share.end_tile) read_next(tile + 1);

    u32 extremes = 0;
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; ++c) {
      const Four y = staged[column_in_tile(lane_in_quad, c)];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float differences[WIDTH], square = 0;
#pragma unroll
        for (int k = 0; k < FEATURES; ++k) {
          differences[k] = x[half].at[k] - y.at[k];
          square = fused(differences[k], differences[k], square);
        }
        if (is_ordinary(square)) {
          const float factor = SQUARED ? 2 : reciprocal_root(square);
#pragma unroll
          for (int k = 0; k < FEATURES; ++k) sums[half][k] = fused(g[half][c], differences[k] * factor, sums[half][k]);
        } else if (g[half][c] != 0) {
          extremes |= 1u << (2 * c + half);
        }
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int k = 0; k < FEATURES; ++k) totals[half][k] += sums[half][k];
      for (u32 left = extremes & 0x55555555u << half; left; left &= left - 1) {
        const i64 row = share.row(job, half), column = column_of((__ffs(left) - 1) / 2);
        const Real* y = pairs.y.row(share.matrix, column)->at;
        const ExtremeSlope slope = ExtremeSlope::of(pairs.x.row(share.matrix, row)->at, y, WIDTH);
        if (slope.factor == 0) continue;  // g may be infinite there, as under a root or a logarithm.
#pragma unroll
        for (int k = 0; k < FEATURES; ++k) totals[half][k] += job.incoming_at(share.matrix, row, column) * slope(x[half].at[k], y[k]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half)
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const double total = sum_over_lanes(totals[half][k], QUAD);
      if (k == lane_in_quad && share.has_row(job, half)) share.sums(job, half)[k] = total;
    }
}

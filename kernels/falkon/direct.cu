// K v by the direct formula, in REAL throughout. With FEATURES of 0 it serves rows of any length;
// otherwise rows have that many, and stay in registers.
#include "common/direct.cuh"
#include "falkon/sums.cuh"

using Real = REAL;

struct DirectProduct {
  RowPairs<Real> pairs;
  const Real* v;  // [panel][TARGETS][TILE], with zeros past the last column
  SpanSums out;
  double scale;
  u32 spans, span_panels;

  DEVICE u32 span() const { return blockIdx.x % spans; }
  DEVICE i64 first_column() const { return i64(span()) * span_panels * TILE; }
  DEVICE i64 end_column() const { return min(first_column() + i64(span_panels) * TILE, pairs.y.count); }
};

#if FEATURES == 0

// A block takes TILE rows.
extern "C" __global__ __launch_bounds__(TEAM_THREADS, 2) void direct(const __grid_constant__ DirectProduct job) {
  constexpr int COLUMNS = TILE / 2;
  constexpr bool ONE_BLOCK = sizeof(Real) == 8;  // float64 has digits to spare for one long sum
  __shared__ StagedRows<Real> staged;
  const Team team = {0};
  const i64 first_row = i64(blockIdx.x / job.spans) * TILE;
  RowSums<QUAD> sums;
#pragma unroll 1
  for (i64 first = job.first_column(); first < job.end_column(); first += COLUMNS) {
    Fragment<Real, COLUMNS> squares;
    sum_densely<ONE_BLOCK>(squares, team, staged, job.pairs, Patch::at(job.pairs, 0, first_row, first, COLUMNS));
    const Real* v = job.v + first / TILE * TARGETS * TILE + first % TILE;
    Real parts[QUAD][TARGETS] = {};
#pragma unroll
    for (int j = 0; j < squares.WIDTH; ++j)
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        const Real value = profile_of_any(fabs(squares.at[i][j]) * Real(job.scale));
#pragma unroll
        for (int t = 0; t < TARGETS; ++t) parts[i][t] = fused(value, v[t * TILE + team.column(j)], parts[i][t]);
      }
    sums.add(parts);
  }
  sums.write<QUAD>(job.out, job.span(), first_row + team.row(0), 1);
}

#else

using Point = Pack<Real, 4>;
static_assert(FEATURES <= 4);

DEVICE Point load_point(const Rows<Real>& rows, i64 index) {
  Point point = {};
#pragma unroll
  for (int vector = 0; vector < ceil_div<int>(FEATURES * sizeof(Real), 16); ++vector)
    reinterpret_cast<Vector<Real>*>(&point)[vector] = rows.row(0, min(index, rows.count - 1))[vector];
  return point;
}

// A thread takes THREAD_ROWS rows, and a warp reads each column once for all of its own.
extern "C" __global__ __launch_bounds__(TEAM_THREADS) void direct(const __grid_constant__ DirectProduct job) {
  constexpr int RUN = 64;  // columns that are added in Real
  __shared__ Point y[TILE];
  __shared__ __align__(16) Real v[TARGETS][TILE];
  const i64 first_row = i64(blockIdx.x / job.spans) * THREAD_ROWS * TEAM_THREADS + threadIdx.x;
  const Real scale = job.scale;
  Point x[THREAD_ROWS];
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i) x[i] = load_point(job.pairs.x, first_row + i * TEAM_THREADS);

  RowSums<THREAD_ROWS> sums;
#pragma unroll 1
  for (i64 first = job.first_column(); first < job.end_column(); first += TILE) {
    __syncthreads();  // The last panel has been read.
    y[threadIdx.x] = load_point(job.pairs.y, first + threadIdx.x);
#pragma unroll
    for (int t = 0; t < TARGETS; ++t) v[t][threadIdx.x] = job.v[first * TARGETS + t * TILE + threadIdx.x];
    __syncthreads();
#pragma unroll 1
    for (int run = 0; run < TILE; run += RUN) {
      Real parts[THREAD_ROWS][TARGETS] = {};
#pragma unroll(sizeof(Real) == 4 ? 4 : 1)
      for (int j = run; j < run + RUN; ++j) {
        const Point column = y[j];
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; ++i) {
          Real square;
#pragma unroll
          for (int k = 0; k < FEATURES; ++k) {
            const Real difference = x[i].at[k] - column.at[k];
            square = k ? fused(difference, difference, square) : difference * difference;
          }
          const Real value = profile_of_any(square * scale);
#pragma unroll
          for (int t = 0; t < TARGETS; ++t) parts[i][t] = fused(value, v[t][j], parts[i][t]);
        }
      }
      sums.add(parts);
    }
  }
  sums.write<1>(job.out, job.span(), first_row, TEAM_THREADS);
}

#endif

// K v in float32, from three fp16 products on a sweeping loop. An estimate above its row's threshold gives
// a value within the tolerance; the others are recomputed from the rows. docs/methods.md has the argument.
#include "common/direct.cuh"
#include "common/sweep.cuh"
#include "falkon/sums.cuh"

using Real = REAL;

// The runs of ColumnTerms: the scaled norm, the unit, and then each column of v.
constexpr int NORMS = 0, UNITS = TILE, FIRST_V = 2 * TILE;
static_assert(PARTS == 3 && COLUMN_TERMS == 2 + TARGETS);

// Each vector is summed in Real, and the vectors in float64, so the error does not grow with the row.
DEVICE double squared_distance(const RowPairs<Real>& pairs, i64 row, i64 column) {
  const Vector<Real>*x = pairs.x.row(0, row), *y = pairs.y.row(0, column);
  double sum = 0;
#pragma unroll 2
  for (int vector = 0; vector < pairs.vectors; ++vector) {
    const Vector<Real> x_part = x[vector], y_part = y[vector];
    sum += add_squared_differences(Real(0), x_part, y_part);
  }
  return sum;
}

struct KernelSums {
  using Products = Fragment<float, TILE>;

  struct Arguments {
    RowPairs<Real> pairs;
    const Terms<float>* x_terms;  // whose shares `thresholds` has replaced
    SpanSums out;
    double wide_scale;
    float scale;
  };

  const Arguments& arguments;
  Team team;
  Sweep sweep;
  Four x_norm, x_unit, threshold;
  RowSums<QUAD> sums;

  DEVICE KernelSums(const Arguments& arguments, Team team, Sweep sweep)
      : arguments(arguments), team(team), sweep(sweep) {
    const Terms<float>& terms = arguments.x_terms[sweep.row_panel];
    x_norm = four(terms.norm + team.row(0)), x_unit = four(terms.unit + team.row(0));
    threshold = four(terms.share + team.row(0));
  }

  DEVICE i64 first_row() const { return i64(sweep.row_panel) * TILE + team.row(0); }

  // Turns the products into estimates, and sums their values before they are tested: nearly always they pass.
  DEVICE void estimate(Products& squares, const float* y_terms, float (&parts)[QUAD][TARGETS], float (&least)[QUAD]) {
#pragma unroll
    for (int first = 0; first < squares.WIDTH; first += QUAD) {
      if (LOOP == LOOP_SM80) __syncwarp();  // Otherwise ptxas starts on later columns until it spills.
      const float* terms = y_terms + team.column(first);
      const Four y_norm = four(terms + NORMS), y_unit = four(terms + UNITS);
      Four v[TARGETS];
#pragma unroll
      for (int t = 0; t < TARGETS; ++t) v[t] = four(terms + FIRST_V + t * TILE);
#pragma unroll
      for (int c = 0; c < QUAD; ++c)
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
          float& s = squares.at[i][first + c];
          s = fused(fused(s, x_unit.at[i] * y_unit.at[c], x_norm.at[i]), arguments.scale, y_norm.at[c]);
          // If either is negative, so is the result, and the test needs no more.
          if (c % 2) least[i] = least_of(first + c == 1 ? s : least[i], squares.at[i][first + c - 1], s);
          const float value = profile(fabsf(s));
#pragma unroll
          for (int t = 0; t < TARGETS; ++t) parts[i][t] = fused(value, v[t].at[c], parts[i][t]);
        }
    }
  }

  // Sums row `i` again, with the entries that fail the test taken from the rows themselves.
  DEVICE void repair(u32 tile, int i, const float (&squares)[Products::WIDTH], const float* y_terms,
                     float (&parts)[TARGETS]) {
    const auto add = [&](float value, int column) {
#pragma unroll
      for (int t = 0; t < TARGETS; ++t) parts[t] = fused(value, y_terms[FIRST_V + t * TILE + column], parts[t]);
    };
    team.begin_phase();
    u32 rejected = 0;
#pragma unroll
    for (int t = 0; t < TARGETS; ++t) parts[t] = 0;
#pragma unroll
    for (int j = 0; j < Products::WIDTH; ++j) {
      float s = squares[j];
      asm volatile("" : "+f"(s));  // Otherwise the compiler keeps every value of the first pass for this one.
      const bool passes = s > threshold.at[i];
      rejected |= u32(!passes) << j;
      add(profile(passes ? fabsf(s) : FAR_AWAY), team.column(j));
    }
    const RowPairs<Real>& pairs = arguments.pairs;
#pragma unroll 1
    for (; rejected; rejected &= rejected - 1) {
      const int in_tile = team.column(__ffs(rejected) - 1);
      const i64 row = first_row() + i, column = i64(sweep.first_panel + tile) * TILE + in_tile;
      if (row < pairs.x.count && column < pairs.y.count)
        add(profile_of_any(float(squared_distance(pairs, row, column) * arguments.wide_scale)), in_tile);
    }
  }

  DEVICE void consume(u32 tile, Products& squares, const float* y_terms) {
    float parts[QUAD][TARGETS] = {}, least[QUAD];
    estimate(squares, y_terms, parts, least);
    bool all_pass = true;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) all_pass &= least[i] > threshold.at[i];
    if (!__all_sync(ALL_LANES, all_pass)) {
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        if (!(least[i] > threshold.at[i])) repair(tile, i, squares.at[i], y_terms, parts[i]);
        __syncwarp();
      }
    }
    sums.add(parts);
  }

  DEVICE void finish() { sums.write<QUAD>(arguments.out, sweep.span, first_row(), 1); }
};

extern "C" __global__ SWEEP_KERNEL void swept(const __grid_constant__ Sweeps sweeps,
                                              const __grid_constant__ KernelSums::Arguments arguments) {
  SweepLoop::run<KernelSums>(sweeps, arguments);
}

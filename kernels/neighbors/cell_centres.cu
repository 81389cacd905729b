// Sweeps of rows over the cells' centres, in the common frame.
#include "common/sweep.cuh"
#include "neighbors/cells.cuh"
#include "neighbors/scores.cuh"

struct CentreSweep {
  ScoreErrorBounds errors;  // with the rows' terms
  NearCentres* near;        // by row
  float* gaps;              // [cell][padded cells]: at least twice the distance between two rounded centres
  CellBounds bounds;
  const QueryBounds* queries;
  u32* kept;  // [bundle][row]: a bit for each cell that the query keeps
  u32 rows, cells, padded_cells;
};

struct CentreEpilogue {
  using Arguments = CentreSweep;

  const CentreSweep& job;
  Team team;
  u32 first_row, first_panel;
  float norms[QUAD];

  DEVICE CentreEpilogue(const CentreSweep& job, Team team, Sweep sweep)
      : job(job), team(team), first_row(sweep.first_row + team.row(0)), first_panel(sweep.first_panel) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) norms[i] = job.errors.queries[row(i)].norm;
  }

  DEVICE bool exists(int i) const { return first_row + i < job.rows; }
  DEVICE u32 row(int i) const { return min(first_row + i, job.rows - 1); }
  DEVICE u32 cell(u32 tile, int j) const { return (first_panel + tile) * TILE + team.column(j); }
  DEVICE void score(Scores& scores, const float* y_norms) const { make_scores(scores, y_norms, team, [](float norm) { return norm; }); }
  DEVICE void finish() {}
};

// It needs all the centres in one span.
struct FindNearCentres : CentreEpilogue {
  Vector<u32> least[QUAD];

  DEVICE FindNearCentres(const CentreSweep& job, Team team, Sweep sweep) : CentreEpilogue(job, team, sweep) {
#pragma unroll
    for (Vector<u32>& keys : least) keys = {NOBODY, NOBODY, NOBODY, NOBODY};
  }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_norms) {
    score(scores, y_norms);
#pragma unroll
    for (int j = 0; j < scores.WIDTH; ++j)
#pragma unroll
      for (int i = 0; i < QUAD; ++i)
        least[i].at[j % QUAD] = min(least[i].at[j % QUAD], CentreKey::of(scores.at[i][j] + norms[i], cell(tile, j)).bits);
  }

  DEVICE void finish() {
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (exists(i)) reinterpret_cast<Vector<u32>*>(job.near + row(i))[team.lane() % QUAD] = least[i];
  }
};

// The rows are the centres.
struct MeasureGaps : CentreEpilogue {
  using CentreEpilogue::CentreEpilogue;

  DEVICE void consume(u32 tile, Scores& scores, const float* y_norms) {
    score(scores, y_norms);
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const CentreErrors errors(norms[i], job.errors);
#pragma unroll
      for (int j = 0; j < scores.WIDTH; j += QUAD) {
        Four gaps;
#pragma unroll
        for (int c = 0; c < QUAD; ++c) gaps.at[c] = (2 + 0x1p-20f) * square_root(errors.above(fabsf(scores.at[i][j + c] + norms[i])));
        if (exists(i)) *reinterpret_cast<Four*>(job.gaps + row(i) * job.padded_cells + cell(tile, j)) = gaps;
      }
    }
  }
};

// A query keeps a cell if it reaches both the ball around it, and its side of the plane halfway to the query's home.
struct KeepCells : CentreEpilogue {
  float reaches[QUAD], home_squares[QUAD], offsets[QUAD];
  u32 first_gaps[QUAD];

  DEVICE KeepCells(const CentreSweep& job, Team team, Sweep sweep) : CentreEpilogue(job, team, sweep) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const QueryBounds query = job.queries[row(i)];
      const CentreErrors errors(norms[i], job.errors);
      reaches[i] = query.reach, home_squares[i] = query.home_square, first_gaps[i] = query.home * job.padded_cells;
      offsets[i] = errors.below(norms[i]);
    }
  }

  // Shifts in a bit for each row and each of the columns from j + 3 down to j.
  DEVICE void drop_some(u32 (&dropped)[QUAD], const Scores& scores, int j, u32 first) const {
    const float shrinkage = CentreErrors(0, job.errors).shrinkage();
    const Four radii = four(job.bounds.radii + first), slacks = four(job.bounds.slacks + first);
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const Four gaps = four(job.gaps + (first_gaps[i] + first));
#pragma unroll
      for (int c = QUAD - 1; c >= 0; --c) {
        const float square = __fmaf_rd(scores.at[i][j + c], shrinkage, offsets[i]), ball = add_up(reaches[i], radii.at[c]);
        const float plane = __fmaf_ru(gaps.at[c], reaches[i], add_up(home_squares[i], slacks.at[c]));
        dropped[i] = __funnelshift_l(sign_word(fminf(multiply_up(ball, ball), plane) - square), dropped[i], 1);
      }
    }
  }

  DEVICE void consume(u32 tile, Scores& scores, const float* y_norms) {
    score(scores, y_norms);
    u32 dropped[QUAD] = {~0u, ~0u, ~0u, ~0u};
#pragma unroll
    for (int j = scores.WIDTH - 2 * QUAD; j >= 0; j -= 2 * QUAD)
      // The branch also keeps ptxas from loading for later columns until it spills.
      if (cell(tile, j) < job.cells) drop_some(dropped, scores, j + QUAD, cell(tile, j + QUAD)), drop_some(dropped, scores, j, cell(tile, j));
    u32* words = job.kept + i64((first_panel + tile) * QUAD + team.lane() % QUAD) * job.rows;
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
      if (exists(i)) words[row(i)] = reaches[i] >= 0 ? ~dropped[i] : 0;
  }
};

extern "C" __global__ SWEEP_KERNEL void find_near_centres(const __grid_constant__ Sweeps sweeps, const __grid_constant__ CentreSweep job) {
  SweepLoop::run<FindNearCentres>(sweeps, job);
}

extern "C" __global__ SWEEP_KERNEL void measure_gaps(const __grid_constant__ Sweeps sweeps, const __grid_constant__ CentreSweep job) {
  SweepLoop::run<MeasureGaps>(sweeps, job);
}

extern "C" __global__ SWEEP_KERNEL void keep_cells(const __grid_constant__ Sweeps sweeps, const __grid_constant__ CentreSweep job) {
  SweepLoop::run<KeepCells>(sweeps, job);
}

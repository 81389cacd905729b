// Certified distances for rows that are too wide for one chain of products. The features are taken in runs, each with
// its own panels and terms. A launch for each run adds its squares to the result's memory, and a last launch tests the
// sums against the sums of the thresholds. docs/numerics.md has the argument.
#include "distances/certified.cuh"

using Distances = CertifiedDistances::Arguments;

DEVICE Patch patch_of(const Distances& distances, Tile tile) {
  return Patch::at(distances.pairs, tile.matrix, i64(tile.row_panel) * TILE, i64(tile.column_panel) * TILE, TILE);
}

// A thread's entries in one row of a patch. Those that are not live read as zero, and are not written.
struct RowOfSums {
  Result* first;
  i64 step;
  Span live;  // counted from the thread's first column
  bool has_vectors;

  DEVICE RowOfSums(const Output& output, const Patch& patch, Team team, int i)
      : first(output.address(patch, team.row(i), team.column(0))), step(output.column_step()), live(live_columns(patch, team.row(i))),
        has_vectors(sizeof(Result) == 4 && LAYOUT != CONDENSED && UNIT_STRIDE && output.aligned && is_whole<TILE>(patch)) {
    live.begin -= team.column(0), live.end -= team.column(0);
  }

  static DEVICE int column(int j) { return j / QUAD * GROUP_COLUMNS + j % QUAD; }

  DEVICE void add_to(float (&values)[Loop::Products::WIDTH]) const {
    if (has_vectors) {
#pragma unroll
      for (int j = 0; j < Loop::Products::WIDTH; j += QUAD) {
        const Four four = *reinterpret_cast<const Four*>(first + column(j));
#pragma unroll
        for (int c = 0; c < QUAD; ++c) values[j + c] += four.at[c];
      }
    } else {
#pragma unroll
      for (int j = 0; j < Loop::Products::WIDTH; ++j) values[j] += live.holds(column(j)) ? first[column(j) * step] : 0;
    }
  }

  DEVICE void write(const float (&values)[Loop::Products::WIDTH]) const {
    if (has_vectors) {
#pragma unroll
      for (int j = 0; j < Loop::Products::WIDTH; j += QUAD)
        *reinterpret_cast<Four*>(first + column(j)) = {values[j], values[j + 1], values[j + 2], values[j + 3]};
    } else {
#pragma unroll
      for (int j = 0; j < Loop::Products::WIDTH; ++j)
        if (live.holds(column(j))) first[column(j) * step] = values[j];
    }
  }
};

struct AddSquares {
  struct Arguments {
    Distances distances;  // with this run's terms
    i64 is_first;
  };
  struct Memory {};
  struct Workspace {};

  const Product& product;
  const Arguments& arguments;
  Team team;

  DEVICE AddSquares(const Product& product, const Arguments& arguments, Team team, Memory&, Workspace&)
      : product(product), arguments(arguments), team(team) {}

  // A tile has hundreds of steps, beside which it costs little to read the terms as they are needed.
  DEVICE void begin(Tile) {}

  DEVICE void consume(Tile tile, int, Loop::Products& values) {
    team.begin_phase();
    const Terms<float>&x = arguments.distances.x_terms[product.x_panel(tile)], &y = arguments.distances.y_terms[product.y_panel(tile)];
    const auto four = [](const float* from) { return *reinterpret_cast<const Four*>(from); };
    const Four x_norm = four(x.norm + team.row(0)), x_unit = four(x.unit + team.row(0));
#pragma unroll
    for (int j = 0; j < values.WIDTH; j += QUAD) {
      const Four y_norm = four(y.norm + team.column(j)), y_unit = four(y.unit + team.column(j));
#pragma unroll
      for (int c = 0; c < QUAD; ++c)
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
          const float square = fused(values.at[i][j + c], x_unit.at[i] * y_unit.at[c], x_norm.at[i]) + y_norm.at[c];
          values.at[i][j + c] = fmaxf(square, 0);  // With no negative term, a sum's rounding error is a share of itself.
        }
    }
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      team.begin_phase();
      const RowOfSums row(arguments.distances.output, patch_of(arguments.distances, tile), team, i);
      if (!arguments.is_first) row.add_to(values.at[i]);
      row.write(values.at[i]);
    }
  }
};

extern "C" __global__ LOOP_KERNEL void add_squares(const __grid_constant__ Product product, const __grid_constant__ AddSquares::Arguments arguments) {
  Loop::run<AddSquares>(product, arguments);
}

struct Runs {
  Distances distances;  // with the first run's terms
  i64 count, stride;    // in bytes, from one run's terms to the next's

  // Terms that make an estimate of a sum of squares as it stands.
  DEVICE void sum_terms(const Terms<float>* first, Terms<float>& to) const {
    float share = 0;
#pragma unroll 1
    for (i64 run = 0; run < count; ++run)
      share = add_up(share, reinterpret_cast<const Terms<float>*>(reinterpret_cast<const char*>(first) + run * stride)->share[threadIdx.x]);
    to.norm[threadIdx.x] = 0, to.share[threadIdx.x] = share, to.unit[threadIdx.x] = 1;
  }
};

// A block is one team and owns one tile.
extern "C" __global__ __launch_bounds__(TEAM_THREADS, 2) void certify_sums(const __grid_constant__ Product product, const __grid_constant__ Runs runs) {
  __shared__ CertifiedDistances::Memory memory;
  __shared__ CertifiedDistances::Workspace workspace;
  if (product.status->refused) return;
  const Tile tile = product.schedule.tile(blockIdx.x);
  runs.sum_terms(runs.distances.x_terms + product.x_panel(tile), memory.x);
  runs.sum_terms(runs.distances.y_terms + product.y_panel(tile), memory.y);
  Loop::Products sums = {};
#pragma unroll
  for (int i = 0; i < QUAD; ++i) RowOfSums(runs.distances.output, patch_of(runs.distances, tile), Team{0}, i).add_to(sums.at[i]);
  CertifiedDistances certified(product, runs.distances, Team{0}, memory, workspace);
  certified.local_centres = 0;  // Runs have none, and saying so leaves out their code.
  certified.consume(tile, 0, sums);  // Its first barrier puts these reads before any thread's stores.
}

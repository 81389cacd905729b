// Distances from a main loop's products: estimate, test, store, and repair what the test rejects
// while the tile is still in L2. docs/numerics.md has the argument.
#pragma once
#include "common/loop.cuh"
#include "distances/rejections.cuh"
#include "pairs/offsets.cuh"

using Estimate = Loop::Estimate;
constexpr int COLUMNS = Loop::COLUMNS;

struct CertifiedDistances {
  struct Arguments {
    RowPairs<Real> pairs;
    const Terms<Estimate>* x_terms;
    const Terms<Estimate>* y_terms;
    Output output;
    const Offsets* x_offsets;  // These two are read only if the status has local centres.
    const Offsets* y_offsets;
  };

  struct Memory {
    Terms<Estimate> x, y;
    UsedRows used;
    int warp_counts[TEAM_WARPS];
    u32 rejected_pairs;  // in all the team's tiles
  };

  union Workspace {
    struct {
      Offsets x, y;
    } offsets;
    Recomputer::Workspace recomputer;
  };

  // Measured on an H100. Past the first, staging a tile beats reading each pair from L2; past the second, the dense form wins.
  static constexpr int MAX_FEW_PAIRS = Recomputer::MAX_FEW_PAIRS * COLUMNS / TILE;
  static constexpr int MAX_FANS = 11 * COLUMNS;
  static constexpr int DENSE_PASS = 256 / sizeof(Real);  // columns whose two fragments fit in registers

  const Product& product;
  const Arguments& arguments;
  Team team;
  Memory& memory;
  Workspace& workspace;
  int local_centres = sizeof(Estimate) == 4 ? product.status->local_centres : 0;
  u32 repaired_pairs = 0;

  DEVICE CertifiedDistances(const Product& product, const Arguments& arguments, Team team, Memory& memory,
                            Workspace& workspace)
      : product(product), arguments(arguments), team(team), memory(memory), workspace(workspace) {
    if (team.thread() == 0) memory.rejected_pairs = 0;
  }

  // The last tile's terms are free: every thread has passed the vote that follows its estimates.
  DEVICE void begin(Tile tile) {
    team.begin_phase();
    const char* x = reinterpret_cast<const char*>(arguments.x_terms + product.x_panel(tile));
    const char* y = reinterpret_cast<const char*>(arguments.y_terms + product.y_panel(tile));
    for (int offset = team.thread() * 16; offset < sizeof(memory.x); offset += TEAM_THREADS * 16) {
      copy_async_16(shared_address(&memory.x) + offset, x + offset);
      copy_async_16(shared_address(&memory.y) + offset, y + offset);
    }
    if (local_centres && !Loop::BORROWS_WORKSPACE) fetch_offsets(tile);
  }

  DEVICE void fetch_offsets(Tile tile) {
    team.sync();  // The workspace is free.
    const char* x = reinterpret_cast<const char*>(arguments.x_offsets + tile.row_panel);
    const char* y = reinterpret_cast<const char*>(arguments.y_offsets + tile.column_panel);
#pragma unroll 1
    for (int offset = team.thread() * 16; offset < local_centres * Offsets::CENTRE_BYTES; offset += TEAM_THREADS * 16) {
      copy_async_16(shared_address(&workspace.offsets.x) + offset, x + offset);
      copy_async_16(shared_address(&workspace.offsets.y) + offset, y + offset);
    }
  }

  // Turns products into distances and tests them. emit(finish) must call finish(first) as `Output::store` does.
  template <class Emit>
  DEVICE Rejections estimate(Loop::Products& values, Tile tile, const Patch& patch, int first_column, Emit emit) {
    team.begin_phase();
    if (local_centres && Loop::BORROWS_WORKSPACE) fetch_offsets(tile);
    wait_for_all_copies();
    team.sync();  // The terms and offsets have arrived.
    if constexpr (sizeof(Estimate) == 4)  // Given `> 0`, the compiler puts the usual branch first, where it is faster.
      if (local_centres > 0) return test_estimates(values, patch, first_column, LocalNorms(*this), emit);
    return test_estimates(values, patch, first_column, CommonNorms(*this), emit);
  }

  template <class T>
  static DEVICE Pack<T, QUAD> four(const T* from) {
    return *reinterpret_cast<const Pack<T, QUAD>*>(from);
  }

  // What X and Y add to the products of a thread's four rows and four columns, indexed by row and then column.
  struct Addends {
    Estimate x[QUAD][QUAD], y[QUAD][QUAD];
  };

  struct CommonNorms {
    const Terms<Estimate>& y;
    Pack<Estimate, QUAD> x_norm;

    DEVICE CommonNorms(const CertifiedDistances& of) : y(of.memory.y), x_norm(four(of.memory.x.norm + of.team.row(0))) {}

    DEVICE Addends at(int column) const {
      const auto y_norm = four(y.norm + column);
      Addends addends;
#pragma unroll
      for (int i = 0; i < QUAD; ++i)
#pragma unroll
        for (int c = 0; c < QUAD; ++c) addends.x[i][c] = x_norm.at[i], addends.y[i][c] = y_norm.at[c];
      return addends;
    }
  };

  struct LocalNorms {
    const CertifiedDistances& of;
    Pack<u32, QUAD> x_home;

    DEVICE LocalNorms(const CertifiedDistances& of) : of(of), x_home(four(of.memory.x.home + of.team.row(0))) {}

    DEVICE Addends at(int column) const {
      const auto y_home = four(of.memory.y.home + column);
      Addends addends;
#pragma unroll
      for (int k = 0; k < QUAD; ++k) {
        const Four of_rows = of.workspace.offsets.x.at(y_home.at[k], of.team.row(0));
        const Four of_columns = of.workspace.offsets.y.at(x_home.at[k], column);
#pragma unroll
        for (int j = 0; j < QUAD; ++j) addends.x[j][k] = of_rows.at[j], addends.y[k][j] = of_columns.at[j];
      }
      return addends;
    }
  };

  template <class Norms, class Emit>
  DEVICE Rejections test_estimates(Loop::Products& values, const Patch& patch, int first_column, Norms norms, Emit emit) {
    const auto x_share = four(memory.x.share + team.row(0)), x_unit = four(memory.x.unit + team.row(0));
    u32 passed[QUAD] = {};
    emit([&](int first) {
      const int column = first_column + team.column(first);
      const Addends addends = norms.at(column);
      const auto y_share = four(memory.y.share + column), y_unit = four(memory.y.unit + column);
#pragma unroll
      for (int c = 0; c < QUAD; ++c)
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
          const Estimate factor = sizeof(Estimate) == 8 ? -2 : x_unit.at[i] * y_unit.at[c];
          const Estimate square = fused(values.at[i][first + c], factor, addends.x[i][c]) + addends.y[i][c];
          // The square is finite, so this difference is negative just if it is above the threshold.
          const Estimate shortfall = add_up(x_share.at[i], y_share.at[c]) - square;
          passed[i] = __funnelshift_l(sign_word(shortfall), passed[i], 1);
          values.at[i][first + c] = from_square(square);
        }
    });
    Rejections rejected;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) rejected.bits[i] = __brev(~passed[i]) >> (32 - values.WIDTH);
    if (!is_whole<COLUMNS>(patch)) rejected.keep_live(patch, team);
    return rejected;
  }

  // Returns the team's total; `before` becomes the total of the threads before this one.
  DEVICE int count_across_team(int mine, int& before) const {
    int running = mine;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const int earlier = __shfl_up_sync(ALL_LANES, running, distance);
      if (team.lane() >= distance) running += earlier;
    }
    if (team.lane() == WARP - 1) memory.warp_counts[team.warp()] = running;
    team.sync();
    int total = 0;
    before = running - mine;
#pragma unroll
    for (int warp = 0; warp < TEAM_WARPS; ++warp) {
      total += memory.warp_counts[warp];
      if (warp < team.warp()) before += memory.warp_counts[warp];
    }
    return total;
  }

  DEVICE Patch patch_at(Tile tile, int first_column) const {
    return Patch::at(arguments.pairs, tile.matrix, i64(tile.row_panel) * TILE, i64(tile.column_panel) * TILE + first_column, COLUMNS);
  }

  DEVICE void consume(Tile tile, int first_column, Loop::Products& values) {
    const Patch patch = patch_at(tile, first_column);
    const auto store = [&](auto finish) { arguments.output.store(values, patch, team, workspace.recomputer.room, finish); };
    const Rejections rejected = estimate(values, tile, patch, first_column, store);
    // This barrier also puts the estimates' stores before those of any repair.
    if (team.any(rejected.any())) repair(patch, rejected);
  }

  DEVICE void repair_many(Recomputer& recomputer, const Patch& patch, const Rejections& rejected) {
    const int in_own_row = rejected.in_own_row(team);
    memory.used.note(team, in_own_row, rejected.in_any_row());
    int before;
    const int fans = count_across_team(ceil_div(in_own_row, Fan::PAIRS), before);
    if (fans > MAX_FANS) return recomputer.all_pairs<DENSE_PASS, false>(patch);
#pragma unroll 1
    for (int left = fans, after = fans - before; left > 0; left -= Recomputer::PASS_FANS) {
      team.begin_phase();
      FetchedChunk<COLUMNS, Real> first_chunk(team, arguments.pairs, patch, memory.used);
      if (left < fans) team.sync();  // The last pass's rows have been read.
      rejected.list_fans(workspace.recomputer.queue.fans, left - after, in_own_row, team);
      team.sync();
      recomputer.many_pairs(patch, min(left, Recomputer::PASS_FANS), first_chunk);
    }
  }

  DEVICE void repair(const Patch& patch, const Rejections& rejected) {
    team.begin_phase();
    Recomputer recomputer = {arguments.pairs, arguments.output, team, workspace.recomputer, bool(product.status->has_extremes)};
    // The order of the list changes from run to run, but no pair's sum depends on it.
    if (const int mine = rejected.count()) {
      const int first = atomicAdd(&memory.rejected_pairs, mine) - repaired_pairs;
      if (first + mine <= MAX_FEW_PAIRS) rejected.list(workspace.recomputer.queue.codes, first, team);
    }
    team.sync();
    const int pairs = memory.rejected_pairs - repaired_pairs;
    repaired_pairs += pairs;
    if (team.thread() == 0) atomicAdd(&product.status->rejected, u64(pairs));
    if (pairs <= 2 * TEAM_THREADS / LANES_PER_PAIR) recomputer.few_pairs<1>(patch, pairs);
    else if (pairs <= MAX_FEW_PAIRS) recomputer.few_pairs<4>(patch, pairs);
    else repair_many(recomputer, patch, rejected);
    recomputer.settle_marks(patch);
  }
};

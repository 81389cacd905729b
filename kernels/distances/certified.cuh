// Distances from a main loop's products: estimate, test, store, and repair what the test rejects
// while the tile is still in L2. docs/numerics.md has the argument.
#pragma once
#include "common/loop.cuh"
#include "distances/addends.cuh"
#include "distances/repair.cuh"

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
    Repairer<COLUMNS>::Memory repairer;
  };

  union Workspace {
    TileOffsets offsets;
    Recomputer::Workspace recomputer;
  };

  const Product& product;
  const Arguments& arguments;
  Team team;
  Memory& memory;
  Workspace& workspace;
  Repairer<COLUMNS> repairer{memory.repairer, team};
  int local_centres = sizeof(Estimate) == 4 ? product.status->local_centres : 0;

  DEVICE CertifiedDistances(const Product& product, const Arguments& arguments, Team team, Memory& memory,
                            Workspace& workspace)
      : product(product), arguments(arguments), team(team), memory(memory), workspace(workspace) {}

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
#if LOOP != LOOP_FLOAT64
    if (local_centres > 0)  // Given `> 0`, the compiler puts the usual branch first, where it is faster.
      return estimate_with(OffsetAddends(memory.x, memory.y, workspace.offsets, team.row(0)), values, patch, first_column, emit);
#endif
    return estimate_with(NormAddends<Estimate>(memory.x, memory.y, team.row(0)), values, patch, first_column, emit);
  }

  template <class AddendSource, class Emit>
  DEVICE Rejections estimate_with(AddendSource source, Loop::Products& values, const Patch& patch, int first_column, Emit emit) {
    const auto x_share = quad_at(memory.x.share + team.row(0)), x_unit = quad_at(memory.x.unit + team.row(0));
    u32 passed[QUAD] = {};
    emit([&](int first) {
      const int column = first_column + team.column(first);
      const Addends<Estimate> addends = source.at(column);
      const auto y_share = quad_at(memory.y.share + column), y_unit = quad_at(memory.y.unit + column);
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
    if (sizeof(Estimate) > sizeof(Result)) team.begin_phase();  // or NVRTC 12.9 spills for sm_120
    if (!is_whole<COLUMNS>(patch)) rejected.keep_live(patch, team);
    return rejected;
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

  DEVICE void repair(const Patch& patch, const Rejections& rejected) {
    team.begin_phase();
    const Recomputer recomputer = {arguments.pairs, arguments.output, team, workspace.recomputer, bool(product.status->has_extremes)};
    repairer.repair(recomputer, patch, rejected, product.status->rejected);
  }
};

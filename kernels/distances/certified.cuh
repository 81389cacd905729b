// Distances from a main loop's products: estimate, test, store, and repair what the test rejects
// while the tile is still in L2. docs/numerics.md has the argument.
#pragma once
#include "common/loop.cuh"
#include "distances/recompute.cuh"

using Estimate = Loop::Estimate;
constexpr int COLUMNS = Loop::COLUMNS;

// A thread's entries that failed the test: bit j of word i stands for `at[i][j]`.
struct Rejections {
  u32 bits[QUAD];

  DEVICE int count() const { return __popc(bits[0]) + __popc(bits[1]) + __popc(bits[2]) + __popc(bits[3]); }

  DEVICE u32 in_any_row() const { return bits[0] | bits[1] | bits[2] | bits[3]; }

  DEVICE bool any() const { return in_any_row(); }

  static DEVICE u32 left_of(int column, Team team) {
    const int in_group = column % GROUP_COLUMNS - team.column(0);
    const int entries = column / GROUP_COLUMNS * QUAD + max(0, min(in_group, QUAD));
    return entries >= 32 ? ~0u : (1u << entries) - 1;
  }

  DEVICE void keep_live(const Patch& patch, Team team) {
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
      const Span live = live_columns(patch, team.row(i));
      bits[i] &= left_of(max(live.end, 0), team) & ~left_of(live.begin, team);
    }
  }

  // Calls visit(i, place, column) for each entry, where row i's places count up from places[i]. It is also called with
  // the place -1. One loop serves the four rows, since each step waits for the last of its own row.
  template <class Visit>
  DEVICE void for_each(int (&places)[QUAD], Team team, Visit visit) const {
    for (Rejections left = *this; left.any();)
#pragma unroll
      for (int i = 0; i < QUAD; ++i) {
        const int j = 31 - __clz(left.bits[i]);
        visit(i, j < 0 ? -1 : places[i]++, team.column(j & 31));
        left.bits[i] &= ~(1u << (j & 31));
      }
  }

  DEVICE void list(PairCode* codes, int first, Team team) const {
    int places[QUAD] = {first};
#pragma unroll
    for (int i = 1; i < QUAD; ++i) places[i] = places[i - 1] + __popc(bits[i - 1]);
    for_each(places, team, [&](int i, int place, int column) {
      if (place >= 0) codes[place] = PairCode::of(team.row(i), column);
    });
  }

  // A byte for each row.
  DEVICE u32 counts() const { return __popc(bits[0]) | __popc(bits[1]) << 8 | __popc(bits[2]) << 16 | __popc(bits[3]) << 24; }

  // Each lane of a quad looks after the fans of one of the quad's rows. This is the number of that row's pairs.
  DEVICE int in_own_row(Team team) const { return sum_over_lanes(counts(), QUAD) >> 8 * (team.lane() % QUAD) & 0xFF; }

  // Writes those of the quad's fans that fall within the list. The own row's start at `first`, which may be negative.
  template <int FANS>
  DEVICE void list_fans(FanList<FANS>& list, int first, int in_own_row, Team team) const {
    const int own = team.lane() % QUAD;
    const auto put = [&](int place, int column) {
      if (u32(place) < sizeof list.columns) list.columns[place] = column;
    };
#pragma unroll 1
    for (int fan = max(first, 0); fan < min(first + ceil_div(in_own_row, Fan::PAIRS), FANS); ++fan) list.rows[fan] = team.row(own);
#pragma unroll
    for (int spare = 0; spare < Fan::PAIRS - 1; ++spare)
      if (spare < u32(-in_own_row) % Fan::PAIRS) put(first * Fan::PAIRS + in_own_row + spare, Fan::ABSENT);
    u32 before = 0;  // in the quad's earlier lanes
#pragma unroll
    for (int lane = 0; lane < QUAD - 1; ++lane) {
      const u32 theirs = __shfl_sync(ALL_LANES, counts(), lane, QUAD);
      before += lane < own ? theirs : 0;
    }
    int places[QUAD];
#pragma unroll
    for (int i = 0; i < QUAD; ++i) places[i] = __shfl_sync(ALL_LANES, first, i, QUAD) * Fan::PAIRS + (before >> 8 * i & 0xFF);
    for_each(places, team, [&](int, int place, int column) { put(place, column); });
  }
};

struct CertifiedDistances {
  struct Arguments {
    RowPairs<Real> pairs;
    const Terms<Estimate>* x_terms;
    const Terms<Estimate>* y_terms;
    Output output;
  };

  struct Memory {
    Terms<Estimate> x, y;
    UsedRows used;
    int warp_counts[TEAM_WARPS];
  };

  using Workspace = Recomputer::Workspace;

  // Past the first, staging a tile beats reading each pair from L2. Past the second, the dense form takes over.
  static constexpr int MAX_FEW_PAIRS = Recomputer::MAX_FEW_PAIRS * COLUMNS / TILE;
  static constexpr int MAX_FANS = 4 * Recomputer::PASS_FANS;
  static constexpr int DENSE_PASS = 256 / sizeof(Real);  // columns whose two fragments fit in registers

  const Product& product;
  const Arguments& arguments;
  Team team;
  Memory& memory;
  Workspace& workspace;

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
  }

  // Turns products into distances and tests them. emit(finish) must call finish(first) as `Output::store` does.
  template <class Emit>
  DEVICE Rejections estimate(Loop::Products& values, const Patch& patch, int first_column, Emit emit) {
    team.begin_phase();
    wait_for_all_copies();
    team.sync();  // The terms have arrived, and the workspace is free.
    const auto four = [](const Estimate* from) { return *reinterpret_cast<const Pack<Estimate, QUAD>*>(from); };
    const int row = team.row(0);
    const auto x_norm = four(memory.x.norm + row), x_share = four(memory.x.share + row);
    const auto x_unit = four(memory.x.unit + row);
    u32 passed[QUAD] = {};
    emit([&](int first) {
      const int column = first_column + team.column(first);
      const auto y_norm = four(memory.y.norm + column), y_share = four(memory.y.share + column);
      const auto y_unit = four(memory.y.unit + column);
#pragma unroll
      for (int c = 0; c < QUAD; ++c)
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
          const Estimate factor = sizeof(Estimate) == 8 ? -2 : x_unit.at[i] * y_unit.at[c];
          const Estimate square = fused(values.at[i][first + c], factor, x_norm.at[i]) + y_norm.at[c];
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
    const auto store = [&](auto finish) { arguments.output.store(values, patch, team, workspace.room, finish); };
    const Rejections rejected = estimate(values, patch, first_column, store);
    // This barrier also puts the estimates' stores before those of any repair.
    if (team.any(rejected.any())) repair(patch, rejected);
  }

  DEVICE void repair(const Patch& patch, const Rejections& rejected) {
    team.begin_phase();
    Recomputer recomputer = {arguments.pairs, arguments.output, team, workspace, bool(product.status->has_extremes)};
    const int in_own_row = rejected.in_own_row(team);
    memory.used.note(team, in_own_row, rejected.in_any_row());
    int before;  // This and the total count fans in their upper halves, and pairs in their lower.
    const int total = count_across_team(ceil_div(in_own_row, Fan::PAIRS) << 16 | rejected.count(), before);
    const int pairs = total & 0xFFFF, fans = total >> 16;
    if (team.thread() == 0) atomicAdd(&product.status->rejected, u64(pairs));
    if (pairs <= MAX_FEW_PAIRS) {
      rejected.list(workspace.queue.codes, before & 0xFFFF, team);
      team.sync();
      recomputer.few_pairs(patch, pairs);
    } else if (fans > MAX_FANS) {
      recomputer.all_pairs<DENSE_PASS, false>(patch);
    } else {
#pragma unroll 1
      for (int left = fans, after = fans - (before >> 16); left > 0; left -= Recomputer::PASS_FANS) {
        team.begin_phase();
        FetchedChunk<COLUMNS, Real> first_chunk(team, arguments.pairs, patch, memory.used);
        if (left < fans) team.sync();  // The last pass's rows have been read.
        rejected.list_fans(workspace.queue.fans, left - after, in_own_row, team);
        team.sync();
        recomputer.many_pairs(patch, min(left, Recomputer::PASS_FANS), first_chunk);
      }
    }
    recomputer.settle_marks(patch);
  }
};

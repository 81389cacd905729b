// Sweeps on Hopper: persistent blocks of two teams, each with its own panel of X, that share one stream
// of Y. The second team runs a little behind the first, so one multiplies while the other reduces.
// A panel of X that fits in its ring is loaded once a sweep; a longer one, for every tile.
//
// Constants: STAGE_STEPS (MMA steps in a buffer), SHARED_BYTES, and KEPT_STEPS: the steps of a part if
// the panel fits, or else 0. Short tiles have no time to spare for a loop over steps.
#pragma once
#include "common/stage_sm90.cuh"
#include "common/sweeps.cuh"

struct HopperSweep {
  using Products = Fragment<float, TILE>;

  static constexpr int TEAMS = 2;
  static constexpr int THREADS = (TEAMS + 1) * TEAM_THREADS;
  static constexpr int BUFFER_BYTES = STAGE_STEPS * HALF_STEP_BYTES;
  static constexpr int LEAD_STEPS = 8;  // by which the teams are apart: time enough for an epilogue
  static constexpr int X_DEPTH = 16 / STAGE_STEPS;
  // The stages of one part: at least so many, for a panel that is not kept.
  static constexpr int PART_STAGES = KEPT_STEPS ? ceil_div(KEPT_STEPS, STAGE_STEPS) : X_DEPTH / X_PARTS + 1;
  static_assert(!KEPT_STEPS || X_PARTS * PART_STAGES <= X_DEPTH);
  // Terms have no barriers of their own. Y's ring holds fewer tiles than this, so a tile's terms
  // are replaced only after both teams have released a stage of the next tile.
  static constexpr int TERM_DEPTH = 4, MOST_Y_DEPTH = (TERM_DEPTH - 1) * PARTS * PART_STAGES;
  static constexpr int BARRIER_BYTES = 512;
  static constexpr int Y_ROOM =
      (SHARED_BYTES - BARRIER_BYTES - TERM_DEPTH * sizeof(ColumnTerms)) / BUFFER_BYTES - TEAMS * X_DEPTH;
  static constexpr int Y_DEPTH = Y_ROOM < MOST_Y_DEPTH ? Y_ROOM : MOST_Y_DEPTH;

  template <int DEPTH>
  struct Barriers {
    u64 full[DEPTH], empty[DEPTH];

    DEVICE void init(int readers) {
      for (int slot = 0; slot < DEPTH; ++slot) {
        barrier_init(shared_address(full + slot), 1);
        barrier_init(shared_address(empty + slot), readers);
      }
    }
  };

  struct Shared {
    char x[TEAMS][X_DEPTH][BUFFER_BYTES], y[Y_DEPTH][BUFFER_BYTES];
    ColumnTerms y_terms[TERM_DEPTH];
    Barriers<X_DEPTH> x_barriers[TEAMS];
    Barriers<Y_DEPTH> y_barriers;
    u64 turn[TEAMS];
  };

  // A place in a ring of buffers.
  template <int DEPTH>
  struct Ring {
    u32 buffers, barriers;
    u32 slot = 0, parity = 0;

    DEVICE u32 buffer() const { return buffers + slot * BUFFER_BYTES; }
    DEVICE u32 full() const { return barriers + 8 * slot; }
    DEVICE u32 empty() const { return full() + 8 * DEPTH; }

    DEVICE void advance() {
      if (++slot == DEPTH) slot = 0, parity ^= 1;
    }

    // A whole warp calls this, so that its arithmetic is uniform. `terms` is null in all but a tile's first stage.
    DEVICE void load_part(const char* part, int steps, const ColumnTerms* terms, u32 terms_to) {
#pragma unroll 1
      for (int step = 0; step < steps; step += STAGE_STEPS, terms = nullptr) {
        const u32 bytes = min(steps - step, STAGE_STEPS) * HALF_STEP_BYTES, term_bytes = terms ? sizeof *terms : 0;
        barrier_wait(empty(), parity ^ 1);
        if (elect_one()) {
          barrier_arrive_expecting(full(), bytes + term_bytes);
          bulk_load(buffer(), part + step * HALF_STEP_BYTES, bytes, full());
          if (terms) bulk_load(terms_to, terms, term_bytes, full());
        }
        advance();
      }
    }
  };

  static DEVICE Ring<X_DEPTH> x_ring(Shared& shared, int team) {
    return {shared_address(shared.x[team]), shared_address(shared.x_barriers + team)};
  }

  static DEVICE Ring<Y_DEPTH> y_ring(Shared& shared) {
    return {shared_address(shared.y), shared_address(&shared.y_barriers)};
  }

  static DEVICE void produce_x(const Sweeps& sweeps, Shared& shared, int team) {
    auto ring = x_ring(shared, team);
    for (u32 index = blockIdx.x; index < sweeps.order.tiles; index += gridDim.x) {
      const Sweep sweep = sweeps.at(index, TEAMS, team);
#pragma unroll 1
      for (u32 loads = KEPT_STEPS ? min(sweep.panels, 1) : sweep.panels; loads; --loads)
#pragma unroll 1
        for (int part = 0; part < (KEPT_STEPS ? X_PARTS : PARTS); ++part)
          ring.load_part(sweeps.x_part(sweep.row_panel, part), sweeps.steps, nullptr, 0);
    }
  }

  static DEVICE void produce_y(const Sweeps& sweeps, Shared& shared) {
    auto ring = y_ring(shared);
    for (u32 index = blockIdx.x, tiles_done = 0; index < sweeps.order.tiles; index += gridDim.x) {
      const Sweep sweep = sweeps.at(index, TEAMS, 0);
#pragma unroll 1
      for (u32 panel = sweep.first_panel; panel < sweep.first_panel + sweep.panels; ++panel) {
        const u32 terms_to = shared_address(shared.y_terms + tiles_done++ % TERM_DEPTH);
#pragma unroll 1
        for (int part = 0; part < PARTS; ++part)
          ring.load_part(sweeps.y_part(panel, part), sweeps.steps, part ? nullptr : sweeps.y_terms + panel, terms_to);
      }
    }
  }

  struct Multiplier {
    Ring<X_DEPTH> x;
    Ring<Y_DEPTH> y;
    u32 turns;
    int team;
    u32 tiles_done = 0;

    DEVICE void multiply(Products& products, int steps, bool x_arrives, bool x_leaves) {
      u32 x_in_use = 0, y_in_use = 0;  // the barriers of the stage that is still being read
      bool x_is_done = false;
      const auto release = [&] {
        if (x_leaves && (PARTS == 1 || x_is_done)) arrive_as_warp(x_in_use);
        barrier_arrive(y_in_use);  // Every thread, since it also says that the last tile's terms are read.
      };
      const int last_lead = min(PARTS * steps, LEAD_STEPS) - 1;
      const int lead_part = PARTS > 1 && KEPT_STEPS ? last_lead / steps : 0;
      const int last_lead_step = (last_lead - lead_part * steps) / STAGE_STEPS * STAGE_STEPS;
      auto x_high = x;
      pin(products);
#pragma unroll(KEPT_STEPS ? PARTS : 1)
      for (int part = 0; part < PARTS; ++part) {
        // A high part that is kept arrives for the second product, and leaves after the third.
        if (KEPT_STEPS && part == 1) x_high = x;
        if (KEPT_STEPS && part == 2) x = x_high;
#pragma unroll(KEPT_STEPS ? X_DEPTH : 1)
        for (int step = 0; step < steps; step += STAGE_STEPS) {
          const bool is_first = part == 0 && step == 0;
          if (x_arrives && !(KEPT_STEPS && part == 2)) barrier_wait(x.full(), x.parity);
          barrier_wait(y.full(), y.parity);
          if (is_first) barrier_wait(turns + 8 * team, (tiles_done + 1 - team) % 2);
          if (KEPT_STEPS && steps - step < STAGE_STEPS)
            issue_steps<KEPT_STEPS % STAGE_STEPS>(products, x.buffer(), y.buffer(), is_first);
          else issue_stage(products, x.buffer(), y.buffer(), steps - step, is_first);
          if (part == lead_part && step == last_lead_step) arrive_as_warp(turns + 8 * (1 - team));
          wgmma_wait<1>();
          if (!is_first) release();
          x_in_use = x.empty(), y_in_use = y.empty(), x_is_done = !(KEPT_STEPS && part == 1);
          x.advance(), y.advance();
        }
      }
      wgmma_wait<0>();
      release();
      pin(products);
    }
  };

  template <class Epilogue>
  static DEVICE void consume(const Sweeps& sweeps, const typename Epilogue::Arguments& arguments, Shared& shared,
                             int team) {
    Multiplier multiplier = {x_ring(shared, team), y_ring(shared), shared_address(shared.turn), team};
    constexpr bool KEPT = KEPT_STEPS;
    Products products;
    products.clear();
    for (u32 index = blockIdx.x; index < sweeps.order.tiles; index += gridDim.x) {
      const Sweep sweep = sweeps.at(index, TEAMS, team);
      const auto x_at_start = multiplier.x;
      Epilogue epilogue(arguments, Team{team + 1}, sweep);
#pragma unroll 1
      for (u32 tile = 0; tile < sweep.panels; ++tile) {
        if (KEPT) multiplier.x = x_at_start;
        multiplier.multiply(products, KEPT ? KEPT_STEPS : sweeps.steps, !KEPT || tile == 0,
                            !KEPT || tile + 1 == sweep.panels);
        epilogue.consume(tile, products, shared.y_terms[multiplier.tiles_done++ % TERM_DEPTH].at);
      }
      epilogue.finish();
    }
  }

  template <class Epilogue>
  static DEVICE void run(const Sweeps& sweeps, const typename Epilogue::Arguments& arguments) {
    static_assert(sizeof(Shared) <= SHARED_BYTES, "the host must ask for more shared memory");
    extern __shared__ __align__(128) char shared_bytes[];
    auto& shared = *reinterpret_cast<Shared*>(shared_bytes);
    if (sweeps.status->refused) return;

    if (threadIdx.x == 0) {
      for (int team = 0; team < TEAMS; ++team) {
        shared.x_barriers[team].init(TEAM_WARPS);
        barrier_init(shared_address(shared.turn + team), TEAM_WARPS);
      }
      shared.y_barriers.init(TEAMS * TEAM_THREADS);
      publish_barriers();
    }
    __syncthreads();

    // The shuffle tells the compiler that the role is the same across a warp.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), role = warp / TEAM_WARPS;
    if (role == TEAMS) {
      shrink_registers_to<40>();
      const int producer = warp % TEAM_WARPS;
      if (producer < TEAMS) produce_x(sweeps, shared, producer);
      if (producer == TEAMS) produce_y(sweeps, shared);
    } else {
      grow_registers_to<232>();
      consume<Epilogue>(sweeps, arguments, shared, role);
    }
  }
};

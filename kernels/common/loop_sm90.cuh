// Hopper's main loop: persistent blocks of one producer and two teams. The teams take tiles in
// turn, so one multiplies while the other stores. fp16 products, fp32 sums, in panel order.
//
// Constants: STAGE_STEPS (MMA steps in a buffer), BUFFERS, SHARED_BYTES, and CLAIMED (blocks claim
// runs of tiles as they go; otherwise single tiles are dealt in turn).
// Reads from L2 compete with the stores, so a block takes a run of tiles along a row, and keeps their
// X panel if it fits.
#pragma once
#include "common/stage_sm90.cuh"
#include "common/tile_queue_sm90.cuh"

struct HopperLoop {
  using Estimate = float;
  static constexpr int COLUMNS = TILE;
  using Products = Fragment<float, COLUMNS>;
  static constexpr bool BORROWS_WORKSPACE = false;

  static constexpr int TEAMS = 2;
  static constexpr int THREADS = (TEAMS + 1) * TEAM_THREADS;
  static constexpr int BUFFER_BYTES = STAGE_STEPS * HALF_STEP_BYTES;
  static constexpr int MAX_DEPTH = BUFFERS / 2;
  static constexpr int MIN_DEPTH = 3;  // one stage in use, one finishing, one on its way

  struct Barriers {
    u64 full[MAX_DEPTH], empty[MAX_DEPTH], turn[TEAMS];
  };

  template <class Epilogue>
  struct Shared {
    char buffers[BUFFERS][BUFFER_BYTES];
    typename Epilogue::Workspace workspace[TEAMS];
    typename Epilogue::Memory memory[TEAMS];
    Barriers barriers;
    TileQueue queue;
  };

  // The buffers form two rings. Y's ring carries the barriers. X's is at least as long, so a free
  // Y buffer implies a free X buffer; if it holds whole panels, a repeated panel is already in place.
  struct Rings {
    int first_step, steps;
    bool keeps_x;
    u32 x_depth, y_depth;
    u32 x_skip, y_skip, parity_skip;  // how far one tile moves a cursor
    u32 buffers, barriers;

    DEVICE Rings(const Product& product, u32 buffers, u32 barriers) : buffers(buffers), barriers(barriers) {
      first_step = product.first_step();
      steps = product.steps - first_step;
      const int stages = ceil_div(steps, STAGE_STEPS), whole_panels = ceil_div(MAX_DEPTH, stages) * stages;
      keeps_x = CLAIMED && product.schedule.run > 1 && whole_panels + MIN_DEPTH <= BUFFERS;
      x_depth = keeps_x ? whole_panels : MAX_DEPTH;
      y_depth = min(MAX_DEPTH, BUFFERS - x_depth);
      x_skip = stages % x_depth, y_skip = stages % y_depth, parity_skip = stages / y_depth % 2;
    }

    DEVICE u32 full(int slot) const { return barriers + 8 * slot; }
    DEVICE u32 empty(int slot) const { return barriers + 8 * (MAX_DEPTH + slot); }
    DEVICE u32 turn(int team) const { return barriers + 8 * (2 * MAX_DEPTH + team); }
    DEVICE u32 x_buffer(int slot) const { return buffers + slot * BUFFER_BYTES; }
    DEVICE u32 y_buffer(int slot) const { return buffers + (x_depth + slot) * BUFFER_BYTES; }
  };

  struct Cursor {
    u32 x_slot = 0, y_slot = 0, parity = 0;

    DEVICE void advance(const Rings& rings) {
      if (++x_slot == rings.x_depth) x_slot = 0;
      if (++y_slot == rings.y_depth) y_slot = 0, parity ^= 1;
    }

    DEVICE void skip_tile(const Rings& rings) {
      x_slot += rings.x_skip, y_slot += rings.y_skip, parity ^= rings.parity_skip;
      if (x_slot >= rings.x_depth) x_slot -= rings.x_depth;
      if (y_slot >= rings.y_depth) y_slot -= rings.y_depth, parity ^= 1;
    }
  };

  // X steps back where the small products end, which may be within a stage.
  static DEVICE void load_x(const Product& product, const char* panel, int step, u32 bytes, u32 to, u32 full) {
    const u32 head = step < product.small_steps ? min(u32(product.small_steps - step) * HALF_STEP_BYTES, bytes) : bytes;
    bulk_load(to, panel + product.x_step(step) * HALF_STEP_BYTES, head, full);
    if (head < bytes) bulk_load(to + head, panel + product.small_steps / 2 * HALF_STEP_BYTES, bytes - head, full);
  }

  struct Loader {
    Cursor cursor;
    const char* last_x = nullptr;
    u32 x_buffers_in_place = 0;

    DEVICE void load(const Product& product, const Rings& rings, Tile tile) {
      const char* x = product.x_panels + product.x_panel(tile) * product.x_steps() * HALF_STEP_BYTES;
      const char* y = product.y_panels + product.y_panel(tile) * product.steps * HALF_STEP_BYTES;
      if (x != last_x) x_buffers_in_place = 0, last_x = x;
#pragma unroll 1
      for (int step = rings.first_step; step < product.steps; step += STAGE_STEPS) {
        const u32 bytes = min(product.steps - step, STAGE_STEPS) * HALF_STEP_BYTES, full = rings.full(cursor.y_slot);
        const bool has_x = rings.keeps_x && x_buffers_in_place == rings.x_depth;
        barrier_wait(rings.empty(cursor.y_slot), cursor.parity ^ 1);
        if (elect_one()) {
          barrier_arrive_expecting(full, has_x ? bytes : 2 * bytes);
          bulk_load(rings.y_buffer(cursor.y_slot), y + step * HALF_STEP_BYTES, bytes, full);
          if (!has_x) load_x(product, x, step, bytes, rings.x_buffer(cursor.x_slot), full);
        }
        x_buffers_in_place += !has_x;
        cursor.advance(rings);
      }
    }
  };

  static DEVICE u32 dealt_tile(u32 turn) { return turn * gridDim.x + blockIdx.x; }

  // A whole warp runs this in step, so that its arithmetic is uniform. One thread alone cannot keep up.
  static DEVICE void produce(const Product& product, const Rings& rings, TileQueue& queue) {
    const Schedule& schedule = product.schedule;
    TileClaims claims(schedule, &product.status->claims);
    Loader loader;
    for (u32 turn = 0;; ++turn) {
      const u32 index = CLAIMED ? claims.next() : dealt_tile(turn);
      if (CLAIMED) queue.push(turn, index);
      if (index >= schedule.tiles) {
        if (CLAIMED) queue.push(turn + 1, index);  // which ends the other team too
        return;
      }
      loader.load(product, rings, schedule.tile(index));
    }
  }

  static DEVICE void multiply(Products& products, const Rings& rings, Cursor& cursor, u32 turn) {
    products.clear();
    pin(products);
    // A parity cannot tell laps of the ring apart, so wait until the other team has seen its last stage.
    const int team = turn % TEAMS;
    barrier_wait(rings.turn(team), (turn / TEAMS + 1 - team) % 2);
    u32 to_release = 0;  // the barrier of the stage that is still being read, if any
    for (int left = rings.steps; left > 0; left -= STAGE_STEPS) {
      // When loads lag, holding on to the last stage while waiting would only make them lag more.
      if (!__all_sync(ALL_LANES, barrier_is_over(rings.full(cursor.y_slot), cursor.parity))) {
        wgmma_wait<0>();
        if (to_release) arrive_as_warp(to_release);
        to_release = 0;
        barrier_wait(rings.full(cursor.y_slot), cursor.parity);
      }
      if (left <= STAGE_STEPS) arrive_as_warp(rings.turn(1 - team));
      const u32 x = rings.x_buffer(cursor.x_slot), y = rings.y_buffer(cursor.y_slot);
      issue_stage(products, x, y, left, false);
      wgmma_wait<1>();
      if (to_release) arrive_as_warp(to_release);
      to_release = rings.empty(cursor.y_slot);
      cursor.advance(rings);
    }
    wgmma_wait<0>();
    arrive_as_warp(to_release);
    pin(products);
  }

  template <class Epilogue>
  static DEVICE void run(const Product& product, const typename Epilogue::Arguments& arguments) {
    static_assert(sizeof(Shared<Epilogue>) <= SHARED_BYTES, "the host must ask for more shared memory");
    extern __shared__ __align__(128) char shared_bytes[];
    auto& shared = *reinterpret_cast<Shared<Epilogue>*>(shared_bytes);
    if (product.status->refused) return;

    const Rings rings(product, shared_address(shared.buffers), shared_address(&shared.barriers));
    if (threadIdx.x == 0) {
      for (int slot = 0; slot < MAX_DEPTH; ++slot) {
        barrier_init(rings.full(slot), 1);
        barrier_init(rings.empty(slot), TEAM_WARPS);
      }
      for (int team = 0; team < TEAMS; ++team) barrier_init(rings.turn(team), TEAM_WARPS);
      shared.queue.init();
      publish_barriers();
    }
    __syncthreads();

    // The shuffle tells the compiler that the role is the same across a warp.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), role = warp / TEAM_WARPS;
    if (role == TEAMS) {
      shrink_registers_to<40>();
      if (warp == TEAMS * TEAM_WARPS) produce(product, rings, shared.queue);
    } else {
      grow_registers_to<232>();
      const Schedule& schedule = product.schedule;
      Epilogue epilogue(product, arguments, Team{role + 1}, shared.memory[role], shared.workspace[role]);
      Cursor cursor;
      if (role) cursor.skip_tile(rings);
      for (u32 turn = role;; turn += TEAMS) {
        const u32 index = CLAIMED ? shared.queue.pop(turn) : dealt_tile(turn);
        if (index >= schedule.tiles) break;
        const Tile tile = schedule.tile(index);
        epilogue.begin(tile);
        Products products;
        multiply(products, rings, cursor, turn);
        cursor.skip_tile(rings);
        epilogue.consume(tile, 0, products);
      }
    }
  }
};

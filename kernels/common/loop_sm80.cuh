// The main loop of every card from Ampere on: a block is one team and owns one tile. Two blocks
// share a multiprocessor, so one multiplies while the other stores. It serves fp16 and float64.
//
// Constants: STAGE_STEPS (MMA steps in a stage), STAGES, SHARED_BYTES.
#pragma once
#include "common/mma.cuh"
#include "common/panels.cuh"

// 16 features: fp16 products, fp32 sums.
struct HalfStep {
  using Estimate = float;
  static constexpr int COLUMNS = TILE;
  static constexpr int X_BYTES = HALF_STEP_BYTES, Y_BYTES = HALF_STEP_BYTES;

  static DEVICE void multiply(Fragment<float, COLUMNS>& products, const char* x_smem, const char* y_smem) {
    const int lane = lane_index(), warp = threadIdx.x / WARP;
    const u32 x_address = shared_address(x_smem) + lane / 16 * HALF_OCTET_BYTES + (warp * 16 + lane % 16) * 16;
    const u32 y_address = shared_address(y_smem) + lane / 8 % 2 * HALF_OCTET_BYTES + (lane / 16 * 8 + lane % 8) * 16;
    u32 x[2][4];
    load_matrices(x[0], x_address);
    load_matrices(x[1], x_address + 64 * 16);
#pragma unroll
    for (int group = 0; group < COLUMNS / GROUP_COLUMNS; ++group) {
      u32 y[4];
      load_matrices(y, y_address + group * GROUP_COLUMNS * 16);
#pragma unroll
      for (int h = 0; h < 2; ++h)
#pragma unroll
        for (int b = 0; b < 4; b += 2)
          mma_16x8(&products.at[2 * h][QUAD * group + b], &products.at[2 * h + 1][QUAD * group + b], x[h], y + b);
    }
  }
};

// 8 features in float64. Its sums take twice the registers, so a tile is done in two halves.
template <bool HOPPER>
struct DoubleStep {
  using Estimate = double;
  static constexpr int COLUMNS = TILE / 2;
  static constexpr int X_BYTES = TILE * OCTET * 8, Y_BYTES = COLUMNS * OCTET * 8;

  // A lane takes two neighbouring features of a slot, where the MMA expects two that are four
  // apart. X and Y agree on that, so only the order of the sum changes.
  static DEVICE void multiply(Fragment<double, COLUMNS>& products, const char* x_smem, const char* y_smem) {
    constexpr int SLOT = OCTET / 2;
    const double2* x_lane = reinterpret_cast<const double2*>(x_smem) + threadIdx.x / WARP * 16 * SLOT + lane_index();
    const double2* y_lane = reinterpret_cast<const double2*>(y_smem) + lane_index();
    const double2 x[QUAD] = {x_lane[0], x_lane[8 * SLOT], x_lane[64 * SLOT], x_lane[72 * SLOT]};
#pragma unroll
    for (int block = 0; block < COLUMNS / 8; ++block) {
      const double2 y = y_lane[block * 8 * SLOT];
#pragma unroll
      for (int i = 0; i < QUAD; i += 2)
        mma_16x8<HOPPER>(&products.at[i][2 * block], &products.at[i + 1][2 * block], x[i], x[i + 1], y);
    }
  }
};

template <class Step>
struct AmpereLoop {
  using Estimate = typename Step::Estimate;
  static constexpr int COLUMNS = Step::COLUMNS;
  using Products = Fragment<Estimate, COLUMNS>;
  static constexpr bool BORROWS_WORKSPACE = true;

  static constexpr int PANEL_STEP_BYTES = Step::X_BYTES;

  struct alignas(16) Operands {
    char x[Step::X_BYTES], y[Step::Y_BYTES];
  };
  using Stage = Operands[STAGE_STEPS];

  template <class Epilogue>
  struct Shared {
    union {
      Stage stages[STAGES];
      typename Epilogue::Workspace workspace;
    };
    typename Epilogue::Memory memory;
  };

  // This thread's part in copying a tile's steps, in order.
  struct Fetcher {
    const char *x, *y;
    int steps_left, steps_to_rewind;
    int x_rewind;  // bytes that X steps back where the small products end

    template <int BYTES>
    DEVICE void copy(char (&to)[BYTES], const char* from) const {
      const u32 mine = shared_address(to) + threadIdx.x * 16;
#pragma unroll
      for (int offset = 0; offset < BYTES; offset += TEAM_THREADS * 16)
        copy_async_16_if(steps_left > 0, mine + offset, from + offset);
    }

    DEVICE void fetch(Operands& to) {
      copy(to.x, x), copy(to.y, y);
      x += PANEL_STEP_BYTES, y += PANEL_STEP_BYTES, --steps_left;
      if (sizeof(Estimate) == 4 && --steps_to_rewind == 0) x -= x_rewind;
    }
  };

  // Groups are committed even past the last step, so that the count of pending ones stays regular.
  static DEVICE void multiply(Products& products, Stage (&stages)[STAGES], Fetcher fetcher) {
    const int steps = fetcher.steps_left;
#pragma unroll
    for (int step = 0; step < (STAGES - 1) * STAGE_STEPS; ++step) {
      fetcher.fetch(stages[step / STAGE_STEPS][step % STAGE_STEPS]);
      if (step % STAGE_STEPS == STAGE_STEPS - 1) commit_copies();
    }
    products.clear();
    int slot = 0, free_slot = STAGES - 1;
#pragma unroll 1
    for (int step = 0; step < steps; step += STAGE_STEPS) {
      // After this barrier the stage has arrived, and every warp has left the one before it.
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      if (step + STAGE_STEPS > steps) break;
#pragma unroll
      for (int k = 0; k < STAGE_STEPS; ++k) {
        Step::multiply(products, stages[slot][k].x, stages[slot][k].y);
        fetcher.fetch(stages[free_slot][k]);
      }
      commit_copies();
      free_slot = slot;
      slot = slot + 1 == STAGES ? 0 : slot + 1;
    }
#pragma unroll 1
    for (int k = 0; k < steps % STAGE_STEPS; ++k) Step::multiply(products, stages[slot][k].x, stages[slot][k].y);
  }

  template <class Epilogue>
  static DEVICE void run(const Product& product, const typename Epilogue::Arguments& arguments) {
    static_assert(sizeof(Shared<Epilogue>) <= SHARED_BYTES, "the host must ask for more shared memory");
    extern __shared__ __align__(128) char shared_bytes[];
    auto& shared = *reinterpret_cast<Shared<Epilogue>*>(shared_bytes);
    if (product.status->refused) return;

    constexpr int BLOCKS_PER_TILE = TILE / COLUMNS;
    const Tile tile = product.schedule.tile(blockIdx.x / BLOCKS_PER_TILE);
    const int part = blockIdx.x % BLOCKS_PER_TILE, first = sizeof(Estimate) == 4 ? product.first_step() : 0;
    const i64 x_step = product.x_panel(tile) * product.x_steps() + product.x_step(first);
    const i64 y_step = product.y_panel(tile) * product.steps + first;
    const Fetcher fetcher = {product.x_panels + x_step * PANEL_STEP_BYTES + threadIdx.x * 16,
                             product.y_panels + y_step * PANEL_STEP_BYTES + part * Step::Y_BYTES + threadIdx.x * 16,
                             product.steps - first, product.small_steps - first,
                             product.small_steps / 2 * PANEL_STEP_BYTES};

    Epilogue epilogue(product, arguments, Team{0}, shared.memory, shared.workspace);
    epilogue.begin(tile);
    Products products;
    multiply(products, shared.stages, fetcher);
    epilogue.consume(tile, part * COLUMNS, products);
  }
};

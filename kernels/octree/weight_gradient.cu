// slabs[split][v] = the sum over the split's rows n of data[table[n, v]]^T grad[n].
// A block owns one offset, TILE_M channels of the data and TILE_N of the gradient. A stage is one group of
// the ordered table. Groups that lack the offset lie together, so splits take every so-many-th group.
//
// Constants: those of teams.cuh.
#define TRANSPOSED 1
#include "octree/teams.cuh"

// For a warp, eight spare values spread a column's rows over the banks. wgmma takes swizzled panels instead.
constexpr int SPARE = BY_WARPGROUPS ? 0 : 8, PANEL_PITCH = 128, PANEL_BYTES = GROUP_ROWS * PANEL_PITCH;
constexpr int A_PITCH = (TILE_M + SPARE) * sizeof(Stored), B_PITCH = (TILE_N + SPARE) * sizeof(Stored);
constexpr int STAGE_BYTES = GROUP_ROWS * (A_PITCH + B_PITCH);
constexpr int ROW_THREADS = THREADS / GROUP_ROWS;
static_assert(WARP_N % (BY_WARPGROUPS ? 64 : 16) == 0);

DEVICE int in_operand(int row, int byte, int pitch) {
  if (!BY_WARPGROUPS) return row * pitch + byte;
  return byte / PANEL_PITCH * PANEL_BYTES + row * PANEL_PITCH + (byte % PANEL_PITCH ^ row % 8 * 16);
}

struct WeightGradient {
  Ordered table;
  Features data, grad;
  float* slabs;  // [split][offset][data channel][gradient channel]
  int data_channels, grad_channels, data_tiles, grad_tiles;
};

// Every warp finds the same groups.
struct Fetcher {
  const WeightGradient& job;
  u32 stages;
  int offset, first_m, first_n;
  i64 window = i64(blockIdx.y) - i64(WARP) * gridDim.y;  // the first of the WARP groups that `found` stands for
  u32 found = 0;
  bool has_group;
  int data_row, grad_row;  // They are loaded a step before they are needed.

  DEVICE void find_group() {
    const i64 groups = job.table.places / GROUP_ROWS;
    while (!found && (window += i64(WARP) * gridDim.y) < groups) {
      const i64 group = window + i64(lane_index()) * gridDim.y;
      found = __ballot_sync(ALL_LANES, group < groups && job.table.present[group] >> offset & 1);
    }
    if (!(has_group = found)) return;
    const i64 place = (window + i64(__ffs(found) - 1) * gridDim.y) * GROUP_ROWS + threadIdx.x / ROW_THREADS;
    found &= found - 1;
    data_row = job.table.entries[offset * job.table.places + place], grad_row = job.table.rows[place];
  }

  template <int VALUES>
  DEVICE void fetch_row(u32 operand, const Features& features, int row, int first) const {
    constexpr int BYTES = VALUES * sizeof(Stored), PITCH = BYTES + SPARE * sizeof(Stored);
#pragma unroll
    for (int start = 0; start < BYTES; start += 16 * ROW_THREADS) {
      const int byte = start + threadIdx.x % ROW_THREADS * 16;
      const u32 to = operand + in_operand(threadIdx.x / ROW_THREADS, byte, PITCH);
      if (BYTES % (16 * ROW_THREADS) == 0 || byte < BYTES) features.fetch(to, row, i64(first) * sizeof(Stored) + byte);
    }
  }

  DEVICE bool fetch(int slot) {
    const bool fetches = has_group;
    if (fetches) {
      const u32 stage = stages + slot * STAGE_BYTES;
      fetch_row<TILE_M>(stage, job.data, data_row, first_m);
      fetch_row<TILE_N>(stage + GROUP_ROWS * A_PITCH, job.grad, data_row < 0 ? -1 : grad_row, first_n);
      find_group();
    }
    commit_copies();
    return fetches;
  }
};

// Both operands have the summed axis first, so they are read transposed.
#if BY_WARPGROUPS
DEVICE void multiply_stage(Sums& sums, const char* stage, int top, int) {
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < GROUP_ROWS; k += STEP_VALUES) {
    const u32 rows = shared_address(stage) + k * PANEL_PITCH;
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
      start_product(sums[i], swizzled_operand<PANEL_PITCH>(rows + (top / 64 + i) * PANEL_BYTES, PANEL_BYTES),
                    swizzled_operand<PANEL_PITCH>(rows + GROUP_ROWS * A_PITCH, PANEL_BYTES));
  }
  wgmma_commit();
}
#else
DEVICE void multiply_stage(Sums& sums, const char* stage, int top, int left) {
  const int lane = lane_index();
  const int a_lane = (lane / 16 * 8 + lane % 8) * A_PITCH + lane / 8 % 2 * 16;
  const int b_lane = lane % 16 * B_PITCH + lane / 16 * 16;
#pragma unroll
  for (int k = 0; k < GROUP_ROWS; k += STEP_VALUES) {
    const char* a_rows = stage + k * A_PITCH + top * sizeof(Stored);
    const char* b_rows = stage + GROUP_ROWS * A_PITCH + k * B_PITCH + left * sizeof(Stored);
    const auto word = [&](const char* rows, int pitch, int later, int column) {
      return reinterpret_cast<const u32*>(rows + (lane % 4 + 4 * later) * pitch)[column + lane / 4];
    };
    u32 a[WARP_M / 16][4], b[WARP_N / 8][2];
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) {
      if (sizeof(Stored) == 2) load_transposed(a[i], shared_address(a_rows) + a_lane + 32 * i);
#pragma unroll
      for (int w = 0; w < 4 && sizeof(Stored) == 4; ++w) a[i][w] = word(a_rows, A_PITCH, w / 2, 16 * i + w % 2 * 8);
    }
#pragma unroll
    for (int j = 0; j < WARP_N / 8; j += 2) {
      u32 pair[4];
      if (sizeof(Stored) == 2) load_transposed(pair, shared_address(b_rows) + b_lane + 16 * j);
#pragma unroll
      for (int w = 0; w < 4; ++w)
        b[j + w / 2][w % 2] = sizeof(Stored) == 2 ? pair[w] : word(b_rows, B_PITCH, w % 2, 8 * (j + w / 2));
    }
    multiply(sums, a, b);
  }
}
#endif

extern "C" __global__ __launch_bounds__(THREADS) void weight_gradient(const __grid_constant__ WeightGradient job) {
  extern __shared__ __align__(1024) char shared_bytes[];
  const int tiles = job.data_tiles * job.grad_tiles, offset = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const int first_m = tile / job.grad_tiles * TILE_M, first_n = tile % job.grad_tiles * TILE_N;
  const int top = team_top(), left = team_left();

  Fetcher fetcher = {job, shared_address(shared_bytes), offset, first_m, first_n};
  fetcher.find_group();
  Sums sums = {};
  run_steps(sums, fetcher, [&](int slot) { multiply_stage(sums, shared_bytes + slot * STAGE_BYTES, top, left); });

  float* slab = job.slabs + (i64(blockIdx.y) * (gridDim.x / tiles) + offset) * job.data_channels * job.grad_channels;
#pragma unroll
  for (int i = 0; i < WARP_M / 8; ++i)
#pragma unroll
    for (int j = 0; j < WARP_N / 4; ++j) {
      const int m = first_m + top + row_in_team(i);
      const int n = first_n + left + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      if (m < job.data_channels && n < job.grad_channels)
        slab[i64(m) * job.grad_channels + n] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
}

// The implicit GEMM: out[n] = bias + the sum over offsets v of data[table[n, v]] weights[v].
// A block owns TILE_M places of the ordered table and TILE_N columns, and gathers rows as it loads them.
// It skips the offsets that all its rows lack. With several splits, each takes a share of its steps.
//
// Constants: those of teams.cuh, and ROW_BYTES (of a row in one stage).
#define TRANSPOSED 0
#include "octree/teams.cuh"

constexpr int VECTORS = ROW_BYTES / 16, PASS_ROWS = THREADS / VECTORS;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * ROW_BYTES;
constexpr int RUN = 8;  // neighbouring columns that a thread ends with
static_assert(PADDED_TO % TILE_M == 0 && TILE_M % PASS_ROWS == 0 && PASS_ROWS % 8 == 0);
static_assert(TILE_M % GROUP_ROWS == 0 && WARP_N % (4 * RUN) == 0 && (VECTORS == 4 || VECTORS == 8));

struct Convolution {
  Ordered table;
  Features data;
  const char* weights;  // [offset][padded column][row_steps * ROW_BYTES], padded with zeros
  const float* bias;    // for each padded column, or null
  void* out;            // [row][column] of Stored; or with several splits, [split][row][column] of float
  i64 rows, columns;
  int column_tiles, row_steps;
};

// Eight rows' vectors of one number fall in different banks. This is also wgmma's swizzle.
DEVICE u32 in_stage(int row, int vector) { return row * ROW_BYTES + 16 * (vector ^ row / (8 / VECTORS) % VECTORS); }

// Deals columns to the MMA so that each thread gets a run of them.
DEVICE int column_in_slot(int slot) { return slot / 32 * 32 + slot % 8 / 2 * RUN + slot / 8 % 4 * 2 + slot % 2; }

// A place among the steps: offset by offset, and along the rows within each.
struct Cursor {
  u32 offsets_left;
  int step;

  DEVICE int offset() const { return __ffs(offsets_left) - 1; }

  // Returns whether it has moved to another offset.
  DEVICE bool advance(int row_steps) {
    if (++step < row_steps) return false;
    step = 0, offsets_left &= offsets_left - 1;
    return true;
  }
};

struct Fetcher {
  const Convolution& job;
  u32 stages;
  i64 first_place;
  int first_column, steps_left;
  Cursor cursor;
  int rows[TILE_M / PASS_ROWS];  // They are loaded a step before they are needed.

  DEVICE void find_rows() {
    if (steps_left <= 0) return;
    const int* entries = job.table.entries + cursor.offset() * job.table.places + first_place + threadIdx.x / VECTORS;
#pragma unroll
    for (int pass = 0; pass < TILE_M / PASS_ROWS; ++pass) rows[pass] = entries[pass * PASS_ROWS];
  }

  // Groups are committed even past the last step, so that the count of pending ones stays regular.
  DEVICE bool fetch(int slot) {
    const bool fetches = steps_left > 0;
    if (fetches) {
      const int top = threadIdx.x / VECTORS, byte = cursor.step * ROW_BYTES + threadIdx.x % VECTORS * 16;
      const u32 mine = stages + slot * STAGE_BYTES + in_stage(top, threadIdx.x % VECTORS);
      const i64 pitch = i64(job.row_steps) * ROW_BYTES;
      const char* weights = job.weights + (i64(cursor.offset()) * job.column_tiles * TILE_N + first_column) * pitch;
#pragma unroll
      for (int pass = 0; pass < TILE_M / PASS_ROWS; ++pass)
        job.data.fetch(mine + pass * PASS_ROWS * ROW_BYTES, rows[pass], byte);
#pragma unroll
      for (int first = 0; first < TILE_N; first += PASS_ROWS)
        if (TILE_N % PASS_ROWS == 0 || first + top < TILE_N)
          copy_async_16(mine + (TILE_M + first) * ROW_BYTES, weights + column_in_slot(first + top) * pitch + byte);
      --steps_left;
      if (cursor.advance(job.row_steps)) find_rows();
    }
    commit_copies();
    return fetches;
  }
};

#if BY_WARPGROUPS
DEVICE void multiply_stage(Sums& sums, u32 stage, int top, int) {
  wgmma_fence();
#pragma unroll
  for (int byte = 0; byte < ROW_BYTES; byte += STEP_BYTES)
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
      start_product(sums[i], swizzled_operand<ROW_BYTES>(stage + (top + 64 * i) * ROW_BYTES + byte),
                    swizzled_operand<ROW_BYTES>(stage + TILE_M * ROW_BYTES + byte));
  wgmma_commit();
}
#else
DEVICE void multiply_stage(Sums& sums, u32 stage, int top, int left) {
  const int lane = lane_index();
#pragma unroll
  for (int vector = 0; vector < VECTORS; vector += 2) {
    u32 a[WARP_M / 16][4], b[WARP_N / 8][2];
    const u32 a_address = stage + in_stage(top + lane % 16, vector + lane / 16);
    const u32 b_address = stage + in_stage(TILE_M + left + lane / 16 * 8 + lane % 8, vector + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) load_matrices(a[i], a_address + 16 * i * ROW_BYTES);
#pragma unroll
    for (int j = 0; j < WARP_N / 8; j += 2) {
      u32 pair[4];
      load_matrices(pair, b_address + 8 * j * ROW_BYTES);
      b[j][0] = pair[0], b[j][1] = pair[1], b[j + 1][0] = pair[2], b[j + 1][1] = pair[3];
    }
    multiply(sums, a, b);
  }
}
#endif

template <class T>
DEVICE void store_run(T* row, i64 column, i64 columns, const Pack<T, RUN>& values) {
  if (columns % RUN == 0) {
    if (column < columns) *reinterpret_cast<Pack<T, RUN>*>(row + column) = values;
    return;
  }
#pragma unroll
  for (int k = 0; k < RUN; ++k)
    if (column + k < columns) row[column + k] = values.at[k];
}

DEVICE void store(const Sums& sums, const Convolution& job, i64 first_place, int first_column) {
#pragma unroll
  for (int group = 0; group < WARP_N / 32; ++group) {
    const int column = first_column + 32 * group + lane_index() % 4 * RUN;
    Pack<float, RUN> bias = {};
    if (job.bias && blockIdx.y == 0) bias = *reinterpret_cast<const Pack<float, RUN>*>(job.bias + column);
#pragma unroll
    for (int i = 0; i < WARP_M / 8; ++i) {
      const i64 row = job.table.rows[first_place + row_in_team(i)];
      if (row < 0) continue;
      Pack<float, RUN> wide;
      Pack<Stored, RUN> narrow;
#pragma unroll
      for (int k = 0; k < RUN; ++k)
        narrow.at[k] = stored(wide.at[k] = sums[i / 2][4 * group + k / 2][i % 2 * 2 + k % 2] + bias.at[k]);
      const i64 start = (blockIdx.y * job.rows + row) * job.columns;
      if (gridDim.y > 1) store_run(static_cast<float*>(job.out) + start, column, job.columns, wide);
      else store_run(static_cast<Stored*>(job.out) + start, column, job.columns, narrow);
    }
  }
}

DEVICE u32 present_in_tile(const Ordered& table, i64 first_place) {
  u32 present = 0;
  for (int group = 0; group < TILE_M / GROUP_ROWS; ++group) present |= table.present[first_place / GROUP_ROWS + group];
  return present;
}

extern "C" __global__ __launch_bounds__(THREADS) void convolve(const __grid_constant__ Convolution job) {
  extern __shared__ __align__(1024) char shared_bytes[];
  const u32 stages = shared_address(shared_bytes);
  // The table's first places have the fewest offsets, so they are left for the last blocks.
  const i64 first_place = i64((gridDim.x - 1 - blockIdx.x) / job.column_tiles) * TILE_M;
  const int first_column = blockIdx.x % job.column_tiles * TILE_N, top = team_top(), left = team_left();
  const u32 of_tile = present_in_tile(job.table, first_place);

  const i64 all_steps = __popc(of_tile) * job.row_steps;
  const int first = ceil_div<i64>(all_steps * blockIdx.y, gridDim.y);
  const int steps = ceil_div<i64>(all_steps * (blockIdx.y + 1), gridDim.y) - first;
  Cursor cursor = {of_tile, first % job.row_steps};
  for (int done = first / job.row_steps; done; --done) cursor.offsets_left &= cursor.offsets_left - 1;

  Fetcher fetcher = {job, stages, first_place, first_column, steps, cursor};
  fetcher.find_rows();
  Sums sums = {};
  run_steps(sums, fetcher, [&](int slot) { multiply_stage(sums, stages + slot * STAGE_BYTES, top, left); });
  store(sums, job, first_place + top, first_column + left);
}

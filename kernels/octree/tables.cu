// Neighbour tables, and the forms of them that the convolution reads. An entry is a row, or -1.
#include "octree/flat.cuh"
#include "octree/ordered.cuh"

constexpr int CUBE = 27;

struct Table {
  int* entries;
  i64 rows, offsets;
};

struct Descending {
  Table table;
  const int* parent_table;
  const int* parent_children;
  const int* parent_rows;
};

// A node's neighbours are children of its parent's.
extern "C" __global__ __launch_bounds__(THREADS) void descend(const __grid_constant__ Descending job) {
  const i64 entry = thread_index(), row = entry / CUBE;
  if (row >= job.table.rows) return;
  const int offset = entry - row * CUBE;
  int parent_offset = 0, sibling = 0;
#pragma unroll
  for (int bit = 2, weight = 9; bit >= 0; --bit, weight /= 3) {
    const int place = (row >> bit & 1) + offset / weight % 3 + 1;  // among the six cells of three parents
    parent_offset += place / 2 * weight, sibling |= place % 2 << bit;
  }
  const int parent = job.parent_table[i64(job.parent_rows[row / 8]) * CUBE + parent_offset];
  const int rank = parent < 0 ? -1 : job.parent_children[parent];
  job.table.entries[entry] = rank < 0 ? -1 : 8 * rank + sibling;
}

struct Selecting {
  Table table;
  const void* whole;
  const int* children;  // or null. Entries become their ranks; and at a step of 1, so do the rows.
  i64 whole_rows;
  int is_wide, step, columns[CUBE];  // `whole` holds i64, or int
};

// Another library's tree may be inconsistent, so nothing in it can lead outside the arrays.
extern "C" __global__ __launch_bounds__(THREADS) void select_entries(const __grid_constant__ Selecting job) {
  const i64 taken = thread_index() / job.table.offsets, whole_row = taken * job.step;
  const int offset = thread_index() - taken * job.table.offsets;
  if (whole_row >= job.whole_rows) return;
  const i64 row = job.children && job.step == 1 ? job.children[whole_row] : taken;
  if (row < 0 || row >= job.table.rows) return;
  const i64 place = whole_row * CUBE + job.columns[offset];
  const i64 found = job.is_wide ? static_cast<const i64*>(job.whole)[place] : static_cast<const int*>(job.whole)[place];
  const bool exists = found >= 0 && found < job.whole_rows;
  job.table.entries[row * job.table.offsets + offset] = !exists ? -1 : job.children ? job.children[found] : found;
}

struct Inverting {
  Table table, inverse;  // the latter all -1 at first
  int* repeats;          // set if two rows have the same neighbour at the same offset; or null
};

extern "C" __global__ __launch_bounds__(THREADS) void invert(const __grid_constant__ Inverting job) {
  const i64 entry = thread_index(), offsets = job.table.offsets, row = entry / offsets;
  if (row >= job.table.rows) return;
  const i64 neighbour = job.table.entries[entry];
  if (neighbour < 0 || neighbour >= job.inverse.rows) return;
  const int earlier = atomicExch(job.inverse.entries + neighbour * offsets + (entry - row * offsets), int(row));
  if (earlier >= 0 && job.repeats) *job.repeats = 1;
}

struct Ordering {
  Table table;
  Ordered ordered;
  u32* keys;
  i64* sorted_rows;
};

// In the order of a Gray code, rows that are near each other lack nearly the same offsets. `present` has a bit for
// each offset. The key's highest bit comes from the first.
DEVICE u32 key_of(u32 present) {
  u32 key = __brev(present);
#pragma unroll
  for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
  return key;
}

// A warp reads WARP rows, one at a time, and each lane gets the key of one. Rows past the end have the greatest.
DEVICE u32 lanes_key(const Table& table, i64 first_row) {
  u32 mine = 0;
#pragma unroll
  for (int lane = 0; lane < WARP; ++lane) {
    const bool exists = first_row + lane < table.rows && lane_index() < table.offsets;
    const int entry = exists ? table.entries[(first_row + lane) * table.offsets + lane_index()] : -1;
    const u32 present = __ballot_sync(ALL_LANES, entry >= 0);
    if (lane == lane_index()) mine = present;
  }
  return first_row + lane_index() < table.rows ? key_of(mine) : ~0u;
}

extern "C" __global__ __launch_bounds__(THREADS) void key_rows(const __grid_constant__ Ordering job) {
  const u32 key = lanes_key(job.table, thread_index() - lane_index());
  if (thread_index() < job.table.rows) job.keys[thread_index()] = key;
}

constexpr int RUN_ROWS = 8192, RUN_THREADS = 1024;

// A block sorts one run of rows by itself, with a bitonic network. A row's number takes the place of its key's
// lowest bits, which seldom matter among so few.
extern "C" __global__ __launch_bounds__(RUN_THREADS, 1) void sort_runs(const __grid_constant__ Ordering job) {
  __shared__ u32 keyed[RUN_ROWS];
  const i64 first_row = blockIdx.x * i64(RUN_ROWS);
  const int rows = min(i64(RUN_ROWS), job.table.rows - first_row), padded = 1 << 32 - __clz(max(rows, WARP) - 1);
  for (int row = threadIdx.x; row < padded; row += RUN_THREADS)
    keyed[row] = lanes_key(job.table, first_row + row - lane_index()) / RUN_ROWS * RUN_ROWS + row;
  for (int length = 2; length <= padded; length *= 2)
    for (int distance = length / 2; distance; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < padded / 2; pair += RUN_THREADS) {
        const int low = 2 * pair - (pair & distance - 1), high = low + distance;
        const u32 first = keyed[low], second = keyed[high];
        if (first > second == !(low & length)) keyed[low] = second, keyed[high] = first;
      }
    }
  __syncthreads();
  for (int place = threadIdx.x; place < rows; place += RUN_THREADS)
    job.sorted_rows[first_row + place] = first_row + keyed[place] % RUN_ROWS;
}

// A warp takes a group of rows.
extern "C" __global__ __launch_bounds__(THREADS) void arrange(const __grid_constant__ Ordering job) {
  static_assert(GROUP_ROWS == WARP && PADDED_TO == THREADS);
  const i64 place = thread_index(), row = place < job.table.rows ? job.sorted_rows[place] : -1;
  u32 present = 0;
  for (int offset = 0; offset < job.table.offsets; ++offset) {
    const int entry = row < 0 ? -1 : job.table.entries[row * job.table.offsets + offset];
    job.ordered.entries[offset * job.ordered.places + place] = entry;
    present |= u32(__any_sync(ALL_LANES, entry >= 0) != 0) << offset;
  }
  job.ordered.rows[place] = row;
  if (lane_index() == 0) job.ordered.present[place / GROUP_ROWS] = present;
}

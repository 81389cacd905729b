// Sorts rows into a list for each cell, by counting. The members are a cell's points, or the queries that are to sweep it.
#include "common/running.cuh"
#include "common/status.cuh"
#include "neighbors/cells.cuh"

constexpr int THREADS = 256;

// Zeros to begin with.
struct ListTotals {
  u64 members, pairs;  // The pairs are those of each member with its cell's points.
  u64 tiles;           // that a sweep of all the lists takes
  u32 places, most_panels;  // with the padding; and of any cell that has members
  u32 unlimited;            // queries that have a home and yet no limit
};

struct CellLists {
  u32* sizes;    // zeros to begin with
  u32* surplus;  // for points: late copies of a row, which follow the others. Likewise.
  u32* firsts;   // of each cell's places, and then the end
  u32* members;  // by place
  ListTotals* totals;
  u32 cells, run;  // A list is padded to whole runs.

  DEVICE u32 size(u32 cell, bool with_surplus = true) const { return sizes[cell] + (with_surplus ? surplus[cell] : 0); }
};

struct alignas(8) Entry {
  static constexpr u32 IS_SURPLUS = 1u << 31;
  u32 cell, position;
};

struct Listing {
  const Status* status;
  CellLists lists, points;
  CellBounds bounds;  // for points, else nulls
  ScoreErrorBounds errors;
  const NearCentres* near;
  const u32 *visible, *copy_numbers;  // for points; either may be null
  Entry* entries;                     // [row][probe]. `place_entries` leaves its place in each one's position.
  const u32* kept;
  PanelRange* ranges;
  u32 first_row, rows, probes, panels;
  u32 most_copies;     // before the surplus
  u32 sweeps_surplus;  // of the points
  u32 lists_every_row;  // One that is too far out then joins the first cell.
};

DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// For values of zero or more, whose bits are in their order.
DEVICE void raise_bound(float& bound, float value) {
  if (value > bound) atomicMax(reinterpret_cast<u32*>(&bound), __float_as_uint(value));
}

// Each row joins its nearest few cells. A point joins one, and widens its bounds. A row that is too far out has none.
extern "C" __global__ __launch_bounds__(THREADS) void join_cells(const __grid_constant__ Listing job) {
  const u32 row = thread_index(), position = job.first_row + row;
  if (job.status->refused || row >= job.rows) return;
  NearCentres near = job.near[row];
  const bool is_surplus = job.copy_numbers && job.copy_numbers[job.visible ? job.visible[position] : position] >= job.most_copies;
#pragma unroll 1
  for (u32 probe = 0; probe < job.probes; ++probe) {
    const CentreKey key = near.pop();
    Entry& entry = job.entries[i64(position) * job.probes + probe];
    entry = {NOBODY, NOBODY};
    if (!key.exists() && !job.lists_every_row) continue;
    const u32 cell = key.exists() ? key.cell() : 0;
    entry = {cell | (is_surplus ? Entry::IS_SURPLUS : 0), atomicAdd((is_surplus ? job.lists.surplus : job.lists.sizes) + cell, 1)};
    if (!job.bounds.radii) continue;
    const CentreErrors errors(job.errors.queries[row].norm, job.errors);
    raise_bound(job.bounds.radii[cell], errors.above(key.square()));
    raise_bound(job.bounds.slacks[cell], add_up(errors.above(key.square()), -errors.below(key.square())));
  }
}

// One block gives each list its places.
extern "C" __global__ __launch_bounds__(WARP * WARP) void lay_out_lists(const __grid_constant__ Listing job) {
  const CellLists& lists = job.lists;
  Running<u32> places;
  Running<u32, true> most_panels;
  Running<u64> members, pairs, tiles;
  for (u32 first = 0; first <= lists.cells; first += blockDim.x) {
    const u32 cell = first + threadIdx.x, size = cell < lists.cells ? lists.size(cell) : 0;
    const u32 padded = ceil_div(size, lists.run) * lists.run, before = places.before(padded);
    const u32 points = size ? job.points.size(cell, job.sweeps_surplus) : 0, panels = ceil_div(points, u32(TILE));
    members.before(size), pairs.before(u64(size) * points), tiles.before(u64(padded / TILE) * panels), most_panels.before(panels);
    if (cell <= lists.cells) lists.firsts[cell] = before;
    if (!job.bounds.radii || cell >= lists.cells) continue;
    job.bounds.radii[cell] = __fsqrt_ru(job.bounds.radii[cell]);
    if (!size) job.bounds.slacks[cell] = -infinity<float>();
  }
  if (threadIdx.x == 0)
    *lists.totals = {members.so_far, pairs.so_far, tiles.so_far, places.so_far, most_panels.so_far, lists.totals->unlimited};
}

// A thread says what one panel of the lists holds, and which points it meets. The host may allow for too many.
extern "C" __global__ __launch_bounds__(THREADS) void describe_panels(const __grid_constant__ Listing job) {
  const CellLists& lists = job.lists;
  const u32 panel = thread_index(), place = panel * TILE;
  if (panel >= job.panels) return;
  u32 cell = 0;
  for (u32 step = MOST_CELLS; step; step /= 2)
    if (cell + step <= lists.cells && lists.firsts[cell + step] <= place) cell += step;
  job.ranges[panel] = {place};
  if (cell == lists.cells) return;
  const u32 end = lists.firsts[cell] + lists.size(cell);
  job.ranges[panel] = {place, min(end - min(end, place), u32(TILE)), job.points.firsts[cell] / TILE,
                       ceil_div(job.points.size(cell, job.sweeps_surplus), u32(TILE)), cell};
}

extern "C" __global__ __launch_bounds__(THREADS) void place_entries(const __grid_constant__ Listing job) {
  const u32 row = thread_index() / job.probes;
  if (job.status->refused || row >= job.rows) return;
  Entry& entry = job.entries[thread_index()];
  if (entry.cell == NOBODY) return;
  const u32 cell = entry.cell & ~Entry::IS_SURPLUS;
  entry.position += job.lists.firsts[cell] + (entry.cell == cell ? 0 : job.lists.sizes[cell]);
  job.lists.members[entry.position] = job.visible ? job.visible[row] : row;
}

// Counts the queries that keep each cell; and once there are `members`, lists them, with `entries` as zeroed cursors.
// A warp takes one bundle of cells for some queries, and a lane counts for one of those cells.
extern "C" __global__ __launch_bounds__(THREADS) void list_keepers(const __grid_constant__ Listing job) {
  constexpr int TURNS = 8;
  const u32 warp = thread_index() / WARP, bundles = QUAD * ceil_div(job.lists.cells, u32(TILE));
  const u32 bundle = warp % bundles, first = warp / bundles * (TURNS * WARP) + lane_index();
  if (job.status->refused) return;
  u32 words[TURNS], count = 0;
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn)
    words[turn] = first + turn * WARP < job.rows ? job.kept[i64(bundle) * job.rows + first + turn * WARP] : 0;
  const auto for_each_cell = [&](auto visit) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn)
      for (u32 bits = __reduce_or_sync(ALL_LANES, words[turn]); bits; bits &= bits - 1) {
        const int bit = __ffs(bits) - 1;
        const u32 lanes = __ballot_sync(ALL_LANES, words[turn] >> bit & 1);
        visit(turn, bit, lanes);
        if (lane_index() == bit) count += __popc(lanes);
      }
  };
  for_each_cell([](int, int, u32) {});
  const u32 cell = place_in_bundle(bundle, lane_index());
  if (!job.lists.members) {
    if (count) atomicAdd(job.lists.sizes + cell, count);
    return;
  }
  count = count ? job.lists.firsts[cell] + atomicAdd(&job.entries[cell].position, count) : 0;
  for_each_cell([&](int turn, int bit, u32 lanes) {
    const u32 place = __shfl_sync(ALL_LANES, count, bit) + lanes_before(lanes);
    if (lanes >> lane_index() & 1) job.lists.members[place] = first + turn * WARP;
  });
}

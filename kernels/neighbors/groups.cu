// Writes the table of groups for a stack, a ragged batch or a mask. It runs on the GPU, since the offsets may be there.
// One block goes through the clouds, a thread to each, and carries the running totals from round to round.
#include "common/running.cuh"
#include "neighbors/groups.cuh"

// One side's clouds.
struct Clouds {
  const i64* offsets;  // null for a stack, whose clouds are of one size
  i64 rows;
  const u32 *visible, *visible_count;  // as in `Masking`; null with no mask

  // The number of visible rows before this one.
  DEVICE u32 position_of(u32 row) const {
    if (!visible) return row;
    u32 before = 0;
    for (u32 step = 1u << 30; step; step /= 2)
      if (before + step <= *visible_count && visible[before + step - 1] < row) before += step;
    return before;
  }
};

struct Grouping {
  Clouds queries, points;
  Group* table;
  const u32* pending;  // each group's queries for the scan; null if that takes them all
  u32 count;
  u32 first_query, end_query;      // The table is for this batch of the queries, and counts from its start.
  u32 least_queries, least_points;  // of a group that gets a frame
  u32 most_parts, least_part_tiles;
};

struct RowRange {
  u32 begin, end;
};

// Whatever unchecked offsets hold, the ranges follow one another from the first row to the last.
DEVICE RowRange rows_of(const Clouds& clouds, u32 number, u32 count, Running<u32, true>& ends) {
  i64 end = clouds.rows;
  if (number + 1 < count) end = clouds.offsets ? clouds.offsets[number + 1] : (number + 1) * (clouds.rows / count);
  const u32 inside = min(max(end, i64(0)), clouds.rows), begin = ends.before(inside);
  return {clouds.position_of(begin), clouds.position_of(max(begin, inside))};
}

// Writes each group's rows and panels. Returns the scan's work: its tiles times its runs of queries.
DEVICE u64 lay_out(const Grouping& job) {
  Running<u32, true> query_ends, point_ends;
  Running<u32> frames, slots, panels;
  Running<u64> work;
  for (u32 first = 0; first <= job.count; first += blockDim.x) {
    Group group = {first + threadIdx.x};
    const RowRange queries = rows_of(job.queries, group.number, job.count, query_ends);
    const RowRange points = rows_of(job.points, group.number, job.count, point_ends);
    const auto in_batch = [&](u32 query) { return min(max(query, job.first_query), job.end_query) - job.first_query; };
    group.first_query = in_batch(queries.begin), group.queries = in_batch(queries.end) - group.first_query;
    group.first_point = points.begin, group.points = points.end - points.begin;
    // This does not depend on the batch, so all batches agree on the points' frames and panels.
    group.has_frame = queries.end - queries.begin >= job.least_queries && group.points >= job.least_points;
    const u32 tiles = ceil_div(group.points, u32(TILE));
    group.frame = frames.before(group.has_frame);
    group.first_slot = slots.before(group.has_frame ? SLOT_RUN * ceil_div(group.queries, SLOT_RUN) : 0);
    group.first_panel = panels.before(group.has_frame ? tiles : 0);
    group.order = StridePermutation::of(group.has_frame && !job.pending ? group.points : 0);
    group.tile_order = StridePermutation::of(tiles);
    group.pending = job.pending && group.number < job.count ? job.pending[group.number] : group.queries;
    work.before(u64(tiles) * ceil_div(group.pending, SCAN_QUERIES));
    if (group.number <= job.count) job.table[group.number] = group;
  }
  return work.so_far;
}

// Cuts up the points of any group whose items would be too large a share of the work to fill the card.
DEVICE void plan_scan(const Grouping& job, u64 work) {
  Running<u32> items, lists;
  for (u32 first = 0; first <= job.count; first += blockDim.x) {
    const u32 number = first + threadIdx.x;
    u32 pending = 0, parts = 1;
    if (number < job.count && (pending = job.table[number].pending)) {
      const u64 tiles = job.table[number].tile_order.count;
      parts = max(u64(1), min(job.most_parts * tiles / max(work, u64(1)), tiles / job.least_part_tiles));
    }
    const u32 first_item = items.before(parts * ceil_div(pending, SCAN_QUERIES));
    const u32 first_list = lists.before(parts > 1 ? parts * pending : 0);
    if (number > job.count) continue;
    Group& group = job.table[number];
    group.parts = parts, group.first_item = first_item, group.first_list = first_list;
  }
}

extern "C" __global__ __launch_bounds__(WARP * WARP) void plan_groups(const __grid_constant__ Grouping job) {
  plan_scan(job, lay_out(job));
}

// Lists the rows that a mask leaves, in order. Each block takes one run of the rows, first to count and then to list.
struct Masking {
  const bool* mask;
  u32* visible;
  u32* counts;  // of each block, and then of all
  u32 rows, block_rows;
};

// Calls visit(row, visible rows before it) for the block's visible rows, and returns how many there are up to its end.
template <class Visitor>
DEVICE u32 for_each_visible(const Masking& job, Running<u32> visible, Visitor visit) {
  const u32 begin = blockIdx.x * job.block_rows, end = min(begin + job.block_rows, job.rows);
  for (u32 first = begin; first < end; first += blockDim.x) {
    const u32 row = first + threadIdx.x;
    const bool is_visible = row < end && job.mask[row];
    const u32 before = visible.before(is_visible);
    if (is_visible) visit(row, before);
  }
  return visible.so_far;
}

extern "C" __global__ __launch_bounds__(WARP * WARP) void count_visible(const __grid_constant__ Masking job) {
  const u32 count = for_each_visible(job, {}, [](u32, u32) {});
  if (threadIdx.x == 0) job.counts[blockIdx.x] = count;
}

// There are no more blocks than threads in one.
extern "C" __global__ __launch_bounds__(WARP * WARP) void list_visible(const __grid_constant__ Masking job) {
  Running<u32> earlier;
  earlier.before(threadIdx.x < blockIdx.x ? job.counts[threadIdx.x] : 0);
  const u32 count = for_each_visible(job, earlier, [&](u32 row, u32 before) { job.visible[before] = row; });
  if (threadIdx.x == 0 && blockIdx.x + 1 == gridDim.x) job.counts[gridDim.x] = count;
}

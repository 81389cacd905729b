// Writes the table of groups for a stack or a ragged batch. It runs on the GPU, since the offsets may be there.
// One block goes through the clouds, a thread to each, and carries the running totals from round to round.
#include "neighbors/groups.cuh"

// One side's clouds.
struct Clouds {
  const i64* offsets;  // null for a stack, whose clouds are of one size
  i64 rows;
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

// A running total or maximum over the block's threads, which goes on from one call to the next.
template <class T, bool IS_MAXIMUM = false>
struct Running {
  T so_far = 0;

  static DEVICE T joined(T a, T b) { return IS_MAXIMUM ? max(a, b) : a + b; }

  static DEVICE T up_to_this_lane(T value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
      if (lane_index() >= distance) value = joined(value, earlier);
    }
    return value;
  }

  // Takes in every thread's value, and returns the result for all that come before this thread's.
  DEVICE T before(T value) {
    __shared__ T of_warps[WARP];
    const int warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const T in_warp = up_to_this_lane(value), previous = __shfl_up_sync(ALL_LANES, in_warp, 1);
    __syncthreads();  // The last call's values have been read.
    if (lane_index() == WARP - 1) of_warps[warp] = in_warp;
    __syncthreads();
    const T by_warp = up_to_this_lane(lane_index() < warps ? of_warps[lane_index()] : 0);
    const T earlier_warps = __shfl_sync(ALL_LANES, by_warp, max(warp - 1, 0));
    const T result = joined(so_far, joined(warp ? earlier_warps : 0, lane_index() ? previous : 0));
    so_far = joined(so_far, __shfl_sync(ALL_LANES, by_warp, WARP - 1));
    return result;
  }
};

struct RowRange {
  u32 begin, end;
};

// Whatever unchecked offsets hold, the ranges follow one another from the first row to the last.
DEVICE RowRange rows_of(const Clouds& clouds, u32 number, u32 count, Running<u32, true>& ends) {
  i64 end = clouds.rows;
  if (number + 1 < count) end = clouds.offsets ? clouds.offsets[number + 1] : (number + 1) * (clouds.rows / count);
  const u32 inside = min(max(end, i64(0)), clouds.rows), begin = ends.before(inside);
  return {begin, max(begin, inside)};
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

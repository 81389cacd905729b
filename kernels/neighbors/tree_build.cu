// Builds the tree. Each round cuts every part of the points into up to 64 smaller ones, by splits that a sample
// chooses. Once the parts fit in shared memory, a block cuts each into leaves. Splits are at medians, so neither
// outliers nor heavy tails spoil them.
//
// The first parts are the clouds. A part's children are numbered from begin / PART_POINTS plus its own number, which
// needs no running total, and leaves a few numbers unused.
#include "neighbors/halving.cuh"

constexpr int THREADS = 256, ROUTED_POINTS = 4 * THREADS;
constexpr u32 NO_PART = ~0u;

// A range of the members. An unused one is all zeros.
struct Part {
  u32 begin, end, frame;

  DEVICE u32 children() const { return min(ceil_div(end - begin, PART_POINTS), MOST_CHILDREN); }
  DEVICE u32 first_child(u32 number) const { return begin / PART_POINTS + number; }
};

struct alignas(8) Member {
  u32 id, part;  // The points of a cloud with no frame are in no part.
};

struct alignas(8) Destination {
  u32 part, place;
};

struct Building {
  Rows<Stored> rows;  // With a mask, `count` bounds the visible ones.
  Groups groups;
  Tree tree;
  Part *parts, *children;  // of this round and the next; zeros to begin with
  u32* sizes;              // of the children; likewise
  Split* splits;           // by the first child to the right of each
  Member *members, *next_members;
  Destination* destinations;
  u32 count;                         // of the parts
  u32 first_node, first_child_node;  // Parts become nodes, numbered from these.
};

DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u32 warp_index() { return blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP; }

// A warp owns a feature of a frame.
extern "C" __global__ __launch_bounds__(THREADS) void find_origins(const __grid_constant__ Building job) {
  if (warp_index() / FEATURES >= job.count) return;
  const Group group = job.groups.of_frame(warp_index() / FEATURES);
  if (!group.has_frame) return;
  const Real origin = centre_among(job.groups.rows_around(group, job.rows), FEATURES, warp_index() % FEATURES);
  if (lane_index() == 0) job.tree.origins[warp_index()] = origin;
}

extern "C" __global__ __launch_bounds__(THREADS) void start_parts(const __grid_constant__ Building job) {
  const u32 point = thread_index();
  if (point >= job.rows.count) return;
  const Group group = job.groups.of_point(point);
  job.members[point] = group.has_frame ? Member{job.groups.point(point), group.frame} : Member{0, NO_PART};
  if (group.has_frame && point == group.first_point) job.parts[group.frame] = {point, point + group.points, group.frame};
}

// A block owns a part. Its sample has one point from each of so many equal ranges, at a scattered place.
extern "C" __global__ __launch_bounds__(HALVING_THREADS, HALVING_BLOCKS) void choose_splits(const __grid_constant__ Building job) {
  __shared__ Halving halving;
  const Part part = job.parts[blockIdx.x];
  if (part.children() < 2) return;
  const u32 size = part.end - part.begin, sample = min(size, min(u32(BLOCK_POINTS), 64 * part.children()));
  for (u32 i = threadIdx.x; i < sample; i += HALVING_THREADS) {
    const u32 scatter = __umulhi((i + 1) * 0x9E3779B9u, size / sample);
    halving.ids[0][i] = job.members[part.begin + u64(i) * size / sample + scatter].id;
  }
  halving.order({job.rows, job.tree, part.frame}, sample, part.children(), [&](u32 child, Split split) {
    if (lane_index() == 0) job.splits[part.first_child(blockIdx.x) + child] = split;
  });
}

// Takes each member down its part's splits, and gives it a place in the child that it reaches. Most of a block's members
// are in one part, whose children it counts in shared memory.
extern "C" __global__ __launch_bounds__(THREADS) void route_members(const __grid_constant__ Building job) {
  constexpr int EACH = ROUTED_POINTS / THREADS;
  __shared__ u32 counts[MOST_CHILDREN];
  const u32 first = blockIdx.x * ROUTED_POINTS, end = min(first + ROUTED_POINTS, u32(job.rows.count));
  const u32 usual = job.members[(first + end - 1) / 2].part;
  const u32 first_usual = usual == NO_PART ? 0 : job.parts[usual].first_child(usual);
  if (threadIdx.x < MOST_CHILDREN) counts[threadIdx.x] = 0;
  __syncthreads();

  Destination found[EACH];
  bool is_usual[EACH] = {};
#pragma unroll
  for (int j = 0; j < EACH; ++j) {
    const u32 i = first + j * THREADS + threadIdx.x;
    const Member member = i < end ? job.members[i] : Member{0, NO_PART};
    found[j] = {NO_PART};
    if (member.part == NO_PART) continue;
    const Part part = job.parts[member.part];
    const Coordinates cloud = {job.rows, job.tree, part.frame};
    const u32 first_child = part.first_child(member.part);
    Runs runs = {0, part.children()};
    while (runs.end - runs.first > 1) {
      const Split split = job.splits[first_child + runs.middle()];
      runs = runs.half(!split.sends_left(cloud.key(member.id, split.feature), member.id));
    }
    is_usual[j] = member.part == usual, found[j].part = first_child + runs.first;
    found[j].place = is_usual[j] ? atomicAdd(counts + runs.first, 1) : atomicAdd(job.sizes + found[j].part, 1);
  }
  __syncthreads();
  if (threadIdx.x < MOST_CHILDREN && counts[threadIdx.x])
    counts[threadIdx.x] = atomicAdd(job.sizes + first_usual + threadIdx.x, counts[threadIdx.x]);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < EACH; ++j) {
    if (is_usual[j]) found[j].place += counts[found[j].part - first_usual];
    if (first + j * THREADS + threadIdx.x < end) job.destinations[first + j * THREADS + threadIdx.x] = found[j];
  }
}

// A warp owns a part, and lays its children out one after another.
extern "C" __global__ __launch_bounds__(THREADS) void place_children(const __grid_constant__ Building job) {
  if (warp_index() >= job.count) return;
  const Part part = job.parts[warp_index()];
  if (lane_index() == 0)
    job.tree.links[job.first_node + warp_index()] = {job.first_child_node + part.first_child(warp_index()), part.children()};
  for (u32 first = 0, begin = part.begin; first < part.children(); first += WARP) {
    const bool exists = first + lane_index() < part.children();
    const u32 child = part.first_child(warp_index()) + first + lane_index();
    const u32 size = exists ? job.sizes[child] : 0, end = begin + running_sum_over_lanes(size);
    if (exists) job.children[child] = {end - size, end, part.frame};
    begin = __shfl_sync(ALL_LANES, end, WARP - 1);
  }
}

extern "C" __global__ __launch_bounds__(THREADS) void move_members(const __grid_constant__ Building job) {
  const u32 i = thread_index();
  if (i >= job.rows.count) return;
  const auto [part, place] = job.destinations[i];
  job.next_members[part == NO_PART ? i : job.children[part].begin + place] = {job.members[i].id, part};
}

// The box around the lanes' boxes.
DEVICE Box box_over_lanes(Box box, const Rows<Stored>& rows) {
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) {
    box.low.at[k] = least_over_lanes(box.tag ? box.low.at[k] : infinity<float>());
    box.high.at[k] = -least_over_lanes(box.tag ? -box.high.at[k] : infinity<float>());
  }
  const u32 least_id = __reduce_min_sync(ALL_LANES, box.least_id());
  bool agrees = box.is_uniform();
#pragma unroll
  for (int k = 0; k < FEATURES; ++k)
    agrees = agrees && StoredRow(rows, box.least_id()).feature(k) == StoredRow(rows, least_id).feature(k);
  const bool is_uniform = __all_sync(ALL_LANES, agrees || !box.tag);
  box.tag = least_id == NO_ID ? 0 : Box::tag_of(least_id, is_uniform);
  return box;
}

// A block owns a part. One that the rounds have left too large, by bad luck, is taken a piece at a time.
extern "C" __global__ __launch_bounds__(HALVING_THREADS, HALVING_BLOCKS) void make_leaves(const __grid_constant__ Building job) {
  __shared__ Halving halving;
  const Part part = job.parts[blockIdx.x];
  const u32 node = job.first_node + blockIdx.x;
  if (threadIdx.x == 0) job.tree.links[node] = {part.begin / WARP + blockIdx.x, ceil_div(part.end - part.begin, u32(WARP))};
  for (u32 begin = part.begin; begin < part.end; begin += BLOCK_POINTS) {
    const u32 count = min(part.end - begin, u32(BLOCK_POINTS)), leaves = ceil_div(count, u32(WARP));
    __syncthreads();  // The last piece has been written.
    for (u32 i = threadIdx.x; i < count; i += HALVING_THREADS) halving.ids[0][i] = job.members[begin + i].id;
    const u32* ids = halving.order({job.rows, job.tree, part.frame}, count, leaves, [](u32, Split) {});

    for (u32 run = threadIdx.x / WARP; run < leaves; run += HALVING_WARPS) {
      const u32 place = run * count / leaves + lane_index(), leaf = begin / WARP + blockIdx.x + run;
      const u32 id = place < (run + 1) * count / leaves ? ids[place] : NO_ID;
      const Located row = job.tree.located(StoredRow(job.rows, id == NO_ID ? ids[0] : id), part.frame);
      const bool counts = id != NO_ID && row.is_finite;
      LeafPoint point = {row.point, id};
      Box box = {row.point, row.point, id == NO_ID ? 0 : Box::tag_of(id, true)};
#pragma unroll
      for (int k = 0; k < FEATURES; ++k)
        if (!counts) point.point.at[k] = not_a_number(), box.low.at[k] = infinity<float>(), box.high.at[k] = -infinity<float>();
      job.tree.points.store(leaf * WARP + lane_index(), point);
      box = box_over_lanes(box, job.rows);
      if (lane_index() == 0) job.tree.boxes.store(leaf, box), job.tree.links[leaf] = {node, (run + 1) * count / leaves - place};
    }
  }
}

// A warp owns a node. Its last lane carries the box so far.
extern "C" __global__ __launch_bounds__(THREADS) void join_boxes(const __grid_constant__ Building job) {
  if (warp_index() >= job.count) return;
  const Link link = job.tree.links[job.first_node + warp_index()];
  Box joined = {};
  for (u32 first = 0; first < link.count; first += WARP - 1) {
    if (lane_index() < WARP - 1) joined = first + lane_index() < link.count ? job.tree.boxes[link.first + first + lane_index()] : Box{};
    joined = box_over_lanes(joined, job.rows);
  }
  if (lane_index() == 0) job.tree.boxes.store(job.first_node + warp_index(), joined);
}

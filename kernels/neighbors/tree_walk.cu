// The tree's route. A warp walks it for one query, depth first and nearest box first, and its lanes test a node's
// children or a leaf's points. A query that takes too long goes to the scan, which spreads it over the card.
#include "neighbors/goals.cuh"
#include "neighbors/ranks.cuh"
#include "neighbors/tree.cuh"

constexpr int WARPS = 4, MOST_WARP_ITEMS = 8;
constexpr int MOST_SELECTED_RANK = 28;  // up to which float32 sums lower a limit, with no reference
constexpr u32 DRAIN_STEPS = 8;          // what the references of 32 candidates cost, in nodes or leaves
constexpr u32 PASSED = ~0u, NO_HOME = ~0u;

struct Walk {
  Search search;
  Tree tree;
  FallbackQueries fallback;
  u32* claimed;  // items that warps have taken; zero to begin with
  u64* steps;    // For a trial, which writes no result, the total over its queries; else null.
  double growth;
  u32 items, warp_items;
  // Item i is the query i * stride. With 0, the queries are the points, and an item is a place in a leaf: queries that
  // are close then follow one another, and find their nodes in the cache.
  u32 stride;
  u32 budget;  // of steps for a query
};

struct WarpMemory {
  CandidateQueue queue;
  float sums[2 * WARP];  // of the queue's entries
  // For each level above the one in hand, the children's keys. The depth is fixed, so it cannot overflow.
  u32 keys[MOST_LEVELS][WARP];
  // These are seldom read, and would take registers from the walk.
  u32 queries[MOST_WARP_ITEMS], next_claim;
  double margin;
  u64 mark;
};

struct Walker {
  const Walk& job;
  const Goal& goal;
  WarpMemory& memory;
  u32 query, home;  // its own leaf, if it is a point
  u32 first_leaf, last_leaf;
  Point point;
  float limit;
  int waiting = 0;  // in the queue
  u32 steps = 0;
  bool has_list = false, has_new_last = false;

  static DEVICE i64 list() { return blockIdx.x * WARPS + threadIdx.x / WARP; }
  DEVICE SumLimits limits() const { return {job.growth, memory.margin}; }

  // A child's key is its gap, with its lane in the last bits. That rounds the gap down. The way home comes first.
  DEVICE u32 key_of_child(int level, u32 parent) const {
    const u32 child = parent * WARP + lane_index(), shift = LEVEL_BITS * level;
    const Box box = job.tree.box(level, parent, lane_index());
    const u32 gap = child == home >> shift && home != NO_HOME ? 0 : max(__float_as_uint(gap_between(point, box)), u32(WARP));
    return box.tag && child >= first_leaf >> shift && child <= last_leaf >> shift ? gap / WARP * WARP + lane_index() : PASSED;
  }

  // Equal points are all under the limit, and only their ids can rule them out. Whether this lane's child has any that
  // may come before the last in the list.
  DEVICE bool may_win_tie(int level, u32 parent) const {
    const Neighbour last = goal.last(list());
    const Box box = job.tree.box(level, parent, lane_index());
    if (last.square == 0) return job.search.number_of(query, box.least_id()) < last.point;
    if (!box.is_uniform() || !last.exists()) return true;
    Neighbour first = job.search.reference(query, box.least_id());
    first.point = job.search.number_of(query, box.least_id());
    return first < last;
  }

  DEVICE void drain(bool closes) {
    if (lane_index() == 0) memory.queue.length = waiting, memory.queue.has_list = has_list;
    __syncwarp();
    if (memory.queue.drain(job.search, goal, query, list(), nullptr, closes) && !closes)
      limit = fminf(limit, limits().of_square(goal.last(list()).square_above())), has_new_last = true;
    waiting = max(waiting - WARP, 0), has_list = true, steps += DRAIN_STEPS;
  }

  DEVICE void enqueue(bool wanted, u32 id, float sum) {
    const u32 lanes = __ballot_sync(ALL_LANES, wanted);
    if (wanted) memory.queue.entries[waiting + lanes_before(lanes)] = id, memory.sums[waiting + lanes_before(lanes)] = sum;
    waiting += __popc(lanes);
  }

  // Lowers the limit to that of the rank-th sum in the queue, and drops what is above it.
  DEVICE void select(int rank) {
    __syncwarp();
    const int lane = lane_index(), count = waiting;
    const float sums[2] = {memory.sums[lane], memory.sums[WARP + lane]};
    const u32 ids[2] = {memory.queue.entries[lane], memory.queue.entries[WARP + lane]};
    const int at_rank = key_at_rank<2>([&](int i) { return __float_as_int(i < WARP ? sums[0] : sums[1]); }, min(count, 2 * WARP), rank);
    limit = fminf(limit, limits().of_sum(__int_as_float(at_rank)));
    __syncwarp();
    waiting = 0;
#pragma unroll
    for (int h = 0; h < 2; ++h) enqueue(h * WARP + lane < count && sums[h] <= limit, ids[h], sums[h]);
  }

  DEVICE void visit(u32 leaf) {
    const LeafPoint other = job.tree.points.load(leaf, lane_index());
    const float sum = sum_between(point, other.point);
    enqueue(sum <= limit, other.id, sum);
    const int rank = goal.most_kept() + job.search.skips_own();
    if (rank <= MOST_SELECTED_RANK && waiting > min(2 * rank, WARP)) select(rank);
    if (waiting > WARP) drain(false);
  }

  // Returns whether it got through the tree within its budget.
  DEVICE bool walk() {
    const int top = first_leaf == last_leaf ? 0 : (31 - __clz(first_leaf ^ last_leaf)) / LEVEL_BITS;
    int level = top;
    u32 parent = first_leaf >> LEVEL_BITS * top >> LEVEL_BITS, key = key_of_child(level, parent);
    while (true) {
      // A query that is to come first must meet its own point, which it does at once only if it knows its home.
      const bool may_skip_ties = has_new_last && (home != NO_HOME || !job.search.own_is_first);
      if (may_skip_ties && key != PASSED && !may_win_tie(level, parent)) key = PASSED;
      has_new_last = false;
      const u32 nearest = __reduce_min_sync(ALL_LANES, key), child = parent * WARP + nearest % WARP;
      if (nearest > (__float_as_uint(limit) | (WARP - 1))) {
        if (level == top) return true;
        key = memory.keys[++level][lane_index()], parent /= WARP, has_new_last = has_list;
        continue;
      }
      if (++steps > job.budget) return false;
      if (key == nearest) key = PASSED;
      if (level == 0) {
        visit(child);
      } else {
        memory.keys[level][lane_index()] = key;
        key = key_of_child(--level, parent = child), has_new_last = has_list;
      }
    }
  }
};

DEVICE void search_for(const Walk& job, const Goal& goal, WarpMemory& memory, u32 query, u32 home) {
  const Group group = job.search.groups.of_query(query);
  if (!group.has_frame) return;
  const Located row = job.tree.located(job.search.pairs.x, query, group.frame);
  if (lane_index() == 0) memory.margin = row.margin, memory.mark = goal.mark(query);
  __syncwarp();
  Walker walker = {job, goal, memory, query, home, job.tree.first_leaf(group), job.tree.last_leaf(group), row.point};
  const bool has_radius = job.search.radius_of(query) != infinity<double>();
  walker.limit = has_radius ? walker.limits().of_square(job.search.square_of_radius(query)) : infinity<float>();
  const bool is_done = !row.is_finite || walker.walk();
  if (job.steps) {
    if (lane_index() == 0) atomicAdd(job.steps, u64(walker.steps));
  } else if (is_done) {
    walker.drain(true);
  } else if (lane_index() == 0) {
    goal.go_back(query, memory.mark);
    job.fallback.add(job.search.groups.of_query(query), query, walker.limits().square_above(walker.limit));
  }
  __syncwarp();
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, WALKING_BLOCKS) void walk(const __grid_constant__ Walk job,
                                                                               const __grid_constant__ Goal goal) {
  __shared__ WarpMemory memories[WARPS];
  const Search& search = job.search;
  if (search.status->refused) return;
  if (search.groups.table && !job.steps)
    for (u32 query = blockIdx.x * blockDim.x + threadIdx.x; query < search.pairs.x.count; query += gridDim.x * blockDim.x) {
      const Group group = search.groups.of_query(query);
      if (!group.has_frame) job.fallback.add(group, query, infinity<double>());
    }

  // `warp_items` divides 32, so a warp's places are in one leaf.
  WarpMemory& memory = memories[threadIdx.x / WARP];
  for (u32 claim = Walker::list(); u64(claim) * job.warp_items < job.items; claim = memory.next_claim) {
    const u32 first = claim * job.warp_items, item = first + lane_index(), home = job.stride ? NO_HOME : first / WARP;
    u32 own = NO_ID;
    if (lane_index() < job.warp_items && item < job.items) {
      if (job.stride) own = item * job.stride;
      else if (job.tree.box(0, home / WARP, home % WARP).tag) own = job.tree.points.load(home, item % WARP).id;
    }
    __syncwarp();
    if (lane_index() == 0) memory.next_claim = gridDim.x * WARPS + atomicAdd(job.claimed, 1);
    if (lane_index() < MOST_WARP_ITEMS) memory.queries[lane_index()] = own;
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < MOST_WARP_ITEMS && memory.queries[i] != NO_ID; ++i) search_for(job, goal, memory, memory.queries[i], home);
  }
}

// The tree's route. A warp walks it for one query, depth first and nearest box first, and its lanes test a node's
// children or a leaf's points. A query that takes too long goes to the scan, which spreads it over the card.
//
// Constants: FEATURES, GOAL, IS_BATCH, LEVELS (at least the tree's) and WALKING_BLOCKS (on a multiprocessor).
#include "neighbors/goals.cuh"
#include "neighbors/ranks.cuh"
#include "neighbors/tree.cuh"

constexpr int WARPS = 4, MOST_WARP_ITEMS = 8;
constexpr u32 DRAIN_STEPS = 8;          // what the references of 32 candidates cost, in nodes or leaves
// A bucket of sums is an eighth of a power of two. In more features, the number of points grows faster with the sum.
constexpr int BUCKET_BITS = FEATURES <= 4 ? 20 : 19;
constexpr u32 NO_HOME = ~0u;

// It tells the compiler that a value is the same across the warp, which makes branches on it cheaper.
template <class T>
DEVICE T from_first_lane(T value) {
  return __shfl_sync(ALL_LANES, value, 0);
}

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
  int top;     // the highest level of boxes
  // With more candidates than this waiting, the sum of that rank among them lowers the limit, unless the rank is 0.
  int most_waiting, selected_rank;
};

// What a lane works out for a query, before the warp takes that up.
struct alignas(16) Start {
  u32 query, first_leaf, last_leaf;
  float limit;  // negative if the query is not finite
  Point point;
  double margin;
  u64 mark;
};

struct WarpMemory {
  Start starts[MOST_WARP_ITEMS];
  CandidateQueue queue;
  int sums[2 * WARP];      // of the queue's entries, as bits
  int counts[WARP];
  int keys[LEVELS][WARP];  // of the children of the nodes above the one in hand
};

// The walk is bound by its instructions, so each level has a loop of its own. There is no stack to overflow.
template <bool KEEPS_LIST>
struct Walker {
  const Walk& job;
  const Goal& goal;
  WarpMemory& memory;
  const Start& start;
  u32 list, home;  // The second is the query's own leaf, if it is a point.
  float limit;     // negative once the walk is given up
  u32 steps, parent = 0;
  Point point = start.point;
  int waiting = 0;  // in the queue
  bool has_list = false;

  DEVICE SumLimits limits() const { return {job.growth, start.margin}; }

  // A child's key is its gap, with its lane in the last bits. That rounds the gap down.
  template <int LEVEL>
  DEVICE int key_of_child() const {
    const u32 child = parent * WARP + lane_index();
    const Box box = job.tree.box(LEVEL, parent, lane_index());
    bool is_open = bool(box.tag) & !(LEVEL == 1 && child == home / WARP);
    if (IS_BATCH) is_open &= child >= start.first_leaf >> LEVEL_BITS * LEVEL && child <= start.last_leaf >> LEVEL_BITS * LEVEL;
    return __float_as_int(gap_between(point, box)) & -WARP | (is_open ? lane_index() : ABSENT);
  }

  // Equal points are all under the limit, and only their ids can rule them out. Whether this lane's child has any that
  // may come before the last in the list.
  DEVICE bool may_win_tie(int level) const {
    // A query that is to come first must meet its own point.
    if (job.search.own_is_first && (home == NO_HOME || (level == 0 && parent * WARP + lane_index() == home))) return true;
    const Neighbour last = goal.last(list);
    const Box box = job.tree.box(level, parent, lane_index());
    if (last.square == 0) return job.search.number_of(start.query, box.least_id()) < last.point;
    if (!box.is_uniform() || !last.exists()) return true;
    Neighbour first = job.search.reference(start.query, box.least_id());
    first.point = job.search.number_of(start.query, box.least_id());
    return first < last;
  }

  DEVICE void drain(bool closes) {
    if (!KEEPS_LIST) {
      __syncwarp();
      const u32 id = memory.queue.entries[lane_index()];
      return goal.take_only(job.search, start.query, lane_index() < waiting ? job.search.candidate(start.query, id) : Neighbour::none());
    }
    if (lane_index() == 0) memory.queue.length = waiting, memory.queue.has_list = has_list;
    __syncwarp();
    if (memory.queue.drain(job.search, goal, start.query, list, nullptr, closes) && !closes)
      limit = fminf(limit, from_first_lane(limits().of_square(goal.last(list).square_above())));
    waiting = max(waiting - WARP, 0), has_list = true, steps += DRAIN_STEPS;
  }

  DEVICE void enqueue(bool wanted, u32 id, int sum) {
    const u32 lanes = __ballot_sync(ALL_LANES, wanted);
    const int entry = waiting + lanes_before(lanes);
    if (wanted) memory.queue.entries[entry] = id, memory.sums[entry] = sum;
    waiting += __popc(lanes);
  }

  // Lowers the limit to a sum with at least `rank` of the queue's at or under it, and drops what is above that. Sums'
  // bits are in their order, so a histogram of the bits, down from the greatest, shows such a sum. Returns whether
  // there may be a much lower one, under the histogram's end.
  DEVICE bool select(int rank) {
    const int lane = lane_index();
    memory.counts[lane] = 0;
    __syncwarp();
    const u32 ids[2] = {memory.queue.entries[lane], memory.queue.entries[WARP + lane]};
    const int bits[2] = {lane < waiting ? memory.sums[lane] : -1, WARP + lane < waiting ? memory.sums[WARP + lane] : -1};
    const int greatest = __reduce_max_sync(ALL_LANES, max(bits[0], bits[1]));
#pragma unroll
    for (const int own : bits)
      if (own >= 0) atomicAdd(memory.counts + max(WARP - 1 - (greatest - own >> BUCKET_BITS), 0), 1);
    __syncwarp();
    const int spare = __popc(__ballot_sync(ALL_LANES, running_sum_over_lanes(memory.counts[lane]) >= rank)) - 1;
    int bound = greatest - (spare << BUCKET_BITS);
    if (rank == 1) bound = __reduce_min_sync(ALL_LANES, min(u32(bits[0]), u32(bits[1])));
    limit = fminf(limit, limits().of_sum(__int_as_float(bound)));
    const int before = waiting;
    waiting = 0;
#pragma unroll
    for (int h = 0; h < 2; ++h) enqueue(u32(bits[h]) <= __float_as_uint(limit), ids[h], bits[h]);
    return spare == WARP - 1 && waiting > rank && waiting < before;
  }

  DEVICE void give_up() { limit = -fabsf(limit); }

  DEVICE void visit_leaf(u32 leaf) {
    const LeafPoint other = job.tree.points.load(leaf, lane_index());
    const float sum = sum_between(point, other.point);
    enqueue(sum <= limit, other.id, __float_as_int(sum));
    if (waiting <= job.most_waiting) return;
    while (job.selected_rank && select(job.selected_rank)) {}
    if (waiting <= WARP) return;
    if (KEEPS_LIST) drain(false);
    else give_up();
  }

  // Goes through the children of `parent`, which are at that level, nearest first.
  template <int LEVEL>
  DEVICE void visit_node() {
    // Above the top, one child holds all the points.
    int key = LEVEL <= job.top ? key_of_child<LEVEL>() : lane_index() ? ABSENT : 0;
    while (true) {
      if (KEEPS_LIST && has_list && key != ABSENT && LEVEL <= job.top && !may_win_tie(LEVEL)) key = ABSENT;
      const int nearest = __reduce_min_sync(ALL_LANES, key);
      if (nearest > (__float_as_int(limit) | (WARP - 1))) return;
      if (key == nearest) key = ABSENT;
      const u32 child = parent * WARP + (nearest & (WARP - 1));
      if constexpr (LEVEL > 0) {
        memory.keys[LEVEL][lane_index()] = key, parent = child;
        visit_node<LEVEL - 1>();
        key = memory.keys[LEVEL][lane_index()], parent /= WARP;
      } else {
        visit_leaf(child);
      }
      if (LEVEL < 2 && ++steps > job.budget) give_up();
    }
  }

  // Returns whether it got to the end.
  DEVICE bool run() {
    // A point's own node gives it a good limit at once.
    if (home != NO_HOME) parent = home / WARP, visit_node<0>(), parent = 0;
    visit_node<LEVELS - 1>();
    return __float_as_int(limit) >= 0 || start.limit < 0;
  }
};

template <bool KEEPS_LIST>
DEVICE void finish(Walker<KEEPS_LIST>& walker) {
  if (!walker.job.steps) walker.drain(true);
  else if (lane_index() == 0) atomicAdd(walker.job.steps, u64(walker.steps));
  __syncwarp();
}

// Most queries never have more than 32 candidates left. The others start again, from the limit that they have reached.
DEVICE void search_for(const Walk& job, const Goal& goal, WarpMemory& memory, const Start& start, u32 list, u32 home) {
  Walker<false> quick = {job, goal, memory, start, list, home, start.limit, 0};
  if (quick.run()) return finish(quick);
  __syncwarp();
  Walker<true> thorough = {job, goal, memory, start, list, home, fabsf(quick.limit), quick.steps};
  if (thorough.run() || job.steps) return finish(thorough);
  if (lane_index() == 0) {
    goal.go_back(start.query, start.mark);
    job.fallback.add(job.search.groups.of_query(start.query), start.query, thorough.limits().square_above(fabsf(thorough.limit)));
  }
  __syncwarp();
}

// Returns whether the query is for the tree.
DEVICE bool set_up(Start& start, const Walk& job, const Goal& goal, u32 query) {
  const Group group = job.search.groups.of_query(query);
  if (!group.has_frame) return false;
  const Located row = job.tree.located(job.search.pairs.x, query, group.frame);
  const float limit = SumLimits{job.growth, row.margin}.of_square(job.search.square_of_radius(query));
  start = {query, job.tree.first_leaf(group), job.tree.last_leaf(group), row.is_finite && limit >= 0 ? limit : -1,
           row.point, row.margin, goal.mark(query)};
  return true;
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, WALKING_BLOCKS) void walk(const __grid_constant__ Walk job,
                                                                               const __grid_constant__ Goal goal) {
  __shared__ WarpMemory memories[WARPS];
  const Search& search = job.search;
  if (search.status->refused) return;
  if (IS_BATCH && !job.steps)
    for (u32 query = blockIdx.x * blockDim.x + threadIdx.x; query < search.pairs.x.count; query += gridDim.x * blockDim.x) {
      const Group group = search.groups.of_query(query);
      if (!group.has_frame) job.fallback.add(group, query, infinity<double>());
    }

  const u32 warp = from_first_lane(threadIdx.x / WARP), list = blockIdx.x * WARPS + warp;
  WarpMemory& memory = memories[warp];
  // `warp_items` divides 32, so a warp's places are in one leaf.
  for (u32 claim = list; u64(claim) * job.warp_items < job.items;) {
    const u32 first = claim * job.warp_items, item = first + lane_index(), home = job.stride ? NO_HOME : first / WARP;
    u32 own = NO_ID;
    if (lane_index() < job.warp_items && item < job.items) {
      if (job.stride) own = item * job.stride;
      else if (job.tree.box(0, home / WARP, home % WARP).tag) own = job.tree.points.load(home, item % WARP).id;
    }
    u32 left = __ballot_sync(ALL_LANES, own != NO_ID && set_up(memory.starts[lane_index()], job, goal, own));
    __syncwarp();
    for (; left; left &= left - 1) search_for(job, goal, memory, memory.starts[__ffs(left) - 1], list, home);
    claim = from_first_lane(lane_index() ? 0 : gridDim.x * WARPS + atomicAdd(job.claimed, 1));
  }
}

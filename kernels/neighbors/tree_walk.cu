// The tree's route. A warp walks it for one query, depth first and nearest box first, and its lanes test a node's
// children or a leaf's points. A query that takes too long goes to the scan, which spreads it over the card.
//
// Most queries never have more than 32 candidates left, and `walk` takes those without a list of neighbours. That needs
// few registers, so more warps run at once. The others start again in `walk_with_lists`, from the limit that they reached.
//
// Constants: FEATURES, GOAL, LEVELS (at least the tree's), and each kernel's blocks on a multiprocessor: WALKING_BLOCKS
// and LISTING_BLOCKS.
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

// A query to be walked, with a limit that is known for it.
struct alignas(8) Item {
  u32 number;
  float limit;
};

// Zeros to begin with.
struct Counters {
  u32 claims[2];  // that each kernel's warps have made
  u32 unfinished;
};

struct Walk {
  Search search;
  Tree tree;
  FallbackQueries fallback;
  Counters* counters;
  Item* unfinished;  // that the first kernel leaves to the second
  u64* steps;        // For a trial, which writes no result, the total over its queries; else null.
  double growth;
  u32 items;
  // Item i is the query i * stride. With 0, the queries are the points, and an item is a place in a leaf: queries that
  // are close then follow one another, and find their nodes in the cache.
  u32 stride;
  u32 budget;  // of steps for a query
  // With more candidates than this waiting, the sum of that rank among them lowers the limit, unless the rank is 0.
  int most_waiting, selected_rank;
};

struct alignas(8) Pair {
  int at[2];
};

// What a lane works out for a query, before the warp takes that up.
struct alignas(16) Start {
  Point point;
  float limit;  // negative if the query is not finite
  u32 item, query, root;
  u32 home;  // the parent of the query's own leaf, if it is a point and is taken in the order of the leaves
  double margin;
  u64 mark;
};

struct WarpMemory {
  Start starts[MOST_WARP_ITEMS];
  CandidateQueue queue;
  int sums[2 * WARP];      // of the queue's entries, as bits
  int counts[WARP];
  u32 list;
  Pair keys[LEVELS - 1][WARP];  // of the children of the nodes above the one in hand
};

// The walk is bound by its instructions, so each level has a loop of its own. There is no stack to overflow.
template <bool KEEPS_LIST>
struct Walker {
  const Walk& job;
  const Goal& goal;
  WarpMemory& memory;
  const Start& start;
  float limit = start.limit;  // negative once the walk is given up
  u32 home = start.home, steps = 0;
  Point point = start.point;
  int waiting = 0;  // in the queue
  bool has_list = false;

  DEVICE SumLimits limits() const { return {job.growth, start.margin}; }

  // A child's key is its gap, with its place among the node's children in the last bits. That rounds the gap down.
  template <int LEVEL>
  DEVICE int key_of_child(Link link, u32 place) const {
    const u32 child = link.first + min(place, link.count - 1);
    const bool is_open = (place < link.count) & !(LEVEL == 1 && child == home);
    return __float_as_int(gap_between(point, job.tree.boxes[child])) & -MOST_CHILDREN | (is_open ? place : ABSENT);
  }

  // Equal points are all under the limit, and only their ids can rule them out. Whether a node has any that may come
  // before the last in the list.
  DEVICE bool may_win_tie(u32 node) const {
    // A query that is to come first must meet its own point.
    if (job.search.own_is_first && (home == NO_HOME || node == start.item / WARP)) return true;
    const Neighbour last = goal.last(memory.list);
    const Box box = job.tree.boxes[node];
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
    if (memory.queue.drain(job.search, goal, start.query, memory.list, nullptr, closes) && !closes)
      limit = fminf(limit, from_first_lane(limits().of_square(goal.last(memory.list).square_above())));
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
    const LeafPoint other = job.tree.points[leaf * WARP + lane_index()];
    const float sum = sum_between(point, other.point);
    enqueue(sum <= limit, other.id, __float_as_int(sum));
    if (waiting <= job.most_waiting) return;
    while (job.selected_rank && select(job.selected_rank)) {}
    if (waiting <= WARP) return;
    if (KEEPS_LIST) drain(false);
    else give_up();
  }

  // Goes through up to 64 children at that level, nearest first.
  template <int LEVEL>
  DEVICE void visit_children(Link link) {
    Pair keys = {lane_index() ? ABSENT : 0, ABSENT};
    const bool exists = LEVEL == 0 || LEVEL <= job.tree.rounds;  // Above the root, the root stands in as an only child.
    if (exists) keys.at[0] = key_of_child<LEVEL>(link, lane_index());
    if (link.count > WARP) keys.at[1] = key_of_child<LEVEL>(link, WARP + lane_index());
    while (true) {
      if (KEEPS_LIST && has_list && exists)
#pragma unroll
        for (int& key : keys.at)
          if (key != ABSENT && !may_win_tie(link.first + key % MOST_CHILDREN)) key = ABSENT;
      const int nearest = __reduce_min_sync(ALL_LANES, min(keys.at[0], keys.at[1]));
      if (nearest > int(__float_as_int(limit) | (MOST_CHILDREN - 1))) return;
#pragma unroll
      for (int& key : keys.at) key = key == nearest ? ABSENT : key;
      if constexpr (LEVEL > 0) {
        memory.keys[LEVEL - 1][lane_index()] = keys;
        visit_node<LEVEL - 1>(link.first + nearest % MOST_CHILDREN);
        keys = memory.keys[LEVEL - 1][lane_index()];
      } else {
        visit_leaf(link.first + nearest % MOST_CHILDREN);
      }
      if (LEVEL < 2 && ++steps > job.budget) give_up();
    }
  }

  // The node's children are at that level. Only leaves can be more than 64, and that is rare.
  template <int LEVEL>
  DEVICE void visit_node(u32 node) {
    Link link = LEVEL == 0 || LEVEL <= job.tree.rounds ? job.tree.links[node] : Link{node, 1};
    for (;; link = {link.first + MOST_CHILDREN, link.count - MOST_CHILDREN}) {
      visit_children<LEVEL>(link);
      if (LEVEL > 0 || link.count <= MOST_CHILDREN) return;
    }
  }

  // Returns whether it got to the end.
  DEVICE bool run() {
    // A point's own node gives it a good limit at once.
    if (home != NO_HOME) visit_node<0>(home);
    if (home != start.root) visit_node<LEVELS - 1>(start.root);
    return __float_as_int(limit) >= 0 || start.limit < 0;
  }
};

// Leaves in `start` the limit from which the query must start again with a list, or else a negative one.
template <bool KEEPS_LIST>
DEVICE void search_for(const Walk& job, const Goal& goal, WarpMemory& memory, Start& start) {
  Walker<KEEPS_LIST> walker = {job, goal, memory, start};
  const bool is_done = walker.run(), needs_list = !KEEPS_LIST && !is_done && walker.steps <= job.budget;
  if (is_done && !job.steps) walker.drain(true);
  __syncwarp();
  if (lane_index() == 0) {
    const float limit = fabsf(walker.limit);
    start.limit = needs_list ? limit : -1;
    if (job.steps) atomicAdd(job.steps, u64(walker.steps));
    else if (!is_done && !needs_list) {
      goal.go_back(start.query, start.mark);
      job.fallback.add(job.search.groups.of_query(start.query), start.query, walker.limits().square_above(limit));
    }
  }
  __syncwarp();
}

// Returns whether the item has a query, and that is for the tree.
DEVICE bool set_up(Start& start, const Walk& job, const Goal& goal, Item item) {
  const Link leaf = job.stride ? Link{NO_HOME, WARP} : job.tree.links[item.number / WARP];
  if (item.number % WARP >= leaf.count) return false;
  const u32 query = job.stride ? item.number * job.stride : job.tree.points[item.number].id;
  const Group group = job.search.groups.of_query(query);
  if (!group.has_frame) return false;
  const Located row = job.tree.located(job.search.pairs.x.row(0, query), group.frame);
  const float limit = SumLimits{job.growth, row.margin}.of_square(job.search.square_of_radius(query));
  start = {row.point, row.is_finite && limit >= 0 ? fminf(limit, item.limit) : -1, item.number, query,
           job.tree.first_root + group.frame, leaf.first, row.margin, goal.mark(query)};
  return true;
}

// A warp claims a few items at a time, if there are enough for every warp to claim often.
template <bool KEEPS_LIST>
DEVICE void walk_items(const Walk& job, const Goal& goal, u32 items) {
  __shared__ WarpMemory memories[WARPS];
  const u32 warp = from_first_lane(threadIdx.x / WARP), warps = gridDim.x * WARPS, lane = lane_index();
  const u32 warp_items = max(1u, min(items / (8 * warps), u32(MOST_WARP_ITEMS)));
  WarpMemory& memory = memories[warp];
  if (lane == 0) memory.list = blockIdx.x * WARPS + warp;
  for (u32 claim = blockIdx.x * WARPS + warp; u64(claim) * warp_items < items;) {
    const u32 index = claim * warp_items + lane;
    if (lane < MOST_WARP_ITEMS) memory.starts[lane].limit = -1;
    const bool has_query = lane < warp_items && index < items &&
                           set_up(memory.starts[lane], job, goal, KEEPS_LIST ? job.unfinished[index] : Item{index, infinity<float>()});
    __syncwarp();
    for (u32 left = __ballot_sync(ALL_LANES, has_query); left; left &= left - 1)
      search_for<KEEPS_LIST>(job, goal, memory, memory.starts[__ffs(left) - 1]);
    const u32 unfinished = __ballot_sync(ALL_LANES, !KEEPS_LIST && lane < MOST_WARP_ITEMS && memory.starts[lane].limit >= 0);
    if (unfinished) {
      const u32 first = from_first_lane(lane ? 0 : atomicAdd(&job.counters->unfinished, __popc(unfinished)));
      if (unfinished >> lane & 1) job.unfinished[first + lanes_before(unfinished)] = {memory.starts[lane].item, memory.starts[lane].limit};
    }
    claim = from_first_lane(lane ? 0 : warps + atomicAdd(job.counters->claims + KEEPS_LIST, 1));
  }
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, WALKING_BLOCKS) void walk(const __grid_constant__ Walk job,
                                                                               const __grid_constant__ Goal goal) {
  const Search& search = job.search;
  if (search.status->refused) return;
  if (search.groups.table && !job.steps)
    for (u32 query = blockIdx.x * blockDim.x + threadIdx.x; query < search.pairs.x.count; query += gridDim.x * blockDim.x) {
      const Group group = search.groups.of_query(query);
      if (!group.has_frame) job.fallback.add(group, query, infinity<double>());
    }
  walk_items<false>(job, goal, job.items);
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, LISTING_BLOCKS) void walk_with_lists(const __grid_constant__ Walk job,
                                                                                          const __grid_constant__ Goal goal) {
  walk_items<true>(job, goal, job.counters->unfinished);
}

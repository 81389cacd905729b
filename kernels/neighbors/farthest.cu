// Farthest-point sampling. Each point keeps its reference distance to the nearest sample so far, and the point for which
// that is greatest is the next sample. A block keeps a cloud for the whole run, and with FEATURES defined it skips the
// leaves of a tree that a new sample cannot affect. A large cloud with no tree is cut into parts, one to a block, and
// then each sample takes a launch.
#include "neighbors/reference.cuh"
#ifdef FEATURES
#include "neighbors/tree.cuh"
#endif

// A point's claim to be the next sample, as one 96-bit number: two bits of band, 63 of square, and 31 that are greater
// for a lower index. It is zero for no point, or one that has been chosen.
struct alignas(16) Claim {
  u32 high, middle, low;

  static DEVICE Claim of(Neighbour found) {
    const u64 square = __double_as_longlong(found.square);
    return {u32(found.band - TINY + 1) << 30 | u32(square >> 33), u32(square >> 1), u32(square) << 31 | (~found.point & INDEX)};
  }

  static DEVICE Claim untouched() { return {~0u, ~0u, ~0u}; }

  DEVICE u32 point() const { return ~low & INDEX; }

  DEVICE double square_above() const {
    const u64 square = u64(high << 2) << 31 | u64(middle) << 1 | low >> 31;
    return Neighbour{__longlong_as_double(square), 0, Band(max(int(high >> 30), 1) - 1 + TINY)}.square_above();
  }

  DEVICE bool operator<(const Claim& other) const {
    return (high < other.high) | ((high == other.high) & ((middle < other.middle) | ((middle == other.middle) & (low < other.low))));
  }

  static constexpr u32 INDEX = ~0u >> 1;
};

DEVICE Claim greater_of(Claim a, Claim b) { return a < b ? b : a; }

DEVICE Claim greatest_over_lanes(Claim mine) {
  const u32 high = __reduce_max_sync(ALL_LANES, mine.high);
  const u32 middle = __reduce_max_sync(ALL_LANES, mine.high == high ? mine.middle : 0);
  return {high, middle, __reduce_max_sync(ALL_LANES, mine.high == high && mine.middle == middle ? mine.low : 0)};
}

struct Sampling {
  Search search;       // of the points in themselves
  const i64* starts;   // the first sample of each cloud, within it; null if all have `start`
  i64 start;
  Claim* claims;       // by row
  Claim* part_claims;  // [step % 2][cloud][part]
  i64* indices;        // [cloud][sample]
  i64 first_step, end_step;
  u32 k, parts, counts_within_clouds;
};

// A point's claim, after a new sample at that distance.
DEVICE Claim updated(Claim before, Neighbour found, u32 sample) {
  const Claim fresh = found.point == sample ? Claim{} : Claim::of(found);
  return fresh < before ? fresh : before;
}

// Calls update(sample, its claim, is_first), which returns the greatest claim of the warp's points, for each sample.
template <class Update>
DEVICE void take_samples(const Sampling& job, const Group& group, u32 part, Update update) {
  __shared__ Claim of_warps[2][WARP];
  const u32 samples = min(job.k, group.points);
  i64* indices = job.indices + i64(group.number) * job.k;
  const auto part_claims = [&](u32 step) { return job.part_claims + (step % 2 * job.search.groups.count + group.number) * job.parts; };
  if (part == 0 && job.first_step == 0)
    for (u32 step = samples + threadIdx.x; step < job.k; step += blockDim.x) indices[step] = -1;

  Claim best = {};
  if (job.first_step)
    for (u32 other = lane_index(); other < job.parts; other += WARP) best = greater_of(best, part_claims(job.first_step - 1)[other]);
  best = greatest_over_lanes(best);
  for (u32 step = job.first_step; step < min(u32(job.end_step), samples); ++step) {
    const u32 sample = step ? best.point() : group.first_point + (job.starts ? job.starts[group.number] : job.start);
    if (part == 0 && threadIdx.x == 0) indices[step] = sample - (job.counts_within_clouds ? group.first_point : 0);
    if (step + 1 == samples) return;
    const Claim own = update(sample, best, step == 0);
    // Steps take turns with two buffers, so one barrier is enough.
    if (lane_index() == 0) of_warps[step % 2][threadIdx.x / WARP] = own;
    __syncthreads();
    best = greatest_over_lanes(lane_index() < blockDim.x / WARP ? of_warps[step % 2][lane_index()] : Claim{});
    if (job.parts > 1 && threadIdx.x == 0) part_claims(step)[part] = best;
  }
}

// A thread keeps the claims of its first HELD points in registers.
template <int HELD>
DEVICE void sample_every_point(const Sampling& job, const Group& group, u32 part) {
  const u32 stride = job.parts * blockDim.x, end = group.first_point + group.points;
  const u32 first = group.first_point + part * blockDim.x + threadIdx.x;
  Claim held[HELD];
#pragma unroll
  for (u32 h = 0, point = first; h < HELD; ++h, point += stride)
    held[h] = point >= end ? Claim{} : job.first_step ? job.claims[point] : Claim::untouched();
  take_samples(job, group, part, [&](u32 sample, Claim, bool is_first) {
    Claim own = {};
#pragma unroll
    for (u32 h = 0, point = first; h < HELD; ++h, point += stride)
      own = greater_of(own, held[h] = updated(held[h], job.search.reference(sample, min(point, end - 1)), sample));
#pragma unroll 1
    for (u32 point = first + HELD * stride; point < end; point += stride) {
      const Claim before = is_first ? Claim::untouched() : job.claims[point];
      const Claim after = updated(before, job.search.reference(sample, point), sample);
      if (after < before) job.claims[point] = after;
      own = greater_of(own, after);
    }
    return greatest_over_lanes(own);
  });
#pragma unroll
  for (u32 h = 0, point = first; h < HELD; ++h, point += stride)
    if (point < end) job.claims[point] = held[h];
}

DEVICE Group group_of(const Sampling& job, u32 number) {
  return job.search.groups.table ? job.search.groups.table[number] : job.search.groups.lone;
}

extern "C" __global__ __launch_bounds__(512, 1) void farthest(const __grid_constant__ Sampling job) {
  const Group group = group_of(job, blockIdx.x / job.parts);
  if (!job.search.status->refused) sample_every_point<ROW_FEATURES ? 4 : 1>(job, group, blockIdx.x % job.parts);
}

#ifdef FEATURES
struct LeafClaims {
  Tree tree;
  Claim* of_points;  // by place
  Claim* of_leaves;  // the greatest in each; zeros to begin with. Null if each cloud's fit in shared memory.
  double growth;
};

// A leaf holds float32 rows exactly, which saves reading them again.
DEVICE Neighbour reference_to(const Search& search, u32 sample, const Point& at_sample, const LeafPoint& other) {
  if (sizeof(Real) == 8) return search.reference(sample, other.id);
  double square = 0;
#pragma unroll
  for (int k = 0; k < FEATURES; ++k) square = add_in_order(square, {at_sample.at[k]}, {other.point.at[k]}, 1);
  return {square, other.id};
}

// Warp w owns the w-th leaf of each node, since the leaves near a sample are mostly in one node. A lane tests a node.
extern "C" __global__ __launch_bounds__(WARP * WARP, 1) void farthest_in_tree(const __grid_constant__ Sampling job,
                                                                          const __grid_constant__ LeafClaims leaves) {
  if (job.search.status->refused) return;
  const Group group = group_of(job, blockIdx.x);
  if (!group.has_frame) return sample_every_point<1>(job, group, 0);
  const Tree& tree = leaves.tree;
  const u32 first_leaf = tree.first_leaf(group), last_leaf = tree.last_leaf(group), warp = threadIdx.x / WARP;
  // In shared memory, each warp's lie side by side.
  extern __shared__ __align__(16) char shared_bytes[];
  const u32 nodes = last_leaf / WARP - first_leaf / WARP + 1;
  Claim* in_shared = reinterpret_cast<Claim*>(shared_bytes) + warp * nodes;
  const auto of_leaf = [&](u32 node) -> Claim& {
    return leaves.of_leaves ? leaves.of_leaves[node * WARP + warp] : in_shared[node - first_leaf / WARP];
  };
  for (u32 node = lane_index(); !leaves.of_leaves && node < nodes; node += WARP) in_shared[node] = {};
  Claim of_warp = {};
  take_samples(job, group, 0, [&](u32 sample, Claim best, bool is_first) {
    const Located row = tree.located(job.search.pairs.y, sample, group.frame);
    const SumLimits limits = {leaves.growth, row.margin};
    const float reach = is_first ? infinity<float>() : limits.of_square(best.square_above());
    bool has_changed = false;
    for (u32 first_node = first_leaf / WARP; first_node <= last_leaf / WARP; first_node += WARP) {
      const u32 node = first_node + lane_index(), leaf = node * WARP + warp;
      bool is_near = leaf >= first_leaf && leaf <= last_leaf && gap_between(row.point, tree.box(1, node / WARP, node % WARP)) <= reach;
      if (is_near) {
        const Box box = tree.box(0, node, warp);
        is_near = box.tag && (is_first || gap_between(row.point, box) <= limits.of_square(of_leaf(node).square_above()));
      }
      for (u32 left = __ballot_sync(ALL_LANES, is_near); left; left &= left - 1) {
        const u32 owner = __ffs(left) - 1, near = (first_node + owner) * WARP + warp;
        Claim& stored = leaves.of_points[i64(near) * WARP + lane_index()];
        const Claim before = is_first ? Claim::untouched() : stored;
        const LeafPoint other = tree.points.load(near, lane_index());
        const Claim after = other.id == NO_ID ? Claim{} : updated(before, reference_to(job.search, sample, row.point, other), sample);
        stored = after;
        const Claim greatest = greatest_over_lanes(after);
        if (lane_index() == owner) of_leaf(node) = greatest;
        has_changed = true;
      }
    }
    if (!has_changed) return of_warp;
    Claim own = {};
    for (u32 leaf = (first_leaf / WARP + lane_index()) * WARP + warp; leaf <= last_leaf; leaf += WARP * WARP)
      if (leaf >= first_leaf) own = greater_of(own, of_leaf(leaf / WARP));
    return of_warp = greatest_over_lanes(own);
  });
}
#endif

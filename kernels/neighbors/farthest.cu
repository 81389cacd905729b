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

DEVICE void sample_every_point(const Sampling& job, const Group& group, u32 part) {
  const u32 first = group.first_point + part * blockDim.x + threadIdx.x, end = group.first_point + group.points;
  take_samples(job, group, part, [&](u32 sample, Claim, bool is_first) {
    Claim own = {};
#pragma unroll 1
    for (u32 point = first; point < end; point += job.parts * blockDim.x) {
      const Claim before = is_first ? Claim::untouched() : job.claims[point];
      const Claim after = updated(before, job.search.reference(sample, point), sample);
      if (after < before) job.claims[point] = after;
      own = greater_of(own, after);
    }
    return greatest_over_lanes(own);
  });
}

// For a small cloud of few features: a thread holds HELD points in registers, with their squares. Rows of float32 need
// no bands.
constexpr int HELD = 4;
constexpr bool CAN_HOLD = ROW_FEATURES && !HAS_BANDS;

DEVICE void sample_held_points(const Sampling& job, const Group& group) {
  constexpr double CHOSEN = -1;
  const Rows<Real>& rows = job.search.pairs.y;
  const u32 first = group.first_point + HELD * threadIdx.x, end = group.first_point + group.points;
  double points[HELD][ROW_FEATURES + 1], squares[HELD];
#pragma unroll
  for (int h = 0; h < HELD; ++h) {
    squares[h] = first + h < end ? infinity<double>() : CHOSEN;
#pragma unroll
    for (int k = 0; k < ROW_FEATURES; ++k) points[h][k] = first + h < end ? rows.row(0, first + h)[k / WIDTH].at[k % WIDTH] : 0;
  }
  take_samples(job, group, 0, [&](u32 sample, Claim, bool) {
    Neighbour own = {CHOSEN};
#pragma unroll
    for (int h = 0; h < HELD; ++h) {
      double square = 0;
#pragma unroll
      for (int k = 0; k < ROW_FEATURES; ++k) {
        const double difference = __dsub_rn(rows.row(0, sample)[k / WIDTH].at[k % WIDTH], points[h][k]);
        square = k ? __dadd_rn(square, __dmul_rn(difference, difference)) : __dmul_rn(difference, difference);
      }
      squares[h] = first + h == sample ? CHOSEN : square < squares[h] ? square : squares[h];
      if (squares[h] > own.square) own = {squares[h], first + h};
    }
    return greatest_over_lanes(own.square == CHOSEN ? Claim{} : Claim::of(own));
  });
}

DEVICE Group group_of(const Sampling& job, u32 number) {
  return job.search.groups.table ? job.search.groups.table[number] : job.search.groups.lone;
}

extern "C" __global__ __launch_bounds__(512, 1) void farthest(const __grid_constant__ Sampling job) {
  const Group group = group_of(job, blockIdx.x / job.parts);
  if (job.search.status->refused) return;
  if (CAN_HOLD && job.parts == 1 && group.points <= HELD * blockDim.x) sample_held_points(job, group);
  else sample_every_point(job, group, blockIdx.x % job.parts);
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

// Each warp owns every 32nd leaf, since the leaves near a sample are mostly consecutive. A lane tests a leaf's parent,
// and then the warp's leaves under that.
extern "C" __global__ __launch_bounds__(WARP * WARP, 1) void farthest_in_tree(const __grid_constant__ Sampling job,
                                                                          const __grid_constant__ LeafClaims leaves) {
  if (job.search.status->refused) return;
  const Group group = group_of(job, blockIdx.x);
  if (!group.has_frame) return sample_every_point(job, group, 0);
  const Tree& tree = leaves.tree;
  // These follow from the way in which tree_build.cu numbers the parts.
  const u32 end_point = group.first_point + group.points, warp = threadIdx.x / WARP;
  const u32 first_part = tree.rounds * (group.first_point / PART_POINTS) + group.frame;
  const u32 last_part = tree.rounds * (end_point / PART_POINTS) + group.frame;
  const u32 first_leaf = group.first_point / WARP + first_part, last_leaf = end_point / WARP + last_part;
  // In shared memory, each warp's lie side by side.
  extern __shared__ __align__(16) char shared_bytes[];
  const u32 runs = last_leaf / WARP - first_leaf / WARP + 1;
  Claim* in_shared = reinterpret_cast<Claim*>(shared_bytes) + warp * runs;
  const auto of_leaf = [&](u32 leaf) -> Claim& {
    return leaves.of_leaves ? leaves.of_leaves[leaf] : in_shared[leaf / WARP - first_leaf / WARP];
  };
  for (u32 run = lane_index(); !leaves.of_leaves && run < runs; run += WARP) in_shared[run] = {};
  __syncwarp();
  Claim of_warp = {};
  take_samples(job, group, 0, [&](u32 sample, Claim best, bool is_first) {
    const Located row = tree.located(job.search.pairs.point(sample), group.frame);
    const SumLimits limits = {leaves.growth, row.margin};
    const float reach = is_first ? infinity<float>() : limits.of_square(best.square_above());
    bool has_changed = false;
    for (u32 first = first_part; first <= last_part; first += WARP) {
      const u32 node = tree.leaves + min(first + lane_index(), last_part);
      const Link link = tree.links[node];
      const bool is_in_reach = first + lane_index() <= last_part && gap_between(row.point, tree.boxes[node]) <= reach;
      const u32 end = is_in_reach ? link.first + link.count : 0;
      for (u32 leaf = link.first + (warp - link.first) % WARP; __any_sync(ALL_LANES, leaf < end); leaf += WARP) {
        const bool is_near =
            leaf < end && (is_first || gap_between(row.point, tree.boxes[leaf]) <= limits.of_square(of_leaf(leaf).square_above()));
        for (u32 left = __ballot_sync(ALL_LANES, is_near); left; left &= left - 1, has_changed = true) {
          const u32 owner = __ffs(left) - 1, place = __shfl_sync(ALL_LANES, leaf, owner) * WARP + lane_index();
          const Claim before = is_first ? Claim::untouched() : leaves.of_points[place];
          const LeafPoint other = tree.points[place];
          const Claim after = other.id == NO_ID ? Claim{} : updated(before, reference_to(job.search, sample, row.point, other), sample);
          leaves.of_points[place] = after;
          const Claim greatest = greatest_over_lanes(after);
          if (lane_index() == owner) of_leaf(leaf) = greatest;
        }
      }
    }
    if (!has_changed) return of_warp;
    __syncwarp();
    Claim own = {};
    for (u32 leaf = (first_leaf / WARP + lane_index()) * WARP + warp; leaf <= last_leaf; leaf += WARP * WARP)
      if (leaf >= first_leaf) own = greater_of(own, of_leaf(leaf));
    return of_warp = greatest_over_lanes(own);
  });
}
#endif

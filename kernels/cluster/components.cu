// Connected components by union-find. A root is always hooked under a lesser one, so whatever the order of the work,
// each component's root ends as its least point.
#include "common/types.cuh"

constexpr int THREADS = 256;

struct Uniting {
  u32* parents;        // A root is its own.
  const bool* members;  // An edge counts only between two of these.
  const i64* rows;     // the point that each list belongs to
  const i64* lists;    // [row][length]; -1 is a blank
  i64* roots;
  i64 points, edges, length;

  // Other threads write while this one reads. Any value that it sees is an ancestor.
  DEVICE u32 root_of(u32 point) const {
    volatile u32* parent = parents;
    for (u32 above = parent[point]; above != point; above = parent[point]) {
      const u32 next = parent[above];
      if (next != above) parent[point] = next;  // which halves the path
      point = next;
    }
    return point;
  }
};

DEVICE i64 thread_index() { return blockIdx.x * i64(THREADS) + threadIdx.x; }

// A thread owns an edge.
extern "C" __global__ __launch_bounds__(THREADS) void unite(const __grid_constant__ Uniting job) {
  if (thread_index() >= job.edges) return;
  const i64 from = job.rows[thread_index() / job.length], to = job.lists[thread_index()];
  if (to < 0 || !job.members[from] || !job.members[to]) return;
  for (u32 a = job.root_of(from), b = job.root_of(to); a != b;) {
    const u32 lesser = min(a, b), greater = max(a, b), before = atomicCAS(job.parents + greater, greater, lesser);
    if (before == greater) return;
    a = job.root_of(before), b = job.root_of(lesser);
  }
}

extern "C" __global__ __launch_bounds__(THREADS) void find_roots(const __grid_constant__ Uniting job) {
  if (thread_index() < job.points) job.roots[thread_index()] = job.root_of(thread_index());
}

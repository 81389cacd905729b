// Hides points from the sweeps: copies of a row that come too late to be among any query's nearest, and excluded ones.
#include "common/team.cuh"

struct Hiding {
  const float* norms;  // by place
  const u32* ids;      // likewise
  const u32* copy_numbers;  // by point, or null
  const i64* labels;        // likewise
  float* terms;             // For each panel, its norms and then any labels.
  u32 points, rank;
};

// A block owns a panel. One that is not in use may hold anything.
extern "C" __global__ __launch_bounds__(TILE) void column_terms(const __grid_constant__ Hiding job) {
  const u32 place = blockIdx.x * TILE + threadIdx.x, point = min(job.ids[place], job.points - 1);
  float* terms = job.terms + i64(blockIdx.x) * (job.labels ? 3 : 1) * TILE;
  terms[threadIdx.x] = job.copy_numbers && job.copy_numbers[point] >= job.rank ? infinity<float>() : job.norms[place];
  if (job.labels) reinterpret_cast<i64*>(terms + TILE)[threadIdx.x] = job.labels[point];
}

struct OwnFirst {
  const u32* copy_numbers;
  i64* indices;  // of the batch
  i64 row_stride;
  u32 first_point, queries, k;
};

// A hidden point that is to be its own first neighbour has found k earlier copies, all at distance 0.
extern "C" __global__ __launch_bounds__(TILE) void put_own_first(const __grid_constant__ OwnFirst job) {
  const u32 query = blockIdx.x * TILE + threadIdx.x, own = job.first_point + query;
  i64* list = job.indices + query * job.row_stride;
  if (query >= job.queries || job.copy_numbers[own] < job.k || list[0] == own || list[0] < 0) return;
  for (u32 i = job.k - 1; i; --i) list[i] = list[i - 1];
  list[0] = own;
}

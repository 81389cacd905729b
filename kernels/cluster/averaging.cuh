// From clusters' sums, however they were made, to their means and to how far those moved.
#pragma once
#include "common/ptx.cuh"

using Real = REAL;
constexpr int WIDTH = 16 / sizeof(Real), THREADS = 128;
using Sums = Pack<double, WIDTH>;

struct Movement {
  double squared_shift;  // NaN if a mean is not finite
  i64 empty_clusters;
};

struct Averaging {
  Vector<Real>* centres;  // which become the means
  Vector<Real>* earlier_centres;
  double* cluster_weights;
  double* squared_shifts;
  Movement* movements;  // by problem, in pinned host memory
  int vectors, clusters;
  int to_float32;     // Means are rounded to that, whatever holds them.
  int needs_lengths;  // A mean of zero has no direction, so its centre stays.
};

DEVICE i64 label_of_warp() { return blockIdx.x * i64(THREADS / WARP) + threadIdx.x / WARP; }

// A whole warp calls this for its cluster. sums_of(vector) gives the weighted sums of some features.
template <class SumsOf>
DEVICE void write_mean(const Averaging& job, i64 label, double weight, SumsOf sums_of) {
  Vector<Real>* centre = job.centres + label * job.vectors;
  Vector<Real>* earlier = job.earlier_centres + label * job.vectors;
  double squared_shift = 0;
  bool has_length = false, finite = true;
  for (int vector = lane_index(); vector < job.vectors; vector += WARP) {
    Vector<Real> values = centre[vector];
    earlier[vector] = values;
    if (!(weight > 0)) continue;
    const Sums sums = sums_of(vector);
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const double exact = sums.at[k] / weight, rounded = job.to_float32 ? float(exact) : exact;
      squared_shift += (rounded - values.at[k]) * (rounded - values.at[k]);
      has_length |= rounded != 0, finite &= isfinite(rounded);
      values.at[k] = rounded;
    }
    centre[vector] = values;
  }
  const bool stays = !(weight > 0) || (job.needs_lengths && !__any_sync(ALL_LANES, has_length));
  for (int vector = lane_index(); vector < job.vectors && stays; vector += WARP) centre[vector] = earlier[vector];
  squared_shift = sum_over_lanes(!finite ? nan("") : stays ? 0 : squared_shift, WARP);
  if (lane_index() == 0) job.squared_shifts[label] = squared_shift, job.cluster_weights[label] = weight;
}

// A block owns a problem.
extern "C" __global__ __launch_bounds__(WARP * WARP, 1) void sum_movement(const __grid_constant__ Averaging job) {
  __shared__ Movement of_warps[WARP];
  Movement mine = {};
  const u32 clusters = job.clusters / gridDim.x, first = blockIdx.x * clusters;
#pragma unroll 4
  for (u32 label = first + threadIdx.x; label < first + clusters; label += blockDim.x)
    mine.squared_shift += job.squared_shifts[label], mine.empty_clusters += !(job.cluster_weights[label] > 0);
  const auto total = [](Movement part) {
    return Movement{sum_over_lanes(part.squared_shift, WARP), sum_over_lanes(part.empty_clusters, WARP)};
  };
  mine = total(mine);
  if (lane_index() == 0) of_warps[threadIdx.x / WARP] = mine;
  __syncthreads();
  mine = total(lane_index() < blockDim.x / WARP ? of_warps[lane_index()] : Movement{});
  if (threadIdx.x == 0) job.movements[blockIdx.x] = mine;
}

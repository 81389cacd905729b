// Prepares each matrix about one centre. Constants: REAL and PARTS, as in pairs/prepare.cuh.
#include "pairs/centre.cuh"
#include "pairs/prepare.cuh"

extern "C" __global__ __launch_bounds__(128) void centre(const __grid_constant__ Centring<Real> job) {
  find_centre(job);
}

extern "C" __global__ __launch_bounds__(PREPARE_WARPS * WARP, 2) void prepare(const __grid_constant__ Preparation job) {
  prepare_slots(job, blockIdx.x, job.coefficients, false);
}

// A sum over a block's threads, in a fixed order.
#pragma once
#include "common/types.cuh"

// Every thread gets the total. It may follow another call at once.
template <int WARPS>
DEVICE double sum_over_block(double value) {
  __shared__ double of_warps[WARPS];
  value = sum_over_lanes(value, WARP);
  __syncthreads();
  if (lane_index() == 0) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  double total = 0;
  for (const double part : of_warps) total += part;
  return total;
}

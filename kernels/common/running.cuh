// Prefix sums and maxima within one block.
#pragma once
#include "common/types.cuh"

// A running total or maximum over the block's threads, which goes on from one call to the next.
template <class T, bool IS_MAXIMUM = false>
struct Running {
  T so_far = 0;

  static DEVICE T joined(T a, T b) { return IS_MAXIMUM ? max(a, b) : a + b; }

  static DEVICE T up_to_this_lane(T value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
      if (lane_index() >= distance) value = joined(value, earlier);
    }
    return value;
  }

  // Takes in every thread's value, and returns the result for all that come before this thread's.
  DEVICE T before(T value) {
    __shared__ T of_warps[WARP];
    const int warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const T in_warp = up_to_this_lane(value), previous = __shfl_up_sync(ALL_LANES, in_warp, 1);
    __syncthreads();  // The last call's values have been read.
    if (lane_index() == WARP - 1) of_warps[warp] = in_warp;
    __syncthreads();
    const T by_warp = up_to_this_lane(lane_index() < warps ? of_warps[lane_index()] : 0);
    const T earlier_warps = __shfl_sync(ALL_LANES, by_warp, max(warp - 1, 0));
    const T result = joined(so_far, joined(warp ? earlier_warps : 0, lane_index() ? previous : 0));
    so_far = joined(so_far, __shfl_sync(ALL_LANES, by_warp, WARP - 1));
    return result;
  }
};

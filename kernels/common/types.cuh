// Integer names and the few type utilities that NVRTC, having no standard library, lacks.
#pragma once

#define DEVICE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = ~0u;

// N values that move as one 16-byte access, or as several.
template <class T, int N>
struct alignas(16) Pack {
  T at[N];
};

// As many values as one 16-byte access holds.
template <class T>
using Vector = Pack<T, 16 / sizeof(T)>;

using Four = Vector<float>;

// One 16-byte load.
DEVICE Four four(const float* from) { return *reinterpret_cast<const Four*>(from); }

template <class T>
DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
DEVICE T infinity() {
  return T(__int_as_float(0x7f800000));
}

DEVICE float not_a_number() { return __int_as_float(0x7FFFFFFF); }  // It is under no limit.

DEVICE int lane_index() { return threadIdx.x % WARP; }

// Among all the warps of a grid of one axis.
DEVICE i64 warp_number() { return (blockIdx.x * i64(blockDim.x) + threadIdx.x) / WARP; }

// Every lane of an aligned group of `lanes` gets the group's sum, bit for bit the same.
template <class T>
DEVICE T sum_over_lanes(T value, int lanes) {
  for (int distance = lanes / 2; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

// The sum over this lane and those before it.
template <class T>
DEVICE T running_sum_over_lanes(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// How many of a set of lanes come before this one.
DEVICE int lanes_before(u32 lanes) { return __popc(lanes & ((1u << lane_index()) - 1)); }

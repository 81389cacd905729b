// What one call learns about its data. It stays on the device, so that no kernel waits for the host.
#pragma once
#include "common/types.cuh"

struct Status {
  u32 refused;        // The call will raise, so later kernels must leave the result alone.
  u32 has_low_parts;  // Without any, one product is as good as three.
  u32 has_extremes;   // Some value could make a square overflow or underflow.
  u32 claims;         // of tiles, by persistent blocks
  u32 local_centres;  // how many the rows are prepared about, or zero if they share one centre
  u64 rejected;       // entries that failed the test
};

// Differences of values that are zero or within [SMALL, LARGE] have normal squares and finite sums.
// Where other values occur, a sum for rows that differ is trusted only within [LEAST_SUM, GREATEST_SUM].
template <class Real>
struct Range;

template <>
struct Range<float> {
  static constexpr float SMALL = 0x1p-39f, LARGE = 0x1p40f, LEAST_SUM = 0x1p-90f, GREATEST_SUM = 0x1p120f;
};

template <>
struct Range<double> {
  static constexpr double SMALL = 0x1p-450, LARGE = 0x1p480, LEAST_SUM = 0x1p-900, GREATEST_SUM = 0x1p1020;
};

struct Reporter {
  Status* status;
  u32* host_refused;  // pinned host memory, or null when the caller does not check
};

// Watches the values that one thread reads.
template <class Real>
struct Inspector {
  bool extreme = false, non_finite = false;

  DEVICE void see(Real value) {
    const Real size = fabs(value);
    extreme |= size > Range<Real>::LARGE || (size < Range<Real>::SMALL && size != 0);
    non_finite |= !(size < infinity<Real>());
  }

  DEVICE void report(const Reporter& to) const {
    if (extreme || non_finite) to.status->has_extremes = 1;
    if (non_finite && to.host_refused) to.status->refused = *to.host_refused = 1;
  }
};

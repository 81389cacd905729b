// Rounds one row to fp16 about a centre, into its slot of a panel, and measures what that loses.
#pragma once
#include "common/panels.cuh"
#include "neighbors/stored.cuh"
#include "neighbors/threshold.cuh"

// A warp has eight slots and four lanes to each, so its loads and stores are whole 128-byte lines.
constexpr int SLOT_LANES = 4, BATCH = 16 / sizeof(Real);

struct RowSums {
  float norm = 0, squared_residual = 0;

  DEVICE Vector<u32> round(const Pack<Real, OCTET>& values, const Pack<Real, OCTET>& centre, Real scale) {
    constexpr float GREATEST_HALF = 65504;  // An infinity would turn whole rows of products into NaN.
    Vector<u32> halves;
    float squares = 0;
#pragma unroll
    for (int k = 0; k < OCTET; k += 2) {
      float v[2];
#pragma unroll
      for (int i = 0; i < 2; ++i)
        v[i] = fminf(fmaxf(float((values.at[k + i] - centre.at[k + i]) * scale), -GREATEST_HALF), GREATEST_HALF);
      const float2 rounded = halves_to_floats(halves.at[k / 2] = round_to_halves(v[0], v[1]));
      squares = fused(rounded.x, rounded.x, fused(rounded.y, rounded.y, squares));
      const float2 lost = {v[0] - rounded.x, v[1] - rounded.y};  // exactly
      squared_residual = __fmaf_ru(lost.x, lost.x, __fmaf_ru(lost.y, lost.y, squared_residual));
    }
    norm += squares;
    return halves;
  }

  // Over the lanes of a slot. The last term is for the roundings before that to fp16.
  DEVICE QueryTerms total() {
    for (int distance = 1; distance < SLOT_LANES; distance *= 2)
      squared_residual = add_up(squared_residual, __shfl_xor_sync(ALL_LANES, squared_residual, distance));
    const float whole = sum_over_lanes(norm, SLOT_LANES), residual = __fsqrt_ru(squared_residual);
    return {whole, __fmaf_ru(0x1p-23f, square_root(whole) + residual, residual)};
  }
};

// For values of zero or more, whose bits are in their order. Most warps find nothing to raise.
DEVICE void raise_to(float& greatest, float value) {
  const u32 bits = __reduce_max_sync(ALL_LANES, __float_as_uint(value));
  u32* word = reinterpret_cast<u32*>(&greatest);
  if (lane_index() == 0 && bits > *word) atomicMax(word, bits);
}

DEVICE i64 own_slot() { return (blockIdx.x * i64(blockDim.x) + threadIdx.x) / SLOT_LANES; }
DEVICE bool leads_slot() { return threadIdx.x % SLOT_LANES == 0; }

// Whole warps call this. It flags a value that is not finite. Only a query for inner products has no centre.
DEVICE QueryTerms round_row(StoredRow row, int vectors, const Real* centre, Real scale, char* panels, int octets,
                            const Reporter& reporter) {
  using Octet = Pack<Real, OCTET>;
  constexpr int VECTORS = sizeof(Octet) / 16;
  Vector<u32>* out = reinterpret_cast<Vector<u32>*>(panels) + own_slot() / TILE * octets * TILE + own_slot() % TILE;
  RowSums sums;
  Real zeros = 0;  // NaN once a value is not finite
#pragma unroll 1
  for (int first = threadIdx.x % SLOT_LANES; first < octets; first += BATCH * SLOT_LANES) {
    Octet batch[BATCH] = {};
#pragma unroll
    for (int v = 0; v < BATCH * VECTORS; ++v) {
      const int vector = (first + v / VECTORS * SLOT_LANES) * VECTORS + v % VECTORS;
      if (vector < vectors) reinterpret_cast<Vector<Real>*>(batch)[v] = row[vector];
    }
#pragma unroll
    for (int b = 0, octet = first; b < BATCH && octet < octets; ++b, octet += SLOT_LANES) {
#pragma unroll
      for (const Real value : batch[b].at) zeros = fused(value, Real(0), zeros);
      const Octet origin = BY_PRODUCT && !centre ? Octet{} : reinterpret_cast<const Octet*>(centre)[octet];
      out[octet * TILE] = sums.round(batch[b], origin, scale);
    }
  }
  Inspector<Real>{false, zeros != 0}.report(reporter);
  return sums.total();
}

DEVICE QueryTerms as_query(QueryTerms terms) {
  return {terms.norm <= GREATEST_QUERY_NORM ? terms.norm : infinity<float>(), terms.residual};
}

// Returns a point's norm, and widens its frame's extent to hold it. Whole warps call this, for one frame.
DEVICE float as_point(QueryTerms terms, bool exists, Extent& extent, float residual_floor) {
  const bool counts = exists && terms.norm <= GREATEST_POINT_NORM;
  const float excess = add_up(terms.residual, -residual_floor);
  raise_to(extent.norm, counts ? terms.norm : 0);
  raise_to(extent.residual_ratio, counts && excess > 0 ? excess * rsqrtf(terms.norm) : 0);
  return counts ? terms.norm : infinity<float>();
}

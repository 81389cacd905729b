// Turns `Rows<REAL>` into panels and terms: centre, scale, split, bound. docs/numerics.md has the
// argument. PARTS is the number of fp16 products, or 0 for float64. All that enters a share is
// rounded upward.
#pragma once
#include "common/status.cuh"
#include "pairs/offsets.cuh"
#include "pairs/slot.cuh"
#include "pairs/split.cuh"

using Real = REAL;
using Octet = Slot<Real>::Octet;
using Batch = Slot<Real>::Batch;
#if PARTS == 0
using Estimate = double;
#else
using Estimate = float;
#endif

// What each quantity adds to a row's share. The first five are in units of the parts.
struct Coefficients {
  double constant, residual, low, x_low, y_whole_error;
  double norm, rounding, floor;
  double greatest_norm;   // Longer rows are sent to repair.
  double inverse_length;  // Rows are scaled to a length of at most its inverse.
};

struct Preparation {
  RowPairs<Real> pairs;
  const Real* centres;
  char* panels[2];
  Terms<Estimate>* terms[2];
  Reporter reporter;
  Coefficients coefficients;
  u32 panel_counts[2];  // in a matrix
  u32 x_panels;         // in all matrices
  int octets;           // in each part
  i64 warps_per_slot;   // a power of two
};

struct RowTerms {
  Estimate norm, share, unit;
};

struct alignas(8) Survey {
  Real squared_length;
  float has_fractions;

  DEVICE void add(const Survey& other) { squared_length += other.squared_length, has_fractions += other.has_fractions; }
};

DEVICE Survey survey(const Slot<Real>& slot, const Batch& first, const Reporter& reporter) {
  constexpr Real NO_FRACTION = sizeof(Real) == 4 ? 0x1.8p23 : 0x1.8p52;
  Inspector<Real> inspector;
  Real squared_length = 0;
  bool has_fractions = false;
  slot.for_each_octet(first, [&](int, const Octet& values, const Octet& centre) {
#pragma unroll
    for (int k = 0; k < OCTET; ++k) {
      inspector.see(values.at[k]);
      const Real centred = values.at[k] - centre.at[k];
      squared_length = fused(centred, centred, squared_length);
      has_fractions |= PARTS && (centred + NO_FRACTION) - NO_FRACTION != centred;
    }
  });
  inspector.report(reporter);
  return slot.total(Survey{squared_length, float(has_fractions)});
}

#if PARTS == 0

DEVICE RowTerms write_parts(const Slot<Real>& slot, const Batch& first, const Survey& row, const Coefficients& weights, Status&) {
  slot.for_each_octet(first, [&](int octet, Octet values, const Octet& centre) {
#pragma unroll
    for (int k = 0; k < OCTET; ++k) values.at[k] -= centre.at[k];
    slot.store(0, octet, values);
  });
  return {row.squared_length, __fma_ru(weights.norm, row.squared_length, weights.floor), 1};
}

#else

// The unit has 12 significant bits, so the product of two is exact. Integers get a power of two,
// which keeps them integers.
DEVICE float choose_unit(const Survey& row, double inverse_length) {
  const float least = square_root(fmaxf(float(row.squared_length), 0x1p-100f)) * float(inverse_length);
  const u32 dropped_bits = !row.has_fractions && least <= 1 ? 0x7FFFFF : 0xFFF;
  return __uint_as_float((__float_as_uint(least) + dropped_bits) & ~dropped_bits);
}

DEVICE RowTerms write_parts(const Slot<Real>& slot, const Batch& first, const Survey& row, const Coefficients& weights, Status& status) {
  const float unit = choose_unit(row, weights.inverse_length);
  Splitter<PARTS, Real> splitter = {unit, 1 / Real(unit), slot.is_y};
  slot.for_each_octet(first, [&](int octet, const Octet& values, const Octet& centre) {
    const Parts parts = splitter.split(values, centre);
    if (PARTS == 3 && slot.is_y) slot.store(0, octet, parts.whole);
    if (PARTS == 3) slot.store(slot.is_y, octet, parts.low);
    slot.store(PARTS == 3 ? 1 + slot.is_y : 0, octet, parts.high);
  });
  const Lengths lengths = slot.total(splitter.lengths);
  if (slot.lane) return {};

  if (PARTS == 3 && lengths.low > 0 && !status.has_low_parts) status.has_low_parts = 1;
  double scaled = __fma_ru(weights.residual, lengths.residual, __fma_ru(weights.low, lengths.low, weights.constant));
  scaled = slot.is_y ? __fma_ru(weights.y_whole_error, lengths.whole_error, scaled)
                     : __fma_ru(weights.x_low, lengths.low, scaled);
  const double squared_unit = double(unit) * unit, wide_norm = lengths.point * squared_unit;
  const float norm = float(wide_norm);
  // The estimate adds Y's norm last, so the rounding before that is of its size.
  const double rounding = __fma_ru(slot.is_y ? 0x1p-24 : 0, norm, fabs(norm - wide_norm));
  double share = __fma_ru(scaled, squared_unit, weights.floor);
  share = __fma_ru(weights.norm, wide_norm, __fma_ru(weights.rounding, rounding, share));
  return {norm, __double2float_ru(share), unit};
}

#endif

// A block prepares the slots that its number stands for. With `is_local`, the terms hold each row's home already.
DEVICE void prepare_slots(const Preparation& job, u32 block, const Coefficients& weights, bool is_local) {
  constexpr int PANEL_GROUPS = TILE / WARP_SLOTS;
  const u32 warps = job.warps_per_slot, warp = threadIdx.x / WARP;
  const i64 group = (block * i64(PREPARE_WARPS) + warp) >> (__ffs(warps) - 1);
  const bool is_y = group / PANEL_GROUPS >= job.x_panels;
  const u32 panel = group / PANEL_GROUPS - (is_y ? job.x_panels : 0), matrix = panel / job.panel_counts[is_y];
  const int index = group % PANEL_GROUPS * WARP_SLOTS + lane_index() / SLOT_LANES;
  const int in_panel = is_y ? y_row_in_slot(index) : x_row_in_slot(index);
  const i64 in_matrix = i64(panel - matrix * job.panel_counts[is_y]) * TILE + in_panel;
  const Rows<Real>& rows = is_y ? job.pairs.y : job.pairs.x;
  const int octet_bytes = PARTS == 0 ? TILE * OCTET * 8 : (PARTS == 1 ? 1 : 2 + is_y) * HALF_OCTET_BYTES;

  Slot<Real> slot;
  slot.row = rows.row(matrix, in_matrix);
  slot.vectors = in_matrix < rows.count ? job.pairs.vectors : 0;
  slot.centre = reinterpret_cast<const Octet*>(job.centres) + i64(matrix) * job.octets;
  slot.is_y = is_y;
  slot.panel = job.panels[is_y] + i64(panel) * job.octets * octet_bytes;
  slot.index = index;
  slot.lane = (warp & (warps - 1)) * SLOT_LANES + threadIdx.x % SLOT_LANES;
  slot.lanes = warps * SLOT_LANES;
  slot.octets = job.octets;

  Terms<Estimate>& terms = job.terms[is_y][panel];
  if (is_local) slot.centre += Offsets::centre(terms.home[in_panel]) * job.octets;

  // A row too long to estimate is stored as the centre, so that every estimate stays finite.
  Batch first = slot.load(0);
  Survey surveyed = survey(slot, first, job.reporter);
  const bool too_long = !(surveyed.squared_length <= Real(weights.greatest_norm));
  if (too_long) slot.vectors = 0, first = {}, surveyed = {};
  const RowTerms found = write_parts(slot, first, surveyed, weights, *job.reporter.status);

  if (slot.lane) return;
  if (!is_local) terms.norm[in_panel] = found.norm;
  terms.share[in_panel] = too_long ? infinity<Estimate>() : found.share;
  terms.unit[in_panel] = is_y ? -2 * found.unit : found.unit;
}

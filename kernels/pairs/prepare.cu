// Turns `Rows<REAL>` into panels and terms: centre, scale, split, bound. docs/numerics.md has the
// argument. PARTS is 1 or 3 for fp16 parts, and 0 for float64. A group of `lanes` lanes owns a slot,
// and a lane takes eight features at a time. Everything that enters a share is rounded upward.
#include "common/panels.cuh"
#include "common/ptx.cuh"
#include "pairs/centre.cuh"

using Real = REAL;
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
  const double* centres;
  char* panels[2];
  Terms<Estimate>* terms[2];
  Reporter reporter;
  Coefficients coefficients;
  u32 panel_counts[2];  // in a matrix
  u32 x_panels;         // in all matrices
  int octets;           // in each part
  i64 lanes;
};

struct CentredRow {
  const Vector<Real>* values;  // null for padding
  const double* centre;
  int vectors;

  template <class Visitor>
  DEVICE void load(double (&centred)[OCTET], int octet, Visitor visit) const {
    constexpr int WIDTH = 16 / sizeof(Real);
    const auto centres = reinterpret_cast<const Pack<double, OCTET>*>(centre)[octet];
#pragma unroll
    for (int v = 0; v < OCTET / WIDTH; ++v) {
      const int vector = octet * (OCTET / WIDTH) + v;
      const bool exists = values && vector < vectors;
      const Vector<Real> part = exists ? values[vector] : Vector<Real>{};
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) {
        visit(part.at[k]);
        centred[v * WIDTH + k] = exists ? part.at[k] - centres.at[v * WIDTH + k] : 0;
      }
    }
  }

  DEVICE void load(double (&centred)[OCTET], int octet) const {
    load(centred, octet, [](Real) {});
  }
};

struct RowTerms {
  Estimate norm, share, unit;
};

// One lane's part in preparing one slot.
struct Slot {
  CentredRow row;
  bool is_y;
  char* panel;
  int index, lane, lanes, octets;

  template <class T>
  DEVICE void store(int octet, const T& values) const {
    reinterpret_cast<T*>(panel)[i64(octet) * TILE + index] = values;
  }
};

struct Survey {
  double squared_length;
  bool integers;
};

DEVICE Survey survey(const Slot& slot, const Reporter& reporter) {
  Inspector<Real> inspector;
  double squared_length = 0;
  bool fractions = false;
#pragma unroll 4
  for (int octet = slot.lane; octet < slot.octets; octet += slot.lanes) {
    double centred[OCTET];
    slot.row.load(centred, octet, [&](Real value) { inspector.see(value); });
#pragma unroll
    for (int k = 0; k < OCTET; ++k) {
      squared_length = fused(centred[k], centred[k], squared_length);
      if (!fractions) fractions = (centred[k] + 0x1.8p52) - 0x1.8p52 != centred[k];
    }
  }
  inspector.report(reporter);
  return {sum_over_lanes(squared_length, slot.lanes), sum_over_lanes(int(fractions), slot.lanes) == 0};
}

#if PARTS == 0

DEVICE RowTerms write_parts(const Slot& slot, const Survey& row, const Coefficients& weights, Status*) {
#pragma unroll 2
  for (int octet = slot.lane; octet < slot.octets; octet += slot.lanes) {
    Pack<double, OCTET> centred;
    slot.row.load(centred.at, octet);
    slot.store(octet, centred);
  }
  return {row.squared_length, __fma_ru(weights.norm, row.squared_length, weights.floor), 1};
}

#else

// The unit has 12 significant bits, so the product of two is exact. Integers get a power of two,
// which keeps them integers.
DEVICE float choose_unit(const Survey& row, double inverse_length) {
  const float least = __fmul_ru(__fsqrt_ru(__double2float_ru(row.squared_length)), __double2float_ru(inverse_length));
  const u32 dropped_bits = row.integers && least <= 1 ? 0x7FFFFF : 0xFFF;
  return __uint_as_float((__float_as_uint(fmaxf(least, 0x1p-62f)) + dropped_bits) & ~dropped_bits);
}

DEVICE float add_square_up(float sum, float value) { return __fmaf_ru(value, value, sum); }

DEVICE float sum_up_over_lanes(float value, int lanes) {
  for (int distance = lanes / 2; distance; distance /= 2)
    value = add_up(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

// Squared lengths, in units of the parts.
struct Lengths {
  double point = 0;
  float residual = 0, low = 0, whole_error = 0;
};

struct TwoFeatures {
  u32 high, low, whole;
};

DEVICE TwoFeatures split(double first, double second, bool is_y, Lengths& lengths) {
  const auto leading = [](double value) { return PARTS == 3 ? (float(value) + 0x1.8p23f) - 0x1.8p23f : float(value); };
  TwoFeatures parts = {round_to_halves(leading(first), leading(second))};
  const float2 high = halves_to_floats(parts.high);
  const float2 rest = {float(first - high.x), float(second - high.y)};
  float2 low = {};
  if (PARTS == 3) low = halves_to_floats(parts.low = round_to_halves(rest.x, rest.y));
  // Each difference below is exact: it cancels the leading bits of its operands.
  const auto tally = [&](float high, float rest, float low) {
    const double point = PARTS == 3 ? double(high) + double(low) : double(high);
    lengths.point = fused(point, point, lengths.point);
    lengths.residual = add_square_up(lengths.residual, rest - low);
    if (PARTS == 3) lengths.low = add_square_up(lengths.low, low);
  };
  tally(high.x, rest.x, low.x);
  tally(high.y, rest.y, low.y);
  if (PARTS == 3 && is_y) {
    const float2 whole = halves_to_floats(parts.whole = round_to_halves(high.x + low.x, high.y + low.y));
    lengths.whole_error = add_square_up(lengths.whole_error, (whole.x - high.x) - low.x);
    lengths.whole_error = add_square_up(lengths.whole_error, (whole.y - high.y) - low.y);
  }
  return parts;
}

DEVICE RowTerms write_parts(const Slot& slot, const Survey& row, const Coefficients& weights, Status* status) {
  const float unit = choose_unit(row, weights.inverse_length);
  const double scale = 1 / double(unit);
  Lengths lengths;
#pragma unroll 2
  for (int octet = slot.lane; octet < slot.octets; octet += slot.lanes) {
    double centred[OCTET];
    slot.row.load(centred, octet);
    Vector<u32> high, low, whole;
#pragma unroll
    for (int k = 0; k < OCTET / 2; ++k) {
      const TwoFeatures parts = split(centred[2 * k] * scale, centred[2 * k + 1] * scale, slot.is_y, lengths);
      high.at[k] = parts.high, low.at[k] = parts.low, whole.at[k] = parts.whole;
    }
    if (PARTS == 1) {
      slot.store(octet, high);
      continue;
    }
    if (slot.is_y) slot.store(octet, whole);
    slot.store((slot.is_y ? 1 : 0) * slot.octets + octet, low);
    slot.store((slot.is_y ? 2 : 1) * slot.octets + octet, high);
  }

  double scaled_share = __fma_ru(weights.residual, sum_up_over_lanes(lengths.residual, slot.lanes), weights.constant);
  if (PARTS == 3) {
    const float low = sum_up_over_lanes(lengths.low, slot.lanes);
    scaled_share = __fma_ru(weights.low, low, scaled_share);
    const float mismatch = slot.is_y ? sum_up_over_lanes(lengths.whole_error, slot.lanes) : low;
    scaled_share = __fma_ru(slot.is_y ? weights.y_whole_error : weights.x_low, mismatch, scaled_share);
    if (low > 0 && !status->has_low_parts) status->has_low_parts = 1;
  }
  const double squared_unit = double(unit) * unit, wide_norm = sum_over_lanes(lengths.point, slot.lanes) * squared_unit;
  const float norm = float(wide_norm);
  // The estimate adds Y's norm last, so the rounding before that is of its size.
  const double rounding = __fma_ru(slot.is_y ? 0x1p-24 : 0, norm, fabs(norm - wide_norm));
  double share = __fma_ru(scaled_share, squared_unit, weights.floor);
  share = __fma_ru(weights.norm, wide_norm, __fma_ru(weights.rounding, rounding, share));
  return {norm, __double2float_ru(share), unit};
}

#endif

extern "C" __global__ __launch_bounds__(128) void centre(const __grid_constant__ Centring<Real> job) { find_centre(job); }

extern "C" __global__ __launch_bounds__(TILE, 4) void prepare(const __grid_constant__ Preparation job) {
  const int lanes = job.lanes, shift = __ffs(lanes) - 1;
  const bool is_y = blockIdx.x >> shift >= job.x_panels;
  const u32 panel = (blockIdx.x >> shift) - (is_y ? job.x_panels : 0), matrix = panel / job.panel_counts[is_y];
  const int index = ((blockIdx.x & (lanes - 1)) * TILE + threadIdx.x) >> shift;
  const int in_panel = is_y ? y_row_in_slot(index) : x_row_in_slot(index);
  const i64 in_matrix = i64(panel % job.panel_counts[is_y]) * TILE + in_panel;
  const Rows<Real>& rows = is_y ? job.pairs.y : job.pairs.x;

  const int octet_bytes = PARTS == 0 ? TILE * OCTET * 8 : (PARTS == 1 ? 1 : 2 + is_y) * HALF_OCTET_BYTES;
  const CentredRow row = {in_matrix < rows.count ? rows.row(matrix, in_matrix) : nullptr,
                          job.centres + i64(matrix) * job.octets * OCTET, job.pairs.vectors};
  Slot slot = {row,   is_y, job.panels[is_y] + i64(panel) * job.octets * octet_bytes,
               index, int(threadIdx.x) & (lanes - 1), lanes, job.octets};

  // A row too long to estimate is stored as the centre, so that every estimate stays finite.
  Survey surveyed = survey(slot, job.reporter);
  const bool too_long = !(surveyed.squared_length <= job.coefficients.greatest_norm);
  if (too_long) slot.row.values = nullptr, surveyed.squared_length = 0;
  const RowTerms found = write_parts(slot, surveyed, job.coefficients, job.reporter.status);

  if (slot.lane) return;
  Terms<Estimate>& terms = job.terms[is_y][panel];
  terms.norm[in_panel] = found.norm;
  terms.share[in_panel] = too_long ? infinity<Estimate>() : found.share;
  terms.unit[in_panel] = is_y ? -2 * found.unit : found.unit;
}

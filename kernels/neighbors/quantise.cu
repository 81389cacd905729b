// Rounds `Rows<REAL>` to fp16 panels for the search, and measures what that loses. The rows of a group share one
// frame, a centre and a power of two, so a score costs one instruction.
#include "common/panels.cuh"
#include "common/spans.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/threshold.cuh"
#include "pairs/centre.cuh"

using Real = REAL;

struct Framing {
  Rows<Real> rows;
  Groups groups;
  Real* centres;  // [frame][padded_features]
  double* scales;
  int vectors, padded_features;  // Rows are padded with zeros to whole MMA steps.

  DEVICE Rows<Real> points_of(const Group& group) const {
    return {rows.row(0, group.first_point)->at, 0, rows.row_stride, group.points};
  }
  DEVICE Real* centre(const Group& group) const { return centres + i64(group.frame) * padded_features; }
};

struct Quantising {
  Framing source;
  char* panels;
  QueryTerms* terms;   // for queries, else null
  PanelRange* ranges;  // likewise, and null for one cloud
  float* norms;        // for points
  u32* ids;            // likewise: the row at each place
  Extent* extents;     // likewise; zero to begin with
  Reporter reporter;
  int octets;
  float residual_floor;
};

// A warp owns a feature of a frame.
extern "C" __global__ __launch_bounds__(128) void centre(const __grid_constant__ Framing job) {
  const i64 index = (blockIdx.x * i64(blockDim.x) + threadIdx.x) / WARP;
  const Group group = job.groups.of_frame(index / job.padded_features);
  if (!group.has_frame) return;
  const Rows<Real> points = job.points_of(group);
  const Real centre = centre_of<Real>({points, points, job.vectors}, 0, index % job.padded_features);
  if (lane_index() == 0) job.centres[index] = centre;
}

// Brings a long row of a sample, though not an outlier, to a length from 4 to 8. Rows a thousand times
// longer or shorter then still round well. The choice affects only speed. A block owns a frame, and a warp
// measures a row.
extern "C" __global__ __launch_bounds__(WARP * WARP) void choose_scale(const __grid_constant__ Framing job) {
  constexpr int OUTLIERS = 3, MOST_EXPONENT = sizeof(Real) == 4 ? 100 : 480;
  __shared__ int exponents[WARP];
  const int lane = lane_index(), warp = threadIdx.x / WARP;
  const Group group = job.groups.of_frame(blockIdx.x);
  if (!group.has_frame) return;
  const Real* row = job.points_of(group).row(0, sampled_row(warp, 1, group.points))->at;
  double norm = 0;
  for (i64 k = lane; k < job.vectors * i64(16 / sizeof(Real)); k += WARP) {
    const double centred = double(row[k]) - job.centre(group)[k];
    norm = fused(centred, centred, norm);
  }
  norm = sum_over_lanes(norm, WARP);
  if (lane == 0) exponents[warp] = isfinite(norm) ? __double2hiint(norm) >> 20 : 0;
  __syncthreads();
  if (warp) return;

  int longer = 0;
  for (const int other : exponents) longer += other > exponents[lane];
  const int mine = exponents[lane], typical = __reduce_min_sync(ALL_LANES, mine && longer <= OUTLIERS ? mine : 0x800);
  const int exponent = typical == 0x800 ? 0 : 2 - ((typical - 1023) >> 1);
  if (lane == 0) job.scales[group.frame] = ldexp(1.0, max(-MOST_EXPONENT, min(exponent, MOST_EXPONENT)));
}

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

extern "C" __global__ __launch_bounds__(256) void quantise(const __grid_constant__ Quantising job) {
  using Octet = Pack<Real, OCTET>;
  constexpr int VECTORS = sizeof(Octet) / 16;
  const Framing& source = job.source;
  const i64 slot = (blockIdx.x * i64(blockDim.x) + threadIdx.x) / SLOT_LANES, panel = slot / TILE;
  const int lane = threadIdx.x % SLOT_LANES;
  const bool of_queries = job.terms;
  const Group group = of_queries ? source.groups.of_slot(panel * TILE) : source.groups.of_panel(panel);
  const u32 place = panel * TILE + (of_queries ? x_row_in_slot(slot % TILE) : y_row_in_slot(slot % TILE));
  const u32 in_group = place - (of_queries ? group.first_slot : group.first_panel * TILE);
  if (job.ranges && lane == 0 && slot % TILE == 0)
    job.ranges[panel] = {group.first_query + in_group, group.queries - min(group.queries, in_group), group.first_panel,
                         ceil_div(group.points, u32(TILE)), group.has_frame ? group.frame : 0};
  if (!group.has_frame) return;  // The host knows only a bound on the number of panels.

  // A place that is left over holds the group's first row.
  const bool exists = in_group < (of_queries ? group.queries : group.points);
  const u32 id = (of_queries ? group.first_query : group.first_point) +
                 (!exists ? 0 : of_queries ? in_group : group.order.at(in_group));
  const Vector<Real>* row = source.rows.row(0, id);
  Vector<u32>* out = reinterpret_cast<Vector<u32>*>(job.panels) + panel * job.octets * TILE + slot % TILE;

  const Real scale = source.scales[group.frame];
  const int vectors = source.vectors;
  RowSums sums;
  Real zeros = 0;  // NaN once a value is not finite
#pragma unroll 1
  for (int first = lane; first < job.octets; first += BATCH * SLOT_LANES) {
    Octet batch[BATCH] = {};
#pragma unroll
    for (int v = 0; v < BATCH * VECTORS; ++v) {
      const int vector = (first + v / VECTORS * SLOT_LANES) * VECTORS + v % VECTORS;
      if (vector < vectors) reinterpret_cast<Vector<Real>*>(batch)[v] = row[vector];
    }
#pragma unroll
    for (int b = 0, octet = first; b < BATCH && octet < job.octets; ++b, octet += SLOT_LANES) {
#pragma unroll
      for (const Real value : batch[b].at) zeros = fused(value, Real(0), zeros);
      const Octet centre = reinterpret_cast<const Octet*>(source.centre(group))[octet];
      out[octet * TILE] = sums.round(batch[b], centre, scale);
    }
  }
  Inspector<Real>{false, zeros != 0}.report(job.reporter);

  const QueryTerms terms = sums.total();
  if (of_queries) {
    if (lane == 0)
      job.terms[place] = {terms.norm <= GREATEST_QUERY_NORM ? terms.norm : infinity<float>(), terms.residual};
    return;
  }
  const bool counts = exists && terms.norm <= GREATEST_POINT_NORM;
  const float excess = add_up(terms.residual, -job.residual_floor);
  if (lane == 0) job.norms[place] = counts ? terms.norm : infinity<float>(), job.ids[place] = id;
  raise_to(job.extents[group.frame].norm, counts ? terms.norm : 0);
  raise_to(job.extents[group.frame].residual_ratio, counts && excess > 0 ? excess * rsqrtf(terms.norm) : 0);
}

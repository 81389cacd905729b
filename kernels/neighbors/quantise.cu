// Rounds rows to fp16 panels for the search, and measures what that loses. The rows of a group share one
// frame, a centre and a power of two, so a score costs one instruction.
#include "common/spans.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/products.cuh"
#include "neighbors/rounding.cuh"

struct Framing {
  Rows<Stored> rows;
  Groups groups;
  Real* centres;  // [frame][padded_features]
  double* scales;
  int vectors, padded_features;  // Rows are padded with zeros to whole MMA steps.
  int gain;                      // doublings of the scale
  int of_queries;                // which the rows then are

  // The frame's group, with the rows that are sampled as its points.
  DEVICE Group sampled(u32 frame) const {
    Group group = groups.of_frame(frame);
    if (of_queries) group.first_point = group.first_query, group.points = group.queries;
    return group;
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
  float arithmetic, residual_floor;  // as in `ScoreErrorBounds`
  int in_order_of_points;            // which queries are too, if they are to be swept as in half_sweep.cu
};

// A warp owns a feature of a frame.
extern "C" __global__ __launch_bounds__(128) void centre(const __grid_constant__ Framing job) {
  const i64 index = warp_number();
  const Group group = job.sampled(index / job.padded_features);
  if (!group.has_frame) return;
  const Real centre = centre_among(job.groups.rows_around(group, job.rows), job.vectors * WIDTH, index % job.padded_features);
  if (lane_index() == 0) job.centres[index] = centre;
}

// Brings a long row of a sample, though not an outlier, to a length from 4 to 8. Rows a thousand times
// longer or shorter then still round well. The choice affects only speed. A block owns a frame, and a warp
// measures a row.
extern "C" __global__ __launch_bounds__(WARP * WARP) void choose_scale(const __grid_constant__ Framing job) {
  constexpr int OUTLIERS = 3, MOST_EXPONENT = sizeof(Real) == 4 ? 100 : 480;
  __shared__ int exponents[WARP];
  const int lane = lane_index(), warp = threadIdx.x / WARP;
  const Group group = job.sampled(blockIdx.x);
  if (!group.has_frame) return;
  const StoredRow row(job.rows, job.groups.point(group.first_point + sampled_row(warp, 1, group.points)));
  double norm = 0;
  for (i64 k = lane; k < job.vectors * i64(WIDTH); k += WARP) {
    const double centred = double(row.feature(k)) - job.centre(group)[k];
    norm = fused(centred, centred, norm);
  }
  norm = sum_over_lanes(norm, WARP);
  if (lane == 0) exponents[warp] = isfinite(norm) ? __double2hiint(norm) >> 20 : 0;
  __syncthreads();
  if (warp) return;

  int longer = 0;
  for (const int other : exponents) longer += other > exponents[lane];
  const int mine = exponents[lane], typical = __reduce_min_sync(ALL_LANES, mine && longer <= OUTLIERS ? mine : 0x800);
  const int exponent = typical == 0x800 ? 0 : 2 + job.gain - ((typical - 1023) >> 1);
  if (lane == 0) job.scales[group.frame] = ldexp(1.0, max(-MOST_EXPONENT, min(exponent, MOST_EXPONENT)));
}

// The factor that brings a query for inner products to its length. The lanes of a slot call this.
DEVICE Real query_scale(StoredRow row, int vectors) {
  double norm = 0;
  for (int vector = threadIdx.x % SLOT_LANES; vector < vectors; vector += SLOT_LANES)
    for (const Real value : row[vector].at) norm = fused(double(value), double(value), norm);
  return fmin(0.97 * QUERY_LENGTH * rsqrt(sum_over_lanes(norm, SLOT_LANES)), GREATEST_QUERY_SCALE);
}

// At least the centre's length, in the frame's units. The lanes of a slot call this.
DEVICE float centre_length(const Real* centre, int vectors, Real scale) {
  Real sum = 0;
  for (int vector = threadIdx.x % SLOT_LANES; vector < vectors; vector += SLOT_LANES)
    for (const Real value : reinterpret_cast<const Vector<Real>*>(centre)[vector].at) sum += fabs(value);
  return sum_over_lanes(sum, SLOT_LANES) * scale * 1.01f;
}

extern "C" __global__ __launch_bounds__(256, BY_PRODUCT ? 3 : 0) void quantise(const __grid_constant__ Quantising job) {
  const Framing& source = job.source;
  const i64 slot = own_slot(), panel = slot / TILE;
  const bool of_queries = job.terms;
  const Group group = of_queries ? source.groups.of_slot(panel * TILE) : source.groups.of_panel(panel);
  const u32 place = panel * TILE + (of_queries ? x_row_in_slot(slot % TILE) : y_row_in_slot(slot % TILE));
  const u32 in_group = place - (of_queries ? group.first_slot : group.first_panel * TILE);
  if (job.ranges && leads_slot() && slot % TILE == 0)
    job.ranges[panel] = {group.first_query + in_group, group.queries - min(group.queries, in_group), group.first_panel,
                         ceil_div(group.points, u32(TILE)), group.has_frame ? group.frame : 0};
  if (!group.has_frame) return;  // The host knows only a bound on the number of panels.

  // A place that is left over holds the group's first row.
  const bool exists = in_group < (of_queries ? group.queries : group.points);
  const u32 id = job.in_order_of_points ? source.groups.point(group.first_point + (exists ? group.order.at(in_group) : 0))
                                        : group.first_query + (exists ? in_group : 0);
  const StoredRow row(source.rows, id);
  const bool has_own_frame = BY_PRODUCT && of_queries;
  const Real scale = has_own_frame ? query_scale(row, source.vectors) : source.scales[group.frame];
  const QueryTerms terms =
      round_row(row, source.vectors, has_own_frame ? nullptr : source.centre(group), scale, job.panels, job.octets, job.reporter);
  if (of_queries) {
    if (leads_slot()) job.terms[place] = as_query(terms);
    return;
  }
  float norm;
  if constexpr (BY_PRODUCT) {
    const float of_centre = reference_error(source.padded_features, centre_length(source.centre(group), source.vectors, scale));
    norm = exists ? -product_error(terms, of_centre, job.arithmetic, job.residual_floor) : infinity<float>();
  } else {
    norm = as_point(terms, exists, job.extents[group.frame], job.residual_floor);
  }
  if (leads_slot()) job.norms[place] = norm, job.ids[place] = id;
}

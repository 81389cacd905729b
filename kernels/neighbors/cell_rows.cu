// The cells' kernels that read rows: Lloyd's steps, which choose the centres, and rounding about those.
#include "neighbors/cells.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/rounding.cuh"

constexpr int THREADS = 256;

// Some rows: those of a list, or of all, from `first` on; in a scattered order unless `order` is all zeros.
struct Selection {
  Rows<Stored> rows;
  const u32* members;
  StridePermutation order;
  u32 first, count;
  int vectors, padded_features;

  DEVICE u32 at(u32 number) const {
    const u32 position = order.count ? order.at(first + number) : first + number;
    return members ? members[position] : position;
  }
};

struct Gathering {
  Selection source;
  const PanelRange* ranges;  // which give each panel's members and cell. Null means the first frame.
  const Real* centres;       // by frame
  char* panels;
  QueryTerms* terms;  // for queries, else null
  float* norms;       // for points
  Extent* extents;    // by frame: written for points, and read for limits
  ScoreErrorBounds errors;
  const QueryBounds* bounds;  // with which queries get limits in place of terms; else null
  SlotLimit* limits;
  u32* lengths;
  Reporter reporter;
};

DEVICE SlotLimit slot_limit(const Gathering& job, u32 query, QueryTerms terms, u32 cell) {
  const PruneThreshold threshold(terms, job.extents[cell], job.errors);
  const float limit = threshold.of_distance(job.bounds[query].distance);
  if (is_usable(limit)) return {limit, add_up(threshold.window_above(limit), terms.norm), query};
  atomicOr(job.lengths + query, CellShortlists::INCOMPLETE);
  return {not_a_number()};
}

extern "C" __global__ __launch_bounds__(THREADS) void gather_rows(const __grid_constant__ Gathering job) {
  if (job.reporter.status->refused) return;
  const Selection& source = job.source;
  const u32 panel = own_slot() / TILE;
  const u32 row = job.norms ? y_row_in_slot(own_slot() % TILE) : x_row_in_slot(own_slot() % TILE), place = panel * TILE + row;
  const PanelRange range = job.ranges ? job.ranges[panel] : PanelRange{panel * TILE, source.count - min(source.count, panel * TILE)};
  if (job.norms && !range.rows) return;  // No sweep reaches such a panel.
  const u32 id = row < range.rows ? source.at(range.first_row + row) : NOBODY;
  const bool exists = id != NOBODY;
  QueryTerms terms = {};
  // A place that is left over holds zeros for points, and anything for queries.
  if (job.norms || __any_sync(ALL_LANES, exists))
    terms = round_row({source.rows, exists ? id : 0}, exists ? source.vectors : 0,
                      job.centres + i64(range.frame) * source.padded_features, exists ? Real(*job.errors.scales) : 0, job.panels,
                      source.padded_features / OCTET, job.reporter);
  if (job.norms) {
    const float norm = as_point(terms, exists, job.extents[range.frame], job.errors.residual_floor);
    if (leads_slot()) job.norms[place] = norm;
  } else if (leads_slot() && job.bounds) {
    job.limits[place] = exists ? slot_limit(job, id, as_query(terms), range.frame) : SlotLimit{not_a_number()};
  } else if (leads_slot()) {
    job.terms[place] = as_query(terms);
  }
}

// The centres affect only speed, so their sums may be added in any order.
struct LloydStep {
  Selection sample;
  const Status* status;
  const NearCentres* near;  // of the sample
  const double* scale;
  Real* centres;  // [cell][padded_features]
  float* sums;    // likewise: of the rows' scaled offsets from their centre; zeros to begin with
  u32* counts;    // likewise zeros
  u32* live;      // a cell's own number, or NOBODY if it is dropped
  u32 cells, least_count;
};

DEVICE u32 warp_index() { return (blockIdx.x * blockDim.x + threadIdx.x) / WARP; }

// In each of these, a warp owns a row or a centre.
extern "C" __global__ __launch_bounds__(THREADS) void seed_centres(const __grid_constant__ LloydStep job) {
  const u32 cell = warp_index();
  if (cell >= job.cells) return;
  const StoredRow row(job.sample.rows, job.sample.at(cell));
  for (i64 k = lane_index(); k < job.sample.padded_features; k += WARP)
    job.centres[i64(cell) * job.sample.padded_features + k] = k < job.sample.vectors * i64(WIDTH) ? row.feature(k) : 0;
  job.live[cell] = cell;
}

extern "C" __global__ __launch_bounds__(THREADS) void add_to_centres(const __grid_constant__ LloydStep job) {
  if (job.status->refused || warp_index() >= job.sample.count) return;
  const CentreKey key = NearCentres(job.near[warp_index()]).pop();
  if (!key.exists()) return;
  const StoredRow row(job.sample.rows, job.sample.at(warp_index()));
  const i64 first = i64(key.cell()) * job.sample.padded_features;
  for (i64 k = lane_index(); k < job.sample.vectors * i64(WIDTH); k += WARP)
    atomicAdd(job.sums + first + k, float((row.feature(k) - job.centres[first + k]) * Real(*job.scale)));
  if (lane_index() == 0) atomicAdd(job.counts + key.cell(), 1);
}

extern "C" __global__ __launch_bounds__(THREADS) void move_centres(const __grid_constant__ LloydStep job) {
  const u32 cell = warp_index();
  if (cell >= job.cells) return;
  const u32 count = job.counts[cell];
  const Real factor = 1 / (*job.scale * max(count, 1u));
  for (i64 k = lane_index(), first = i64(cell) * job.sample.padded_features; k < job.sample.padded_features; k += WARP) {
    const Real mean = fused(Real(job.sums[first + k]), factor, job.centres[first + k]);
    if (isfinite(mean)) job.centres[first + k] = mean;
  }
  job.live[cell] = count < job.least_count ? NOBODY : cell;
}

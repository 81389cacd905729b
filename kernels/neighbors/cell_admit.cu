// For the nearest of few points, with the queries in cells: lists the points that can be nearest to a query of each cell.
// If a cell's queries lie within R of its centre, and some point within L, all their nearest lie within L + 2 R.
#include "common/running.cuh"
#include "common/spans.cuh"
#include "common/team.cuh"
#include "neighbors/stored.cuh"
#include "neighbors/threshold.cuh"

constexpr int THREADS = WARP * WARP, ROW_LANES = 8;

struct Admission {
  Rows<Stored> points;
  const u32* copy_numbers;  // of the points, or null
  const Real* centres;      // [cell][padded_features]
  const u32* firsts;        // of each cell's slots, and then the end
  ScoreErrorBounds errors;  // with the queries' terms in their cells' frames
  float* squares;           // [cell][place]: from the centre to each point, as scratch
  u32* ids;                 // likewise: the points that are admitted
  Extent* extents;          // by cell, to be cleared
  PanelRange* query_ranges;  // which learn the panels that they meet
  PanelRange* point_ranges;  // [cell][panel]
  Reporter reporter;
  int vectors, padded_features;
  u32 panels;  // that all the points would fill
};

// For values of zero or more, whose bits are in their order.
DEVICE float greatest_in_block(float value) {
  Running<u32, true> greatest;
  greatest.before(__float_as_uint(value));
  return __uint_as_float(greatest.so_far);
}

DEVICE float least_in_block(float value) {
  Running<u32, true> complement;
  complement.before(~__float_as_uint(value));
  return __uint_as_float(~complement.so_far);
}

// Writes the points' squares in the frame's units, and returns the least. It flags a value that is not finite.
DEVICE float measure_points(const Admission& job, float* squares) {
  const auto* centre = reinterpret_cast<const Vector<Real>*>(job.centres + i64(blockIdx.x) * job.padded_features);
  const Real scale = *job.errors.scales;
  Real zeros = 0;  // NaN once a value is not finite
  float least = infinity<float>();
  for (u32 first = 0; first < job.points.count; first += THREADS / ROW_LANES) {
    const u32 point = min(first + threadIdx.x / ROW_LANES, u32(job.points.count - 1));
    const StoredRow row(job.points, point);
    float square = 0;
#pragma unroll 4
    for (int vector = threadIdx.x % ROW_LANES; vector < job.vectors; vector += ROW_LANES) {
      const Vector<Real> values = row[vector], origin = centre[vector];
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) {
        const float difference = (values.at[k] - origin.at[k]) * scale;
        square = fused(difference, difference, square), zeros = fused(values.at[k], Real(0), zeros);
      }
    }
    square = sum_over_lanes(square, ROW_LANES), least = fminf(least, square);
    if (threadIdx.x % ROW_LANES == 0) squares[point] = square;
  }
  Inspector<Real>{false, zeros != 0}.report(job.reporter);
  return least_in_block(least);
}

// A block owns a cell.
extern "C" __global__ __launch_bounds__(THREADS, 1) void admit_points(const __grid_constant__ Admission job) {
  constexpr float LOOSE = 1 + 0x1p-6f;  // covers the rounding of the squares, the norms and the reference
  if (__syncthreads_or(job.reporter.status->refused)) return;
  const u32 cell = blockIdx.x, begin = job.firsts[cell], end = job.firsts[cell + 1];
  const u32 first_panel = cell * job.panels, first_place = first_panel * TILE;
  float* squares = job.squares + first_place;
  u32* ids = job.ids + first_place;

  Running<u32> admitted;
  if (begin < end) {
    float radius = 0;
    for (u32 slot = begin + threadIdx.x; slot < end; slot += THREADS)
      radius = fmaxf(radius, sqrtf(job.errors.queries[slot].norm) + job.errors.queries[slot].residual);
    radius = greatest_in_block(radius) + job.errors.residual_floor;
    const float reach = LOOSE * fused(2.f, radius, sqrtf(measure_points(job, squares)));
    for (u32 first = 0; first < job.points.count; first += THREADS) {
      const u32 point = first + threadIdx.x;
      const bool counts = point < job.points.count && !(job.copy_numbers && job.copy_numbers[point]);
      const bool is_admitted = counts && !(squares[point] > reach * reach);
      const u32 place = admitted.before(is_admitted);
      if (is_admitted) ids[place] = point;
    }
  }

  const u32 count = admitted.so_far, panels = ceil_div(count, u32(TILE));
  if (count + threadIdx.x < panels * TILE) ids[count + threadIdx.x] = 0;  // A place that is left over may be a contender.
  for (u32 panel = threadIdx.x; panel < job.panels; panel += THREADS)
    job.point_ranges[first_panel + panel] = {first_place + panel * TILE, count - min(count, panel * TILE), 0, 0, cell};
  for (u32 panel = begin / TILE + threadIdx.x; panel < end / TILE; panel += THREADS)
    job.query_ranges[panel].first_panel = first_panel, job.query_ranges[panel].panels = panels;
  if (threadIdx.x == 0) job.extents[cell] = {};
}

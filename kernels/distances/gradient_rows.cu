// The steps on rows around the gradient's main kernel: centring, measuring and splitting them, and adding up its spans.
// Constant: REAL, which only the last step heeds.
#include "common/rows.cuh"
#include "distances/split_rows.cuh"
#include "pairs/centre.cuh"

struct Splitting {
  RowPairs<float> pairs;
  SplitRows split;
  i64 matrices;
  float threshold_per_length, least_threshold;

  DEVICE i64 padded_features() const { return split.groups * GROUP_FEATURES; }
  DEVICE const float* centre(i64 matrix) const { return split.centres + matrix * padded_features(); }
};

// A warp owns a feature of a matrix.
extern "C" __global__ void gradient_centre(const __grid_constant__ Splitting job) {
  const i64 matrix = warp_number() / job.padded_features();
  if (matrix >= job.matrices) return;
  const float centre = centre_of(job.pairs, matrix, warp_number() % job.padded_features());
  if (lane_index() == 0) job.split.centres[warp_number()] = centre;
}

// A warp owns a row: of X, or of Y's whole panels.
extern "C" __global__ void measure_rows(const __grid_constant__ Splitting job) {
  const i64 x_rows = job.pairs.x.count, y_rows = job.split.panel_count * PANEL_ROWS;
  const i64 matrix = warp_number() / (x_rows + y_rows), place = warp_number() % (x_rows + y_rows);
  if (matrix >= job.matrices) return;
  const bool is_x = place < x_rows;
  const i64 row = is_x ? place : place - x_rows;
  double square = infinity<double>();
  if (is_x || row < job.pairs.y.count) {
    const float* values = (is_x ? job.pairs.x : job.pairs.y).row(matrix, row)->at;
    square = 0;
    for (int k = lane_index(); k < 4 * job.pairs.vectors; k += WARP) {
      const double centred = values[k] - job.centre(matrix)[k];
      square = fused(centred, centred, square);
    }
    square = sum_over_lanes(square, WARP);
  }
  RowScale scale = {infinity<float>(), 0};
  if (square < 0x1p200) {
    const float length = fmaxf(sqrt(square), 0x1p-110f);
    scale = {fused(length, job.threshold_per_length, job.least_threshold), 2 * __uint_as_float(__float_as_uint(length) & 0x7F800000)};
  }
  if (lane_index() == 0) (is_x ? job.split.x_scales + matrix * x_rows : job.split.y_scales + matrix * y_rows)[row] = scale;
}

// A block owns one group of one panel.
extern "C" __global__ __launch_bounds__(GROUP_FRAGMENTS) void split_panels(const __grid_constant__ Splitting job) {
  const i64 panel = blockIdx.x / job.split.groups, matrix = panel / job.split.panel_count;
  const int lane = lane_index(), step = threadIdx.x / WARP % PANEL_STEPS, eight = threadIdx.x / WARP / PANEL_STEPS;
  const i64 feature = blockIdx.x % job.split.groups * GROUP_FEATURES + feature_in_group(eight, lane / 4);
  const auto scaled = [&](int offset) {
    const int slot = 16 * step + 4 * (lane % 4) + offset;
    const float unit = job.split.y_scales[panel * PANEL_ROWS + slot].unit;
    if (unit == 0 || feature >= 4 * job.pairs.vectors) return 0.f;
    const float* values = job.pairs.y.row(matrix, panel % job.split.panel_count * PANEL_ROWS + slot)->at;
    return (values[feature] - job.centre(matrix)[feature]) * (reciprocal_of_power(unit) * (1 << PANEL_EXPONENT));
  };
  Fragments parts;
  split_in_two(scaled(0), scaled(1), parts.at[0], parts.at[2]);
  split_in_two(scaled(2), scaled(3), parts.at[1], parts.at[3]);
  job.split.panels[blockIdx.x * i64(GROUP_FRAGMENTS) + threadIdx.x] = parts;
}

struct SpanAdding {
  const double* sums;  // [span][row][padded feature]
  REAL* gradient;      // [row][feature]
  i64 spans, rows, features, padded_features;
};

extern "C" __global__ void add_spans(const __grid_constant__ SpanAdding job) {
  const i64 index = blockIdx.x * i64(blockDim.x) + threadIdx.x, row = index / job.features;
  if (row >= job.rows) return;
  double total = 0;
  for (i64 span = 0; span < job.spans; ++span) total += job.sums[(span * job.rows + row) * job.padded_features + index % job.features];
  job.gradient[index] = total;
}

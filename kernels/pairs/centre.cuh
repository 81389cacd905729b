// The centre of each matrix: a trimmed mean of 64 rows, half from X and half from Y. It affects only
// speed. Trimming keeps outliers from dragging it, and integers get an integer. A warp owns a feature.
#pragma once
#include "common/rows.cuh"
#include "common/status.cuh"

template <class Real>
struct Centring {
  RowPairs<Real> pairs;
  Real* centres;   // [matrix][padded_features]
  Status* status;   // to clear, which saves the host a call
  i64 matrices;
  i64 padded_features;
};

// One row from each 32nd of an operand, at a scattered place, so that periodic data is sampled fairly.
DEVICE i64 sampled_row(int part, int side, i64 rows) {
  const u32 key = (2 * part + side + 1) * 0x9E3779B9u, scatter = (key ^ key >> 15) * 0x85EBCA6Bu >> 16;
  return (part * 65536 + scatter) * rows / (WARP * 65536);
}

// sample(side) gives a lane its value from X or from Y.
template <class Real, class Sampler>
DEVICE Real trimmed_mean(Sampler sample) {
  constexpr int SAMPLES = 2 * WARP, TRIMMED = SAMPLES / 8;
  const int lane = lane_index();
  Real samples[2] = {};
#pragma unroll
  for (int side = 0; side < 2; ++side)
    if (const Real value = sample(side); isfinite(value)) samples[side] = value;

  int ranks[2] = {};
#pragma unroll
  for (int other = 0; other < SAMPLES; ++other) {
    const Real value = __shfl_sync(ALL_LANES, samples[other % 2], other / 2);
#pragma unroll
    for (int side = 0; side < 2; ++side)
      ranks[side] += other < 2 * lane + side ? value <= samples[side] : value < samples[side];
  }

  // Offsets from the median are averaged, so that a constant feature is centred exactly.
  const double median =
      sum_over_lanes(ranks[0] == SAMPLES / 2 ? samples[0] : ranks[1] == SAMPLES / 2 ? samples[1] : Real(0), WARP);
  double offset = 0;
#pragma unroll
  for (int side = 0; side < 2; ++side)
    if (ranks[side] >= TRIMMED && ranks[side] < SAMPLES - TRIMMED) offset += samples[side] - median;
  double centre = median + sum_over_lanes(offset, WARP) * (1.0 / (SAMPLES - 2 * TRIMMED));
  if (!isfinite(Real(centre))) centre = median;
  if (__all_sync(ALL_LANES, samples[0] == rint(samples[0]) && samples[1] == rint(samples[1]))) centre = rint(centre);
  return centre;
}

template <class Real>
DEVICE Real centre_of(const RowPairs<Real>& pairs, i64 matrix, i64 feature) {
  return trimmed_mean<Real>([&](int side) {
    const Rows<Real>& rows = side ? pairs.y : pairs.x;
    const Real* row = rows.row(matrix, sampled_row(lane_index(), side, rows.count))->at;
    return feature < pairs.vectors * i64(16 / sizeof(Real)) ? row[feature] : 0;
  });
}

template <class Real>
DEVICE void find_centre(const Centring<Real>& job) {
  const i64 index = warp_number(), matrix = index / job.padded_features;
  if (index == 0 && lane_index() == 0) *job.status = {};
  if (matrix >= job.matrices) return;
  const Real centre = centre_of(job.pairs, matrix, index % job.padded_features);
  if (lane_index() == 0) job.centres[index] = centre;
}

// From the prepared rows' shares to what swept.cu needs: terms for each column, and a threshold for each
// row. docs/methods.md has the argument. A block takes one panel. Errors are in units of the scaled square.
#include "common/panels.cuh"
#include "falkon/profile.cuh"

struct Bounding {
  Terms<float>* x_terms;
  const Terms<float>* y_terms;
  float* column_terms;  // [panel][runs][TILE]
  u32* steepest;        // bits of the largest error that a column has for each unit of its norm; 0 at first
  i64 columns, runs;
  float scale;
  float share_error;     // the error that one unit of a share stands for
  float relative_error;  // and the part that grows with the square itself
  float tolerance;       // for the two together, in a kernel value
};

constexpr float U = 0x1p-24f;
constexpr float ERROR_FLOOR = 0x1p-40f;  // covers a column at the centre, and a scaled norm that underflows
constexpr float MARGIN = 1.02f;          // covers the roundings here, and terms of second order
constexpr float LONGEST = 0x1p90f;       // of scaled norms, such that no estimate overflows

// s times the steepness at s is under this for every profile.
constexpr float RELATIVE_STEEPNESS = 0.37f;

extern "C" __global__ __launch_bounds__(TILE) void survey_columns(const __grid_constant__ Bounding job) {
  const Terms<float>& terms = job.y_terms[blockIdx.x];
  const float norm = terms.norm[threadIdx.x] * job.scale;
  const float error = terms.share[threadIdx.x] * job.share_error * job.scale;
  float* mine = job.column_terms + blockIdx.x * job.runs * TILE + threadIdx.x;
  mine[0] = i64(blockIdx.x) * TILE + threadIdx.x < job.columns ? norm : FAR_AWAY;
  mine[TILE] = terms.unit[threadIdx.x];

  const float ratio = !(norm <= LONGEST) ? infinity<float>() : error <= ERROR_FLOOR ? 0 : error / norm;
  const u32 steepest = __reduce_max_sync(ALL_LANES, __float_as_uint(ratio));
  if (lane_index() == 0) atomicMax(job.steepest, steepest);
}

// The least s, or a little more, at which the steepness is at most `allowed`.
DEVICE float flat_from(float allowed) {
  float steep = 0, flat = 1;
  for (; steepness(flat) > allowed; flat *= 2) steep = flat;
  for (int halving = 0; halving < 16; ++halving) {
    const float middle = (steep + flat) / 2;
    (steepness(middle) > allowed ? steep : flat) = middle;
  }
  return flat;
}

extern "C" __global__ __launch_bounds__(TILE) void thresholds(const __grid_constant__ Bounding job) {
  Terms<float>& terms = job.x_terms[blockIdx.x];
  const float norm = terms.norm[threadIdx.x] * job.scale;
  // A column's norm is at most twice this row's plus twice the square, so its error is shared out to those.
  const float for_column = 2 * (__uint_as_float(*job.steepest) + U);
  const float own = terms.share[threadIdx.x] * job.share_error * job.scale;
  const float error = MARGIN * (own + for_column * norm + 2 * ERROR_FLOOR);
  const float budget = job.tolerance - MARGIN * RELATIVE_STEEPNESS * (job.relative_error + for_column);

  float threshold = infinity<float>();
  if (budget > 0 && norm <= LONGEST && error <= LONGEST) {
    const float allowed = budget / (MARGIN * error);
    threshold = steepness(0) <= allowed ? -infinity<float>() : add_up(error, flat_from(allowed));
  }
  terms.share[threadIdx.x] = threshold;
}

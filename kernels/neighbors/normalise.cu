// Kernels that read each row once before a search: its length for cosine, and the checks of its values.
// The reference sums a row's squares in feature order, so one lane sums a whole row.
#include "common/status.cuh"
#include "neighbors/stored.cuh"

struct Normalising {
  Rows<Stored> rows;
  double* unit_rows;
  Reporter reporter;
  int vectors, padded_features;  // of a row that is read, and of one that is written
  int warp_rows;                 // 32, or fewer if that leaves the card idle
};

template <class Visitor>
DEVICE void for_each_value(const Vector<Stored>* row, int vectors, Visitor visit) {
#pragma unroll(sizeof(Stored) < 4 ? 2 : 8)
  for (int vector = 0; vector < vectors; ++vector) {
    const Vector<Stored> values = row[vector];
#pragma unroll
    for (const Stored value : values.at) visit(double(value));
  }
}

DEVICE double sum_of_squares(const Vector<Stored>* row, int vectors) {
  double sum = 0;
  for_each_value(row, vectors, [&](double value) { sum += value * value; });
  return sum;
}

DEVICE i64 thread_index() { return blockIdx.x * i64(blockDim.x) + threadIdx.x; }

// Writes the reference's unit rows, in float64. A warp divides its rows together.
extern "C" __global__ __launch_bounds__(128) void normalise(const __grid_constant__ Normalising job) {
  const i64 first = thread_index() / WARP * job.warp_rows;
  const Vector<Stored>* mine = job.rows.row(0, min(first + lane_index() % job.warp_rows, job.rows.count - 1));
  double sum = sum_of_squares(mine, job.vectors);

  int exponent = 0;
  if (!(sum >= Range<double>::LEAST_SUM && sum <= Range<double>::GREATEST_SUM)) {
    double largest = 0;
    for_each_value(mine, job.vectors, [&](double value) { largest = fmax(largest, fabs(value)); });
    if (largest > 0 && isfinite(largest)) exponent = ilogb(largest) + 1;
    sum = 0;
    for_each_value(mine, job.vectors, [&](double value) { sum += ldexp(value, -exponent) * ldexp(value, -exponent); });
  }
  Inspector<Real>{false, !(sum > 0 && isfinite(sum))}.report(job.reporter);

  const double length = __dsqrt_rn(sum);
  for (int owner = 0; owner < job.warp_rows && first + owner < job.rows.count; ++owner) {
    const double its_length = __shfl_sync(ALL_LANES, length, owner);
    const int its_exponent = __shfl_sync(ALL_LANES, exponent, owner);
    const Stored* row = job.rows.row(0, first + owner)->at;
    for (int k = lane_index(); k < job.padded_features; k += WARP) {
      const double value = its_exponent ? ldexp(double(row[k]), -its_exponent) : double(row[k]);
      job.unit_rows[(first + owner) * job.padded_features + k] = value / its_length;
    }
  }
}

// Checks stored rows, and for cosine writes their lengths. Their squares are far inside float64's range.
extern "C" __global__ __launch_bounds__(128) void measure_rows(const __grid_constant__ Normalising job) {
  if (thread_index() >= job.rows.count) return;
  const Vector<Stored>* row = job.rows.row(0, thread_index());
  const double length = __dsqrt_rn(sum_of_squares(row, job.vectors));
  Inspector<Real>{false, !isfinite(length) || (DIVIDES && length == 0)}.report(job.reporter);
  if (DIVIDES) reinterpret_cast<RowLength*>(const_cast<Vector<Stored>*>(row))[-1] = {length, 1 / length};
}

// Refuses values whose inner products could overflow. A warp owns a row.
extern "C" __global__ __launch_bounds__(128) void refuse_large(const __grid_constant__ Normalising job) {
  if (thread_index() / WARP >= job.rows.count) return;
  const Vector<Stored>* row = job.rows.row(0, thread_index() / WARP);
  bool is_large = false;
  for (int vector = lane_index(); vector < job.vectors; vector += WARP)
    for_each_value(row + vector, 1, [&](double value) { is_large |= fabs(value) > Range<double>::LARGE; });
  Inspector<Real>{false, is_large}.report(job.reporter);
}

// Reads points of any dtype and strides, inspects them, and writes them as `Rows<REAL>`, exactly,
// normalised, or as unit vectors from latitude and longitude. A group of `lanes` lanes owns a row; blockIdx.y chooses the operand.
#include "common/compensated.cuh"
#include "common/ptx.cuh"
#include "common/sphere.cuh"
#include "common/status.cuh"

using Real = REAL;

constexpr int LOADS = 8;  // that a lane has in flight while it measures a long row

enum Dtype : i64 {
  BOOL,
  INT8,
  INT16,
  INT32,
  INT64,
  UINT8,
  UINT16,
  UINT32,
  UINT64,
  FLOAT16,
  BFLOAT16,
  FLOAT32,
  FLOAT64
};

struct Strided {
  const char* data;
  i64 matrix_stride, row_stride, feature_stride;  // in bytes
  i64 count, total;                               // rows in a matrix, and in all
  Dtype dtype;
  i64 in_form;  // The source is `Rows<Real>` already.
  Real* rows;   // null to inspect it only
};

struct Conversion {
  Strided sources[2];
  Reporter reporter;  // null when a later kernel inspects the rows
  int features, padded_features, lanes, normalise, to_sphere;
};

template <class T>
DEVICE T read_as(const char* address) {
  return *reinterpret_cast<const T*>(address);
}

// An integer with more significant bits than float64 has becomes NaN, and is treated like one.
DEVICE double exact_or_nan(u64 size, double rounded) {
  const bool fits = size == 0 || 64 - __clzll(size) - (__ffsll(size) - 1) <= 53;
  return fits ? rounded : __longlong_as_double(0x7ff8000000000000);
}

DEVICE double read_wide(const char* address, Dtype dtype) {
  if (dtype == FLOAT64) return read_as<double>(address);
  switch (dtype) {
    case BOOL: return read_as<u8>(address) != 0;
    case INT8: return read_as<signed char>(address);
    case INT16: return read_as<short>(address);
    case INT32: return read_as<int>(address);
    case UINT16: return read_as<u16>(address);
    case UINT32: return read_as<u32>(address);
    case FLOAT16: return half_to_float(read_as<u16>(address));
    case BFLOAT16: return __uint_as_float(u32(read_as<u16>(address)) << 16);
    case UINT64: return exact_or_nan(read_as<u64>(address), read_as<u64>(address));
    default: {
      const i64 value = read_as<i64>(address);
      return exact_or_nan(value < 0 ? 0 - u64(value) : u64(value), value);
    }
  }
}

// A value that Real cannot hold becomes NaN too.
DEVICE Real read(const char* address, Dtype dtype) {
  if (dtype == FLOAT32) return read_as<float>(address);
  if (dtype == UINT8) return read_as<u8>(address);
  const double wide = read_wide(address, dtype);
  return Real(wide) == wide ? Real(wide) : Real(__int_as_float(0x7fc00000));
}

extern "C" __global__ __launch_bounds__(128, 12) void convert(const __grid_constant__ Conversion job) {
  const Strided& source = job.sources[blockIdx.y];
  const int lanes = job.lanes, lane = threadIdx.x & (lanes - 1);
  const i64 index = (blockIdx.x * i64(blockDim.x) + threadIdx.x) >> (__ffs(lanes) - 1);
  // Lanes without a row stay, with nothing to read, for the shuffles.
  const bool exists = index < source.total;
  const int features = exists ? job.features : 0;
  const i64 matrix = source.total == source.count ? 0 : index / source.count;
  const char* row = source.data + matrix * source.matrix_stride + (index - matrix * source.count) * source.row_stride;
  const auto feature = [&](int k) { return read(row + k * source.feature_stride, source.dtype); };

  double scale = 1, inverse_length = 1;
  if (sizeof(Real) == 8 && job.normalise) {
    if (source.dtype == FLOAT64) {  // No other dtype's squares can leave the range.
      double largest = 0;
      for (int k = lane; k < features; k += lanes) largest = fmax(largest, fabs(double(feature(k))));
      for (int distance = lanes / 2; distance; distance /= 2)
        largest = fmax(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
      scale = power_of_two(-moderate_exponent(largest));
    }
    SumOfSquares squares;
    int k = lane;
    for (; source.dtype == FLOAT32 && k + (LOADS - 1) * lanes < features; k += LOADS * lanes) {
      float some[LOADS];
#pragma unroll
      for (int i = 0; i < LOADS; ++i) some[i] = read_as<float>(row + (k + i * lanes) * source.feature_stride);
#pragma unroll
      for (const float value : some) squares.add({value, 0});
    }
    for (; k < features; k += lanes) squares.add({feature(k) * scale, 0});
    // A zero row becomes 0 * infinity, which is NaN and is reported as such.
    inverse_length = 1 / __dsqrt_rn(sum_over_lanes(squares.total(), lanes));
  }
  if (!exists) return;

  Inspector<Real> inspector;
  if (sizeof(Real) == 8 && job.to_sphere) {
    const UnitVector place = unit_vector(feature(0), feature(1), source.dtype == FLOAT32);
#pragma unroll
    for (int k = 0; k < 4; ++k) source.rows[4 * index + k] = k < 3 ? place.at[k] : 0;
    inspector.see(place.at[0]);
    if (job.reporter.status) inspector.report(job.reporter);
    return;
  }
  constexpr int WIDTH = 16 / sizeof(Real);
  for (int vector = lane; vector * WIDTH < job.padded_features; vector += lanes) {
    Vector<Real> values;
    if (!source.in_form) {
#pragma unroll
      for (int i = 0, k = vector * WIDTH; i < WIDTH; ++i, ++k) {
        values.at[i] = k < features ? feature(k) : 0;
        if (sizeof(Real) == 8 && job.normalise) values.at[i] = values.at[i] * scale * inverse_length;
      }
      if (source.rows) reinterpret_cast<Vector<Real>*>(source.rows + index * job.padded_features)[vector] = values;
    } else {
      values = reinterpret_cast<const Vector<Real>*>(row)[vector];
    }
#pragma unroll
    for (const Real value : values.at) inspector.see(value);
  }
  if (job.reporter.status) inspector.report(job.reporter);
}

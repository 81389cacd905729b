// What comes before and after the products: casting and padding operands, and summing slabs.
#include "octree/features.cuh"
#include "octree/flat.cuh"

enum Format : i64 { FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

// Any floating-point array of three axes. Strides are in bytes.
struct Strided {
  char* data;
  Format format;
  i64 shape[3], strides[3];

  DEVICE char* at(i64 i, i64 j, i64 k) const { return data + i * strides[0] + j * strides[1] + k * strides[2]; }
};

DEVICE float widened(Format format, u16 bits) {
  return format == FLOAT16 ? half_to_float(bits) : __uint_as_float(u32(bits) << 16);
}

DEVICE float read(const char* from, Format format) {
  if (format == FLOAT64) return *reinterpret_cast<const double*>(from);
  if (format == FLOAT32) return *reinterpret_cast<const float*>(from);
  return widened(format, *reinterpret_cast<const u16*>(from));
}

DEVICE u16 narrowed(Format format, float value) {
  return format == FLOAT16 ? u16(round_to_halves(value, 0)) : round_to_bfloat(value);
}

DEVICE void write(char* array, i64 index, Format format, float value) {
  if (format == FLOAT64) reinterpret_cast<double*>(array)[index] = value;
  else if (format == FLOAT32) reinterpret_cast<float*>(array)[index] = value;
  else reinterpret_cast<u16*>(array)[index] = narrowed(format, value);
}

struct Packing {
  Strided source;
  uint4* packed;  // contiguous, with the last two axes padded with zeros
  Format format;
  i64 rows, vectors;
  Strided bias;        // along its last axis
  float* packed_bias;  // one for each padded row, or null
};

// A thread writes one vector. Neighbouring threads go along whichever axis is the denser in the source.
extern "C" __global__ __launch_bounds__(THREADS) void pack(const __grid_constant__ Packing job) {
  const Strided& source = job.source;
  const bool down_rows = abs(source.strides[1]) < abs(source.strides[2]);
  const i64 inner = down_rows ? job.rows : job.vectors, outer = down_rows ? job.vectors : job.rows;
  const i64 line = thread_index() / inner, i = line / outer;
  if (i >= source.shape[0]) return;
  const i64 along = thread_index() - line * inner, across = line - i * outer;
  const i64 j = down_rows ? along : across, vector = down_rows ? across : along;

  const int count = job.format == FLOAT32 ? 4 : 8;
  float values[8];
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const bool exists = k < count && j < source.shape[1] && vector * count + k < source.shape[2];
    values[k] = exists ? read(source.at(i, j, vector * count + k), source.format) : 0;
  }
  u32 words[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const u32 pair = narrowed(job.format, values[2 * k]) | u32(narrowed(job.format, values[2 * k + 1])) << 16;
    words[k] = job.format == FLOAT32 ? __float_as_uint(values[k]) : pair;
  }
  job.packed[(i * job.rows + j) * job.vectors + vector] = {words[0], words[1], words[2], words[3]};

  if (!job.packed_bias || i || vector) return;
  const float bias = j < job.bias.shape[2] ? read(job.bias.at(0, 0, j), job.bias.format) : 0;
  job.packed_bias[j] = job.format == FLOAT32 ? bias : widened(job.format, narrowed(job.format, bias));
}

struct SlabSum {
  const float* slabs;
  char* out;
  Format format;
  i64 count, splits;
};

extern "C" __global__ __launch_bounds__(THREADS) void sum_slabs(const __grid_constant__ SlabSum job) {
  const i64 index = thread_index();
  if (index >= job.count) return;
  float sum = 0;
#pragma unroll 8
  for (i64 split = 0; split < job.splits; ++split) sum += job.slabs[split * job.count + index];
  write(job.out, index, job.format, sum);
}

struct ColumnSum {
  Features rows;
  Format format;
  float* slabs;  // [split][column]
  i64 columns;
};

// A block takes SUMMED_VECTORS vectors of every so-many-th row.
constexpr int SUMMED_VECTORS = 8, SUMMED_ROWS = THREADS / SUMMED_VECTORS;

extern "C" __global__ __launch_bounds__(THREADS) void sum_columns(const __grid_constant__ ColumnSum job) {
  __shared__ float of_rows[SUMMED_ROWS][8 * SUMMED_VECTORS];
  const int top = threadIdx.x / SUMMED_VECTORS, vector = threadIdx.x % SUMMED_VECTORS;
  const int count = job.format == FLOAT32 ? 4 : 8;
  const i64 byte = 16 * (blockIdx.x * i64(SUMMED_VECTORS) + vector);
  const i64 rows = byte < job.rows.row_bytes ? job.rows.rows : 0;
  float sums[8] = {};
#pragma unroll 4
  for (i64 row = blockIdx.y * SUMMED_ROWS + top; row < rows; row += gridDim.y * SUMMED_ROWS) {
    const Vector<u32> words = *reinterpret_cast<const Vector<u32>*>(job.rows.data + row * job.rows.stride + byte);
#pragma unroll
    for (int k = 0; k < 8; ++k)
      sums[k] += job.format == FLOAT32 ? __uint_as_float(words.at[k % 4])
                                       : widened(job.format, words.at[k / 2] >> 16 * (k % 2));
  }
#pragma unroll
  for (int k = 0; k < 8; ++k)
    if (k < count) of_rows[top][vector * count + k] = sums[k];
  __syncthreads();
  const i64 column = blockIdx.x * i64(SUMMED_VECTORS * count) + threadIdx.x;
  if (threadIdx.x >= SUMMED_VECTORS * count || column >= job.columns) return;
  float sum = 0;
  for (int row = 0; row < SUMMED_ROWS; ++row) sum += of_rows[row][threadIdx.x];
  job.slabs[blockIdx.y * job.columns + column] = sum;
}

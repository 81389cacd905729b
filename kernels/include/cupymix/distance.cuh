// The methods of Carson, Chen and Liu, "Computing k-means in mixed precision", on device pointers.
// They run the same kernels as cupymix's Python functions of the same names; see docs/paper-methods.md.
//
// A call queues its work on `stream`, on the current device, and does not wait for it. It leaves the
// handle's stream and modes as they were. Bad arguments throw std::invalid_argument, and failures of
// CUDA or cuBLAS std::runtime_error. Values are not checked: a row that is not finite spoils its own entries.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>

struct cublasContext;  // what a cublasHandle_t points to

namespace cupymix {

enum class Precision { fp16, bf16, fp32 };
enum class Correction { fp32, fp64, same };
enum class Storage { low, fp32 };
enum class Test { original, extended };
enum class Backend { cublas, sequential };

struct Options {
  Precision precision = Precision::fp16;
  Correction correction = Correction::fp64;
  double rho = 5.0;
  // Only the controlled function reads these three.
  Storage storage = Storage::fp32;
  Test test = Test::extended;
  Backend backend = Backend::cublas;
};

// A row-major matrix with one point a row.
struct Points {
  const float* data;
  std::int64_t rows, features;
  std::int64_t row_stride = 0;  // in values; 0 means `features`
};

// Device memory for what Python's `return_info` gives. Leave null what is not wanted.
struct Report {
  bool* fallback_mask = nullptr;     // x.rows by y.rows
  double* absolute_bound = nullptr;  // the same; the controlled function only
  std::uint64_t* fallback_count = nullptr;
};

// Each writes x.rows by y.rows squared distances, row-major and contiguous.

void pairwise_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, float* distances,
                                const Options& options = {}, const Report& report = {});

// With float64 distances, entries recomputed in float64 keep all their bits.
void controlled_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, float* distances,
                                  const Options& options = {}, const Report& report = {});
void controlled_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, double* distances,
                                  const Options& options = {}, const Report& report = {});

// The type of `distances` is also that of the arithmetic.
void direct_squared_distances(cudaStream_t stream, Points x, Points y, float* distances);
void direct_squared_distances(cudaStream_t stream, Points x, Points y, double* distances);

}  // namespace cupymix

#include "products.hpp"

#include <cublas_v2.h>

#include <stdexcept>
#include <string>

namespace cupymix::detail {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

// Puts the handle's settings back, also when an exception passes.
struct SavedSettings {
  cublasHandle_t handle;
  cudaStream_t stream;
  cublasMath_t math;
  cublasPointerMode_t pointers;

  explicit SavedSettings(cublasHandle_t handle) : handle(handle) {
    check(cublasGetStream(handle, &stream));
    check(cublasGetMathMode(handle, &math));
    check(cublasGetPointerMode(handle, &pointers));
  }

  ~SavedSettings() {
    cudaStream_t now;
    if (cublasGetStream(handle, &now) != CUBLAS_STATUS_SUCCESS || now != stream) cublasSetStream(handle, stream);
    cublasSetMathMode(handle, math);
    cublasSetPointerMode(handle, pointers);
  }
};

cudaDataType type_of(Precision format) {
  return format == Precision::fp16 ? CUDA_R_16F : format == Precision::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

}  // namespace

void inner_products(cublasContext* handle, cudaStream_t stream, Factor x, Factor y, int features, Precision low,
                    void* products, int product_stride, Precision stored) {
  const SavedSettings saved(handle);
  // Setting a stream also resets the handle's workspace, so it is done only when it must be.
  if (saved.stream != stream) check(cublasSetStream(handle, stream));
  check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  check(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  const float one = 1, zero = 0;
  const auto compute = low == Precision::fp32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F;
  // cuBLAS is column-major, so it is asked for the transpose.
  check(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, y.rows, x.rows, features, &one, y.data, type_of(low), features,
                     x.data, type_of(low), features, &zero, products, type_of(stored), product_stride, compute,
                     CUBLAS_GEMM_DEFAULT));
}

}  // namespace cupymix::detail

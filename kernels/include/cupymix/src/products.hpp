// Inner products by cuBLAS, accumulated in true float32.
#pragma once
#include "cupymix/distance.cuh"

namespace cupymix::detail {

struct Factor {
  const void* data;  // [row][features]
  int rows;
};

void inner_products(cublasContext* handle, cudaStream_t stream, Factor x, Factor y, int features, Precision low,
                    void* products, int product_stride, Precision stored);

}  // namespace cupymix::detail

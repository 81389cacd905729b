// Runs one of the paper's two methods. Everything here has internal linkage, so each translation
// unit gets kernels built with its own flags.
#pragma once
#include <type_traits>
#include <vector>

#include "chunks.cuh"
#include "paper/method.cuh"
#include "products.hpp"
#include "thresholds.cuh"

namespace cupymix {
namespace {

#define KERNEL(name, min_blocks, body)                                                        \
  template <class Method>                                                                     \
  __global__ __launch_bounds__(THREADS, min_blocks) void name(const __grid_constant__ Chunk chunk) { \
    body<Method>(chunk);                                                                      \
  }
KERNEL(quantise, 4, quantise_rows)
KERNEL(multiply, 2, multiply_in_order)
KERNEL(test, 4, test_tile)
KERNEL(recompute, 2, recompute_rejected)
#undef KERNEL

// Memory in the stream's order, which is given back when the call's work is done.
struct Scratch {
  cudaStream_t stream;
  std::vector<void*> blocks = {};

  template <class T>
  T* take(i64 count) {
    check(cudaMallocAsync(&blocks.emplace_back(), count * sizeof(T), stream));
    return static_cast<T*>(blocks.back());
  }

  ~Scratch() {
    for (void* block : blocks)
      if (block) cudaFreeAsync(block, stream);
  }
};

struct Call {
  cublasContext* handle;
  cudaStream_t stream;
  Points x, y;
  void* distances;
  const Options& options;
  const Report& report;
};

template <class Method>
void run(const Call& call) {
  const Options& options = call.options;
  const Report& report = call.report;
  const Chunks chunks(call.x, call.y, call.distances, sizeof(typename Method::Stored::Bits));
  const bool sequential = Method::BOUNDS && options.backend == Backend::sequential;
  require(options.rho > 1 && options.rho <= 1e6, "rho must be above 1 and at most 1e6");
  require(sequential || call.handle, "the cuBLAS handle is null");
  const Precision stored = std::is_same_v<typename Method::Stored, Fp32> ? Precision::fp32 : options.precision;

  Scratch scratch{call.stream};
  Chunk chunk = {};
  for (auto [operand, rows] : {std::pair{&chunk.x, chunks.rows}, std::pair{&chunk.y, chunks.columns}}) {
    operand->quantised = scratch.take<typename Method::Low::Bits>(rows * chunks.padded_features);
    operand->norms = scratch.take<float>(rows);
    operand->lengths = scratch.take<RowLengths>(rows);
  }
  chunk.products = scratch.take<typename Method::Stored::Bits>(chunks.rows * chunks.columns);
  chunk.lists = {report.fallback_count ? reinterpret_cast<u64*>(report.fallback_count) : scratch.take<u64>(1),
                 scratch.take<u32>(2), scratch.take<u32>(chunks.tiles() * CROWDED), scratch.take<u32>(chunks.tiles()),
                 scratch.take<u32>(chunks.tiles() * THREADS)};
  chunk.thresholds = thresholds_for(options, stored, double(call.x.features));
  chunk.extended = options.test == Test::extended;
  check(cudaMemsetAsync(chunk.lists.rejected, 0, sizeof(u64), call.stream));

  chunks.for_each(chunk, [&](unsigned tiles, i64 offset) {
    chunk.distances = static_cast<typename Method::Result*>(call.distances) + offset;
    chunk.mask = report.fallback_mask ? report.fallback_mask + offset : nullptr;
    chunk.bound = report.absolute_bound ? report.absolute_bound + offset : nullptr;
    // Y is quantised with the first chunk of its columns.
    const bool new_columns = offset < call.y.rows;
    const i64 rows = new_columns ? std::max(chunk.x.rows, chunk.y.rows) : chunk.x.rows;
    quantise<Method><<<dim3(rounded_up(rows, WARP) / WARP, 1 + new_columns), THREADS, 0, call.stream>>>(chunk);
    if (sequential) {
      multiply<Method><<<tiles, THREADS, 0, call.stream>>>(chunk);
    } else {
      detail::inner_products(call.handle, call.stream, {chunk.x.quantised, int(chunk.x.rows)},
                             {chunk.y.quantised, int(chunk.y.rows)}, chunk.padded_features, options.precision,
                             chunk.products, int(chunk.product_stride), stored);
    }
    test<Method><<<tiles, THREADS, 0, call.stream>>>(chunk);
    recompute<Method><<<std::min(tiles, 2048u), THREADS, 0, call.stream>>>(chunk);
  });
}

}  // namespace
}  // namespace cupymix

// Runs the C++ functions on two raw float32 files, and writes everything that they return to a third.
// Usage: run_methods X Y FEATURES OUTPUT
#include <cublas_v2.h>

#include <cstdlib>
#include <cupymix/distance.cuh>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

using namespace cupymix;

template <class T>
T* device_array(size_t count) {
  void* memory;
  if (cudaMalloc(&memory, count * sizeof(T))) std::exit(3);
  return static_cast<T*>(memory);
}

Points read_points(const char* path, int features) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  float* data = device_array<float>(bytes.size() / 4);
  cudaMemcpy(data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  return {data, std::int64_t(bytes.size() / 4 / features), features};
}

int main(int, char** arguments) {
  const Points x = read_points(arguments[1], std::atoi(arguments[3])), y = read_points(arguments[2], x.features);
  const size_t entries = x.rows * y.rows;
  cudaStream_t stream;
  cublasHandle_t handle;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cublasCreate(&handle);
  cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);

  std::ofstream output(arguments[4], std::ios::binary);
  const auto write = [&](const auto* from, size_t count) {
    std::vector<char> bytes(count * sizeof *from);
    if (cudaStreamSynchronize(stream) || cudaMemcpy(bytes.data(), from, bytes.size(), cudaMemcpyDeviceToHost))
      std::exit(4);
    output.write(bytes.data(), bytes.size());
  };
  float* narrow = device_array<float>(entries);
  double* wide = device_array<double>(entries);
  const Report report = {device_array<bool>(entries), device_array<double>(entries), device_array<std::uint64_t>(1)};

  for (Precision precision : {Precision::fp16, Precision::bf16, Precision::fp32})
    for (Correction correction : {Correction::fp32, Correction::fp64, Correction::same}) {
      pairwise_squared_distances(handle, stream, x, y, narrow, {precision, correction, 1.7}, {report.fallback_mask});
      write(narrow, entries), write(report.fallback_mask, entries);
    }
  for (Precision precision : {Precision::fp16, Precision::bf16})
    for (Correction correction : {Correction::fp32, Correction::fp64})
      for (Storage storage : {Storage::low, Storage::fp32})
        for (Test test : {Test::original, Test::extended})
          for (Backend backend : {Backend::cublas, Backend::sequential}) {
            const Options options = {precision, correction, 1.7, storage, test, backend};
            controlled_squared_distances(handle, stream, x, y, narrow, options, report);
            controlled_squared_distances(handle, stream, x, y, wide, options);
            write(narrow, entries), write(report.fallback_mask, entries), write(report.absolute_bound, entries);
            write(report.fallback_count, 1), write(wide, entries);
          }
  direct_squared_distances(stream, x, y, narrow);
  direct_squared_distances(stream, x, y, wide);
  write(narrow, entries), write(wide, entries);

  try {
    controlled_squared_distances(handle, stream, x, y, narrow, {Precision::fp32});
    return 5;
  } catch (const std::invalid_argument&) {
  }
  cudaStream_t bound;
  cublasMath_t math;
  cublasPointerMode_t pointers;
  cublasGetStream(handle, &bound), cublasGetMathMode(handle, &math), cublasGetPointerMode(handle, &pointers);
  return !bound && math == CUBLAS_TF32_TENSOR_OP_MATH && pointers == CUBLAS_POINTER_MODE_DEVICE ? 0 : 6;
}

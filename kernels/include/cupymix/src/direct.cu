// The direct formula. Compile with --ftz=false --fmad=false --prec-div=true --prec-sqrt=true.
#include "chunks.cuh"
#include "paper/accumulate.cuh"

namespace cupymix {
namespace {

template <class Real>
__global__ __launch_bounds__(THREADS, 2) void direct(const __grid_constant__ Chunk chunk) {
  const Place place(chunk, blockIdx.x);
  write_tile<FusedDifferences<Real>, Real>(chunk, place, place.existing(chunk));
}

template <class Real>
void run(cudaStream_t stream, Points x, Points y, Real* distances) {
  Chunk chunk = {};
  Chunks(x, y, distances).for_each(chunk, [&](unsigned tiles, i64 offset) {
    chunk.distances = distances + offset;
    direct<Real><<<tiles, THREADS, 0, stream>>>(chunk);
  });
}

}  // namespace

void direct_squared_distances(cudaStream_t stream, Points x, Points y, float* distances) {
  run(stream, x, y, distances);
}
void direct_squared_distances(cudaStream_t stream, Points x, Points y, double* distances) {
  run(stream, x, y, distances);
}

}  // namespace cupymix

// Subtracts, then accumulates by FMA in feature order, in REAL. A block owns a tile.
#include "paper/accumulate.cuh"

extern "C" __global__ __launch_bounds__(THREADS, 2) void direct(const __grid_constant__ Chunk chunk) {
  const Place place(chunk, blockIdx.x);
  write_tile<FusedDifferences<REAL>, REAL>(chunk, place, place.existing(chunk));
}

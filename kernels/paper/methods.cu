// One of the paper's two methods, for Python. Constants: LOW and STORED (formats), CORRECTION (an
// accumulation), MASK_PATH. The index-list path is compiled with fast math and the mask path strictly.
#include "paper/method.cuh"

using Method = PaperMethod<LOW, STORED, CORRECTION, float, MASK_PATH>;

#define KERNEL(name, min_blocks, body)                                                                       \
  extern "C" __global__ __launch_bounds__(THREADS, min_blocks) void name(const __grid_constant__ Chunk chunk) { \
    body<Method>(chunk);                                                                                     \
  }

KERNEL(quantise, 4, quantise_rows)
KERNEL(test, 4, test_tile)
KERNEL(recompute, 2, recompute_rejected)
#if MASK_PATH
KERNEL(multiply, 2, multiply_in_order)
#endif

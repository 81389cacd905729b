// Certified distances, for rows that one chain of products can take whole.
#include "distances/certified.cuh"

extern "C" __global__ LOOP_KERNEL void expanded(const __grid_constant__ Product product,
                                                const __grid_constant__ CertifiedDistances::Arguments arguments) {
  Loop::run<CertifiedDistances>(product, arguments);
}

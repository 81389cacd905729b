// Prepares one matrix for three products: about local centres if the status has any, and otherwise as pairs/prepare.cu does.
#include "pairs/prepare.cuh"
#include "pairs/tabulate.cuh"

static_assert(TABULATING_WARPS == PREPARE_WARPS && PARTS == 3);

struct LocalPreparation {
  Preparation common;  // whose centre is the first of the local ones
  Coefficients coefficients;
  Offsets* offsets[2];
};

// A block takes a whole panel, and so does the work of several.
DEVICE void prepare_panel(const LocalPreparation& job, int centre_count) {
  const Preparation& common = job.common;
  const bool is_y = blockIdx.x >= common.x_panels;
  const u32 panel = blockIdx.x - is_y * common.x_panels;
  if (panel >= common.panel_counts[is_y]) return;
  const Rows<Real> centres = {common.centres, 0, common.octets * OCTET, centre_count};
  tabulate(common.pairs, is_y, panel, centres, common.terms[is_y][panel].home, job.offsets[is_y][panel]);
  const u32 blocks = TILE / WARP_SLOTS / PREPARE_WARPS * common.warps_per_slot;
#pragma unroll 1
  for (u32 block = blockIdx.x * blocks; block < (blockIdx.x + 1) * blocks; ++block) {
    __syncthreads();  // The homes are written, and the last slots' totals have been read.
    prepare_slots(common, block, job.coefficients, true);
  }
}

extern "C" __global__ __launch_bounds__(PREPARE_WARPS * WARP, 2) void prepare_locally(const __grid_constant__ LocalPreparation job) {
  // Given `> 0`, the compiler puts the usual branch first. Code that lies further on takes microseconds longer to start.
  if (const int count = job.common.reporter.status->local_centres; count > 0) prepare_panel(job, count);
  else prepare_slots(job.common, blockIdx.x, job.common.coefficients, false);
}

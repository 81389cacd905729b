// Distances by the direct formula. A block is one team and owns one tile.
// Constant: ONE_BLOCK, for rows no longer than a block of the sum.
#include "distances/direct_job.cuh"

// Short rows are bound by the stores. float32 is fastest with whole rows of the tile at once, and
// float64, which stores through shared memory, with more blocks.
// Blackwell has no registers for a whole tile and its mirror image.
constexpr bool WHOLE_TILE = ONE_BLOCK && sizeof(Real) == 4 && (LAYOUT != SYMMETRIC || __CUDA_ARCH__ < 1000);
constexpr int PASS = WHOLE_TILE ? TILE : 256 / sizeof(Real), BLOCKS = ONE_BLOCK && sizeof(Real) == 8 ? 3 : 2;

extern "C" __global__ __launch_bounds__(TEAM_THREADS, BLOCKS) void direct_tiles(const __grid_constant__ DirectJob job) {
  __shared__ Recomputer::Workspace workspace;
  if (job.status->refused) return;
  const Tile tile = job.schedule.tile(blockIdx.x);
  const Patch patch =
      Patch::at(job.pairs, tile.matrix, i64(tile.row_panel) * TILE, i64(tile.column_panel) * TILE, TILE);
  Recomputer recomputer = {job.pairs, job.output, Team{0}, workspace, job.status->has_extremes != 0};
  recomputer.all_pairs<PASS, ONE_BLOCK>(patch);
  recomputer.settle_marks(patch);
}

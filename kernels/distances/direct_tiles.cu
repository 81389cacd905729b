// Distances by the direct formula. A block is one team and owns one tile.
// Constant: ONE_BLOCK, for rows no longer than a block of the sum.
#include "distances/direct_job.cuh"

extern "C" __global__ __launch_bounds__(TEAM_THREADS, 2) void direct_tiles(const __grid_constant__ DirectJob job) {
  __shared__ Recomputer::Workspace workspace;
  if (job.status->refused) return;
  const Tile tile = job.schedule.tile(blockIdx.x);
  const Patch patch = Patch::at(job.pairs, tile.matrix, i64(tile.row_panel) * TILE, i64(tile.column_panel) * TILE, TILE);
  Recomputer recomputer = {job.pairs, job.output, Team{0}, workspace, job.status->has_extremes != 0};
  recomputer.all_pairs<(ONE_BLOCK ? 512 : 256) / sizeof(Real), ONE_BLOCK>(patch);
  recomputer.settle_marks(patch);
}

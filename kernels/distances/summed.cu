// Each row's sums of certified distances over pieces of the columns. No piece crosses the edge of a team's columns.
// Estimates are summed from registers and never stored, so only the entries that are repaired touch the matrix.
#include "distances/certified.cuh"

struct SummedDistances {
  struct Arguments {
    CertifiedDistances::Arguments distances;
    const i64* starts;        // of the pieces, and then the end
    const i64* first_pieces;  // from each multiple of COLUMNS on, until past the end of the last tile
    double* sums;             // [row][piece]
    i64 pieces;
  };
  using Memory = CertifiedDistances::Memory;
  using Workspace = CertifiedDistances::Workspace;

  const Arguments& arguments;
  CertifiedDistances certified;

  DEVICE SummedDistances(const Product& product, const Arguments& arguments, Team team, Memory& memory, Workspace& workspace)
      : arguments(arguments), certified(product, arguments.distances, team, memory, workspace) {}

  DEVICE void begin(Tile tile) { certified.begin(tile); }

  // Of a thread's entries of one row whose bits are set. A term passes through 11 additions at most, with the quad's.
  static DEVICE Estimate sum_of(const Estimate (&values)[Loop::Products::WIDTH], u32 bits) {
    Estimate sums[QUAD] = {};
#pragma unroll
    for (int j = 0; j < Loop::Products::WIDTH; ++j)
      if (bits >> j & 1) sums[j % QUAD] += values[j];
    return sum_over_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]), QUAD);
  }

  // Calls total(row of the thread, its columns in the piece) for each piece, and stores or adds the results.
  template <class Total>
  DEVICE void write_pieces(const Patch& patch, bool adds, Total total) const {
    Team team = certified.team;
    team.begin_phase();
    const i64* first = arguments.first_pieces + patch.first_column / COLUMNS;
    const int own = team.lane() % QUAD;
    double* sums = arguments.sums + (patch.first_row + team.row(own)) * arguments.pieces;
#pragma unroll 1
    for (int piece = first[0], end = first[1]; piece < end; ++piece) {
      const auto left_of_start = [&](int next) { return Rejections::left_of(arguments.starts[piece + next] - patch.first_column, team); };
      const u32 columns = left_of_start(1) & ~left_of_start(0);
      double sum = 0;
#pragma unroll
      for (int i = 0; i < QUAD; ++i)
        if (const double of_row = total(i, columns); i == own) sum = of_row;
      if (team.row(own) < patch.rows) sums[piece] = adds ? sums[piece] + sum : sum;
    }
  }

  // A repaired distance may be so great that a sum in its own type would overflow.
  DEVICE double sum_repaired(const Patch& patch, int i, u32 bits) const {
    const Team team = certified.team;
    const Result* row = arguments.distances.output.address(patch, team.row(i), 0);
    double sum = 0;
    while (bits) {
      Result some[2 * QUAD];  // whose loads are in flight together
#pragma unroll
      for (Result& value : some) value = bits ? row[team.column(__ffs(bits) - 1)] : 0, bits &= bits - 1;
#pragma unroll
      for (const Result value : some) sum += value;
    }
    return sum_over_lanes(sum, QUAD);
  }

  DEVICE void consume(Tile tile, int first_column, Loop::Products& values) {
    const Patch patch = certified.patch_at(tile, first_column);
    const Rejections rejected = certified.estimate(values, tile, patch, first_column, [](auto finish) {
#pragma unroll
      for (int j = 0; j < Loop::Products::WIDTH; j += QUAD) {
        finish(j);
        __syncwarp();  // or the compiler starts more blocks than the registers hold
      }
    });
    write_pieces(patch, false, [&](int i, u32 columns) { return sum_of(values.at[i], columns & ~rejected.bits[i]); });
    if (!certified.team.any(rejected.any())) return;
    certified.repair(patch, rejected);
    certified.team.sync();  // Other threads have written this one's entries.
    write_pieces(patch, true, [&](int i, u32 columns) { return sum_repaired(patch, i, columns & rejected.bits[i]); });
  }
};

extern "C" __global__ LOOP_KERNEL void summed(const __grid_constant__ Product product,
                                              const __grid_constant__ SummedDistances::Arguments arguments) {
  Loop::run<SummedDistances>(product, arguments);
}

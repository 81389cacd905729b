// The smallest epilogue: it writes a loop's raw products, for the self-test of the card's rounding.
#include "common/loop.cuh"

struct StoreProducts {
  struct Arguments {
    Loop::Estimate* products;  // [tile row][tile column], for one matrix of whole tiles
  };
  struct Memory {};
  struct Workspace {};

  Loop::Estimate* out;
  u32 width;
  Team team;

  DEVICE StoreProducts(const Product& product, const Arguments& arguments, Team team, Memory&, Workspace&)
      : out(arguments.products), width(product.schedule.column_panels * TILE), team(team) {}

  DEVICE void begin(Tile) {}

  DEVICE void consume(Tile tile, int first_column, Loop::Products& products) {
    Loop::Estimate* corner = out + i64(tile.row_panel) * TILE * width + tile.column_panel * TILE + first_column;
#pragma unroll
    for (int i = 0; i < QUAD; ++i)
#pragma unroll
      for (int j = 0; j < products.WIDTH; ++j) corner[team.row(i) * i64(width) + team.column(j)] = products.at[i][j];
  }
};

extern "C" __global__ LOOP_KERNEL void probe(const __grid_constant__ Product product,
                                             const __grid_constant__ StoreProducts::Arguments arguments) {
  Loop::run<StoreProducts>(product, arguments);
}

// The order of tiles. They are numbered matrix by matrix, in bands of rows and down the columns of
// each band, so that tiles in flight together share their operands in L2.
#pragma once
#include "common/team.cuh"

struct Tile {
  u32 matrix, row_panel, column_panel;
};

struct Schedule {
  u32 tiles;  // in all matrices
  u32 row_panels, column_panels;
  u32 band;        // row panels
  u32 triangular;  // visit only the tiles on and above the diagonal

  DEVICE Tile tile(u32 index) const {
    // A triangle is numbered as the rectangle that it makes with its short rows folded under its long ones.
    const u32 spare = triangular ? 1 - row_panels % 2 : 0;
    const u32 height = triangular ? (row_panels + 1) / 2 : row_panels, width = column_panels + spare;
    const u32 matrix = index / (height * width), in_matrix = index % (height * width);
    const u32 top = in_matrix / (band * width) * band, in_band = in_matrix - top * width;
    const u32 band_height = min(band, height - top);
    const u32 row = top + in_band % band_height, column = in_band / band_height;
    if (!triangular || column >= row + spare) return {matrix, row, column - spare};
    return {matrix, row_panels - spare - row, row_panels - 1 - column};
  }
};

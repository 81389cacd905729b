// The order of tiles. They are numbered matrix by matrix, in bands of columns and along the rows of
// each band, so that tiles in flight together share their operands in L2.
#pragma once
#include "common/divisor.cuh"
#include "common/team.cuh"

struct Tile {
  u32 matrix, row_panel, column_panel;
};

struct Schedule {
  u32 tiles;  // in all matrices
  u32 row_panels, column_panels;
  // With `triangular`, only tiles on and above the diagonal are visited. They are numbered as the
  // rectangle that the triangle makes with its short rows folded under its long ones.
  u32 triangular;
  u32 whole_bands;
  Divisor matrix_tiles, band_tiles, band_width, last_band_width;
  u32 run;  // tiles that a persistent block takes together

  DEVICE Tile tile(u32 index) const {
    const u32 matrix = matrix_tiles.quotient(index), in_matrix = index - matrix * matrix_tiles.value;
    const u32 band = band_tiles.quotient(in_matrix), in_band = in_matrix - band * band_tiles.value;
    const Divisor width = band < whole_bands ? band_width : last_band_width;
    const u32 row = width.quotient(in_band), column = band * band_width.value + in_band - row * width.value;
    const u32 spare_column = triangular & ~row_panels & 1;
    if (!triangular || column >= row + spare_column) return {matrix, row, column - spare_column};
    return {matrix, row_panels - spare_column - row, row_panels - 1 - column};
  }
};

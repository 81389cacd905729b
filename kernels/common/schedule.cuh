// The order of tiles. They are numbered matrix by matrix, in bands of rows and down the columns of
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
  Divisor matrix_tiles, band_tiles, band_height, last_band_height;

  DEVICE Tile tile(u32 index) const {
    const u32 matrix = matrix_tiles.quotient(index), in_matrix = index - matrix * matrix_tiles.value;
    const u32 band = band_tiles.quotient(in_matrix), in_band = in_matrix - band * band_tiles.value;
    const Divisor height = band < whole_bands ? band_height : last_band_height;
    const u32 column = height.quotient(in_band), row = band * band_height.value + in_band - column * height.value;
    const u32 spare_column = triangular & ~row_panels & 1;
    if (!triangular || column >= row + spare_column) return {matrix, row, column - spare_column};
    return {matrix, row_panels - spare_column - row, row_panels - 1 - column};
  }
};

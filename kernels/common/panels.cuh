// Prepared points. A panel is TILE rows, stored in the order in which the tensor cores read them:
//
//     [feature / 8][slot][feature % 8]
//
// Any run of features is then one contiguous copy, free of bank conflicts with no swizzle. Rows are
// dealt to slots so that products come out in the layout of `Fragment`. With three products a
// row of X runs low | high and one of Y whole | low | high; X's high part is read twice.
#pragma once
#include "common/schedule.cuh"
#include "common/status.cuh"

constexpr int OCTET = 8;                             // features stored together
constexpr int HALF_OCTET_BYTES = TILE * OCTET * 2;   // of a whole panel, in fp16
constexpr int HALF_STEP_BYTES = 2 * HALF_OCTET_BYTES;  // the 16 features of one MMA step

// The MMA gives thread (warp, lane) the slots 64 h + 16 warp + 8 a + lane / 4 of X, as row 2 h + a ...
DEVICE int x_row_in_slot(int slot) { return slot / 16 % 4 * 32 + slot % 8 * 4 + slot / 64 * 2 + slot / 8 % 2; }

// ... and the slots 16 group + 8 b + 2 (lane % 4) + e of Y, as column 2 b + e of that group.
DEVICE int y_row_in_slot(int slot) { return slot / 16 * 16 + slot / 2 % 4 * 4 + slot / 8 % 2 * 2 + slot % 2; }

// What the test needs of a panel's rows, in row order.
template <class Estimate>
struct alignas(16) Terms {
  union {
    Estimate norm[TILE];  // the squared length of the represented point
    u32 home[TILE];       // or, with local centres, the key of the row's own in the other side's `Offsets`
  };
  Estimate share[TILE];  // the row's share of the threshold; infinite sends the row to repair
  Estimate unit[TILE];   // the data's size of one unit of the parts; for Y, times -2
};

// The operands of a main loop.
struct Product {
  const char* x_panels;
  const char* y_panels;
  Status* status;
  Schedule schedule;
  int steps;        // MMA steps in a tile
  int small_steps;  // the first of them, which hold the two small products

  DEVICE int first_step() const { return status->has_low_parts ? 0 : small_steps; }
  DEVICE int x_steps() const { return steps - small_steps / 2; }
  DEVICE int x_step(int step) const { return step < small_steps ? step : step - small_steps / 2; }
  DEVICE i64 x_panel(Tile tile) const { return i64(tile.matrix) * schedule.row_panels + tile.row_panel; }
  DEVICE i64 y_panel(Tile tile) const { return i64(tile.matrix) * schedule.column_panels + tile.column_panel; }
};

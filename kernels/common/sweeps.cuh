// The work of a sweeping loop. A sweep is one panel of X against a span of Y's panels.
//
// Constants: PARTS, the number of fp16 products (1 or 3), and COLUMN_TERMS.
#pragma once
#include "common/panels.cuh"
#include "common/spans.cuh"

constexpr int X_PARTS = PARTS == 3 ? 2 : 1;  // The high part serves two products.

// What the epilogue needs of a panel of Y: COLUMN_TERMS runs of one value for each column.
using ColumnTerms = Pack<float, COLUMN_TERMS * TILE>;

struct Sweep {
  u32 row_panel, span;
  u32 first_panel, panels;     // of Y. There may be none.
  u32 first_row, rows, frame;  // as in `PanelRange`
};

struct Sweeps {
  const char* x_panels;  // a whole number for each team of a block
  const char* y_panels;
  const ColumnTerms* y_terms;
  const Status* status;
  Schedule order;  // Its rows are spans, and its columns are the panels of X that a block takes together.
  Spans spans;
  int steps;  // MMA steps in one part
  // With groups, `spans` gives only their number. They cover `share` of a range's panels, or `least_panels` if more.
  const PanelRange* ranges;  // by panel of X; null if each meets the same panels of Y
  float share;
  u32 least_panels;

  DEVICE Sweep at(u32 index, int teams, int team) const {
    const Tile place = order.tile(index);
    const u32 span = place.row_panel, row_panel = place.column_panel * teams + team;
    PanelRange range = {row_panel * TILE, TILE};
    Spans cut = spans;
    if (ranges) {
      range = ranges[row_panel];
      const u32 panels = min(range.panels, max(least_panels, __float2uint_ru(share * range.panels)));
      cut.panels = panels / spans.count, cut.longer = panels % spans.count;
    }
    const u32 first_panel = range.first_panel + cut.first_panel(span), panels = cut.panels + (span < cut.longer);
    return {row_panel, span, first_panel, panels, range.first_row, range.rows, range.frame};
  }

  DEVICE i64 part_bytes() const { return i64(steps) * HALF_STEP_BYTES; }
  DEVICE const char* x_part(i64 panel, int part) const {
    return x_panels + (panel * X_PARTS + min(part, X_PARTS - 1)) * part_bytes();
  }
  DEVICE const char* y_part(i64 panel, int part) const { return y_panels + (panel * PARTS + part) * part_bytes(); }
};

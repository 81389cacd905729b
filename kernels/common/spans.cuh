// Y's panels, cut into spans whose lengths differ by one at most.
#pragma once
#include "common/types.cuh"

struct Spans {
  u32 count, panels, longer;

  DEVICE u32 first_panel(u32 span) const { return span * panels + min(span, longer); }
};

// Where X is cut into groups that each meet only some of Y: what one panel of X holds, and meets.
struct PanelRange {
  u32 first_row, rows;  // of X, before its groups were padded to whole panels
  u32 first_panel, panels;
  u32 frame;  // in which the group was rounded
};

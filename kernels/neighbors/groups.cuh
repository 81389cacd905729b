// A group is some consecutive queries, the consecutive points that they search, and the frame in which both are
// rounded. A search of one cloud has one group. A batch has one for each cloud, in a table that groups.cu writes.
#pragma once
#include "common/rows.cuh"
#include "common/team.cuh"

constexpr u32 SCAN_QUERIES = 32;       // that a block of the scan takes together
constexpr u32 SLOT_RUN = 2 * TILE;     // A block on Hopper sweeps two panels of queries against the same points.

// Visits 0 to count - 1 in a scattered order, so that the first few are a fair sample.
struct StridePermutation {
  u32 stride, count;  // coprime
  u32 fraction;       // stride / count, in units of 2^-32

  // Multiples of the golden ratio are spread evenly, however few of them are taken.
  static DEVICE StridePermutation of(u32 count) {
    if (count < 2) return {0, count, 0};
    for (u32 stride = __umulhi(count, 0x9E3779B9u);; ++stride) {
      u32 divisor = count;
      for (u32 rest = stride; rest;) {
        const u32 next = divisor % rest;
        divisor = rest, rest = next;
      }
      if (divisor == 1) return {stride, count, u32((u64(stride) << 32) / count)};
    }
  }

  // place * stride % count. The quotient is short by one at most.
  DEVICE u32 at(u32 place) const {
    const u32 remainder = place * stride - __umulhi(place, fraction) * count;
    return min(remainder, remainder - count);
  }

  DEVICE u32 after(u32 value) const { return min(value + stride, value + stride - count); }
};

// Each member whose name starts with `first`, and `frame`, is the total of the groups before this one.
struct Group {
  u32 number, has_frame;  // A small group is left to the scan, and gets no frame, panels or tree.
  u32 first_query, queries, first_point, points;
  u32 frame, first_slot, first_panel;  // A slot is a query's place in the panels of queries.
  StridePermutation order;             // of the points in their panels

  // The scan's work. An item is SCAN_QUERIES of the pending queries, and one part of the points.
  u32 pending, parts, first_item, first_list;
  StridePermutation tile_order;  // Points are often sorted, and coming steadily closer they would all be candidates.

  DEVICE u32 slot_of(u32 query) const { return first_slot + (query - first_query); }
};

struct Groups {
  const Group* table;  // It ends with an empty group, past `count`. Null for one cloud.
  const u32* visible;  // With a mask, the points that it leaves. Groups then count along this list.
  Group lone;
  u32 count;

  DEVICE u32 point(u32 position) const { return visible ? visible[position] : position; }

  // The rows from a group's first point to its last.
  template <class Value>
  DEVICE Rows<Value> rows_around(const Group& group, const Rows<Value>& rows) const {
    const u32 first = point(group.first_point);
    return {rows.row(0, first)->at, 0, rows.row_stride, point(group.first_point + group.points - 1) - first + 1};
  }

  // The group whose share of some total holds `value`, or the empty one.
  template <u32 Group::*FIRST>
  DEVICE Group holding(u32 value) const {
    if (!table) return lone;
    u32 number = 0;
    for (u32 step = 1u << (31 - __clz(count)); step; step /= 2)
      if (number + step <= count && table[number + step].*FIRST <= value) number += step;
    return table[number];
  }

  DEVICE Group of_query(u32 query) const { return holding<&Group::first_query>(query); }
  DEVICE Group of_point(u32 point) const { return holding<&Group::first_point>(point); }
  DEVICE Group of_frame(u32 frame) const { return holding<&Group::frame>(frame); }
  DEVICE Group of_slot(u32 slot) const { return holding<&Group::first_slot>(slot); }
  DEVICE Group of_panel(u32 panel) const { return holding<&Group::first_panel>(panel); }
  DEVICE Group of_item(u32 item) const { return holding<&Group::first_item>(item); }
};

// What the kernels of the cells share. All lengths are in the units of one scale. Rows meet the centres in a common frame,
// and a cell's points in a frame about its centre. docs/search.md has the argument.
#pragma once
#include "common/spans.cuh"
#include "neighbors/findings.cuh"
#include "neighbors/threshold.cuh"

constexpr u32 MOST_CELLS = 4096, NOBODY = ~0u;

// A row's estimated square from a centre, with the cell in its last bits. Keys are in the order of the squares.
struct CentreKey {
  u32 bits;

  static DEVICE CentreKey of(float square, u32 cell) { return {__float_as_uint(square) & (0x80000000u - MOST_CELLS) | cell}; }
  DEVICE bool exists() const { return bits < 0x7F800000u; }
  DEVICE u32 cell() const { return bits % MOST_CELLS; }
  DEVICE float square() const { return __uint_as_float(bits - cell()); }
};

// A row's least key in each of 16 sets of cells.
struct NearCentres : Pack<u32, 16> {
  // Takes out the least.
  DEVICE CentreKey pop() {
    u32 least = NOBODY;
#pragma unroll
    for (const u32 bits : at) least = min(least, bits);
#pragma unroll
    for (u32& bits : at) bits = bits == least ? NOBODY : bits;
    return {least};
  }
};

// Bounds the square between a rounded row and any rounded centre by its estimate, or by that of its key. A centre's norm
// is at most twice the row's plus twice the square, so the centre's share of the error goes to those.
struct CentreErrors {
  float absolute, relative;

  DEVICE CentreErrors(float norm, const ScoreErrorBounds& errors)
      : absolute(__fmaf_ru(4.25f * errors.arithmetic, norm, 2 * errors.arithmetic_floor)),
        relative(__fmaf_ru(2.125f, errors.arithmetic, 0x1p-10f)) {}

  DEVICE float above(float estimate) const { return multiply_up(add_up(estimate, absolute), add_up(1.f, 2 * relative)); }
  DEVICE float shrinkage() const { return __fadd_rd(1, -relative); }
  DEVICE float below(float estimate) const { return __fmul_rd(__fadd_rd(estimate, -absolute), shrinkage()); }
};

// By cell, and padded to whole panels. They are zeros to begin with.
struct CellBounds {
  float* radii;   // from the rounded centre to its rounded points; squared until the cell is laid out
  float* slacks;  // the most by which a point's square from its centre may exceed that from another; minus infinity if empty
};

// What decides the cells that a query keeps.
struct alignas(16) QueryBounds {
  float distance;  // No neighbour is farther. It is NaN if the cells cannot serve the query.
  float reach;     // the same between rounded rows, in the common frame
  float home_square;  // at least its square from the centre of `home`
  u32 home;           // its nearest cell
};

// One query in one cell's frame.
struct alignas(16) SlotLimit {
  float limit;      // on scores; NaN admits nothing
  float to_square;  // A score under the limit, plus this, is at least its point's reference square.
  u32 query;
};

// A bundle with scores under a slot's limit, in terms that hold in every frame.
struct alignas(16) CellHit {
  float square;  // at least that of the point with the least score
  float spare;   // by which that score is under the limit. No square in the bundle is further under the query's own.
  u32 mask, bundle;
};

struct CellShortlists {
  static constexpr u32 INCOMPLETE = 1u << 31;  // a bit of a length: some cell could not be swept for the query

  u32* lengths;   // by query. These go on counting past the capacity.
  CellHit* hits;  // [query][capacity]
  i64 capacity;
  const SlotLimit* limits;  // by slot, from the first that is swept
  RowLabels labels;
};

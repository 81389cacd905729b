// What the sweeps leave for the kernels that decide. A thread's 32 columns of a tile are a bundle, and
// bit j of a bundle's mask stands for the thread's column j.
#pragma once
#include "common/team.cuh"

// Where a bundle's column lies among the panels. `bundle` is 4 * panel + the lane's number in its quad.
DEVICE u32 place_in_bundle(u32 bundle, int j) {
  return bundle / QUAD * TILE + j / QUAD * GROUP_COLUMNS + bundle % QUAD * QUAD + j % QUAD;
}

// A bundle with scores under a query's limit.
struct Hit {
  float score;  // the least of them
  u32 mask, bundle;
};

// The queries' labels, for a search that excludes.
struct RowLabels {
  const i64* labels;
  const u32* queries;  // in the sweep's rows; null if those are the queries themselves
};

struct Shortlists {
  float* limits;  // by slot; minus infinity admits nothing
  u32* lengths;   // by query. These go on counting past the capacity.
  Hit* hits;      // [query][capacity]
  i64 capacity;
  RowLabels labels;
};

// The same columns of a thread, in each of some tiles of a span.
struct alignas(8) Contenders {
  u32 mask, tiles;

  DEVICE int size() const { return __popc(mask) * __popc(tiles); }
};

// What one span shows of a query's nearest point.
struct SpanBest {
  static constexpr u32 IN_DOUBT = ~0u;
  float score, limit;  // the span's least, and the limit that it sets
  u32 place;           // of the span's nearest point, if only one can be that
};

struct SpanBests {
  SpanBest* bests;         // [span][slot]
  Contenders* contenders;  // [span][slot][lane of a quad], written only where in doubt
  i64 slots;
};

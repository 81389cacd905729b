// One pass over the codes, which bounds every pair's distance, or minus its inner product, from both sides.
//
// A warp takes every so-manyth strip, and reads its codes straight into the instruction's operands. Each lane gets
// eight points for one query of each tile. TILES is the tiles of queries that a block has. If there are more,
// neighbouring blocks take the others, and find the same strips in L2. BLOCKS is those on a multiprocessor.
#include "common/mma.cuh"
#include "common/status.cuh"
#include "neighbors/codes.cuh"
#include "neighbors/ranking.cuh"

constexpr int WARPS = 4, LANE_POINTS = 8;
constexpr int CHUNKS_IN_FLIGHT = 2;

struct CodeScoring {
  CodedPoints points;
  Codes queries;
  CodeFindings found;
  const Status* status;
  u32 query_count, query_groups;
};

// [instruction][two points with the high bytes, then with the low]
using Products = int[STRIP_MMAS][4];

struct Bounds {
  float lower, upper;
};

// A query's own error is left out of a distance's bounds, since it is the same for every point.
DEVICE Bounds bounds_of(float multiples, CodeTerms x, CodeTerms y) {
  const float product = multiples * x.step * y.step;
  if constexpr (BY_PRODUCT) {
    const float error = fused(x.size + x.error, y.error, x.error * y.size);
    return {-product - error, error - product};
  } else {
    constexpr float ROUNDING = 0x1p-19f;
    const float norms = x.size + y.size, square = fused(product, -2.f, norms);
    return {square_root(fmaxf(fused(norms, -ROUNDING, square), 0)) - y.error,
            square_root(fmaxf(fused(norms, ROUNDING, square), 0)) + y.error};
  }
}

DEVICE void multiply_strip(Products (&products)[TILES], const Vector<u32>* y, const Vector<u32>* x, int chunks) {
#pragma unroll 1
  for (int first = 0; first < chunks; first += CHUNKS_IN_FLIGHT) {
    Vector<u32> points[CHUNKS_IN_FLIGHT][STRIP_MMAS];
#pragma unroll
    for (int c = 0; c < CHUNKS_IN_FLIGHT; ++c)
#pragma unroll
      for (int m = 0; m < STRIP_MMAS; ++m)
        if (c == 0 || first + c < chunks) points[c][m] = load_streaming(y + ((first + c) * STRIP_MMAS + m) * WARP);
#pragma unroll
    for (int c = 0; c < CHUNKS_IN_FLIGHT; ++c) {
      if (c && first + c >= chunks) break;
#pragma unroll
      for (int i = 0; i < 2 * TILES; ++i) {
        const Vector<u32> queries = x[((i / 2 * chunks + first + c) * 2 + i % 2) * WARP];
#pragma unroll
        for (int m = 0; m < STRIP_MMAS; ++m) mma_16x8_bytes(products[i / 2][m], queries.at, points[c][m].at + i % 2 * 2);
      }
    }
  }
}

DEVICE CodeTerms from_lane(CodeTerms terms, int lane) {
  return {__shfl_sync(ALL_LANES, terms.step, lane), __shfl_sync(ALL_LANES, terms.size, lane), __shfl_sync(ALL_LANES, terms.error, lane)};
}

DEVICE StripBest best_of_quad(StripBest best) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const StripBest other = {__shfl_xor_sync(ALL_LANES, best.first, distance), __shfl_xor_sync(ALL_LANES, best.second, distance)};
    best.add(other.first), best.second = fminf(best.second, other.second);
  }
  return best;
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, BLOCKS) void score_codes(const __grid_constant__ CodeScoring job) {
  if (job.status->refused) return;
  const CodedPoints& points = job.points;
  const int lane = lane_index(), chunks = points.codes.chunks, first_own = lane % 4 * LANE_POINTS;
  const u32 warp = blockIdx.x / job.query_groups * WARPS + threadIdx.x / WARP, first_tile = blockIdx.x % job.query_groups * TILES;
  const auto query = [&](int tile) { return (first_tile + tile) * QUERY_TILE + lane / 4; };
  const auto writes = [&](int tile) { return lane % 4 == 0 && query(tile) < job.query_count; };

  float minima[TILES];
  for (float& least : minima) least = HIDDEN;
  for (u32 strip = warp; strip < job.found.padded_strips; strip += job.found.warps) {
    const u32 point = strip * STRIP + lane;
    const CodeTerms own = points.codes.terms[min(point, points.count - 1)];
    const bool is_shown = points.shows(point);
    Products products[TILES] = {};
    if (strip * STRIP < points.count)
      multiply_strip(products, &points.codes.piece_of_point(strip * STRIP, 0) + lane,
                     &job.queries.half_piece_of_query(first_tile * QUERY_TILE, 0, 0) + lane, chunks);

    const u32 shown = __ballot_sync(ALL_LANES, is_shown) >> first_own;
    CodeTerms queries[TILES];
    StripBest bests[TILES];
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
      queries[tile] = job.queries.terms[min(query(tile), job.query_count - 1)], bests[tile] = {HIDDEN, HIDDEN};
#pragma unroll
    for (int p = 0; p < LANE_POINTS; ++p) {
      const CodeTerms terms = from_lane(own, first_own + p);
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const int* sums = products[tile][p / 2] + p % 2;
        const Bounds bounds = bounds_of(fused(float(sums[0]), 256.f, float(sums[2])), queries[tile], terms);
        if (shown >> p & 1) bests[tile].add(StripBest::naming(bounds.lower, first_own + p)), minima[tile] = fminf(minima[tile], bounds.upper);
      }
    }
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      const StripBest best = best_of_quad(bests[tile]);
      if (writes(tile)) job.found.bests[i64(query(tile)) * job.found.padded_strips + strip] = best;
    }
  }
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    float least = minima[tile];
    for (int distance = 1; distance < 4; distance *= 2) least = fminf(least, __shfl_xor_sync(ALL_LANES, least, distance));
    if (writes(tile)) job.found.minima[query(tile) * job.found.warps + warp] = least;
  }
}

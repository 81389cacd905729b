// 8-bit codes, which let a few queries read a quarter of the bytes of float32 rows. docs/search.md has the argument.
//
// A row is taken about the index's centre, and each value is rounded to a multiple of the row's own step. A point's
// multiples have one signed byte, and a query's two. Products of those are exact integers, so all that is lost is each
// row's distance from its decoded form, which is measured.
#pragma once
#include "common/types.cuh"

constexpr int STRIP = WARP;       // consecutive points, which a warp scores together
constexpr int CODE_CHUNK = 64;    // features, of which each lane of a quad holds a piece
constexpr int PIECE = 16;
constexpr int MMA_COLUMNS = 8, STRIP_MMAS = STRIP / MMA_COLUMNS;
constexpr int QUERY_TILE = 8;     // queries in one instruction: their high bytes are its upper rows

// A row that no code can hold has this error, so that it is every query's candidate and sets no limit.
constexpr float UNBOUNDED_ERROR = 0x1p100f, GREATEST_CODE_LIMIT = 0x1p90f;
constexpr float HIDDEN = 0x1p120f;  // both bounds of a point that cannot be found

// In the units of the index's frame.
struct CodeTerms {
  float step;
  float size;   // of the decoded row: its squared length, or for inner products its length
  float error;  // at least its distance from the row, with a margin for the roundings in a score
};

struct Codes {
  // The points' are [strip][chunk][instruction][lane], and the queries' [tile][chunk][half of the chunk][lane].
  Vector<u32>* codes;
  CodeTerms* terms;  // by row
  i64 chunks;

  // The instruction gives each lane two of its columns. Points are dealt so that a lane's eight are consecutive.
  DEVICE Vector<u32>& piece_of_point(u32 point, int piece) const {
    const int mma = point % 8 / 2, column = point % STRIP / 8 * 2 + point % 2;
    return codes[((point / STRIP * chunks + piece / 4) * STRIP_MMAS + mma) * WARP + 4 * column + piece % 4];
  }

  DEVICE Vector<u32>& half_piece_of_query(u32 query, int piece, int half) const {
    return codes[((query / QUERY_TILE * chunks + piece / 4) * 2 + half) * WARP + 4 * (query % QUERY_TILE) + piece % 4];
  }
};

// The two least lower bounds in a strip, for one query. The last five bits of the first name its point.
struct alignas(8) StripBest {
  float first, second;

  static DEVICE float naming(float bound, int point) { return __uint_as_float(__float_as_uint(bound) & ~(STRIP - 1u) | point); }
  DEVICE int point() const { return __float_as_uint(first) % STRIP; }
  DEVICE void add(float bound) { second = fminf(second, fmaxf(first, bound)), first = fminf(first, bound); }
};

// The points that can be found.
struct CodedPoints {
  Codes codes;
  const u8* mask;           // or null
  const u32* copy_numbers;  // likewise; see hiding.cu
  u32 count, rank;

  DEVICE bool shows(u32 point) const {
    return point < count && (!mask || mask[point]) && (!copy_numbers || copy_numbers[point] < rank);
  }
};

// What the pass over the codes leaves.
struct CodeFindings {
  StripBest* bests;  // [query][strip], in rows of `padded_strips`
  float* minima;     // [query][warp]: the least upper bound among the warp's strips
  u32 padded_strips, warps;
};

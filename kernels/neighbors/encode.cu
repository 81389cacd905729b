// Writes the codes of points or of queries; see codes.cuh. It flags values that are not finite.
#include "common/status.cuh"
#include "neighbors/codes.cuh"
#include "neighbors/products.cuh"

constexpr int THREADS = 128;

struct Encoding {
  Rows<Stored> rows;
  Codes out;
  const void* centre;  // Queries may be wider than the index that it was found for.
  const double* scale;
  Reporter reporter;
  u32 first_row;  // the place of the rows' first among the codes
  int vectors, row_lanes, centre_in_float64;

  DEVICE Vector<Real> centre_at(int vector) const {
    if (sizeof(Real) == 4 || centre_in_float64) return static_cast<const Vector<Real>*>(centre)[vector];
    const float2 narrow = static_cast<const float2*>(centre)[vector];
    return {narrow.x, narrow.y};
  }
};

// The lanes that share a row, each of which takes every so-manyth piece.
struct RowTeam {
  const Encoding& job;
  StoredRow row;
  bool is_centred;

  DEVICE Pack<Real, PIECE> centred(int piece) const {
    Pack<Real, PIECE> values = {};
#pragma unroll
    for (int part = 0, vector = piece * (PIECE / WIDTH); part < PIECE / WIDTH; ++part, ++vector) {
      if (vector >= job.vectors) break;
      const Vector<Real> given = row[vector], centre = is_centred ? job.centre_at(vector) : Vector<Real>{};
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) values.at[part * WIDTH + k] = given.at[k] - centre.at[k];
    }
    return values;
  }

  template <class Visitor>
  DEVICE void for_each_piece(Visitor visit) const {
#pragma unroll 1
    for (int piece = threadIdx.x % job.row_lanes; piece < job.out.chunks * (CODE_CHUNK / PIECE); piece += job.row_lanes) visit(piece);
  }

  template <class T, class Join>
  DEVICE T joined(T value, Join join) const {
    for (int distance = job.row_lanes / 2; distance; distance /= 2) value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
  }

  // The greatest centred value's size. It is infinite if one is not finite.
  DEVICE Real largest() const {
    Real largest = 0;
    for_each_piece([&](int piece) {
#pragma unroll
      for (const Real value : centred(piece).at) largest = fmax(largest, value == value ? fabs(value) : infinity<Real>());
    });
    return joined(largest, [](Real a, Real b) { return fmax(a, b); });
  }

  // Centring may overflow, so only the row itself tells whether to refuse it.
  DEVICE void inspect() const {
    bool is_finite = true;
#pragma unroll 1
    for (int k = threadIdx.x % job.row_lanes; k < job.vectors * WIDTH; k += job.row_lanes) is_finite &= isfinite(row.feature(k));
    Inspector<Real>{false, !is_finite}.report(job.reporter);
  }

  // At least the centre's length, in the frame's units.
  DEVICE float centre_length() const {
    Real sum = 0;
    for (int vector = threadIdx.x % job.row_lanes; vector < job.vectors; vector += job.row_lanes)
      for (const Real value : job.centre_at(vector).at) sum += fabs(value);
    return sum_over_lanes(sum, job.row_lanes) * Real(*job.scale) * 1.01f;
  }
};

DEVICE u32 packed_bytes(const int* values, int offset, int shift) {
  u32 word = 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) word |= u32((values[k] + offset) >> shift & 0xFF) << 8 * k;
  return word;
}

// A query's multiple is 256 times its high byte, plus its low byte. Both are signed.
template <bool OF_QUERIES>
DEVICE void store_piece(const Codes& out, u32 row, int piece, const int (&multiples)[PIECE]) {
  const auto low = [&](int word) { return packed_bytes(multiples + 4 * word, 0, 0); };
  const auto high = [&](int word) { return packed_bytes(multiples + 4 * word, 128, 8); };
  if constexpr (OF_QUERIES) {
    out.half_piece_of_query(row, piece, 0) = {high(0), low(0), high(1), low(1)};
    out.half_piece_of_query(row, piece, 1) = {high(2), low(2), high(3), low(3)};
  } else {
    out.piece_of_point(row, piece) = {low(0), low(1), low(2), low(3)};
  }
}

template <bool OF_QUERIES>
DEVICE void encode(const Encoding& job) {
  constexpr float GREATEST_MULTIPLE = OF_QUERIES ? 127 * 256 : 127, LEAST_VALUE = 0x1p-100f, GREATEST_VALUE = 0x1p40f;
  constexpr float MARGIN = 0x1p-17f, FLOOR = 0x1p-60f;
  constexpr bool HAS_OWN_FRAME = OF_QUERIES && BY_PRODUCT;
  const i64 index = (blockIdx.x * i64(THREADS) + threadIdx.x) / job.row_lanes;
  const bool exists = index < job.rows.count;  // Other lanes stay for the shuffles.
  const RowTeam team = {job, {job.rows, min(index, job.rows.count - 1)}, !HAS_OWN_FRAME};

  const Real largest = team.largest(), scale = HAS_OWN_FRAME ? 1 / largest : Real(*job.scale);
  if (!isfinite(largest)) team.inspect();
  const float top = largest * scale;
  const bool is_bounded = top <= GREATEST_VALUE && (!HAS_OWN_FRAME || scale <= GREATEST_QUERY_SCALE);
  const float step = is_bounded && top >= LEAST_VALUE ? top / GREATEST_MULTIPLE : 0, inverse = step ? 1 / step : 0;

  u64 squared_multiples = 0;
  float squared_error = 0;
  team.for_each_piece([&](int piece) {
    const Pack<Real, PIECE> values = team.centred(piece);
    int multiples[PIECE];
#pragma unroll
    for (int k = 0; k < PIECE; ++k) {
      const float value = is_bounded ? values.at[k] * scale : 0, multiple = rintf(value * inverse), lost = fused(-multiple, step, value);
      multiples[k] = multiple, squared_multiples += u32(multiples[k] * multiples[k]);
      squared_error = __fmaf_ru(lost, lost, squared_error);
    }
    if (exists) store_piece<OF_QUERIES>(job.out, job.first_row + index, piece, multiples);
  });

  const float norm = float(sum_over_lanes(squared_multiples, job.row_lanes)) * step * step, length = __fsqrt_ru(norm);
  float error = __fsqrt_ru(team.joined(squared_error, [](float a, float b) { return add_up(a, b); }));
  if (BY_PRODUCT && !OF_QUERIES) error += reference_error(job.vectors * WIDTH, team.centre_length());
  error = __fmaf_ru(MARGIN, length + error, add_up(error, FLOOR));
  if (exists && threadIdx.x % job.row_lanes == 0)
    job.out.terms[job.first_row + index] = {step, BY_PRODUCT ? length : norm, is_bounded && error < UNBOUNDED_ERROR ? error : UNBOUNDED_ERROR};
}

extern "C" __global__ __launch_bounds__(THREADS) void encode_points(const __grid_constant__ Encoding job) { encode<false>(job); }

extern "C" __global__ __launch_bounds__(THREADS) void encode_queries(const __grid_constant__ Encoding job) { encode<true>(job); }

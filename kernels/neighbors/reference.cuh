// The reference distance, whose order defines the neighbours, and the results that are made from it.
#pragma once
#include "common/compensated.cuh"
#include "common/ptx.cuh"
#include "common/sphere.cuh"
#include "common/status.cuh"
#include "neighbors/groups.cuh"
#include "neighbors/stored.cuh"

// In a row, if the kernel is compiled for one number of features; else 0.
#ifdef FEATURES
constexpr int ROW_FEATURES = FEATURES;
#else
constexpr int ROW_FEATURES = 0;
#endif
constexpr int ROW_VECTORS = (ROW_FEATURES + WIDTH - 1) / WIDTH;

// A function of the squared distance. cupymix/_metrics.py has the values.
struct Metric {
  double factor;
  int takes_root, on_unit_rows, on_sphere;

  // For the squared distance square * unit^2. On the sphere it is the chord.
  DEVICE double value_of(double square, double unit) const {
    return takes_root ? __dsqrt_rn(square) * unit : factor * square * unit * unit;
  }

  // At least the reference square of any point within the radius.
  DEVICE double square_of_radius(double radius) const {
    return (takes_root ? radius * radius : radius / factor) * (1 + 0x1p-40) + 0x1p-1073;
  }
};

// Squares of float64 rows span more than float64 does. One that leaves the trusted range is summed again, from
// differences that are scaled by a power of two, and its band says which way. Those of float32 rows never need it.
constexpr bool HAS_BANDS = sizeof(Real) == 8 || BY_PRODUCT;
enum Band : int { TINY = -1, PLAIN, HUGE };
constexpr double BAND_UNIT = 0x1p600;

// Neighbours are ordered by band, then by square, and then by point.
struct alignas(16) Neighbour {
  double square;  // in the band's units
  u32 point;
  Band band = PLAIN;

  // It comes after every real one.
  static DEVICE Neighbour none() { return {infinity<double>(), ~0u, HAS_BANDS ? HUGE : PLAIN}; }
  DEVICE bool exists() const { return point != ~0u; }

  // An inner product takes the place of a square, in a form that rises as the product falls. A positive one is PLAIN,
  // with its bits counted down from infinity's. Any other is HUGE, with its size.
  static DEVICE Neighbour of_product(double product, u32 point) {
    if (!isfinite(product)) return none();
    return product > 0 ? Neighbour{counted_down(product), point, PLAIN} : Neighbour{fabs(product), point, HUGE};
  }
  DEVICE double product() const { return band == PLAIN ? counted_down(square) : 0 - square; }
  static DEVICE double counted_down(double value) {
    return __longlong_as_double(__double_as_longlong(infinity<double>()) - __double_as_longlong(value));
  }

  // Squares are never negative, so their bits are in their order, and most cards compare integers faster.
  DEVICE bool operator<(const Neighbour& other) const {
    const i64 mine = __double_as_longlong(square), theirs = __double_as_longlong(other.square);
    const bool before_in_band = (mine < theirs) | ((mine == theirs) & (point < other.point));
    return HAS_BANDS ? (band < other.band) | ((band == other.band) & before_in_band) : before_in_band;
  }

  // The length that a difference of 1 stands for.
  DEVICE double unit() const { return !HAS_BANDS || band == PLAIN ? 1 : band == HUGE ? BAND_UNIT : 1 / BAND_UNIT; }

  // At least the square, in the data's units; or minus the product.
  DEVICE double square_above() const {
    if (BY_PRODUCT) return -product();
    return !HAS_BANDS || band == PLAIN ? square : band == HUGE ? infinity<double>() : Range<double>::LEAST_SUM * 2;
  }
};

DEVICE Band band_of(double plain_square) {
  return plain_square < Range<double>::LEAST_SUM ? TINY : plain_square > Range<double>::GREATEST_SUM ? HUGE : PLAIN;
}

// Vectors are taken by value, or they would be loaded a value at a time.
DEVICE double add_in_order(double sum, Vector<Real> x, Vector<Real> y, int features = WIDTH) {
#pragma unroll
  for (int k = 0; k < WIDTH && k < features; ++k) {
    const double difference = __dsub_rn(x.at[k], y.at[k]);
    sum = __dadd_rn(sum, BY_PRODUCT ? __dmul_rn(x.at[k], y.at[k]) : __dmul_rn(difference, difference));
  }
  return sum;
}

// Huge values are scaled before they are subtracted, since even their difference may overflow.
DEVICE double square_in_band(const Real* x, StoredRow y, i64 features, Band band) {
  const double before = band == HUGE ? 1 / BAND_UNIT : 1, after = band == HUGE ? 1 : BAND_UNIT;
  double sum = 0;
#pragma unroll 1
  for (i64 k = 0; k < features; ++k) {
    const double difference = __dmul_rn(__dsub_rn(__dmul_rn(x[k], before), __dmul_rn(y.feature(k), before)), after);
    sum = __dadd_rn(sum, __dmul_rn(difference, difference));
  }
  return sum;
}

// Where results go. A query's lie side by side.
struct Results {
  void* distances;  // null if they are not wanted
  i64* indices;
  double* squares;  // with the bands, for merging the results of several searches; else null
  signed char* bands;
  i64 row_stride;
  u32 in_float64;
  u32 cloud_points;  // in each cloud of a stack, whose indices count within it; else 0
};

// A batch of the queries, and all the points. For cosine the rows have unit length.
struct Search {
  SearchPairs pairs;
  Groups groups;
  Status* status;
  i64 own_point;                // Query q is the point q + own_point, unless that is negative.
  i64 own_is_first;             // or else it is left out
  const Vector<double>* radii;  // a row for each query, or null
  double radius;                // of all queries, if they have none of their own; it may be infinite
  const i64 *x_labels, *y_labels;  // A point with its query's label is excluded. Both may be null.
  Metric metric;

  DEVICE double radius_of(u32 query) const { return radii ? radii[query].at[0] : radius; }
  DEVICE double square_of_radius(u32 query) const { return metric.square_of_radius(radius_of(query)); }

  DEVICE bool skips_own() const { return own_point >= 0 && !own_is_first; }

  // If a query's own point is to come first, even among its duplicates, it takes the number 0, and the others move up.
  DEVICE u32 number_of(u32 query, u32 point) const { return !own_is_first ? point : point == query + own_point ? 0 : point + 1; }
  DEVICE u32 point_of(u32 query, u32 number) const { return !own_is_first ? number : number ? number - 1 : query + own_point; }

  // The pair as the goals take it, or none if the query may not find the point.
  DEVICE Neighbour candidate(u32 query, u32 point) const {
    if (y_labels && y_labels[point] == x_labels[query]) return Neighbour::none();
    Neighbour found = reference(query, point);
    const double its_radius = radius_of(query);
    if (!found.exists() || (skips_own() && point == query + own_point)) return Neighbour::none();
    if (its_radius != infinity<double>() && !(value_of(query, found) <= its_radius)) return Neighbour::none();
    found.point = number_of(query, point);
    return found;
  }

  DEVICE double plain_sum(u32 query, u32 point) const {
    const Vector<Real>* x = pairs.x.row(0, query);
    const StoredRow y = pairs.point(point);
    double sum = 0;
    if constexpr (IS_STORED) {
      y.for_each_vector(ROW_VECTORS ? ROW_VECTORS : pairs.vectors,
                        [&](int vector, Vector<Real> values) { sum = add_in_order(sum, x[vector], values); });
    } else {
      const auto* plain = reinterpret_cast<const Vector<Real>*>(y.values);
#pragma unroll(ROW_VECTORS ? ROW_VECTORS : 4)
      for (int vector = 0; vector < (ROW_VECTORS ? ROW_VECTORS : pairs.vectors); ++vector)
        sum = add_in_order(sum, x[vector], plain[vector], ROW_VECTORS ? ROW_FEATURES - vector * WIDTH : WIDTH);
    }
    return sum;
  }

  DEVICE Neighbour reference(u32 query, u32 point) const {
    const double sum = plain_sum(query, point);
    return BY_PRODUCT ? Neighbour::of_product(sum, point) : in_its_band(query, point, sum);
  }

  DEVICE Neighbour in_its_band(u32 query, u32 point, double plain_square) const {
    const Band band = HAS_BANDS ? band_of(plain_square) : PLAIN;
    const Real* x = pairs.x.row(0, query)->at;
    const double square = band == PLAIN ? plain_square : square_in_band(x, pairs.point(point), 2 * i64(pairs.vectors), band);
    // Only a row that is not finite gives such a square.
    return square < infinity<double>() ? Neighbour{square, point, band} : Neighbour::none();
  }

  DEVICE double value_of(u32 query, Neighbour found) const {
    const double value = metric.value_of(found.square, found.unit());
    if constexpr (sizeof(Real) == 8 && !IS_STORED && (ROW_FEATURES == 0 || ROW_FEATURES == 3))
      if (metric.on_sphere)
        return angle_between(reinterpret_cast<const double*>(pairs.x.row(0, query)),
                             reinterpret_cast<const double*>(pairs.y.row(0, found.point)), value);
    return value;
  }

  // The reference's own value, so that lists come out sorted; unless very wide rows have made that inaccurate.
  DEVICE double distance(u32 query, Neighbour found) const {
    constexpr int MOST_VECTORS = 20000;  // whose plain sum meets float64's default tolerance
    constexpr double MOST_ERROR = 5e-12;
    if (sizeof(Real) == 4 || ROW_VECTORS || pairs.vectors <= MOST_VECTORS) return value_of(query, found);

    const Real* x = pairs.x.row(0, query)->at;
    const StoredRow y = pairs.point(found.point);
    auto [sum, unit] = scaled_squared_distance(x, [&](i64 k) { return y.feature(k); }, WIDTH * i64(pairs.vectors));
    if (metric.on_unit_rows) {
      // The rows' lengths came from plain sums too.
      SumOfSquares x_norm, y_norm;
#pragma unroll 1
      for (i64 k = 0; k < 2 * i64(pairs.vectors); ++k) x_norm.add({x[k], 0}), y_norm.add({y.feature(k), 0});
      sum *= rsqrt(x_norm.total() * y_norm.total());
    }
    const double accurate = metric.value_of(sum, unit), plain = value_of(query, found);
    return fabs(plain - accurate) <= MOST_ERROR * accurate ? plain : accurate;
  }

  // Takes a `candidate`. What is missing has the index -1 and an infinite distance. float32 is rounded up, so that a
  // reported distance, taken as a radius, has its point inside.
  DEVICE void report(const Results& results, i64 index, u32 query, Neighbour found) const {
    const bool counts = found.exists();
    found.point = point_of(query, found.point);
    results.indices[index] = !counts ? i64(-1) : results.cloud_points ? found.point % results.cloud_points : found.point;
    if (BY_PRODUCT) return report_product(results, index, counts ? found.product() : -infinity<double>());
    if (results.squares) {
      results.squares[index] = counts ? found.square : infinity<double>();
      // The host's band for zero, since other searches may be the host's.
      results.bands[index] = !counts ? HUGE : found.square == 0 ? TINY : found.band;
    }
    if (!results.distances) return;
    const double value = counts ? distance(query, found) : infinity<double>();
    if (results.in_float64) static_cast<double*>(results.distances)[index] = value;
    else static_cast<float*>(results.distances)[index] = __double2float_ru(value);
  }

  static DEVICE void report_product(const Results& results, i64 index, double product) {
    if (results.squares) results.squares[index] = 0 - product, results.bands[index] = isfinite(product) ? PLAIN : HUGE;
    if (!results.distances) return;
    if (results.in_float64) static_cast<double*>(results.distances)[index] = product;
    else static_cast<float*>(results.distances)[index] = product;
  }
};

// Queries that the scores could not decide, for the scan. A group's are listed from its first query on.
struct FallbackQueries {
  struct Query {
    double square;  // No neighbour's reference is above this.
    i64 index;
  };

  Query* queries;  // null when the scan takes every query
  u32* counts;     // by group

  DEVICE void add(const Group& group, u32 query, double square) const {
    queries[group.first_query + atomicAdd(counts + group.number, 1)] = {square, query};
  }
};

// Pairs are sorted by three keys: the query with the band, the square's bits, and the point.
DEVICE i64 leading_key(u32 query, Band band) { return 4 * i64(query) + (band - TINY); }
DEVICE u32 query_of_key(i64 key) { return key / 4; }
DEVICE Band band_of_key(i64 key) { return Band(key % 4 + TINY); }

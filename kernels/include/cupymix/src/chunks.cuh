// Checks a call, and cuts its result into the same chunks as cupymix/paper/_chunks.py.
#pragma once
#include <algorithm>
#include <stdexcept>
#include <string>

#include "cupymix/distance.cuh"
#include "paper/chunk.cuh"

namespace cupymix {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(std::string("cupymix: ") + message);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

i64 rounded_up(i64 value, i64 multiple) { return (value + multiple - 1) / multiple * multiple; }

struct Chunks {
  Points x, y;
  i64 padded_features, rows, columns;  // The last two are multiples of SIDE.

  Chunks(Points x, Points y, const void* distances, int product_bytes = 4) : x(x), y(y) {
    require(x.features == y.features, "x and y must have the same number of features");
    require(x.features >= 1 && x.features <= 1 << 18, "points must have from 1 to 262144 features");
    require(x.rows >= 0 && y.rows >= 0, "a number of rows is negative");
    require(!x.rows || !y.rows || (x.data && y.data && distances), "a pointer to points or distances is null");
    padded_features = rounded_up(x.features, 8);
    const i64 entries = (1 << 28) / product_bytes;
    const i64 most_rows = std::max<i64>((1 << 26) / (4 * padded_features + 28) / SIDE, 1) * SIDE;
    columns = std::min(rounded_up(std::max<i64>(y.rows, 1), SIDE), most_rows);
    if (x.rows > SIDE) columns = std::min<i64>(columns, 1 << 15);
    rows = std::min(
        {rounded_up(std::max<i64>(x.rows, 1), SIDE), most_rows, std::max<i64>(entries / columns / SIDE, 1) * SIDE});
    columns = std::min<i64>(columns, entries / rows);
  }

  i64 tiles() const { return rows / SIDE * (columns / SIDE); }

  // Calls visit(tiles, offset) with `chunk` set to each in turn. `offset` is its corner's place in the result.
  template <class Visitor>
  void for_each(Chunk& chunk, Visitor visit) const {
    const auto choose = [](Operand& operand, const Points& points, i64 first, i64 most) {
      operand.row_stride = points.row_stride ? points.row_stride : points.features;
      operand.feature_stride = 1;
      operand.data = points.data + first * operand.row_stride;
      operand.rows = std::min(most, points.rows - first);
    };
    chunk.features = int(x.features), chunk.padded_features = int(padded_features);
    chunk.product_stride = columns, chunk.result_stride = y.rows;
    for (i64 left = 0; left < y.rows; left += columns)
      for (i64 top = 0; top < x.rows; top += rows) {
        choose(chunk.x, x, top, rows), choose(chunk.y, y, left, columns);
        visit(unsigned(rounded_up(chunk.x.rows, SIDE) / SIDE * (rounded_up(chunk.y.rows, SIDE) / SIDE)),
              top * y.rows + left);
        check(cudaGetLastError());
      }
  }
};

}  // namespace
}  // namespace cupymix

// The ways in which a value for each pair lies in memory.
#pragma once
#include "common/types.cuh"

enum Layout { FULL, SYMMETRIC, CONDENSED };

// The place of a pair with row < column, in SciPy's condensed order for so many points.
DEVICE i64 condensed_place(i64 row, i64 column, i64 points) { return row * (2 * points - row - 3) / 2 + column - 1; }

// The argument of the kernels that use the direct formula alone.
#pragma once
#include "common/schedule.cuh"
#include "distances/recompute.cuh"

struct DirectJob {
  RowPairs<Real> pairs;
  Output output;
  const Status* status;
  i64 matrices;
  Schedule schedule;
};

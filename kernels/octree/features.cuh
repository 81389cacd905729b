// Rows that start on 16-byte boundaries, and are padded with zeros to whole vectors.
#pragma once
#include "common/ptx.cuh"

struct Features {
  const char* data;
  i64 rows, stride, row_bytes;

  // Zeros stand for what does not exist, so no entry of a table can make it read out of bounds.
  DEVICE void fetch(u32 to, int row, i64 byte) const {
    const bool exists = u32(row) < u32(rows) && byte < row_bytes;
    copy_async_16_or_zero(to, data + (exists ? row * stride + byte : 0), exists);
  }
};

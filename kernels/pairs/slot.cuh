// How the threads of a preparing block share rows. A warp has eight slots and four lanes to each, so
// its loads and stores are whole 128-byte lines. Wide rows spread their features over several warps.
#pragma once
#include "common/panels.cuh"
#include "common/rows.cuh"

constexpr int PREPARE_WARPS = 8;
constexpr int SLOT_LANES = 4, WARP_SLOTS = WARP / SLOT_LANES;

template <class Real>
struct Slot {
  using Octet = Pack<Real, OCTET>;

  // The octets that a lane loads together. Most rows fit in one batch, and so are read only once.
  static constexpr int BATCH = 16 / sizeof(Real);
  struct Batch {
    Octet at[BATCH];
  };

  const Vector<Real>* row;
  int vectors;  // of the row; zero for padding
  const Octet* centre;
  bool is_y;
  char* panel;
  int index;         // in the panel
  int lane, lanes;   // among those that share the slot
  int octets;        // in each part

  DEVICE int batch_octets() const { return BATCH * lanes; }

  DEVICE Batch load(int first) const {
    constexpr int VECTORS = sizeof(Octet) / 16;
    Batch batch = {};
#pragma unroll
    for (int b = 0; b < BATCH; ++b)
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const int vector = (first + b * lanes + lane) * VECTORS + v;
        if (vector < vectors) reinterpret_cast<Vector<Real>*>(&batch.at[b])[v] = row[vector];
      }
    return batch;
  }

  // Calls visit(octet, values, centre) for this lane's octets, starting from the batch at hand.
  template <class Visitor>
  DEVICE void for_each_octet(Batch batch, Visitor visit) const {
#pragma unroll 1
    for (int first = 0;;) {
#pragma unroll
      for (int b = 0; b < BATCH; ++b) {
        const int octet = first + b * lanes + lane;
        if (octet < octets) visit(octet, batch.at[b], vectors ? centre[octet] : Octet{});
      }
      if ((first += batch_octets()) >= octets) return;
      batch = load(first);
    }
  }

  template <class T>
  DEVICE void store(int part, int octet, const T& values) const {
    reinterpret_cast<T*>(panel)[i64(part * octets + octet) * TILE + index] = values;
  }

  // Every lane of the slot gets the same total of `Sums::add`. The whole block calls this, once for each type.
  template <class Sums>
  DEVICE Sums total(Sums sums) const {
#pragma unroll
    for (int distance = 1; distance < SLOT_LANES; distance *= 2) {
      u32 words[sizeof(Sums) / 4];
      memcpy(words, &sums, sizeof sums);
#pragma unroll
      for (u32& word : words) word = __shfl_xor_sync(ALL_LANES, word, distance);
      Sums other;
      memcpy(&other, words, sizeof other);
      sums.add(other);
    }
    if (lanes == SLOT_LANES) return sums;

    __shared__ Sums of_warps[PREPARE_WARPS][WARP_SLOTS];
    const int warp = threadIdx.x / WARP, first_warp = warp - lane / SLOT_LANES, column = index % WARP_SLOTS;
    if (lane % SLOT_LANES == 0) of_warps[warp][column] = sums;
    __syncthreads();
    sums = of_warps[first_warp][column];
    for (int other = 1; other < lanes / SLOT_LANES; ++other) sums.add(of_warps[first_warp + other][column]);
    return sums;
  }
};

// Reduces groups of sorted members, in an order that depends on the members alone. They are cut into equal
// pieces, whatever the groups' sizes. A piece finishes the groups that lie within it, and hands its first
// and last on as two members of the next level. A thread owns one lane of a piece's rows.
//
// A reducer has
//
//     Partial                       what is known of a group so far; `Partial{}` is of no members
//     BATCH                         members whose loads are in flight together
//     same_group(member, member)
//     load(member)                  the Partial of one member
//     combine(earlier, later)
//     finish(member, partial)       called once for each group
#pragma once
#include "groups/members.cuh"

constexpr int REDUCE_THREADS = 128;

struct Level {
  const Member* members;
  const void* partials;  // [member][lane]; null in the first level
  Member* next_members;  // null in the last, where a run is one piece
  void* next_partials;
  u32 count, piece_members;
  i64 lanes;
  u32 runs, run_pieces;  // Each run of `count` members is reduced just as if it were alone.

  DEVICE i64 thread() const { return blockIdx.x * i64(REDUCE_THREADS) + threadIdx.x; }
  DEVICE u32 lane() const { return thread() % lanes; }
};

template <bool FIRST_LEVEL, class Reducer>
DEVICE void reduce_piece(const Level& level, const Reducer& reducer) {
  using Partial = typename Reducer::Partial;
  constexpr int BATCH = Reducer::BATCH;
  const i64 piece = level.thread() / level.lanes;
  if (piece >= i64(level.runs) * level.run_pieces) return;
  const u32 lane = level.lane(), run = u32(piece) / level.run_pieces;
  const u32 begin = run * level.count + (piece - run * level.run_pieces) * level.piece_members;
  const u32 end = min(begin + level.piece_members, (run + 1) * level.count);

  Member group = level.members[begin];
  Partial partial = {};
  bool is_first = level.next_members;
  const auto hand_on = [&](int end_of_piece) {
    static_cast<Partial*>(level.next_partials)[(2 * piece + end_of_piece) * level.lanes + lane] = partial;
    if (lane == 0) level.next_members[2 * piece + end_of_piece] = group;
    partial = {};
  };

  for (u32 first = begin; first < end; first += BATCH) {
    Member members[BATCH];
    Partial loaded[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) members[b] = level.members[min(first + b, end - 1)];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const auto* partials = static_cast<const Partial*>(level.partials);
      loaded[b] = FIRST_LEVEL ? reducer.load(members[b]) : partials[min(first + b, end - 1) * level.lanes + lane];
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      if (!reducer.same_group(members[b], group)) {
        if (is_first) hand_on(0);
        else reducer.finish(group, partial);
        group = members[b], partial = {}, is_first = false;
      }
      if (first + b < end) partial = reducer.combine(partial, loaded[b]);
    }
  }
  if (is_first) hand_on(0);
  if (level.next_members) hand_on(1);
  else reducer.finish(group, partial);
}

// Defines the kernels `reduce_members` and `reduce_partials`, for a reducer that is made from (job, lane).
#define REDUCING_KERNELS(Reducer, Job)                                                                    \
  extern "C" __global__ __launch_bounds__(REDUCE_THREADS, 3) void reduce_members(                         \
      const __grid_constant__ Level level, const __grid_constant__ Job job) {                             \
    reduce_piece<true>(level, Reducer(job, level.lane()));                                                \
  }                                                                                                       \
  extern "C" __global__ __launch_bounds__(REDUCE_THREADS, 3) void reduce_partials(                        \
      const __grid_constant__ Level level, const __grid_constant__ Job job) {                             \
    reduce_piece<false>(level, Reducer(job, level.lane()));                                               \
  }

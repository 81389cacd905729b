// The seam between main loops and epilogues. The constant LOOP picks a loop; a kernel is then
//
//     extern "C" __global__ LOOP_KERNEL void name(Product product, MyEpilogue::Arguments arguments) {
//       Loop::run<MyEpilogue>(product, arguments);
//     }
//
// A loop gives each team a `Loop::Products`: the inner products of TILE rows with Loop::COLUMNS
// columns. An epilogue has
//
//     Arguments          what the host passes to it
//     Memory             shared memory that is the team's own throughout
//     Workspace          shared memory; sync before writing to it. A loop that `BORROWS_WORKSPACE` uses it until `consume`.
//     a constructor      from (product, arguments, team, memory, workspace)
//     begin(tile)        called before the tile's products, to start fetching what `consume` needs
//     consume(tile, first_column, products)
//
// All threads of a team make each call together.
#pragma once

#define LOOP_SM90 0
#define LOOP_SM80 1
#define LOOP_FLOAT64 2

#if LOOP == LOOP_SM90
#include "common/loop_sm90.cuh"
using Loop = HopperLoop;
#define LOOP_KERNEL __launch_bounds__(Loop::THREADS, 1)

#else
#include "common/loop_sm80.cuh"
#if LOOP == LOOP_SM80
using Loop = AmpereLoop<HalfStep>;
#else
using Loop = AmpereLoop<DoubleStep<HOPPER_SHAPE>>;
#endif
#define LOOP_KERNEL __launch_bounds__(TEAM_THREADS, 2)
#endif

// Sorts rows into local frames. Each frame's rows are padded with its origin, so that every panel lies in one frame.
#include "common/direct.cuh"
#include "common/spans.cuh"
#include "groups/members.cuh"

using Real = REAL;
constexpr int THREADS = 256, MOST_FRAMES = 64;

struct Origins {
  const Vector<Real>* values;  // [frame][vector], padded as the panels are
  u32 count, stride;           // in vectors

  DEVICE const Vector<Real>* of(u32 frame) const { return values + frame * stride; }
};

struct OriginSearch {
  Rows<Real> rows;
  Origins origins;
  Member* members;  // each row with its frame
  u32* sizes;       // of the frames; zeros to begin with
  int vectors;
};

// A thread owns a row. The choice affects only speed, so it goes by plain sums.
extern "C" __global__ __launch_bounds__(THREADS) void find_origins(const __grid_constant__ OriginSearch job) {
  constexpr int BATCH = 16;  // origins for which the row is read once
  __shared__ u32 sizes[MOST_FRAMES];
  if (threadIdx.x < MOST_FRAMES) sizes[threadIdx.x] = 0;
  __syncthreads();
  const i64 row = blockIdx.x * i64(THREADS) + threadIdx.x;
  if (row < job.rows.count) {
    Real least = infinity<Real>();
    u32 nearest = 0;
    for (u32 first = 0; first < job.origins.count; first += BATCH) {
      Real squares[BATCH] = {};
      for (int vector = 0; vector < job.vectors; ++vector) {
        const Vector<Real> values = job.rows.row(0, row)[vector];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
          squares[i] = add_squared_differences(squares[i], values, Vector<Real>(job.origins.of(min(first + i, job.origins.count - 1))[vector]));
      }
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i)
        if (squares[i] < least) least = squares[i], nearest = first + i;
    }
    job.members[row] = {nearest, u32(row)};
    atomicAdd(sizes + nearest, 1);
  }
  __syncthreads();
  if (threadIdx.x < job.origins.count && sizes[threadIdx.x]) atomicAdd(job.sizes + threadIdx.x, sizes[threadIdx.x]);
}

// One side's rows in their frames.
struct FramePlacing {
  Rows<Real> rows;
  Origins origins;
  const Member* members;  // sorted by frame; or null, if every frame has all the rows
  Vector<Real>* placed;   // [slot][vector]
  i64* slots;             // of the members' rows
  Vector<Real>* centres;  // each panel's origin
  PanelRange* ranges;     // the other side's panels that each one meets
  int vectors;
  // By frame, and then the end.
  u32 first_members[MOST_FRAMES + 1], first_panels[MOST_FRAMES + 1], first_met[MOST_FRAMES + 1];
};

// A block owns a panel.
extern "C" __global__ __launch_bounds__(THREADS) void place_in_frames(const __grid_constant__ FramePlacing job) {
  const u32 panel = blockIdx.x;
  u32 frame = 0;
  while (job.first_panels[frame + 1] <= panel) ++frame;
  const Vector<Real>* origin = job.origins.of(frame);
  const u32 first = job.first_members[frame], size = job.members ? job.first_members[frame + 1] - first : job.rows.count;
  if (threadIdx.x == 0) job.ranges[panel] = {0, 0, job.first_met[frame], job.first_met[frame + 1] - job.first_met[frame], 0};
  for (u32 vector = threadIdx.x; vector < job.origins.stride; vector += THREADS)
    job.centres[i64(panel) * job.origins.stride + vector] = origin[vector];

  for (u32 index = threadIdx.x; index < TILE * job.vectors; index += THREADS) {
    const u32 in_panel = index / job.vectors, vector = index % job.vectors;
    const u32 in_frame = (panel - job.first_panels[frame]) * TILE + in_panel;
    const i64 slot = i64(panel) * TILE + in_panel;
    const Vector<Real>* from = origin;
    if (in_frame < size) {
      const u32 row = job.members ? job.members[first + in_frame].row : in_frame;
      from = job.rows.row(0, row);
      if (job.members && vector == 0) job.slots[row] = slot;
    }
    job.placed[slot * job.vectors + vector] = from[vector];
  }
}

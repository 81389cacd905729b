// A grid on one core. Blocks run one after another. A block's threads are coroutines, which take turns at each barrier or
// exchange within a warp. A warp whose lanes do not all take part in one stops the process, where a card might hang.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>

struct Dimensions {
  unsigned x, y, z;
};

static Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace cpu_card {

constexpr unsigned MOST_THREADS = 1024, LANES = 32, STACK_BYTES = 65536;

struct Thread {
  jmp_buf place;
  bool has_started, is_done;
  alignas(16) char stack[STACK_BYTES];
};

// Exchanges use two sets of values in turn, since a lane may start the next before the others have read this one.
struct Warp {
  uint64_t values[2][LANES];
  unsigned arrived, round;
};

static Thread threads[MOST_THREADS];
static Warp warps[MOST_THREADS / LANES];
static jmp_buf scheduler;
static std::function<void()> kernel;
static unsigned running, at_barrier, barrier_round, idle_turns;

[[noreturn]] static void fail(const char* reason) {
  fprintf(stderr, "cpu_card: %s\n", reason);
  abort();
}

// Unlike `swapcontext`, these jumps make no system call.
[[gnu::noinline]] static void pause() {
  if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void run_thread() {
  for (;; pause()) {
    kernel();
    threads[threadIdx.x].is_done = true, --running, idle_turns = 0;
  }
}

[[gnu::noinline]] static void resume(Thread& thread) {
  if (_setjmp(scheduler)) return;
  if (thread.has_started) _longjmp(thread.place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = STACK_BYTES, thread.has_started = true;
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

// Returns every lane's value.
static const uint64_t* exchange(uint64_t value) {
  Warp& warp = warps[threadIdx.x / LANES];
  const unsigned round = warp.round;
  warp.values[round % 2][threadIdx.x % LANES] = value, idle_turns = 0;
  if (++warp.arrived == LANES) warp.arrived = 0, ++warp.round;
  do pause();
  while (warp.round == round);
  return warp.values[round % 2];
}

static void barrier() {
  const unsigned round = barrier_round;
  ++at_barrier, idle_turns = 0;
  while (barrier_round == round && at_barrier < running) pause();
  if (barrier_round == round) at_barrier = 0, ++barrier_round;
}

static void run_grid(Dimensions grid, unsigned block_threads, std::function<void()> body) {
  kernel = body, gridDim = grid, blockDim = {block_threads, 1, 1};
  for (unsigned block = 0; block < grid.x * grid.y; ++block) {
    blockIdx = {block % grid.x, block / grid.x};
    running = block_threads, at_barrier = idle_turns = 0;
    for (unsigned t = 0; t < block_threads; ++t) threads[t].is_done = false;
    while (running) {
      if (++idle_turns > 4) fail("the threads of a block wait for each other");
      for (threadIdx.x = 0; threadIdx.x < block_threads; ++threadIdx.x)
        if (!threads[threadIdx.x].is_done) resume(threads[threadIdx.x]);
    }
  }
}

template <class... Arguments, size_t... INDICES>
void call(void (*function)(Arguments...), void** arguments, std::index_sequence<INDICES...>) {
  function(*static_cast<Arguments*>(arguments[INDICES])...);
}

template <class... Arguments>
void launch(void (*function)(Arguments...), Dimensions grid, unsigned block_threads, void** arguments) {
  run_grid(grid, block_threads, [=] { call(function, arguments, std::index_sequence_for<Arguments...>{}); });
}

}  // namespace cpu_card

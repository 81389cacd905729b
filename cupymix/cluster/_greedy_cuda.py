"""Greedy k-means++ on a GPU: a centre at a time for each problem of a stack, or many centres in rounds."""

import sys
from ctypes import Structure, c_int32, c_int64, c_uint32
from typing import Any

import numpy as np

from cupymix._cuda import capacity
from cupymix._cuda.arena import Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_count
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.structs import Rows
from cupymix.cluster._greedy import picks_in_round
from cupymix.cluster._points import Array
from cupymix.cluster._seeding import MOST_TRIALS
from cupymix.distances import cdist

_THREADS, _RUN_ROWS = 256, 4096  # as in kernels/cluster/drawing.cuh and seeding_rounds.cu
_MOST_SQUARES = 2**28  # in a round
_RTOL = 1e-2


class Seeding(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Pointer, "weights uniforms squares potentials progress chosen")
        + fields(c_int32, "vectors trials steps")
    )


class Round(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Pointer, "weights uniforms squares potentials trial_rows trial_values tried trial_potentials")
        + fields(Pointer, "progress chosen")
        + fields(c_int64, "tried_stride")
        + fields(c_uint32, "vectors trials centres picks earlier_picks")
    )


def seeding_sources(compute_dtype: str) -> tuple[Source, ...]:
    return tuple(Source.of(f"cluster/{name}.cu", REAL=C_TYPES[compute_dtype]) for name in ("seeding", "seeding_rounds"))


def _in_turn(work: CheckedWork, rows: DeviceRows, weights: int, firsts: Any, uniforms: Array) -> Array:
    """Picks one centre at a time for every problem, without waiting."""
    cupy, (problems, clusters, trials) = sys.modules["cupy"], uniforms.shape
    count, (source, _) = len(rows) // problems, seeding_sources(rows.compute_dtype)
    blocks, progress = problems * ceil_div(count, _THREADS), np.zeros((problems, 2 + MOST_TRIALS), np.uint32)
    progress[:, 2:] = firsts[:, None]
    progress, chosen = cupy.asarray(progress), cupy.empty(problems * clusters, np.int64)
    squares, potentials = Memory(trials * len(rows) * rows.array.itemsize), Memory(8 * trials * blocks)
    job = Seeding(rows.struct, weights, uniforms.data.ptr, squares.address, potentials.address, progress.data.ptr)
    job.rows.matrix_stride, job.rows.count = count * job.rows.row_stride, count
    job.chosen, job.vectors, job.trials, job.steps = chosen.data.ptr, rows.vectors, trials, clusters
    with work.step() as step:
        work.launch(source, "try_rows", blocks, _THREADS, job)
        work.launch(source, "choose_row", problems, 32 * trials, job)
    for _ in range(clusters - 1):
        step.repeat()
    return chosen


def _in_rounds(work: CheckedWork, rows: DeviceRows, weights: int, first: int, uniforms: Array, most: int) -> Array:
    """Picks up to `most` centres at a time for one problem. Each round waits to learn how many it has kept."""
    cupy, (_, clusters, trials), count = sys.modules["cupy"], uniforms.shape, len(rows)
    _, source = seeding_sources(rows.compute_dtype)
    blocks, runs = ceil_div(count, _THREADS), ceil_div(count, _RUN_ROWS)

    def squares_to(some: Array, out: Array = None) -> Array:
        return cdist(some, rows.values, "sqeuclidean", rtol=_RTOL, out=out, check_finite=False)

    squares, chosen = squares_to(rows.values[first : first + 1]), cupy.full(clusters, first, np.int64)
    progress = cupy.asarray(np.r_[1, np.zeros(1 + _THREADS)].astype(np.uint32))
    trial_values = DeviceRows.empty(work, most * trials, rows.features, rows.compute_dtype)
    tried = cupy.empty((most * trials, 8 * ceil_div(count, 8)), rows.compute_dtype)  # Aligned rows are stored faster.
    with work.step():
        job = Round(rows.struct, weights, uniforms.data.ptr, squares.data.ptr, work.scratch(8 * blocks))
        job.trial_rows, job.trial_potentials = work.scratch(4 * len(tried)), work.scratch(8 * len(tried) * runs)
        job.trial_values, job.tried, job.tried_stride = trial_values.struct.data, tried.data.ptr, tried.shape[1]
        job.progress, job.chosen = progress.data.ptr, chosen.data.ptr
        job.vectors, job.trials, job.centres, found = rows.vectors, trials, clusters, 1
        while found < clusters:
            job.earlier_picks += job.picks
            job.picks = picks = picks_in_round(found, clusters, most)
            work.launch(source, "lower_squares", blocks, _THREADS, job)
            work.launch(source, "draw_trials", picks, 32 * trials, job)
            squares_to(trial_values.values[: picks * trials], tried[: picks * trials, :count])
            work.launch(source, "sum_potentials", picks * runs, _THREADS, job)
            work.launch(source, "keep_winners", 1, _THREADS, job)
            found = read_count(job.progress, work.stream)
    return chosen


def greedy_rows(work: CheckedWork, rows: DeviceRows, weights: Array | None, firsts: Any, uniforms: Any) -> Array:
    """Returns the rows that are picked. The first of each problem, and the uniforms of its trials, are on the host."""
    address, placed = 0 if weights is None else weights.data.ptr, sys.modules["cupy"].asarray(uniforms)
    problems, clusters, trials = uniforms.shape
    most_squares = min(_MOST_SQUARES, capacity.planned_bytes(work.device) / 64)
    most = picks_in_round(clusters // 2, clusters, min(_THREADS, most_squares // (len(rows) * trials)))
    if problems == 1 and most > 1:
        return _in_rounds(work, rows, address, int(firsts[0]), placed, most)
    return _in_turn(work, rows, address, firsts, placed)

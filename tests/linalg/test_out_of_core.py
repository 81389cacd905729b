"""The plans, panels and workers of out-of-core Cholesky and LAUUM, with NumPy standing in for the GPU."""

import contextlib
import itertools
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cupymix._triangular import cpu
from cupymix._triangular import plan as plans
from cupymix._triangular.out_of_core import Job, Worker
from cupymix._triangular.pivots import PivotError
from tests.support.matrices import assert_close, positive_definite, triangle, with_rubbish

SIZE = 101
CUT = plans.Cut(8, (0, 16, 24, 48, 56, 64, 88, SIZE))


class HostWorker:
    strip, clear, move = CUT.strip, staticmethod(cpu.clear), staticmethod(cpu.move)

    def __init__(self, delay=0.0, fails_after=None):
        self.delay, self.fails_after, self.fetches, self.closed = delay, fails_after, 0, False

    @contextlib.contextmanager
    def __call__(self):
        try:
            yield Worker(self, self, self.scratch_like)
        finally:
            self.closed = True

    def scratch_like(self, matrix):
        return np.full(matrix.shape, np.nan)

    def gemm(self, out, a, b, alpha=1.0, beta=0.0):
        out[...] = alpha * a @ b + (beta * out if beta else 0)

    def subtract_gram(self, lower, a):
        lower -= np.tril(a @ a.T)

    def solve(self, lower, b):
        if b.size:
            cpu.solve(lower, b)

    def widest_cholesky(self, lower):
        return 7

    def cholesky(self, lower, first_pivot):
        try:
            cpu.cholesky(lower)
        except PivotError as error:
            raise PivotError(first_pivot + error.pivot) from None

    @contextlib.contextmanager
    def fetched(self, matrix):
        if self.fetches == self.fails_after:
            raise OSError("the card fell off the bus")
        self.fetches += 1
        time.sleep(self.delay)
        yield matrix.copy()

    def store_lower(self, strips):
        for to, source in strips:
            np.copyto(to, source, where=np.tri(*to.shape, dtype=bool))


@pytest.mark.parametrize("delays", [[0], [0.002, 0], [0, 0.002], [0.002, 0, 0], [0] * 9], ids=str)
@pytest.mark.parametrize("operation", ["cholesky", "lauum", "opposite"])
def test_workers_of_any_speed_give_the_same_result_in_place(operation, delays):
    whole, inside = positive_definite(SIZE, "float64"), triangle(SIZE, upper=operation == "opposite")
    expected = np.linalg.cholesky(whole) if operation == "cholesky" else np.triu(whole) @ np.tril(whole)
    matrix = with_rubbish(whole, upper=False)
    expected = np.where(inside, expected, matrix)
    job = Job(matrix, matrix.T if operation == "opposite" else matrix, CUT)
    job.run(operation.replace("opposite", "lauum"), [HostWorker(delay) for delay in delays])
    assert_close(matrix, expected, inside)


@pytest.mark.parametrize("operation", ["cholesky", "lauum"])
@pytest.mark.parametrize("culprit", [0, 1, 2])
def test_an_error_in_one_worker_stops_the_others_and_reaches_the_caller(operation, culprit):
    def fetches(workers):
        matrix = positive_definite(SIZE, "float64")
        Job(matrix, matrix, CUT).run(operation, workers)
        return sum(worker.fetches for worker in workers)

    threads, workers = (
        threading.active_count(),
        [HostWorker(0.002, 1 if rank == culprit else None) for rank in range(3)],
    )
    with pytest.raises(OSError, match="fell off the bus"):
        fetches(workers)
    assert all(worker.closed for worker in workers)
    assert threading.active_count() == threads
    assert sum(worker.fetches for worker in workers) < fetches([HostWorker()]) / 2


def test_an_interrupt_while_waiting_for_a_worker_still_waits_for_it(monkeypatch):
    join, matrix, workers = threading.Thread.join, positive_definite(SIZE, "float64"), [HostWorker(), HostWorker(0.002)]

    def interrupted(_):
        monkeypatch.setattr(threading.Thread, "join", join)
        raise KeyboardInterrupt

    threads = threading.active_count()
    monkeypatch.setattr(threading.Thread, "join", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Job(matrix, matrix, CUT).run("lauum", workers)
    assert all(worker.closed for worker in workers)
    assert threading.active_count() == threads


@pytest.mark.parametrize("pivot", [0, 30, 100])
def test_pivots_are_counted_in_the_whole_matrix(pivot):
    matrix = positive_definite(SIZE, "float64")
    matrix[pivot, pivot] = -1
    with pytest.raises(PivotError, match=f"pivot {pivot} "):
        Job(matrix, matrix, CUT).run("cholesky", [HostWorker(), HostWorker()])


@given(st.integers(1, 200_000), st.sampled_from([4, 8]), st.floats(1, 1e5), st.integers(1, 4))
def test_a_cut_covers_the_matrix_and_fits_its_budget(size, itemsize, multiple, workers):
    usable = int(multiple * plans.least_bytes(size, itemsize, on_host=True))
    cut = plans.plan_cut(size, itemsize, usable, workers)
    assert (cut.edges[0], cut.edges[-1]) == (0, size)
    assert all(first < end and first % cut.strip == 0 for first, end in itertools.pairwise(cut.edges))
    assert (cut.panel_values + 4 * size * cut.strip + cut.strip**2) * itemsize < usable

    usable = int(multiple * plans.least_bytes(size, itemsize, on_host=False))
    strip = plans.strip_in_core(size, itemsize, usable)
    assert 0 < strip * (size + strip) * itemsize < usable

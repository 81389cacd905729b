"""A long search shows how far it has got, if it is asked to."""

import contextlib
import sys

import numpy as np
import pytest

import cupymix
from cupymix._search import progress
from cupymix._search.routes import scan
from cupymix.cli import main
from tests.support.recording_cuda import recording
from tests.support.searches import forget_plans

rng = np.random.default_rng


@pytest.fixture
def steps(monkeypatch):
    """What each bar is told."""
    bars = []
    monkeypatch.setattr(progress, "bar", lambda _: contextlib.nullcontext((bars.append([]) or bars[-1]).append))
    monkeypatch.setattr(scan, "_SCRATCH_BYTES", 2**16)
    forget_plans()
    yield bars
    forget_plans()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("features", "zeros"), [(3, 0), (20, 0), (20, 300)])
def test_every_query_is_counted_once_and_no_result_changes(
    on_each_device, steps, features, zeros, streamed, monkeypatch
):
    points = rng(0).random((4500, features), "f4")
    points[:zeros] = 0
    if streamed:
        monkeypatch.setattr("cupymix._cuda.capacity.planned_bytes", lambda _: 100_000 * features)
    quiet, shown = (cupymix.NearestNeighbors(radius=0.01, verbose=each).fit(points) for each in (False, True))
    for method in "kneighbors_graph", "radius_neighbors_graph":
        assert (getattr(quiet, method)() != getattr(shown, method)()).nnz == 0
    assert [sum(told) for told in steps] == pytest.approx([4500, 4500])
    assert features == 3 or len(steps[0]) > 1


def test_a_gpu_is_waited_for_before_each_step(steps):
    with recording() as (cupy, record):
        fitted = cupymix.NearestNeighbors(verbose=True).fit(points := cupy.ndarray((4096, 128), "f4"))
        for _ in range(3):  # A later call would be packed, and tell nothing.
            record.clear()
            fitted.kneighbors(points)
        assert record.of("wait").count("a stream") >= len(steps[-1]) > 1
        assert sum(steps[-1]) == 4096


@pytest.mark.parametrize("command", [["knn"], ["radius", "-r", "0.1"]])
@pytest.mark.parametrize(("is_terminal", "is_long"), [(True, True), (True, False), (False, True)])
def test_commands_show_long_searches_on_a_terminal(command, is_terminal, is_long, tmp_path, capsys, monkeypatch):
    np.save(tmp_path / "points.npy", rng(0).random((50, 2)))
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0 if is_long else 999)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert main([*command, str(tmp_path / "points.npy")]) == 0
    printed = capsys.readouterr()
    assert ("search: 100%" in printed.err, "search" in printed.out) == (is_terminal and is_long, False)

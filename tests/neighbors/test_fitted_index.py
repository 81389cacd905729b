"""What a fit keeps on a GPU: rows in their own dtype, and 8-bit codes for few queries."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import cupymix
from cupymix._search import choice
from cupymix._search.routes import Codes
from tests.support.altered_kernels import altered
from tests.support.embeddings import HARD_KINDS, METRICS, check_index, hard_rows
from tests.support.engines import Engine
from tests.support.recording_cuda import recording
from tests.support.searches import drawn_points

PLANNED, CODES = Engine(True), Engine(True, "codes")
f4, rng = np.float32, np.random.default_rng


def fitted(engine, points, metric="euclidean"):
    with engine.active():
        return cupymix.NearestNeighbors(metric=metric).fit(engine.put(points))


@pytest.fixture
def coded(monkeypatch):
    """The number of queries in each batch that has taken the codes."""
    counts, decide = [], Codes._decide
    monkeypatch.setattr(
        Codes, "_decide", lambda plan, batch, goal: counts.append(len(batch)) or decide(plan, batch, goal)
    )
    return counts


@pytest.mark.gpu
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_few_queries_take_the_codes_and_are_exact(kind, metric, coded):
    x, y = (side.astype(f4) for side in hard_rows(kind, 8, 4500, 37, rng(0)))
    x, y = (side[side.any(axis=1)] if metric == "cosine" else side for side in (x, y))
    index = fitted(CODES if len(y) < 4096 else PLANNED, y, metric)
    check_index(PLANNED, index, x, y, 10)
    assert coded == [len(x)]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("queries", "k", "features"), [(1, 1, 64), (9, 33, 130), (17, 3, 200), (33, 5, 32), (96, 2, 70)]
)
def test_the_edges_of_tiles_strips_and_chunks(queries, k, features, scanned):
    x, y = (side.astype(f4) for side in hard_rows("normal", queries, 4097 + 31 * k, features, rng(1)))
    y[-1] = x[-1]
    check_index(PLANNED, fitted(PLANNED, y), x, y, k)
    assert scanned[-1] == 0


@pytest.mark.gpu
def test_sorted_clusters_masks_and_packed_calls(coded):
    random = rng(2)
    y = (np.arange(6000)[:, None] // 50 * random.standard_normal(37) + random.standard_normal((6000, 37))).astype(f4)
    index = fitted(PLANNED, y)
    for first in range(4):  # From the second on, a call is packed.
        check_index(PLANNED, index, y[first::2000] + f4(0.1), y, 20)
    for share in 0.5, 0.01, 0.001:
        coded.clear()
        check_index(PLANNED, index, y[::2000], y, 20, random.random(6000) < share)
        assert bool(coded) == (share == 0.5)


@pytest.mark.gpu
def test_tight_clusters_are_left_to_the_scan_with_a_bound(scanned):
    y = drawn_points("normal", 10_000, 37, rng(3)).astype(f4)
    y[::2] += 1e4
    check_index(PLANNED, fitted(CODES, y), y[:4] + f4(0.1), y, 5)
    assert scanned[-1] == 4


@pytest.mark.gpu
def test_few_queries_take_the_cells_where_reading_all_would_be_slower(monkeypatch, coded):
    y = drawn_points("loose blobs", 5000, 37, rng(4)).astype(f4)
    index = fitted(Engine(True, "cells"), y)
    for fixed_cost in "_CELLS_TIME", "_QUERY_COST", "_LEAST_CELL_POINTS":  # as if the index were far larger
        monkeypatch.setattr(choice, fixed_cost, 1)
    with choice.watching_cells() as shares:
        check_index(PLANNED, index, y[:3] + f4(0.1), y, 5)
    assert (len(shares), coded) == (1, [])


@pytest.mark.gpu
@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_measured_error_that_is_too_small_loses_neighbours(metric):
    x, y = (side.astype(f4) for side in hard_rows("normal", 40, 5000, 37, rng(5)))
    y[:, 0] += 40 * np.sign(y[:, 0])  # which makes every step coarse
    check_index(CODES, fitted(CODES, y, metric), x, y, 5)
    with altered("neighbors/encode.cu", "add_up(error, FLOOR)", "0.02f * error"), pytest.raises(AssertionError):
        check_index(CODES, fitted(CODES, y, metric), x, y, 5)


def in_dtype(rows, dtype):
    return ((20 * rows + 100 * (np.dtype(dtype).kind == "u")).clip(-120, 250) if dtype != "?" else rows > 0).astype(
        dtype
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "metric"), [("f2", "euclidean"), ("f4", "cosine"), ("f2", "cosine")])
@pytest.mark.parametrize("route", ["scan", "sweep", "codes", "cells", "half", "tree"])
def test_every_route_reads_stored_rows(route, dtype, metric):
    engine, features = Engine(True, route), 5 if route == "tree" else 37
    x, y = (in_dtype(side, dtype) for side in hard_rows("normal", 20, 1100, features, rng(6)))
    y[::50] = y[1]
    index = fitted(engine, y, metric)
    for queries, k in (x, 1), (x, 7), (None, 3):
        check_index(engine, index, queries, y, k)
    check_index(engine, index, x, y, 3, np.arange(1100) % 3 > 0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "metric"),
    [
        (ml_dtypes.bfloat16, "inner_product"),
        ("u1", "euclidean"),
        ("i1", "cosine"),
        ("i4", "euclidean"),
        ("?", "euclidean"),
        ("i8", "euclidean"),
        ("f8", "cosine"),
        ("f4", "euclidean"),
    ],
)
def test_any_dtype_is_kept_and_takes_float64_queries(dtype, metric):
    x, y = hard_rows("normal", 3, 300, 37, rng(7))
    index = fitted(CODES, y := in_dtype(y, dtype), metric)
    for engine, queries in (CODES, in_dtype(x, dtype)), (CODES, 20 * x), (Engine(True, "scan"), 20 * x):
        check_index(engine, index, queries, y, 4)
    saved = pickle.loads(pickle.dumps(index))._index.points.array
    assert saved.dtype == {"?": "f4", "i8": "f8"}.get(dtype, dtype)
    assert (saved.astype(float) == y.astype(float)).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "metric"), [("f2", "euclidean"), ("f4", "cosine"), ("f4", "euclidean")])
def test_bad_values_are_named(dtype, metric):
    y = hard_rows("normal", 0, 300, 37, rng(8))[1].astype(dtype)
    index, bad = fitted(CODES, y, metric), y.copy()
    bad[2, 36] = np.inf
    with pytest.raises(ValueError, match="X has infinity at row 2, column 36"):
        fitted(CODES, bad, metric)
    for _ in range(3):
        with pytest.raises(ValueError, match="X has infinity at row 2, column 36"):
            check_index(CODES, index, bad[:4], y, 3)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "after_fit", "with_panels"), [("f4", 1.32, 1.9), ("f2", 1.62, 2.7)])
def test_the_memory_that_an_index_holds(dtype, after_fit, with_panels, metric):
    with recording() as (cupy, record):
        points = cupy.ones((2**14, 128), dtype)
        gc.collect()
        before, index = record.used_bytes, cupymix.NearestNeighbors(metric=metric).fit(points)
        assert record.used_bytes - before < after_fit * points.nbytes
        index.kneighbors(points[:500])
        assert record.used_bytes - before < with_panels * points.nbytes
        index.add(points[:1])
        assert record.used_bytes - before < 1.25 * after_fit * points.nbytes


def test_a_repeated_query_is_five_launches_and_one_wait():
    with recording() as (cupy, record):
        index = cupymix.NearestNeighbors().fit(points := cupy.ones((2**14, 128), f4))
        for _ in range(3):
            record.clear()
            index.kneighbors(points[:1])
        assert record.of("launch") == ["encode_queries", "score_codes", "refine_codes", "scan", "merge"]
        assert record.of("wait") == ["an event"]


@pytest.mark.gpu
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("features", [128, 768])
def test_an_index_that_fills_the_card(features, metric, coded):
    x, y = np.split(rng(9).standard_normal((60 + 2**23 // features, features), f4), [60])
    index = fitted(PLANNED, y, metric)
    for queries, k in (60, 10), (1, 150):
        check_index(PLANNED, index, x[:queries], y, k)
    assert coded == [60, 1]

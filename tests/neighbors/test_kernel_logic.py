"""Every route's kernels on small problems, on a card and also on the CPU, so that they are tested with no GPU too."""

import numpy as np
import pytest

import cupymix
from cupymix._arrays.operand import take
from cupymix._search import Index, Nearest, find_whole
from tests.support.altered_kernels import altered
from tests.support.batches import Batch
from tests.support.embeddings import check_index, hard_rows
from tests.support.engines import Engine
from tests.support.searches import Case, drawn_points

f4, rng = np.float32, np.random.default_rng
CELLS, CODES = Engine(True, "cells"), Engine(True, "codes")


@pytest.fixture(
    autouse=True, params=[pytest.param("cpu", marks=pytest.mark.exhaustive), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def _card(request):
    if request.param == "cpu":
        request.getfixturevalue("cpu_card")


@pytest.mark.parametrize("route", ["scan", "sweep", "tree", "cells", "half"])
def test_clusters_with_repeats_and_an_outlier(route):
    random = rng(0)
    points = drawn_points("loose blobs", 1100, 5, random).astype(f4)
    points[::4], points[6] = points[1], 1e9
    batch = Batch([Engine(True, route)], points)
    batch.knn(6, include_self=True)
    batch.within(np.minimum(batch.radii(random), 3) * (points != points[1]).any(axis=1))
    labels = random.integers(3, size=1100)
    batch = Batch([Engine(True, route)], points[:70] + f4(0.1), points)
    batch.knn(1)
    batch.restricted(random.random(1100) < 0.6, (labels[:70], labels)).knn(4)
    batch.restricted(random.random(1100) < 0.003).knn(4, check_finite=False)


@pytest.mark.parametrize(("metric", "dtype"), [("cosine", "f2"), ("inner_product", "f4")])
def test_an_index_that_has_grown(metric, dtype):
    x, y = (side.astype(dtype) for side in hard_rows("lengths apart", 5, 800, 37, rng(1)))
    with CODES.active():
        index = cupymix.NearestNeighbors(metric=metric).fit(CODES.put(y[:700])).add(y[700:701]).add(y[701:])
    for route in "codes", "sweep", "scan":
        check_index(Engine(True, route), index, x, y, 6)
    check_index(CODES, index, x, y, 6, np.arange(800) % 3 > 0)


def test_dbscan_joins_knots_that_its_first_lists_do_not():
    knots = np.float32([0, 1, 2, 9, 10]).repeat(20)[:, None] + np.arange(100)[:, None] % 2 * np.eye(5, dtype=f4)[1] / 99
    labels = cupymix.DBSCAN(2.5).fit_predict(CODES.put(knots.astype(f4)))
    assert labels.tolist() == [0] * 60 + [1] * 40


def test_a_shard_may_be_asked_for_no_neighbours():
    """Dask's are, when each row is its own only neighbour."""
    rows = take("X", CELLS.put(np.ones((3, 2), f4)))
    found = find_whole(Nearest(0, with_squares=True), Index(rows, "euclidean"), rows, rows)
    assert [array.shape for array in found] == [(3, 0)] * 4


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("cell_centres.cu", "(2 + 0x1p-20f) *", "1.94f *"),
        ("cell_centres.cu", "add_up(reaches[i], radii.at[c])", "add_up(reaches[i], 0.97f * radii.at[c])"),
        ("cell_rows.cu", "of_distance(job.bounds[query].distance)", "of_distance(0.99f * job.bounds[query].distance)"),
    ],
    ids=["plane", "ball", "limit"],
)
def test_a_bound_that_is_slightly_too_tight_loses_neighbours(path, old, new):
    """On a line, the nearest point of a cell lies on both its bounds."""
    points = (np.arange(500)[:, None] * np.eye(5)[0]).astype(f4)
    case = Case([CELLS], points + f4(0.25), points)
    radius = case.values[0, 100]
    case.radius(radius)
    with altered(f"neighbors/{path}", old, new), pytest.raises(AssertionError):
        case.radius(radius)

"""Every route's kernels on small problems, on a card and also on the CPU, so that they are tested with no GPU too."""

import numpy as np
import pytest

from cupymix._arrays.operand import take
from cupymix._search import Index, Nearest, find_whole
from tests.support.altered_kernels import altered
from tests.support.batches import Batch
from tests.support.engines import Engine
from tests.support.searches import Case, drawn_points

f4, rng = np.float32, np.random.default_rng
CELLS = Engine(True, "cells")

pytestmark = pytest.mark.usefixtures("either_card")


@pytest.mark.parametrize("route", ["scan", "sweep", "tree", "cells", "half", "codes"])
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

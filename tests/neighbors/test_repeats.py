"""Repeated rows are found in the order of their indices, and cost no more than distinct ones."""

import numpy as np
import pytest

import cupymix
from cupymix._search import host
from tests.support.batches import Batch
from tests.support.engines import Engine
from tests.support.searches import Case

f4, rng = np.float32, np.random.default_rng


def with_repeats(count, features, seed):
    """Runs of many sizes, and both signs of zero."""
    random = rng(seed)
    points = random.integers(-3, 4, (count, features)).astype(f4)[random.geometric(0.05, count) % count]
    return np.where(random.random((count, 1)) < 0.3, random.choice([0.0, -0.0], points.shape).astype(f4), points)


@pytest.mark.parametrize("features", [2, 20])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_lists_are_the_references(every_searcher, features, metric):
    points = with_repeats(700, features, 0) + f4(4 * (metric == "cosine"))
    Case(every_searcher, points, None, metric).knn(1, 5, 90)
    Case(every_searcher, with_repeats(99, features, 0) + f4(4.5), points, metric).knn(1, 5, 700)


def test_equal_queries_keep_their_own_radii_and_places(every_searcher):
    points = with_repeats(300, 3, 1)
    batch = Batch(every_searcher, points)
    for radius in 1.5, 3 * rng(0).random(300):
        batch.knn(40, radius=radius)
        batch.knn(3, radius=radius, include_self=True)


def test_rows_that_differ_by_too_little_for_their_keys_are_not_merged():
    points = np.c_[np.full(400, 1e30), rng(0).integers(9, size=400)]
    Case([Engine(False)], points).knn(3, 60)


@pytest.mark.parametrize("features", [3, 40])
def test_the_hosts_references_do_not_grow_with_the_square_of_the_repeats(features, monkeypatch):
    counts, points = [], rng(0).standard_normal((4000, features), f4)
    monkeypatch.setattr(
        host,
        "references",
        lambda *pairs, real=host.references: counts.append(len(pairs[2])) or real(*pairs),
    )
    totals = []
    for zeros in 0, 2000:
        points[:zeros] = 0
        counts.clear()
        with cupymix.use_device("cpu"):
            cupymix.knn(points, k=10), cupymix.nearest(points[::2] + f4(0.01), points)
        totals.append(sum(counts))
    assert totals[1] < 1.2 * totals[0]


@pytest.mark.parametrize("common", [1, 3, 40])
@pytest.mark.parametrize(("features", "queries", "step"), [(20, 3, 3), (20, 9, 9), (3, 90, 9)])
def test_few_queries_among_many_copies(common, features, queries, step):
    random = rng(common)
    points = random.standard_normal((6000, features), f4)
    points[1::step] = points[:common][random.integers(common, size=len(points[1::step]))]
    points[2::30] = points[0].clip(max=0) if points[0].min() < -points[0].max() else points[0].clip(min=0)
    near = np.vstack([points[2], points[: queries - 1]]) + f4(0.01)  # That row shares its greatest value with a copy.
    Case([Engine(False)], near, points).knn(1, 7, 300)

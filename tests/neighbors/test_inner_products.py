"""Searches by inner product: exact, largest first, and refused wherever a distance is needed."""

import numpy as np
import pytest

import cupymix
from tests.support.altered_kernels import altered
from tests.support.embeddings import HARD_KINDS, assert_exact, exact_lists, hard_rows
from tests.support.engines import Engine

PRODUCT, ROUTES = "inner_product", ("scan", "sweep", "codes")
f4, rng = np.float32, np.random.default_rng


def check(engines, x, y, k, allowed=True, **options):
    wanted = exact_lists(x, x if y is None else y, k, PRODUCT, allowed)
    for engine in engines:
        placed = {name: engine.put(each) if isinstance(each, np.ndarray) else each for name, each in options.items()}
        assert_exact(engine.search(cupymix.knn, x, y, k=k, metric=PRODUCT, **placed), wanted, PRODUCT)


def test_the_largest_product_comes_first():
    points = [[1.0, 0], [3, 0], [-5, 0], [3, 7]]
    products, indices = cupymix.knn([[2.0, 0], [-1, 0]], points, k=4, metric=PRODUCT)
    assert products.tolist() == [[6, 6, 2, -10], [5, -1, -3, -3]]
    assert indices.tolist() == [[1, 3, 0, 2], [2, 0, 1, 3]]
    assert [each.tolist() for each in cupymix.nearest([[0, 1]], points, metric=PRODUCT)] == [[7], [3]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_rows(kind, dtype, engines_for):
    x, y = (side.astype(dtype) for side in hard_rows(kind, 19, 900, 37, rng(0)))
    for k in 1, 10:
        check(engines_for(*ROUTES), x, y, k)


@pytest.mark.parametrize(
    ("dtype", "of_x", "of_y"),
    [("f4", 1e-42, 1), ("f4", 1e36, 1e36), ("f4", 1e-30, 1e-30), ("f8", 1e140, 1e-300), ("f8", 1e-160, 1e-162)],
)
def test_any_magnitude(dtype, of_x, of_y, engines_for):
    """In the last case the reference itself underflows, and its ties go to the lowest index."""
    x, y = hard_rows("normal", 5, 400, 37, rng(1))
    check(engines_for(*ROUTES), (x * of_x).astype(dtype), (y * of_y).astype(dtype), 4)


def test_the_references_own_rounding_decides_far_from_zero(engines_for):
    x, y = hard_rows("normal", 9, 600, 37, rng(2))
    check(engines_for(*ROUTES), x, y + 1e15, 5)


def test_points_in_themselves_and_with_repeats(engines_for):
    points = hard_rows("lengths apart", 0, 500, 3, rng(3))[1].astype(f4)
    points[::3] = 1e3
    check(engines_for(*ROUTES, None, "tree", "cells", "half"), points, None, 6, ~np.eye(500, dtype=bool))


def test_masks_labels_and_rows_that_are_not_finite(engines_for):
    random, engines = rng(4), engines_for(*ROUTES)
    x, y = (side.astype(f4) for side in hard_rows("normal", 20, 700, 37, random))
    for mask in random.random(700) < 0.5, np.arange(700) % 300 == 7:
        check(engines, x, y, 5, mask, mask=mask)
    labels = random.integers(2, size=20), random.integers(2, size=700)
    for engine in engines:
        check([engine], x, y, 5, labels[0][:, None] != labels[1], exclude=tuple(map(engine.put, labels)))
    x[3, 0], x[4, 1], y[5, 2], y[6, 3] = np.nan, np.inf, np.nan, -np.inf
    check(engines, x, y, 5, check_finite=False)


def test_stacks_and_ragged_batches(engines_for):
    x, y = rng(5).standard_normal((3, 20, 37), f4), rng(6).standard_normal((3, 300, 37), f4)
    wanted = [np.stack(each) for each in zip(*map(exact_lists, x, y, [4] * 3, [PRODUCT] * 3), strict=True)]
    x_offsets, y_offsets = np.array([0, 30, 35, 60]), np.array([0, 600, 602, 900])
    same_cloud = x_offsets.searchsorted(np.arange(60), "right")[:, None] == y_offsets.searchsorted(range(900), "right")
    for engine in engines_for("scan", "sweep"):
        assert_exact(engine.search(cupymix.knn, x, y, k=4, metric=PRODUCT), wanted, PRODUCT)
        check([engine], x.reshape(60, 37), y.reshape(900, 37), 4, same_cloud, x_offsets=x_offsets, y_offsets=y_offsets)


def test_every_point_in_order(engines_for):
    x, y = (side.astype(f4) for side in hard_rows("zero rows", 2, 4200, 37, rng(7)))
    for k in 70, 4200:
        check(engines_for(None), x, y, k)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["normal", "lengths apart", "one long row", "far"])
@pytest.mark.parametrize("route", ["sweep", "codes"])
def test_estimates_decide_without_the_scan(route, kind, scanned):
    check([Engine(True, route)], *(side.astype(f4) for side in hard_rows(kind, 9, 20_000, 37, rng(8))), 5)
    assert scanned == [0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("route", "path", "old", "new"),
    [
        ("sweep", "products.cuh", "2 * LOOSE * (by_length", "0.02f * (by_length"),
        ("scan", "narrowing.cuh", "__fmaf_rd(-x, y, sum)", "__fmaf_ru(-x, y, sum)"),
    ],
)
def test_a_bound_that_is_too_tight_loses_neighbours(route, path, old, new):
    random = rng(9)
    # The scan cuts the points among the card's blocks, and each must get enough of them to rule some out.
    x, y = hard_rows("normal", 20, 300_000 if route == "scan" else 900, 37, random)
    y = y[0] + 1e-7 * y if route == "scan" else y * np.where(np.arange(900)[:, None] % 20, 0.1, 3e-4)
    y[::20] += 10 * x[0] * (route == "sweep")
    check([Engine(True, route)], x.astype(f4), y.astype(f4), 5)
    with altered(f"neighbors/{path}", old, new), pytest.raises(AssertionError):
        check([Engine(True, route)], x.astype(f4), y.astype(f4), 5)


def test_values_whose_products_could_overflow_are_refused(engines_for):
    x, y = hard_rows("normal", 3, 50, 37, rng(10))
    y[7, 2] = -1e200
    for engine in engines_for(None):
        with pytest.raises(ValueError, match=r"Y has -1e\+200 at row 7, column 2.*may overflow"):
            engine.search(cupymix.knn, x, y, k=2, metric=PRODUCT)
        with engine.active(), pytest.raises(ValueError, match="may overflow"):
            cupymix.NearestNeighbors(metric=PRODUCT).fit(engine.put(y))


POINTS = rng(11).standard_normal((30, 4))
INDEX = cupymix.NearestNeighbors(metric=PRODUCT)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cupymix.radius_neighbors(POINTS, radius=1, metric=PRODUCT),
        lambda: cupymix.knn(POINTS, k=2, radius=1, metric=PRODUCT),
        lambda: cupymix.knn(POINTS, k=2, include_self=True, metric=PRODUCT),
        lambda: INDEX.fit(POINTS).radius_neighbors(POINTS),
        lambda: INDEX.fit(POINTS).radius_neighbors_graph(POINTS),
        lambda: INDEX.fit(POINTS).kneighbors_graph(POINTS),
        lambda: cupymix.KNeighborsTransformer(metric=PRODUCT).fit(POINTS),
        lambda: cupymix.KNeighborsRegressor(metric=PRODUCT, weights="distance").fit(POINTS, POINTS[:, 0]),
    ],
)
def test_what_needs_a_distance_refuses_it(call):
    with pytest.raises(ValueError, match="needs a distance, and an inner product is not one"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        cupymix.cdist,
        cupymix.pdist,
        cupymix.pairwise_distances,
        lambda x, metric: cupymix.KMeans(2, metric=metric).fit(x),
    ],
)
def test_only_searches_have_it(call):
    with pytest.raises(ValueError, match="metric must be one of"):
        call(POINTS, metric=PRODUCT)


def test_a_regressor_averages_over_the_largest_products():
    model = cupymix.KNeighborsRegressor(3, metric=PRODUCT).fit(POINTS, POINTS[:, 0])
    wanted = POINTS[exact_lists(POINTS[:5], POINTS, 3, PRODUCT)[1], 0].mean(axis=1)
    np.testing.assert_allclose(model.predict(POINTS[:5]), wanted, rtol=1e-14)

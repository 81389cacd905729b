"""Every entry within its tolerance: on real data, on drawn problems, and at the threshold."""

import numpy as np
import pytest
from hypothesis import given, settings

from cupymix._pairs.bounds import float64_bound, half_bound
from cupymix._pairs.tolerance import Accuracy
from cupymix.distances._plan import PARTS
from tests.support import adversaries
from tests.support.problems import DATA_SETS, problems
from tests.support.reference import assert_within, distances, share_of_tolerance


def test_the_check_fails_the_plain_formula():
    x = (1000 + np.random.default_rng(0).standard_normal((50, 16))).astype("f4")
    norms = (x * x).sum(axis=1)
    plain = np.sqrt(np.maximum(norms[:25, None] - 2 * x[:25] @ x[25:].T + norms[25:], 0))
    with pytest.raises(AssertionError, match="times its tolerance"):
        assert_within(plain, x[:25], x[25:])


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -0.0, 1e-45])
def test_the_check_fails_anything_but_zero_for_equal_rows(wrong):
    assert share_of_tolerance(np.float32([[wrong]]), np.zeros((1, 1))) > 1


@pytest.fixture(params=DATA_SETS.split())
def real_data(request, data_folder):
    points = np.load(data_folder / f"{request.param}.npz")["X"]
    sampled = len(points) > 5000
    queries = points[np.random.default_rng(0).choice(len(points), 512, replace=False)] if sampled else points
    if points.dtype == np.uint8:  # Every sum is a small integer, so this is exact, and far quicker.
        x, y = queries.astype("f8"), points.astype("f8")
        return queries, points, np.sqrt((x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * x @ y.T)
    return queries, points, distances(queries, points, "euclidean")


@pytest.mark.exhaustive
def test_real_data(real_data, every_engine, record_property):
    """One test a data set, since its reference takes longer than all the engines do."""
    queries, points, exact = real_data
    for engine in every_engine:
        rtol = 1e-3 if engine.route == "one_product" else None
        # The fp16 routes cannot meet float64's default, so they are asked for float32.
        dtype = "f4" if PARTS.get(engine.route) or engine.route == "local_centres" else None
        got = engine.cdist(queries, None if queries is points else points, rtol=rtol, dtype=dtype)
        share = max(
            share_of_tolerance(got[top : top + 8], exact[top : top + 8], rtol=rtol) for top in range(0, len(got), 8)
        )
        assert share <= 1, engine
        record_property(f"real data, {engine}", share)


@pytest.mark.parametrize("name", ["minilm_sentences", "breast_cancer", "diamonds"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_real_data_in_the_other_metrics(planned, data_folder, name, metric):
    points = np.load(data_folder / f"{name}.npz")["X"][:1500]
    assert_within(planned.cdist(points, None, metric), points, None, metric)


def test_drawn_problems(engine, record_property):
    @settings(max_examples=60)
    @given(problems())
    def check(problem):
        x, y, metric, rtol = problem
        record_property(
            f"drawn problems, {engine}", assert_within(engine.cdist(x, y, metric, rtol=rtol), x, y, metric, rtol)
        )
        if y is None:
            assert_within(engine.pdist(x, metric, rtol=rtol), x, None, metric, rtol)

    check()


@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("features", [24, 200])
def test_pairs_on_either_side_of_the_threshold(expanded, kind, features, record_property):
    parts, rng = PARTS[expanded.route], np.random.default_rng(0)
    dtype, rtol = {0: ("float64", 1e-11), 1: ("float32", 2e-3), 3: ("float32", 1e-5)}[parts]
    accuracy = Accuracy("sqeuclidean", rtol, dtype, features)
    typical = (half_bound(accuracy, parts, 16) if parts else float64_bound(accuracy)).typical_share
    # One row, and neighbours whose squared distances step by 2% from far under the threshold to far over it.
    x = kind(1, features, rng).astype(dtype)
    y = adversaries.with_neighbours(x.repeat(600, axis=0), typical * np.geomspace(3e-3, 300, 600), rng).astype(dtype)
    x, y = adversaries.about_the_origin(x.repeat(5, axis=0)), adversaries.about_the_origin(y)

    info = expanded.info(x, y, "sqeuclidean", rtol=rtol)
    record_property(
        f"at the threshold, {expanded}", assert_within(info.distances, x, y, "sqeuclidean", rtol, not parts)
    )
    rejected_neighbours = (info.fallback_count - 40 * 4800) / 5  # Zero rows against zero rows are rejected too.
    assert 50 < rejected_neighbours < 550


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("first_outlier", [0, 5, 10, 15])
def test_periodic_outliers_and_constant_features_do_not_drag_the_centre(planned, dtype, first_outlier):
    x = np.random.default_rng(0).standard_normal((640, 64)).astype(dtype)
    x[first_outlier::40] *= 1e9
    x[:, 7] = 1.2345e17
    assert planned.info(x).fallback_count == 0

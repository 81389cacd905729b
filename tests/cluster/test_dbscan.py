"""DBSCAN gives scikit-learn's labels and core points, number for number."""

import tracemalloc

import numpy as np
import pytest
from sklearn import cluster
from sklearn.utils.estimator_checks import parametrize_with_checks

import cupymix
from cupymix._search import host
from cupymix.cluster import _density

f4, rng = np.float32, np.random.default_rng


def check(engines, points, weights=None, *, algorithm="auto", **options):
    wanted = cluster.DBSCAN(algorithm=algorithm, **options).fit(points.astype(float), sample_weight=weights)
    for engine in engines:
        with engine.active():
            found = cupymix.DBSCAN(**options).fit(engine.put(points), sample_weight=weights)
        np.testing.assert_array_equal(engine.get(found.labels_), wanted.labels_, strict=True)
        np.testing.assert_array_equal(engine.get(found.core_sample_indices_), wanted.core_sample_indices_)
        np.testing.assert_array_equal(engine.get(found.components_), points[wanted.core_sample_indices_], strict=True)
    return wanted.labels_


def test_a_contested_border_point_takes_the_least_label():
    line = [[6], [7], [7], [7], [4], [2], [1], [1], [1], [20]]
    assert cupymix.DBSCAN(2, min_samples=4).fit_predict(line).tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 1, -1]


@pytest.mark.parametrize(("eps", "min_samples"), [(1, 1), (1, 4), (2, 9), (3, 17), (5, 45), (5, 999), (99, 5)])
def test_integer_grids(eps, min_samples, engines_for):
    """Many points are exactly `eps` apart."""
    points = rng(eps).integers(0, 32, (500, 2)).astype(f4)
    check(engines_for("tree", "scan"), points, eps=eps, min_samples=min_samples)


@pytest.mark.parametrize("crowded_ratio", [4, np.inf], ids=["by bits", "by exclusion"])
def test_dense_knots_that_only_a_few_pairs_join(crowded_ratio, engines_for, monkeypatch):
    """Each knot is larger than the first lists, so those join none of them."""
    monkeypatch.setattr(_density, "_CROWDED_RATIO", crowded_ratio)
    random = rng(0)
    places = np.cumsum(random.choice([0.9, 0.97, 1.2], 24))[:, None] * np.eye(6)[0]
    points = random.permutation(places.repeat(20, axis=0) + 0.004 * random.standard_normal((480, 6))).astype(f4)
    assert 3 < check(engines_for(None, "tree", "sweep", "cells"), points, eps=0.97).max() < 20
    assert check(engines_for(None), points, eps=1e9).max() == 0


@pytest.mark.parametrize("noise", [0, 0.01], ids=["equal rows", "tight clusters"])
def test_crowds_are_not_compared_pair_by_pair(noise, monkeypatch):
    counts, references = [], host.references
    monkeypatch.setattr(host, "references", lambda *pairs: counts.append(len(pairs[2])) or references(*pairs))
    monkeypatch.setattr(_density.DensityClusters, "_join_by_exclusion", None)
    points = 9 * np.eye(3).repeat(3000, axis=0) + noise * rng(0).standard_normal((9000, 3))
    with cupymix.use_device("cpu"):
        assert cupymix.DBSCAN().fit_predict(points).tolist() == [0] * 3000 + [1] * 3000 + [2] * 3000
    assert sum(counts) < 50 * len(points)


@pytest.mark.parametrize("kind", ["counts", "mostly zero", "small", "signed"])
def test_weights(kind, engines_for, monkeypatch):
    monkeypatch.setattr(_density, "_LISTED_AT_ONCE", 5000)
    random = rng(1)
    weights = {
        "counts": random.integers(0, 3, 400) / 4,
        "mostly zero": 2.0 * (random.random(400) < 0.1),
        "small": np.full(400, 0.125),
        "signed": random.integers(-2, 4, 400) / 2,
    }[kind]
    labels = check(engines_for(None), random.standard_normal((400, 2)) * [1, 3], weights, eps=0.9, min_samples=6)
    assert labels.min() == -1 < labels.max()


@pytest.mark.parametrize(("metric", "eps"), [("cosine", 0.02), ("sqeuclidean", 0.3), ("minkowski", 0.5)])
def test_other_metrics(metric, eps, planned):
    assert check([planned], rng(2).standard_normal((900, 4)), metric=metric, eps=eps, p=2).max() > 3


def test_rows_far_from_zero_and_repeated(planned):
    points = np.repeat(rng(3).integers(0, 60, (40, 20)) // 50, rng(4).integers(1, 40, 40), axis=0).astype(f4)
    with planned.active():
        far = planned.get(cupymix.DBSCAN(1.8, min_samples=30).fit_predict(planned.put(points + 1e7)))
    assert (far == check([planned], points, eps=1.8, min_samples=30)).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [("autzen_lidar", {"eps": 5, "min_samples": 10}), ("cities_latlon", {"eps": 0.01, "metric": "haversine"})],
)
def test_real_points(name, options, planned, data_folder):
    points = np.load(data_folder / f"{name}.npz")["X"]
    points = np.radians(points.astype(float)) if "metric" in options else points
    assert check([planned], points, algorithm="ball_tree" if "metric" in options else "kd_tree", **options).max() > 9


def test_memory_is_linear_when_every_pair_is_within_eps():
    points = rng(5).standard_normal((20_000, 3)) + 50 * rng(6).integers(0, 2, (20_000, 3))
    tracemalloc.start()
    with cupymix.use_device("cpu"):
        labels = cupymix.DBSCAN(1e6).fit_predict(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < 5000 * len(points)  # All the pairs would take 160,000 bytes a point.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"eps": eps}, "eps must be finite and above zero") for eps in (0, -1, np.inf, np.nan)),
        ({"min_samples": 0}, "min_samples must be 1 or more"),
        ({"metric": "precomputed"}, "metric must be one of"),
        ({"metric": "inner_product"}, "DBSCAN needs a distance"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        cupymix.DBSCAN(**options).fit(np.eye(3))


@pytest.mark.usefixtures("on_each_device")
def test_a_bad_value_is_named_and_leaves_the_earlier_fit():
    model = cupymix.DBSCAN(min_samples=1).fit(np.eye(3))
    with pytest.raises(ValueError, match="X has NaN at row 1, column 0"):
        model.fit([[0, 0], [np.nan, 1]])
    assert (model.labels_.tolist(), model.n_features_in_) == ([0, 1, 2], 3)


@pytest.mark.parametrize("eps", [0.3, 1e-9], ids=["clusters", "all noise"])
def test_it_is_saved_and_loaded(eps, tmp_path):
    model = cupymix.DBSCAN(eps).fit(rng(7).standard_normal((200, 2)))
    cupymix.save(model, tmp_path / "model")
    loaded = cupymix.load(tmp_path / "model")
    assert (type(loaded), loaded.eps) == (cupymix.DBSCAN, eps)
    for name in "labels_", "core_sample_indices_", "components_":
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)


@parametrize_with_checks([cupymix.DBSCAN()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)

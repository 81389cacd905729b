"""Silhouettes are within 1e-5 of those of exact distances."""

import numpy as np
import pytest
from sklearn import metrics

import cupymix
from cupymix.cluster import _silhouette
from tests.support.reference import distances
from tests.support.searches import drawn_points

rng = np.random.default_rng


def check(engine, points, labels, metric="euclidean"):
    exact = distances(points, None, metric).astype(float)
    np.fill_diagonal(exact, 0)
    wanted = metrics.silhouette_samples(exact, labels, metric="precomputed")
    with engine.active():
        found = engine.get(cupymix.silhouette_samples(engine.put(points), labels, metric=metric))
        score = cupymix.silhouette_score(points, labels, metric=metric)
    assert found.dtype == ("f4" if points.dtype == "f4" else "f8")
    assert abs(found - wanted).max() < 1e-5
    assert abs(score - wanted.mean()) < 1e-5


def test_a_line():
    found = cupymix.silhouette_samples([[0], [2], [6], [99]], ["a", "a", "b", "c"])
    assert found.tolist() == pytest.approx([4 / 6, 2 / 4, 0, 0])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("kind", ["shifted", "tight blobs", "duplicates", "heavy tails"])
def test_hard_rows(kind, metric, planned):
    check(planned, drawn_points(kind, 300, 20, rng(0)).astype("f4"), rng(1).integers(-1, 6, 300), metric)


@pytest.mark.parametrize("clusters", [2, 40, 900])
def test_clusters_that_span_tiles_or_are_single_rows(clusters, planned, monkeypatch):
    for name, value in ("_TILE_COLUMNS", 270), ("_GPU_TILE_ENTRIES", 2**16), ("_HOST_TILE_ENTRIES", 2**16):
        monkeypatch.setattr(_silhouette, name, value)
    check(planned, rng(2).standard_normal((700, 3)), rng(3).integers(clusters, size=700))


def test_equal_rows_have_zero(planned):
    check(planned, np.ones((6, 2)), [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 1, 1, 1], "at least 2 clusters"),
        ([0, 1, 2, 3], "fewer than the 4 rows"),
        ([0, 1, 1], "give each row one label"),
        ([0, 1, np.nan, 1], r"labels is missing \(nan\) at row 2"),
        (["a", None, "a", "b"], r"labels is missing \(None\) at row 1"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        cupymix.silhouette_score(np.eye(4), labels)


@pytest.mark.usefixtures("on_each_device")
def test_a_bad_value_is_named_by_its_row_as_given():
    with pytest.raises(ValueError, match="X has infinity at row 0, column 1"):
        cupymix.silhouette_score([[0, np.inf], [1, 1], [2, 2]], [1, 0, 0])
    with pytest.raises(ValueError, match="scale X down"):
        cupymix.silhouette_score([[0], [1e200], [3e200]], [0, 1, 1], metric="sqeuclidean")

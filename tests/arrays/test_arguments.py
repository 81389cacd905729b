"""Frames, scalars and names as users of other libraries pass them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cupymix
from cupymix import falkon, indexing, octree, paper
from tests.support.reference import assert_within, distances, share_of_tolerance

X = np.random.default_rng(0).uniform(-90, 90, (500, 2)).astype("f4")


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    """Makes a frame from a dict of columns."""
    return pa.table if request.param == "pyarrow" else pytest.importorskip(request.param).DataFrame


def test_no_frame_is_rounded(frame):
    with pytest.raises(ValueError, match="1152921504606846977 at row 1, column 0, which float64 cannot hold"):
        cupymix.pdist(frame({"t": [2**60, 2**60 + 1], "a": [0.5, 0.5]}))
    assert cupymix.pdist(frame({"t": [2**60, 2**60 + 256], "a": [0.5, 0.5], "b": [True, True]})).tolist() == [256]
    narrow = frame({"t": np.int32([2**30, 2**30 + 1]), "a": np.float32([1, 1])})
    assert cupymix.pdist(narrow).tolist() == [1]


def test_a_frames_text_and_missing_values_are_named(frame):
    with pytest.raises(TypeError, match="column 'name' holds"):
        cupymix.pdist(frame({"a": [1, 2], "name": ["x", "y"]}))
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        cupymix.pdist(frame({"a": [1, None], "b": [1, 2]}))


PAIRINGS = {
    "cdist": cupymix.cdist,
    "knn": lambda x, y: cupymix.knn(x, y, k=1),
    "nearest": cupymix.nearest,
    "radius_neighbors": lambda x, y: cupymix.radius_neighbors(x, y, radius=1),
    "pairwise_distances": cupymix.pairwise_distances,
    "paper": paper.direct_squared_distances,
    "kernel": falkon.GaussianKernel(),
    "init": lambda x, y: cupymix.KMeans(9, init=y).fit(x),
    "centers": lambda x, y: cupymix.Falkon(centers=y).fit(x, X[:9, 0]),
    "kneighbors": lambda x, y: cupymix.NearestNeighbors().fit(y).kneighbors(x),
    "KMeans.predict": lambda x, y: cupymix.KMeans(2).fit(y).predict(x),
    "Falkon.predict": lambda x, y: cupymix.Falkon().fit(y, X[:9, 0]).predict(x),
}


@pytest.mark.parametrize("name", PAIRINGS)
def test_the_same_columns_in_another_order_are_refused(frame, name):
    first, turned = frame({"a": X[:9, 0], "b": X[:9, 1]}), frame({"b": X[:9, 1], "a": X[:9, 0]})
    PAIRINGS[name](first, first)
    for x, y in (turned, first), (pd.DataFrame(X[:9])[[1, 0]], pd.DataFrame(X[:9])):
        with pytest.raises(ValueError, match="must be in the same order"):
            PAIRINGS[name](x, y)


def test_columns_of_other_names_are_paired_with_a_warning():
    with pytest.warns(UserWarning, match="'lat' in X, but 'y' in Y, and they are paired by position"):
        found = cupymix.cdist(pd.DataFrame(X, columns=["lat", "lon"]), pd.DataFrame(X, columns=["y", "x"]))
    assert_within(found, X, X)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_a_0d_array_is_a_number(library):
    scalar = pytest.importorskip(library).asarray
    assert (cupymix.knn(X, k=scalar(3))[1] == cupymix.knn(X, k=3)[1]).all()
    assert (cupymix.radius_neighbors(X, radius=scalar(4.5))[1] == cupymix.radius_neighbors(X, radius=4.5)[1]).all()
    assert cupymix.cdist(X, rtol=scalar(0.5), return_info=True).rtol == 0.5
    assert len(cupymix.KMeans(scalar(3), max_iter=scalar(2)).fit(X).cluster_centers_) == 3
    assert octree.Octree.from_points(np.zeros((1, 3)), scalar(3)).depth == 3
    assert indexing.scatter(np.zeros(2), 0, [1], value=scalar(1.5)).tolist() == [0, 1.5]
    for wrong in scalar(True), scalar(2.5), scalar([3]):
        with pytest.raises(TypeError, match="k must be an integer"):
            cupymix.knn(X, k=wrong)


def test_scatter_takes_pytorchs_value():
    assert indexing.scatter_(np.ones(2), 0, [1], value=2.0, reduce="add").tolist() == [1, 3]
    for options in {}, {"src": 1, "value": 1}, {"value": np.ones(1)}:
        with pytest.raises(TypeError, match="value"):
            indexing.scatter(np.ones(2), 0, [1], **options)


def test_l2_is_euclidean():
    assert_within(cupymix.cdist(X, metric="l2"), X)
    assert_within(cupymix.pdist(X, "minkowski"), X)
    assert (cupymix.knn(X, k=2, metric="l2")[0] == cupymix.knn(X, k=2)[0]).all()


def test_the_advice_for_a_wrong_shape_is_right():
    with pytest.raises(ValueError, match="pass each of its matrices in a call of its own"):
        cupymix.pdist(X.reshape(5, 100, 2))
    with pytest.raises(ValueError, match=r"X\.reshape\(-1, 1\) if it is one feature"):
        cupymix.knn(X[:, 0], k=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scikit_learns_names_are_certified(on_each_device, dtype):
    x = X.astype(dtype) / 7
    for metric in "euclidean", "cosine":
        assert_within(cupymix.pairwise_distances(x, metric=metric), x, metric=metric)
    assert_within(cupymix.pairwise_squared_distances(x, x[:9]), x, x[:9], "sqeuclidean")
    squares = cupymix.pairwise_squared_distances(x, x[:9], "cosine")
    assert squares.dtype == dtype
    assert share_of_tolerance(squares, distances(x, x[:9], "cosine") ** 2, "cosine") <= 1


def test_an_option_of_the_papers_leads_to_its_method():
    published = paper.pairwise_distances(X)
    assert share_of_tolerance(published, distances(X, None, "euclidean")) > 100
    for option in {"precision": "fp16"}, {"correction": "fp64"}, {"rho": 5}:
        assert (cupymix.pairwise_distances(X, **option) == published).all()
    assert (cupymix.pairwise_squared_distances(X, return_info=False) == paper.pairwise_squared_distances(X)).all()
    with pytest.raises(ValueError, match="rho is for the paper's methods, which have no metric='cosine'"):
        cupymix.pairwise_distances(X, metric="cosine", rho=2)

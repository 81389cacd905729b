"""`NearestNeighbors` and `KNeighborsTransformer`, beside scikit-learn's."""

import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, datasets, manifold, neighbors
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import cupymix
from cupymix import KNeighborsTransformer, NearestNeighbors
from cupymix._search import host
from tests.support import embeddings

X, LABELS = datasets.make_blobs(150, 4, random_state=0)
QUERIES = X[:40] + 0.1


@parametrize_with_checks(
    [NearestNeighbors(), KNeighborsTransformer(), cupymix.KNeighborsClassifier(), cupymix.KNeighborsRegressor()]
)
def test_scikit_learns_checks(estimator, check, planned):
    with planned.active():
        check(estimator)


@pytest.mark.parametrize("metric", embeddings.METRICS)
@pytest.mark.parametrize("name", ["minilm_sentences", "sift_photos", "mnist_5k"])
def test_real_embeddings_that_come_in_two_parts(name, metric, planned, data_folder):
    rows = np.load(data_folder / f"{name}.npz")["X"]
    x, y = rows[:: len(rows) // 8], np.vstack([rows, rows[:200]])
    with planned.active():
        index = NearestNeighbors(metric=metric).fit(planned.put(y[:-100])).add(y[-100:-50]).add(y[-50:])
    embeddings.check_index(planned, index, x, y, 10)


@pytest.mark.parametrize(("metric", "radius"), [("minkowski", 1.5), ("sqeuclidean", 2), ("cosine", 0.02)])
@pytest.mark.parametrize("queries", [None, QUERIES], ids=["fitted", "new"])
@pytest.mark.usefixtures("on_each_device")
def test_every_method_agrees_with_scikit_learns(metric, radius, queries):
    ours, theirs = (
        kind(metric=metric, radius=radius).fit(X) for kind in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    np.testing.assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), rtol=1e-9)
    np.testing.assert_array_equal(ours.kneighbors(queries, 2, False), theirs.kneighbors(queries, 2, False))
    for mine, wanted in zip(
        ours.radius_neighbors(queries), theirs.radius_neighbors(queries, sort_results=True), strict=True
    ):
        assert list(map(len, mine)) == list(map(len, wanted))
        np.testing.assert_allclose(np.concatenate(mine), np.concatenate(wanted), rtol=1e-9)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            mine, wanted = (getattr(estimator, method)(queries, mode=mode) for estimator in (ours, theirs))
            assert mine.nnz > 0
            np.testing.assert_allclose(mine.toarray(), wanted.toarray(), rtol=1e-9)


@pytest.mark.usefixtures("on_each_device")
def test_graphs_store_zero_distances_and_serve_dbscan_and_tsne():
    points = np.vstack([X, X[:10]])
    fitted = NearestNeighbors(radius=1.5).fit(points)
    graph = fitted.radius_neighbors_graph(points, mode="distance")
    assert (graph.data == 0).sum() == 160 + 20
    labels = cluster.DBSCAN(1.5, metric="precomputed").fit_predict(graph)
    assert (labels == cluster.DBSCAN(1.5).fit_predict(points)).all()
    tsne = manifold.TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    embedded = tsne.fit_transform(KNeighborsTransformer(n_neighbors=16).fit_transform(points))
    assert manifold.trustworthiness(points, embedded) > 0.9


def test_a_pipeline_in_a_grid_search():
    def scores(transformer):
        pipeline = make_pipeline(transformer, neighbors.KNeighborsClassifier(3, metric="precomputed"))
        search = GridSearchCV(pipeline, {"kneighborstransformer__metric": ["euclidean", "cosine"]}, error_score="raise")
        return search.fit(X[:, :2], LABELS).cv_results_["mean_test_score"].tolist()

    assert scores(KNeighborsTransformer()) == scores(neighbors.KNeighborsTransformer())


def test_the_fit_is_its_own_and_survives_pickling(planned):
    points = planned.put(X.copy())
    fitted = NearestNeighbors().fit(points)
    points[...] = 0
    assert (fitted.kneighbors(QUERIES)[1] == cupymix.knn(QUERIES, X, k=5)[1]).all()
    assert b"cupy." not in pickle.dumps(fitted)
    assert (pickle.loads(pickle.dumps(fitted)).kneighbors(QUERIES)[1] == cupymix.knn(QUERIES, X, k=5)[1]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("reloaded", [False, True])
def test_an_index_searches_on_the_gpu_and_keeps_no_wide_copy(reloaded, pool_limit, monkeypatch):
    points = np.random.default_rng(0).standard_normal((20000, 32), "f4")
    with pool_limit(2**32) as pool:
        fitted = NearestNeighbors().fit(points)
        fitted = pickle.loads(pickle.dumps(fitted)) if reloaded else fitted
        monkeypatch.delattr(host, "Search")
        assert fitted.kneighbors(points[7:9].astype(float))[1][:, 0].tolist() == [7, 8]
        assert points.nbytes < pool.used_bytes() < 1.7 * points.nbytes
        assert fitted.kneighbors(points[7:9])[1][:, 0].tolist() == [7, 8]


@pytest.mark.usefixtures("on_each_device")
def test_a_refused_fit_leaves_the_earlier_one_whole():
    fitted = NearestNeighbors().fit(X.astype(ml_dtypes.bfloat16))
    before = fitted.kneighbors(QUERIES)[1]
    with pytest.raises(ValueError, match="NaN at row 0"):
        fitted.fit(np.full((9, 2), np.nan))
    assert (fitted.kneighbors(QUERIES)[1] == before).all()


def test_results_are_of_the_querys_kind():
    torch = pytest.importorskip("torch")
    fitted, queries = NearestNeighbors().fit(torch.from_numpy(X)), torch.from_numpy(QUERIES)
    assert (fitted.kneighbors(queries)[1].numpy() == fitted.kneighbors(QUERIES)[1]).all()
    assert isinstance(fitted.radius_neighbors(queries)[0][0], torch.Tensor)


@pytest.mark.gpu
def test_gpu_arrays(cupy):
    fitted = NearestNeighbors().fit(cupy.asarray(X))
    assert (fitted.kneighbors(cupy.asarray(QUERIES))[1].get() == fitted.kneighbors(QUERIES)[1]).all()
    assert isinstance(fitted.radius_neighbors(cupy.asarray(QUERIES))[0][0], cupy.ndarray)
    assert (fitted.kneighbors()[1] == cupymix.knn(X, k=5)[1]).all()
    with pytest.raises(ValueError, match="X has NaN at row 0"):
        fitted.fit(cupy.full((9, 4), np.nan))
    assert fitted.kneighbors_graph(cupy.asarray(QUERIES)).shape == (40, 150)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: NearestNeighbors().kneighbors(X), NotFittedError, "not fitted"),
        (lambda: NearestNeighbors(p=1).fit(X), ValueError, "minkowski with p=2"),
        (lambda: NearestNeighbors(metric_params={"w": 1}).fit(X), ValueError, "no metric_params"),
        (lambda: NearestNeighbors(n_neighbors=0).fit(X), ValueError, "n_neighbors=0 must be from 1"),
        (lambda: NearestNeighbors().fit(X[:5]).kneighbors(), ValueError, "other points, which is 4"),
        (lambda: NearestNeighbors().fit(X).kneighbors(X[:, :2]), ValueError, "expecting 4 features"),
        (lambda: NearestNeighbors().fit(X).kneighbors_graph(mode="weights"), ValueError, "connectivity, distance"),
        (lambda: NearestNeighbors().fit(pd.DataFrame({"a": [0.5], "id": [2**53 + 1]})), ValueError, "cannot hold"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_transformer_names_a_column_for_each_point():
    names = KNeighborsTransformer(n_neighbors=1).fit(np.eye(3)).get_feature_names_out()
    assert names.tolist() == [f"kneighborstransformer{point}" for point in range(3)]

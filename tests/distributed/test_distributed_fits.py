"""k-means and Falkon on Dask: one machine's answer, in an ordinary model."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import r2_score

from tests.support.falkon_reference import ridge_predictions
from tests.support.kmeans_reference import BLOBS, assert_rounded_means, exact_labels
from tests.support.reference import assert_within

da = pytest.importorskip("dask.array")

import cupymix  # noqa: E402
from cupymix import distributed, falkon  # noqa: E402
from cupymix.distributed import _sums  # noqa: E402
from cupymix.distributed._kmeans import KMeans  # noqa: E402
from tests.support.dask_clusters import Site  # noqa: E402

f4, rng = np.float32, np.random.default_rng
NO_CLIENT = Site(None)
CHUNKS = (250, 0, 1, 3, 46, 300)  # some smaller than k
WEIGHTS = rng(1).random(600) * (rng(2).random(600) > 0.1)


def test_a_sum_has_the_same_bits_however_its_terms_are_grouped():
    random = rng(0)
    sizes = random.integers(-1070, 960, 400) + random.integers(0, [1, 9, 60, 60] * 100, (30, 400))
    terms = np.ldexp(random.standard_normal((30, 400)), sizes) * (random.random((30, 400)) > 0.3)
    terms[1, ::4], terms[2, 1] = -terms[0, ::4], 1e300
    total = _sums.add(list(terms)).value()
    for _ in range(20):
        parts = list(random.permutation(terms))
        while len(parts) > 1:
            count = random.integers(1, 5)
            parts.insert(random.integers(len(parts)), _sums.add([parts.pop() for _ in parts[:count]]))
        assert _sums.add(parts).value().tobytes() == total.tobytes()
    for got, column in zip(total, terms.T, strict=True):
        exact = sum(map(Fraction, column))
        assert abs(Fraction(got) - exact) <= math.ulp(got) + Fraction(abs(column).max()) * len(column) / 2**64
    assert terms[::-1].sum(axis=0).tobytes() != terms.sum(axis=0).tobytes(), "plain sums would pass this test"
    np.testing.assert_array_equal(_sums.add([terms[3]]).value(), terms[3])


def test_a_term_that_is_not_finite_is_never_dropped_from_a_sum():
    spoilt = _sums.add([np.array([np.inf, np.nan, 1])])
    np.testing.assert_array_equal(_sums.add([spoilt, np.array([1e300, 1e300, 2])]).value(), [np.nan, np.nan, 3])


@pytest.mark.parametrize(("dtype", "weighted"), [("f4", False), ("f8", True)])
@pytest.mark.exhaustive
def test_each_step_has_exact_labels_and_rounded_means(site, dtype, weighted):
    x = (1e5 + BLOBS).astype(dtype)
    centres, rows, weights = x[:8], site.array(x, [CHUNKS, 3]), site.array(WEIGHTS, 111) if weighted else None
    for _ in range(2):
        step = KMeans(8, init=centres, max_iter=1).fit(rows, sample_weight=weights)
        assert_rounded_means(step.cluster_centers_, x, exact_labels(x, centres), WEIGHTS if weighted else np.ones(600))
        centres = step.cluster_centers_
        assert centres.dtype == dtype
        np.testing.assert_array_equal(site.get(step.labels_), exact_labels(x, centres).astype(np.int32), strict=True)


def assert_as_on_one_machine(site, x, clusters, weights=None, chunks=CHUNKS, **options):
    options = {"init": "k-means||", "n_init": 1, "random_state": 0, **options}
    expected = cupymix.KMeans(clusters, **options).fit(x, sample_weight=weights)
    model = KMeans(clusters, **options).fit(site.array(x, chunks), sample_weight=weights)
    np.testing.assert_array_equal(site.get(model.labels_), expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12, atol=1e-13)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_, rel=1e-12))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("init", "runs"), [("k-means||", 1), ("random", 3)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_seed_gives_one_machines_fit(metric, init, runs, weights):
    assert_as_on_one_machine(NO_CLIENT, BLOBS, 7, weights, init=init, n_init=runs, metric=metric)


def test_seeding_on_workers_finds_the_blobs(site):
    model = KMeans(6, random_state=0).fit(site.array(BLOBS.astype(f4), CHUNKS), sample_weight=site.array(WEIGHTS, 99))
    best = cupymix.KMeans(6, n_init=5, random_state=0).fit(BLOBS, sample_weight=WEIGHTS)
    assert model.inertia_ == pytest.approx(best.inertia_, rel=1e-3)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_empty_clusters_take_the_farthest_points_of_any_chunk(site, weights):
    assert_as_on_one_machine(site, BLOBS, 6, weights, init=np.vstack([BLOBS[:2], 1e3 + BLOBS[:4]]), max_iter=3)


def test_too_few_distinct_rows_warn_and_leave_finite_centres():
    with pytest.warns(ConvergenceWarning, match="only 2 of the n_clusters=4"):
        model = KMeans(4, random_state=0).fit(da.from_array(f4([[0, 1], [5, 5]] * 20), 7))
    assert np.isfinite(model.cluster_centers_).all()
    assert model.inertia_ == 0


def test_fitted_kmeans_takes_dask_arrays_and_plain_ones(site, tmp_path):
    x = BLOBS.astype(f4)
    rows = site.array(x, CHUNKS)[site.array(np.ones(600, bool), CHUNKS)]  # of unknown sizes
    model = KMeans(6, init=x[:6], max_iter=3).fit(rows)
    labels, predicted = site.get(model.labels_), model.predict(rows)
    assert_within(site.get(model.transform(rows)), x, model.cluster_centers_)
    assert model.score(rows) == pytest.approx(-model.inertia_, rel=1e-6)
    assert model.score(rows, sample_weight=WEIGHTS) == pytest.approx(model.score(x, sample_weight=WEIGHTS), rel=1e-6)

    cupymix.save(model, tmp_path / "model")
    for copy in cupymix.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.labels_, labels, strict=True)
        np.testing.assert_array_equal(copy.predict(x), labels)
    assert type(cupymix.load(tmp_path / "model")) is cupymix.KMeans
    assert clone(model).fit(x).labels_.tolist() == labels.tolist()
    model.cluster_centers_[:] = 0
    np.testing.assert_array_equal(site.get(predicted), labels, "a lazy result followed a later change")


def test_on_plain_arrays_kmeans_is_the_ordinary_one():
    ours, ordinary = (kind(4, init=BLOBS[:4]).fit(BLOBS) for kind in (KMeans, cupymix.KMeans))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).transform(BLOBS), ordinary.transform(BLOBS))


def test_a_refused_fit_names_the_row_and_leaves_the_last_fit(site):
    bad, weights, good = BLOBS.copy(), WEIGHTS.copy(), site.array(BLOBS, CHUNKS)
    bad[[299, 555], 2], weights[310] = np.nan, -1
    model = KMeans(3, init=BLOBS[:3], max_iter=1).fit(good)
    centres = model.cluster_centers_
    with pytest.raises(ValueError, match=r"^X has NaN at row 299, column 2; drop or fill it"):
        model.fit(site.array(bad, CHUNKS))
    with pytest.raises(ValueError, match=r"^X has NaN at row 299, column 2"):
        model.predict(site.array(bad[:500], 200)).compute()
    with pytest.raises(ValueError, match=r"^sample_weight has -1.0 at row 310"):
        model.fit(good, sample_weight=site.array(weights, 100))
    assert model.cluster_centers_ is centres


def test_greedy_seeding_works_on_the_sample_of_the_parallel_one():
    x = da.from_array(BLOBS, (100, 5))
    first, second = (KMeans(4, init=init, max_iter=1, random_state=0).fit(x) for init in ("k-means++", "k-means||"))
    assert (first.cluster_centers_ == second.cluster_centers_).all()


def test_kmeans_refuses_what_one_machine_does():
    x = da.from_array(BLOBS, (100, 5))
    for call, error, message in [
        (lambda: KMeans(601).fit(x), ValueError, "more than n_samples=600"),
        (lambda: KMeans().fit(da.ones((2**32, 1), chunks=2**28)), ValueError, "seeding takes up to"),
        (lambda: KMeans().fit(x, sample_weight=da.zeros(600)), ValueError, "every sample_weight is zero"),
        (lambda: KMeans().fit(x, sample_weight=da.ones(6)), ValueError, "give each row one weight"),
        (lambda: KMeans().predict(x), NotFittedError, "not fitted"),
        (lambda: KMeans(2).fit(BLOBS).predict(x[:, :2]), ValueError, "X has 2 features"),
    ]:
        with pytest.raises(error, match=message):
            call()


X = rng(0).standard_normal((600, 4))
Y = 50 + np.column_stack([np.sin(X[:, 0] + X[:, 1]), 1e3 * X[:, 2] ** 2])


def ridge(kind=distributed.Falkon, **options):
    return kind(falkon.GaussianKernel(2.0), 1e-3, 40, **{"max_iter": 60, "random_state": 0, **options})


@pytest.mark.parametrize(("dtype", "epsilon", "error"), [("f8", 1e-13, 1e-6), ("f4", 1e-5, 1e-2)])
@pytest.mark.exhaustive
def test_falkon_matches_a_dense_solve(site, dtype, epsilon, error):
    x = X.astype(dtype)
    model = ridge().fit(site.array(x, [CHUNKS, 3]), site.array(Y, [77, 1]), site.array(WEIGHTS, 500))
    predictions = site.get(model.predict(site.array(x[:90], (40, 0, 50))))
    assert predictions.dtype == dtype
    assert (abs(predictions - ridge_predictions(model, x, Y, x[:90], epsilon, WEIGHTS)) <= error * Y.std(axis=0)).all()


@pytest.mark.parametrize(
    ("options", "weights"),
    [({}, None), ({"fit_intercept": False, "max_gpu_mem": 1e9}, WEIGHTS), ({"centers": X[:30] + 0.1}, WEIGHTS)],
)
@pytest.mark.parametrize("y_chunks", [None, 250])
def test_falkon_takes_one_machines_steps(options, weights, y_chunks):
    y = Y[:, 0]
    expected = ridge(falkon.Falkon, max_iter=4, warm_start=True, **options)
    model = ridge(max_iter=4, warm_start=True, **options)
    for _ in range(2):
        expected.fit(X, y, weights)
        model.fit(NO_CLIENT.array(X, CHUNKS), NO_CLIENT.array(y, y_chunks), weights)
        np.testing.assert_array_equal(model.components_, expected.components_)
        np.testing.assert_allclose(model.predict(X), expected.predict(X), rtol=1e-8)
        assert (model.n_iter_, model.residual_) == (4, pytest.approx(expected.residual_, rel=1e-3))


def test_fitted_falkon_scores_and_saves(tmp_path):
    rows = da.from_array(X, (170, 4))
    model = ridge().fit(rows, Y)
    predictions, constant = model.predict(X), Y * [1, 0]
    for y, weights in (Y, None), (Y, WEIGHTS), (constant, None):
        expected = r2_score(y, predictions, sample_weight=weights)
        assert model.score(rows, da.from_array(y, 99), weights) == pytest.approx(expected, rel=1e-9)
    assert model.score(X, Y) == pytest.approx(r2_score(Y, predictions))
    cupymix.save(model, tmp_path / "model")
    loaded = cupymix.load(tmp_path / "model")
    assert type(loaded) is falkon.Falkon
    np.testing.assert_array_equal(loaded.predict(X), predictions)
    assert (abs(clone(model).fit(X, Y).predict(X) - predictions) <= 1e-6 * Y.std(axis=0)).all()


def test_falkon_names_a_bad_value_by_its_row(site):
    bad = X.copy()
    bad[299, 0] = np.inf
    good, bad = site.array(X, CHUNKS), site.array(bad, CHUNKS)
    for call, message in [
        (lambda: ridge().fit(bad, Y), "^X has infinity at row 299, column 0"),
        (lambda: ridge().fit(good, bad[:, 0]), "^y has infinity at row 299, column 0"),
        (lambda: ridge().fit(X, Y).predict(bad).compute(), "^X has infinity at row 299, column 0"),
        (lambda: ridge().fit(X, Y).score(good, good), "y has 4 targets, but the model predicts 2"),
        (lambda: ridge().fit(good, good[1:, 0]), "give each row a target"),
        (lambda: ridge().fit(good[:0], Y[:0]), "X has no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_failed_factorisation_on_a_worker_names_its_pivot(site):
    with pytest.raises(np.linalg.LinAlgError, match="raise pc_epsilon"):
        ridge(centers=np.ones((5, 4)), pc_epsilon=0).fit(site.array(X, 300), Y)

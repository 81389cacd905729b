"""k-means: exact labels, float64 means, and scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cupymix
from cupymix import KMeans
from tests.support.kmeans_reference import BLOBS, INITS, assert_rounded_means, exact_labels, exact_means
from tests.support.reference import assert_within, reference_squares
from tests.support.searches import KINDS, drawn_points

f4, rng = np.float32, np.random.default_rng


def fit(engine, x, *arguments, sample_weight=None, **options):
    """With attributes on the host."""
    with engine.active():
        fitted = KMeans(*arguments, **options).fit(engine.put(x), sample_weight=engine.put(sample_weight))
    fitted.cluster_centers_, fitted.labels_ = engine.get(fitted.cluster_centers_), engine.get(fitted.labels_)
    return fitted


@pytest.mark.parametrize("kind", [kind for kind in KINDS.split(",") if kind != "duplicates"])
@pytest.mark.parametrize(("dtype", "features", "weighted"), [("f4", 7, True), ("f4", 132, False), ("f8", 19, False)])
@pytest.mark.exhaustive
def test_each_step_has_exact_labels_and_rounded_means(every_searcher, kind, dtype, features, weighted):
    x = drawn_points(kind, 2500, features, rng(0)).astype(dtype)
    weights = rng(1).random(len(x)) if weighted else np.ones(len(x))
    for engine in every_searcher:
        centres = rng(2).permutation(np.unique(x, axis=0))[:20]
        labels = exact_labels(x, centres)
        for _ in range(2):
            step = fit(engine, x, 20, init=centres, max_iter=1, sample_weight=weights if weighted else None)
            assert (step.cluster_centers_.dtype, step.labels_.dtype) == (dtype, np.int32)
            assert_rounded_means(step.cluster_centers_, x, labels, weights)
            centres, labels = step.cluster_centers_, exact_labels(x, step.cluster_centers_)
            assert (step.labels_ == labels).all(), engine
            squares = ((x.astype("f8") - centres[labels]) ** 2).sum(axis=1)
            assert step.inertia_ == pytest.approx(squares @ weights, rel=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_clusters_of_every_size_have_their_means(planned, dtype):
    sizes = [1, 127, 128, 129, 2048 - 385, 2048, 4097, 1, 60_000]
    labels = rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = (rng(1).random((len(labels), 5)) + 10 * labels[:, None]).astype(dtype)
    fitted = fit(planned, x, len(sizes), init=10.0 * np.arange(len(sizes))[:, None] + np.ones(5), max_iter=1)
    assert_rounded_means(fitted.cluster_centers_, x, labels, np.ones(len(x)))


@pytest.mark.parametrize("spread", [0, 20, 43, 44, 60])
@pytest.mark.parametrize("clusters", [7, 1100])
@pytest.mark.exhaustive
def test_a_long_fit_is_its_steps_one_by_one(planned, spread, clusters):
    """Sizes up to 2^44 apart have exact running sums on the GPU, which must not remember rows that have left."""
    sizes = rng(0).uniform(1, 2, (5000, 6)) * 2.0 ** -rng(1).integers(0, spread + 1, (5000, 6))
    x = (sizes * rng(2).choice([-1, 0, 1], sizes.shape, p=[0.49, 0.02, 0.49])).astype(f4)
    x[:, 0] = rng(3).choice([-1, 1], len(x)) * rng(4).uniform(1, 1.99, len(x))
    before = fit(planned, x, clusters, init=x[:clusters], max_iter=6, tol=0)
    after = fit(planned, x, clusters, init=x[:clusters], max_iter=7, tol=0)
    assert_rounded_means(after.cluster_centers_, x, before.labels_, np.ones(len(x)))
    assert (after.labels_ == exact_labels(x, after.cluster_centers_)).all()
    step = fit(planned, x, clusters, init=before.cluster_centers_, max_iter=1)
    assert step.cluster_centers_.tobytes() == after.cluster_centers_.tobytes()


@pytest.mark.parametrize("tol", [0, 1e-2])
def test_float64_follows_a_plain_lloyd_to_the_end(searcher, tol):
    x = rng(0).standard_normal((1500, 6)) + 100
    centres, steps, shift = x[:12], 0, np.inf
    while shift > tol * x.var(axis=0).mean():
        means = exact_means(x, exact_labels(x, centres), np.ones(len(x)), 12).astype("f8")
        centres, steps, shift = means, steps + 1, ((means - centres) ** 2).sum()
    fitted = fit(searcher, x, 12, init=x[:12], tol=tol)
    assert fitted.n_iter_ == steps == cluster.KMeans(12, init=x[:12], tol=tol).fit(x).n_iter_
    assert (fitted.labels_ == exact_labels(x, centres)).all()
    np.testing.assert_allclose(fitted.cluster_centers_, centres, rtol=1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_labels_predict_nearest_transform_and_score_agree(planned, metric, dtype):
    x = (rng(0).random((3000, 41)) * 200).astype(dtype)
    weights = rng(1).random(len(x))
    with planned.active():
        fitted = KMeans(50, metric=metric, max_iter=4, random_state=0).fit(planned.put(x), sample_weight=weights)
        labels, centres = planned.get(fitted.labels_), planned.get(fitted.cluster_centers_)
        assert (labels == exact_labels(x, centres, metric)).all()
        assert (planned.get(fitted.predict(planned.put(x))) == labels).all()
        assert (fitted.predict(x[:9]) == labels[:9]).all()
        assert (cupymix.nearest(x, centres, metric=metric)[1] == labels).all()
        assert_within(fitted.transform(x[:99]), x[:99], centres, metric)
        assert_within(planned.get(fitted.transform(planned.put(x[:99]))), x[:99], centres, metric)
        assert fitted.score(planned.put(x), sample_weight=weights) == pytest.approx(-fitted.inertia_, rel=1e-6)


def test_cosine_clusters_directions(planned):
    directions = np.repeat(np.eye(3), 40, axis=0) + 0.05 * rng(0).standard_normal((120, 3))
    fitted = fit(planned, directions * np.exp(5 * rng(1).standard_normal((120, 1))), 3, init=np.eye(3), metric="cosine")
    assert (fitted.labels_ == np.arange(120) // 40).all()
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    np.testing.assert_allclose(fitted.cluster_centers_, unit.reshape(3, 40, 3).mean(axis=1), atol=1e-14)
    opposed = fit(planned, f4([[1, 0], [-1, 0]]), 1, init=f4([[0, 2]]), metric="cosine")
    assert opposed.cluster_centers_.tolist() == [[0, 2]]


@pytest.mark.parametrize("init", INITS)
def test_one_seed_gives_one_result(planned, init):
    x, clusters = (rng(7).random((50000, 8)).astype(f4), 512) if planned.gpu else (BLOBS.astype(f4), 30)
    first, again, other = (fit(planned, x, clusters, init=init, n_init=1, random_state=seed) for seed in (0, 0, 1))
    assert first.cluster_centers_.tobytes() == again.cluster_centers_.tobytes() != other.cluster_centers_.tobytes()
    assert (first.labels_ == again.labels_).all()
    assert first.inertia_ == again.inertia_


@pytest.mark.parametrize("init", INITS[:2])
def test_seeding_finds_every_small_far_cluster(planned, init):
    sizes = [20_000] + [3] * 39
    x = (np.repeat(1e4 * rng(0).standard_normal((40, 37)), sizes, axis=0) + rng(1).random((sum(sizes), 37))).astype(f4)
    labels = fit(planned, rng(2).permutation(x), 40, init=init, max_iter=1, random_state=0).labels_
    assert sorted(np.bincount(labels)) == sorted(sizes)


@pytest.mark.parametrize("init", INITS)
def test_rows_of_no_weight_count_for_nothing(planned, init):
    x, weights = np.vstack([BLOBS, 1e6 + BLOBS]), np.repeat([2.0, 0], len(BLOBS))
    fitted = fit(planned, x, 6, init=init, random_state=0, sample_weight=weights)
    assert abs(fitted.cluster_centers_).max() < 20
    assert fitted.inertia_ == pytest.approx(2 * reference_squares(BLOBS, fitted.cluster_centers_, "").min(axis=1).sum())


def test_more_runs_keep_the_best(planned):
    random = np.random.RandomState(0)
    singles = [fit(planned, BLOBS, 6, init="random", n_init=1, random_state=random).inertia_ for _ in range(10)]
    assert fit(planned, BLOBS, 6, init="random", random_state=0).inertia_ == min(singles) < max(singles)
    chosen = fit(planned, BLOBS, 6, init=lambda x, k, random_state: x[:k], n_init=2)
    assert chosen.inertia_ == fit(planned, BLOBS, 6, init=BLOBS[:6].tolist()).inertia_


def test_empty_clusters_take_the_farthest_points(planned):
    x, centres = f4([[0], [1], [2], [30], [-20], [99]]), f4([[1000], [1], [2000]])
    fitted = fit(planned, x, 3, init=centres, max_iter=1, sample_weight=np.array([1, 1, 1, 1, 1, 0]))
    assert fitted.cluster_centers_.ravel().tolist() == [30, 1, -20]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_cluster_that_empties_in_a_later_step(planned, dtype):
    """After one step 6 and 14 are nearer to the outer means, 4 and 17, than to their own. 14 is the farther."""
    x, centres = np.array([[4], [4], [6], [14], [16], [18]], dtype), np.array([[0], [10], [20]], dtype)
    steps = [fit(planned, x, 3, init=centres, max_iter=most, tol=0) for most in (1, 2, 9)]
    assert [step.cluster_centers_[1:, 0].tolist() for step in steps] == [[10, 17], [14, 17], [14, 17]]
    assert steps[2].labels_.tolist() == [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("x", [np.repeat(np.eye(3), 20, 0), np.repeat(0.1 * np.eye(3), 20, 0), np.ones((300, 9), f4)])
def test_too_few_distinct_points_warn_and_stop(planned, init, x):
    distinct = len(np.unique(x, axis=0))
    with pytest.warns(ConvergenceWarning, match=f"only {distinct} of the n_clusters=5"):
        fitted = fit(planned, x, 5, init=init, random_state=0)
    assert np.isfinite(fitted.cluster_centers_).all()
    assert fitted.inertia_ < 1e-28
    assert fitted.n_iter_ < 5


@pytest.mark.parametrize(("name", "clusters"), [("mnist_5k", 10), ("sift_photos", 32)])
def test_inertia_is_within_a_hundredth_of_scikit_learns(planned, data_folder, name, clusters):
    x = np.load(data_folder / f"{name}.npz")["X"].astype(f4)[:: 1 if planned.gpu else 4]
    ours = np.mean([fit(planned, x, clusters, random_state=seed).inertia_ for seed in range(5)])
    theirs = np.mean([cluster.KMeans(clusters, random_state=seed).fit(x).inertia_ for seed in range(5)])
    assert ours == pytest.approx(theirs, rel=0.01)


@parametrize_with_checks(
    [KMeans(2, n_init=2, max_iter=5)],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": "as scikit-learn's own does"},
)
@pytest.mark.usefixtures("on_each_device")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("on_each_device")
def test_pipelines_grid_searches_and_pickles():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 6]}, error_score="raise").fit(BLOBS)
    assert search.best_params_ == {"kmeans__n_clusters": 6}
    assert (search.predict(BLOBS) == pickle.loads(pickle.dumps(search)).predict(BLOBS)).all()
    assert search.best_estimator_.get_feature_names_out()[-1] == "kmeans5"


def test_predict_follows_centres_that_the_user_changes(planned):
    x = planned.put(BLOBS)
    fitted = KMeans(6, random_state=0).fit(x)
    before = planned.get(fitted.predict(x))
    fitted.cluster_centers_[...] = fitted.cluster_centers_[::-1].copy()
    assert (planned.get(fitted.predict(x)) == 5 - before).all()


def test_centres_may_be_replaced_by_fewer_but_not_by_narrower_ones():
    fitted = KMeans(6, random_state=0).fit(BLOBS)
    fitted.predict(BLOBS)
    fitted.cluster_centers_ = BLOBS[:2]
    assert fitted.predict(BLOBS[:2]).tolist() == [0, 1]
    fitted.cluster_centers_ = BLOBS[:2, :1]
    with pytest.raises(ValueError, match="cluster_centers_ has 1 features"):
        fitted.predict(BLOBS)


def test_verbose_shows_progress_on_standard_error(capsys):
    KMeans(6, random_state=0).fit(BLOBS)
    assert capsys.readouterr() == ("", "")
    steps = KMeans(6, verbose=1, random_state=0).fit(BLOBS).n_iter_
    out, err = capsys.readouterr()
    assert not out
    assert f"{steps}/{steps}" in err
    assert "inertia=" in err


EYE = np.eye(3, dtype=f4)
WIDE = np.where(np.arange(4000 * 30).reshape(4000, 30) == 99_999, np.inf, rng(0).random((4000, 30)))


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (EYE, {"n_clusters": 4}, ValueError, "n_clusters=4 is more than n_samples=3"),
        (EYE[:0], {}, ValueError, "0 sample|n_samples=0"),
        (f4([[0], [np.nan], [1]]), {}, ValueError, "X has NaN at row 1, column 0"),
        *[(WIDE, {"n_clusters": 99, "init": init, "tol": 0}, ValueError, "infinity at row 3333") for init in INITS],
        (EYE, {"init": EYE[:2] * np.nan}, ValueError, "init has NaN at row 0"),
        (EYE, {"init": EYE}, ValueError, r"init has shape \(3, 3\), but the centres need \(2, 3\)"),
        (EYE, {"init": "best"}, ValueError, "init must be one of"),
        (EYE, {"init": 0 * EYE[:2], "metric": "cosine"}, ValueError, "init is all zeros in row 0"),
        (EYE, {"n_clusters": 1.5}, TypeError, "n_clusters must be an integer"),
        (EYE, {"n_init": 0}, ValueError, "n_init, if not 'auto', must be 1 or more"),
        (EYE, {"max_iter": 0}, ValueError, "max_iter must be 1 or more"),
        (EYE, {"tol": -1}, ValueError, "tol must be finite"),
        (EYE, {"metric": "l1"}, ValueError, "metric must be one of"),
        (EYE, {"sample_weight": np.ones(2)}, ValueError, "but X has 3 rows"),
        (EYE, {"sample_weight": np.array([1, -1, 1])}, ValueError, "has -1.0 at row 1"),
        (EYE, {"sample_weight": np.zeros(3)}, ValueError, "every sample_weight is zero"),
    ],
)
def test_bad_input(planned, x, options, error, message):
    with pytest.raises(error, match=message):
        fit(planned, x, **{"n_clusters": 2, **options})
    assert fit(planned, EYE, 3).inertia_ == 0


def test_a_refused_fit_leaves_the_earlier_one_whole():
    fitted = KMeans(6, random_state=0)
    with pytest.raises(NotFittedError):
        fitted.predict(BLOBS)
    labels = fitted.fit_predict(BLOBS)
    with pytest.raises(ValueError, match="NaN"):
        fitted.fit(np.full((9, 2), np.nan))
    assert (fitted.predict(BLOBS) == labels).all()


@pytest.mark.gpu
def test_more_than_2_to_the_31_values(cupy):
    x = cupy.zeros((2**23 + 1, 256), "f2")
    x[-1] = 1
    fitted = KMeans(2, init=x[[0, -1]]).fit(x)
    assert (int(fitted.labels_[-1]), int(fitted.labels_.sum()), fitted.inertia_) == (1, 1, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("init", INITS[:2])
def test_seeding_many_centres_needs_no_matrix_of_them(cupy, init):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(2**30)
    with cupy.cuda.using_allocator(pool.malloc):
        fitted = KMeans(2**15, init=init, max_iter=3, random_state=0).fit(cupy.arange(2**20, dtype=f4)[:, None])
    assert fitted.inertia_ < 1.5 * 2**20 * 32**2 / 12  # of which equal runs of 32 are the best


@pytest.mark.gpu
def test_attributes_are_of_the_kind_that_was_fitted():
    wanted = KMeans(6, init=BLOBS[:6]).fit(BLOBS).labels_
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        x = torch.from_numpy(BLOBS).cuda() + 0
        fitted = KMeans(6, init=x[:6]).fit(x, sample_weight=torch.ones(len(x), device="cuda"))
        assert fitted.cluster_centers_.is_cuda
        assert fitted.labels_.tolist() == fitted.predict(x).tolist() == wanted.tolist()
        assert fitted.transform(x).argmin(1).tolist() == wanted.tolist()
    fitted = KMeans(6, init=BLOBS[:6]).fit(x := jax.numpy.asarray(BLOBS))
    assert isinstance(fitted.cluster_centers_, jax.Array)
    assert fitted.labels_.tolist() == fitted.predict(x).tolist() == wanted.tolist()


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "given"])
@pytest.mark.parametrize("tol", [1e-4, 0])
@pytest.mark.parametrize(("dtype", "exponent"), [("f8", 530), ("f8", -570), ("f8", 1015), ("f4", 80), ("f4", -80)])
def test_a_power_of_two_changes_no_cluster(on_each_device, init, tol, dtype, exponent):
    x = (9 + np.random.default_rng(0).standard_normal((500, 3))).astype(dtype)
    plain, scaled = (
        KMeans(6, init=rows[:6] if init == "given" else init, n_init=2, tol=tol, random_state=0).fit(rows)
        for rows in (x, np.ldexp(x, exponent))
    )
    assert (scaled.labels_ == plain.labels_).all()
    assert scaled.n_iter_ == plain.n_iter_ > 2
    np.testing.assert_allclose(np.ldexp(scaled.cluster_centers_, -exponent), plain.cluster_centers_, rtol=1e-6)
    with np.errstate(all="ignore"):
        assert scaled.inertia_ == pytest.approx(np.ldexp(plain.inertia_, 2 * exponent), rel=1e-6, abs=1e-320)


def test_the_largest_values_and_one_far_point_are_clustered(planned):
    x = np.array([[1e308], [1.5e308], [1.1e308], [-1.7e308]])
    fitted = fit(planned, x, 2, random_state=0)
    np.testing.assert_allclose(np.sort(fitted.cluster_centers_.ravel()), [-1.7e308, 1.2e308])
    fitted = fit(planned, np.array([[0], [1], [10], [11], [1e200]]), 3, random_state=0)
    assert (np.sort(fitted.cluster_centers_.ravel()).tolist(), fitted.inertia_) == ([0.5, 10.5, 1e200], 1)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_the_scale_of_the_weights_changes_only_the_inertia(on_each_device, init):
    x, uneven = np.random.default_rng(0).standard_normal((400, 3)), np.arange(400) % 3 + 1.0
    for first, scale in (None, 1), (None, 0.3), (uneven, 2.0**1010), (uneven, 2.0**-1050):
        plain = KMeans(6, init=init, random_state=0).fit(x, sample_weight=first)
        weights = scale * (np.ones(400) if first is None else first)
        weighted = KMeans(6, init=init, random_state=0).fit(x, sample_weight=weights)
        assert (weighted.cluster_centers_ == plain.cluster_centers_).all()
        assert weighted.inertia_ == pytest.approx(scale * plain.inertia_)


def test_centres_that_are_set_by_hand_need_no_fit():
    model = KMeans(2)
    model.cluster_centers_ = np.array([[0.0, 0], [6, 8]])
    assert model.predict([[1, 1], [6, 7]]).tolist() == [0, 1]
    assert (model.transform([[0, 0]]).tolist(), model.score([[3, 4]])) == ([[0, 10]], -25)
    with pytest.raises(ValueError, match="has 2 features, not 3"):
        model.predict([[1, 2, 3]])

"""`Falkon` and `LogisticFalkon`, against dense solves and scikit-learn."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from cupymix.falkon import (
    Falkon,
    GaussianKernel,
    LaplacianKernel,
    LinearKernel,
    LogisticFalkon,
    MaternKernel,
    PolynomialKernel,
)
from cupymix.falkon._system import System
from tests.support.engines import Engine
from tests.support.falkon_reference import kernel_matrix, logistic_objectives, ridge_predictions, standardised

EPSILON = {"float32": 1e-5, "float64": 1e-13}
GAP = {"float32": 1e-2, "float64": 1e-6}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ESTIMATORS = [Falkon, LogisticFalkon]

RNG = np.random.default_rng(0)
X, NEW = RNG.standard_normal((2000, 20)), RNG.standard_normal((300, 20))
Y = 5 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RNG.standard_normal(2000)
LABELS = (RNG.random(2000) < expit(3 * (Y - 6))).astype(int)
WEIGHTS = RNG.random(2000) * RNG.integers(0, 4, 2000)


def small(kind, **options):
    return kind(**{"kernel": GaussianKernel(4.0), "penalty": 1e-3, "n_components": 150, "random_state": 0, **options})


def target(kind):
    return Y if kind is Falkon else LABELS


def gap(model, x, y, new, weights=None):
    expected = ridge_predictions(model, x, y, new, EPSILON[x.dtype.name], weights)
    return float(abs(model.predict(new) - expected).max() / abs(y).max())


@pytest.mark.parametrize("dtype", GAP)
@pytest.mark.parametrize("shift", [0, 5000])
@pytest.mark.parametrize(
    "kernel", [None, LaplacianKernel(5), MaternKernel(np.linspace(2, 9, 20), 2.5)], ids=["default", "laplacian", "each"]
)
def test_predictions_match_a_dense_solve(on_each_device, kernel, shift, dtype, record_property):
    x, new = ((part + shift).astype(dtype) for part in (X, NEW))
    model = small(Falkon, kernel=kernel, max_iter=200).fit(x, Y - 5)
    assert model.n_iter_ < 200
    assert model.residual_ < 2 * {"float32": 1e-4, "float64": 1e-7}[dtype]
    assert model.predict(new).dtype == model.components_.dtype == dtype
    found = gap(model, x, Y - 5, new)
    assert found <= GAP[dtype]
    record_property(f"Falkon against a dense solve, {dtype}", found / GAP[dtype])


@pytest.mark.parametrize("kernel", [LinearKernel(1), PolynomialKernel(1, 0.05, 2)], ids=str)
def test_kernels_of_inner_products_fit_too(on_each_device, kernel):
    assert gap(small(Falkon, kernel=kernel, max_iter=200).fit(X, Y), X, Y, NEW) <= 1e-6


@pytest.mark.parametrize("dtype", GAP)
@pytest.mark.parametrize(
    "options", [{}, {"centers": NEW[:99].astype("f4"), "fit_intercept": False}], ids=["drawn", "given"]
)
def test_weights_and_several_targets(on_each_device, options, dtype):
    x, y = X.astype(dtype), np.column_stack([Y, -Y, np.full(2000, 3), X[:, 3], Y**2 / 9])
    model = small(Falkon, max_iter=300, **options).fit(x, y, sample_weight=WEIGHTS)
    assert (model.dual_coef_.shape[1], model.intercept_.shape) == (5, (5,))
    assert gap(model, x, y, NEW.astype(dtype), WEIGHTS) <= GAP[dtype]


def test_rescaling_the_target_only_rescales_the_answer(on_each_device):
    models = [small(Falkon).fit(X.astype("f4"), scale * Y) for scale in (1, 2.0**-140, 2.0**200)]
    assert all(
        (model.dual_coef_ / model.intercept_ == models[0].dual_coef_ / models[0].intercept_).all() for model in models
    )


@pytest.mark.parametrize("dtype", GAP)
@pytest.mark.parametrize("penalty", [1e-3, 1e-6])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_logistic_fit_reaches_newtons_objective(on_each_device, weighted, penalty, dtype, record_property):
    cancer, diagnoses = load_breast_cancer(return_X_y=True)
    for x, y in (X + 5000, LABELS), (standardised(cancer), diagnoses):
        x, weights = x.astype(dtype), WEIGHTS[: len(x)] if weighted else None
        options = {"class_weight": {0: 1, 1: 3}} if weighted else {}
        model = small(LogisticFalkon, kernel=None, penalty=penalty, **options).fit(x, y, sample_weight=weights)
        found, least = logistic_objectives(model, x, y, EPSILON[dtype], weights * (1 + 2 * y) if weighted else 1)
        assert found <= 1.001 * least
        record_property("logistic objective", (found / least - 1) / 1e-3)


def test_the_classifier_follows_scikit_learn_for_any_labels():
    labels = np.array(["no", "yes"])[LABELS]
    model = small(LogisticFalkon).fit(X, labels)
    scores, chances = model.decision_function(NEW), model.predict_proba(NEW)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(LABELS.mean(), abs=1e-5)  # as a free intercept makes it
    np.testing.assert_allclose(scores, model.kernel_(NEW, model.components_) @ model.dual_coef_ + model.intercept_)
    np.testing.assert_allclose(chances, np.column_stack([1 - expit(scores), expit(scores)]))
    assert (model.predict(NEW) == np.where(scores > 0, "yes", "no")).all()
    balanced = small(LogisticFalkon, class_weight="balanced").fit(X, labels, WEIGHTS)
    by_hand = small(LogisticFalkon).fit(X, labels, WEIGHTS / np.bincount(LABELS, WEIGHTS)[LABELS])
    np.testing.assert_allclose(balanced.decision_function(NEW), by_hand.decision_function(NEW), atol=1e-6)


@pytest.mark.parametrize("dtype", GAP)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_many_classes_reach_newtons_objective_in_the_same_passes(on_each_device, fit_intercept, dtype, monkeypatch):
    labels, widths, visit = np.array(["c", "a", "d", "b"])[np.digitize(Y, [4, 5, 6.5])], set(), System._visit_rows

    def counted(*arguments):
        widths.add((found := visit(*arguments)).gradient.shape[1])
        return found

    monkeypatch.setattr(System, "_visit_rows", counted)
    model = small(LogisticFalkon, penalty=1e-5, n_components=60, fit_intercept=fit_intercept)
    model.fit(x := X.astype(dtype), labels, WEIGHTS)
    found, least = logistic_objectives(model, x, labels, EPSILON[dtype], WEIGHTS)
    assert (found <= 1.001 * least, widths) == (True, {4})
    scores = kernel_matrix(model.kernel_, NEW, model.components_) @ model.dual_coef_ + model.intercept_
    np.testing.assert_allclose(model.predict_proba(NEW), softmax(scores, axis=1), atol=1e-9)
    assert (model.predict(NEW) == np.array(["a", "b", "c", "d"])[scores.argmax(axis=1)]).all()


def test_a_given_schedule_runs_as_it_is_and_huge_scores_do_not_overflow():
    model = small(LogisticFalkon, penalty_list=[1e-2] * 29 + [1e-3], iter_list=[9] * 30, max_iter=2).fit(X, LABELS)
    assert model.n_iter_ == 30
    found, least = logistic_objectives(model, X, LABELS, 1e-13)
    assert least < found < 1.01 * least
    model.dual_coef_ *= 1e9
    assert np.isfinite(model.predict_log_proba(NEW)).all()
    assert model.set_params(warm_start=True, penalty_list=None, iter_list=None).fit(X, LABELS).n_iter_ == 2


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("dtype", GAP)
def test_duplicate_centres_and_constant_columns_fit(on_each_device, kind, dtype):
    x = np.column_stack([X[:, :18], np.zeros(2000), np.full(2000, 1e6)]).astype(dtype)
    once, thrice = (small(kind, centers=np.repeat(x[:50], times, 0)).fit(x, target(kind)) for times in (1, 3))
    assert thrice.score(x, target(kind)) == pytest.approx(once.score(x, target(kind)), abs=2e-3)
    same = kind().fit(np.ones((40, 20), dtype), np.arange(40) % 2)
    assert (same.kernel_.sigma, abs(same.dual_coef_).max() < np.inf) == (1, True)


def test_the_defaults_draw_distinct_rows_and_take_a_multiple_of_their_median_distance():
    x = np.repeat(X[:100], 3, axis=0)
    model = Falkon().fit(x, Y[:300])
    assert (model.components_ == x).all()
    assert round(model.kernel_.sigma / np.median(pdist(X[:100])), 9) in (0.25, 0.5, 1, 2, 4)
    first, same, other = (Falkon(n_components=50, random_state=seed).fit(X, Y).components_ for seed in (0, 0, 1))
    assert len(np.unique(first, axis=0)) == 50
    assert (first == same).all()
    assert (first != other).any()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_warm_start_goes_on_from_the_last_fit(on_each_device, kind):
    model = small(kind, random_state=None, warm_start=True, max_iter=99).fit(X, target(kind))
    centres, coefficients, steps = model.components_, model.dual_coef_, model.n_iter_
    assert model.fit(X, target(kind)).n_iter_ <= 1 < steps
    assert (model.components_ == centres).all()
    np.testing.assert_allclose(model.dual_coef_, coefficients, atol=1e-3)
    cold = small(kind, centers=centres, penalty=2e-3, max_iter=99).fit(X, target(kind))
    np.testing.assert_allclose(
        model.set_params(penalty=2e-3).fit(X, target(kind)).dual_coef_, cold.dual_coef_, atol=1e-3
    )
    assert len(model.set_params(n_components=20).fit(X, target(kind)).dual_coef_) == 20


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_warm_start_with_other_centres_starts_cold(kind):
    model = small(kind, centers=X[:9], warm_start=True, max_iter=2).fit(X, target(kind))
    cold = small(kind, centers=X[9:18], max_iter=2).fit(X, target(kind))
    assert (model.set_params(centers=X[9:18]).fit(X, target(kind)).dual_coef_ == cold.dual_coef_).all()


def test_a_newton_step_that_no_halving_makes_good_is_not_taken(monkeypatch):
    monkeypatch.setattr("cupymix.falkon._newton.Newton._direction", lambda self, *_: np.full_like(self.theta, 1e30))
    assert not small(LogisticFalkon).fit(X, target(LogisticFalkon)).dual_coef_.any()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_callback_can_stop_the_fit_and_verbose_shows_progress(kind, capsys):
    seen = []

    def callback(iteration, beta, seconds):
        seen.append((iteration, beta.shape, seconds > 0))
        return iteration == 2

    model = small(kind, callback=callback, verbose=True).fit(X, target(kind))
    assert seen == [(1, (150,), True), (2, (150,), True)]
    assert model.n_iter_ == 2
    assert model.residual_ > small(kind).fit(X, target(kind)).residual_
    assert re.search(rf"{kind.__name__}: 100%.*2/2", capsys.readouterr().err)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_sparse_rows_frames_and_pickles_give_the_same_model(on_each_device, kind):
    x = np.where(abs(X) > 1, X, 0)
    model = small(kind).fit(x, target(kind))
    for form in sparse.csr_array, lambda rows: pd.DataFrame(rows).add_prefix("x"):
        other = pickle.loads(pickle.dumps(small(kind).fit(form(x), pd.Series(target(kind)))))
        np.testing.assert_allclose(other.dual_coef_, model.dual_coef_, atol=1e-6)
        np.testing.assert_allclose(other.predict(form(x[:9])), model.predict(x[:9]))
    assert model.predict(x[:0]).shape == (0,)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_check_estimator(kind):
    # Centres are drawn from the rows, and the defaults chosen from a sample of them, so there a weight is not a repeat.
    unequal = {f"check_sample_weight_equivalence_on_{form}_data": "" for form in ("dense", "sparse")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcomes = check_estimator(kind(), expected_failed_checks=unequal, on_fail=None)
    assert len(outcomes) > 40
    assert [(each["check_name"], each["exception"]) for each in outcomes if each["status"] == "failed"] == []


def test_a_grid_search_sets_sigma_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), small(Falkon))
    search = GridSearchCV(pipeline, {"falkon__kernel__sigma": [0.01, 1.5, 300]}, cv=2).fit(1e3 * X[:, :3], Y)
    assert search.best_estimator_[-1].kernel_.sigma == 1.5
    assert pipeline[-1].kernel.sigma == 4


@pytest.mark.parametrize(
    ("kind", "options", "data", "error", "message"),
    [
        (Falkon, {"penalty": -1}, {}, ValueError, "penalty"),
        (Falkon, {"n_components": 0}, {}, ValueError, "n_components"),
        (Falkon, {"max_iter": 2.5}, {}, TypeError, "max_iter"),
        (Falkon, {"tol": np.nan}, {}, ValueError, "tol"),
        (Falkon, {"kernel": "rbf"}, {}, TypeError, "GaussianKernel"),
        (Falkon, {"callback": 3}, {}, TypeError, "callback"),
        (Falkon, {"centers": X[:5, :3]}, {}, ValueError, "rows of 20 features"),
        (Falkon, {"centers": X[:5] * np.inf}, {}, ValueError, "centers has infinity at row 0"),
        (Falkon, {}, {"X": np.where(X[1999, 3] == X, np.nan, X)}, ValueError, "X has NaN at row 1999, column 3"),
        (Falkon, {}, {"y": np.where(Y[7] == Y, np.nan, Y)}, ValueError, "y has NaN at row 7"),
        (
            Falkon,
            {"kernel": PolynomialKernel(), "centers": NEW[:9]},
            {"X": np.vstack([X[1:], 1e200 * X[:1]])},
            ValueError,
            "overflowed",
        ),
        (Falkon, {}, {"y": np.ma.masked_equal(Y, Y[7])}, ValueError, "y is masked"),
        (Falkon, {}, {"y": Y[1:]}, ValueError, "X has 2000 rows"),
        (Falkon, {}, {"y": Y.astype(str)}, TypeError, "real numbers"),
        (Falkon, {}, {"sample_weight": -WEIGHTS}, ValueError, "not negative"),
        (LogisticFalkon, {}, {"y": pd.array([None, *(LABELS[1:] > 0)], "boolean")}, ValueError, "missing .* at row 0"),
        (LogisticFalkon, {}, {"y": pd.Series(["a", None, *"b" * 1998])}, ValueError, "missing .* at row 1"),
        (LogisticFalkon, {"class_weight": {0: -1}}, {}, ValueError, "not negative"),
        (LogisticFalkon, {}, {"y": np.ones(2000)}, ValueError, "only one class"),
        (LogisticFalkon, {}, {"sample_weight": LABELS}, ValueError, "only one class, 1, with any weight"),
        (LogisticFalkon, {"class_weight": "even"}, {}, ValueError, "class_weight"),
        (LogisticFalkon, {"penalty_list": [1]}, {}, ValueError, "both"),
        (LogisticFalkon, {"penalty_list": [1], "iter_list": [1, 2]}, {}, ValueError, "one for each step"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_last_fit_whole(kind, options, data, error, message):
    model = small(kind, max_iter=1).fit(X[:200, :5], target(kind)[:200])
    before = model.predict(NEW[:, :5])
    with pytest.raises(error, match=message):
        model.set_params(**options).fit(**{"X": X, "y": target(kind), **data})
    assert (model.predict(NEW[:, :5]) == before).all()


def test_wrong_sparse_data_and_edited_attributes_are_refused():
    x = np.random.default_rng(0).random((20, 3))
    with pytest.raises(TypeError, match="y is sparse"):
        Falkon().fit(x, sparse.csr_matrix(x))
    with pytest.raises(TypeError, match="must hold real numbers"):
        GaussianKernel(1.0)(sparse.csr_matrix(1j * x), x)
    with pytest.raises(TypeError, match="sample_weight must hold real numbers"):
        Falkon().fit(x, x[:, 0], sample_weight=["heavy"] * 20)
    model = Falkon(n_components=5).fit(x, x[:, 0])
    model.components_ = model.components_[1:]
    with pytest.raises(ValueError, match="fit again"):
        model.predict(x)


def test_centres_beyond_host_memory_are_refused_with_the_most_that_fit(monkeypatch):
    monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: 80_000)
    with pytest.raises(MemoryError, match="use at most 100"):
        small(Falkon).fit(X * np.nan, Y)
    assert small(Falkon, n_components=100).fit(X[:100], Y[:100]).n_iter_


def split(data_folder, name, rows):
    with np.load(data_folder / f"{name}.npz") as data:
        order = np.random.default_rng(0).permutation(len(data["y"]))
        x, y = standardised(data["X"].astype(float))[order], data["y"][order]
    return x[:rows], y[:rows], x[-8000:], y[-8000:]


@pytest.mark.parametrize("name", ["diamonds", "shuttle"])
def test_real_data_is_fitted_as_well_as_by_scikit_learn(planned, data_folder, name, record_property):
    x, y, new, truth = split(data_folder, name, 40000 if planned.gpu else 8000)
    nystroem = Nystroem(gamma=1 / 18, n_components=300, random_state=0).fit(x)
    known, unknown = nystroem.transform(x), nystroem.transform(new)
    options = {"centers": nystroem.components_, "fit_intercept": False}
    with planned.active():
        if name == "diamonds":
            theirs = Ridge(1e-6 * len(x), fit_intercept=False).fit(known, y).predict(unknown)
            ours = Falkon(GaussianKernel(3), 1e-6, max_iter=500, **options).fit(x, y).predict(new)
            losses = [np.sqrt(np.mean((each - truth) ** 2)) for each in (ours, theirs)]
        else:
            peer = LogisticRegression(C=1e6 / len(x), fit_intercept=False, solver="newton-cholesky", tol=1e-10)
            theirs = peer.fit(known, y).predict_proba(unknown)
            ours = LogisticFalkon(GaussianKernel(3), 1e-6, max_iter=50, **options).fit(x, y).predict_proba(new)
            losses = [log_loss(truth, each) for each in (ours, theirs)]
    assert losses[0] <= 1.02 * losses[1]
    record_property(f"held-out loss over scikit-learn's, {name}", float(abs(losses[0] / losses[1] - 1) / 0.02))


@pytest.mark.parametrize("dtype", GAP)
def test_real_data_matches_a_dense_solve_and_more_steps_do_no_harm(planned, data_folder, dtype, record_property):
    x, y, new, truth = split(data_folder, "diamonds", 40000 if planned.gpu else 4000)
    x, new, options = (
        x.astype(dtype),
        new.astype(dtype),
        {"n_components": 1000 if planned.gpu else 200, "random_state": 0},
    )
    with planned.active():
        for shift in 0, 5000:
            assert (
                gap(Falkon(penalty=1e-3, max_iter=200, **options).fit(x + shift, y), x + shift, y, new + shift)
                <= GAP[dtype]
            )
        short, long = (Falkon(penalty=1e-6, max_iter=steps, tol=0, **options).fit(x, y) for steps in (20, 200))
        errors = [np.sqrt(np.mean((model.predict(new) - truth) ** 2)) for model in (short, long)]
        found = gap(long, x, y, new)
    # The two differ by rounding noise of either sign. A solver that drifts gets worse many times over.
    assert errors[1] <= 1.001 * errors[0]
    record_property(f"the loss at 200 steps over that at 20, {dtype}", float(errors[1] / errors[0] - 1) / 1e-3)
    record_property(f"Falkon at a penalty of 1e-6, which has no promise, {dtype}", found / GAP[dtype])


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("on_host", [False, True])
def test_a_fit_stays_within_its_budget(kind, on_host, pool_limit, cupy):
    x, y = np.tile(X, (4, 1)).astype("f4"), np.tile(target(kind), 4)
    placed, model = x if on_host else cupy.asarray(x), small(kind, n_components=600, max_iter=4)
    with Engine(True).active():
        expected = clone(model).fit(x, y)._scores(x)[1]
    with pytest.raises(MemoryError, match="max_gpu_mem=99 is too small") as caught:
        model.set_params(max_gpu_mem=99).fit(placed, y)
    for budget in int(re.search(r"the least is (\d+)", str(caught.value))[1]), 4e6, 3e7:
        with pool_limit(budget):
            scores = model.set_params(max_gpu_mem=budget).fit(placed, y)._scores(placed)[1]
        np.testing.assert_allclose(scores, expected, atol=1e-3)
    with pool_limit(4e6):
        assert model.set_params(max_gpu_mem=4e6, warm_start=True).fit(placed, y).n_iter_ <= 4


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy"])
def test_arrays_on_the_gpu_come_back_in_their_kind_with_the_same_bits(library):
    module = pytest.importorskip(library)
    x = module.asarray(X.astype("f4"), **({"device": "cuda"} if library == "torch" else {}))
    for kind in ESTIMATORS:
        y = module.asarray(target(kind).astype("f4"), **({"device": "cuda"} if library == "torch" else {}))
        model = small(kind).fit(x, y)
        assert type(model.predict(x)) is type(model.dual_coef_) is type(model.components_) is type(x)
        with Engine(True).active():
            from_host = small(kind).fit(X.astype("f4"), target(kind).astype("f4"))
            assert model.predict(X.astype("f4")).tolist() == from_host.predict(x).tolist()
        assert model.score(x, y) == pytest.approx(from_host.score(X, target(kind)), abs=1e-3)
    assert type(model.kernel_.dmmv(x, x[:9], None, y)) is type(model.kernel_(x[:9])) is type(x)

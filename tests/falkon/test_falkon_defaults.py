"""With no settings, Falkon fits: its penalty and width, its stopping, its factorisations, and weights."""

import warnings

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cupymix import Falkon, LogisticFalkon
from cupymix.falkon import GaussianKernel, LinearKernel, PolynomialKernel, _cpu, _factors
from cupymix.falkon._formulas import Radial
from cupymix.falkon._selection import Sample, Selection
from tests.support.falkon_reference import features, kernel_matrix, standardised

pytestmark = pytest.mark.filterwarnings("error")
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])

rng = np.random.default_rng
X = rng(0).standard_normal((3000, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2


def scores_by_penalty(x, new, y, truth):
    """R^2 at the median width for penalties from 1e-1 to 1e-7, by dense solves in float64 on up to 1000 centres."""
    centres = x[:1000]
    kernel = GaussianKernel(np.median((gaps := pdist(centres))[gaps > 0]))
    known, unknown = (features(kernel, rows, centres, 1e-13) for rows in (x, new))
    known, unknown = known - known.mean(axis=0), unknown - known.mean(axis=0)
    gram, moments = known.T @ known / len(x), known.T @ y / len(x)
    fits = (np.linalg.solve(gram + 10.0**-power * np.eye(len(gram)), moments) for power in range(1, 8))
    return [r2_score(truth, unknown @ fit + y.mean()) for fit in fits]


def assert_near_the_best_penalty(splits):
    ours, fixed = [], []
    for x, new, y, truth in splits:
        scaler = StandardScaler().fit(x)
        x, new = scaler.transform(x), scaler.transform(new)
        fixed.append(scores_by_penalty(x, new, y, truth))
        ours.append([Falkon(random_state=0).fit(x.astype(to), y).score(new.astype(to), truth) for to in ("f4", "f8")])
    assert np.mean(ours, axis=0).min() >= np.mean(fixed, axis=0).max() - 0.04


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.exhaustive
def test_diabetes_is_fitted_as_well_as_by_the_best_penalty(copies):
    splits = (train_test_split(*load_diabetes(return_X_y=True), random_state=seed) for seed in range(10))
    assert_near_the_best_penalty((x.repeat(copies, 0), new, y.repeat(copies), truth) for x, new, y, truth in splits)


@pytest.mark.exhaustive
def test_a_noiseless_function_is_too():
    assert_near_the_best_penalty(train_test_split(X[:500], Y[:500], random_state=seed) for seed in range(10))


@pytest.mark.parametrize("rows", [200, 500, *(pytest.param(rows, marks=pytest.mark.gpu) for rows in (5000, 53940))])
@pytest.mark.exhaustive
def test_diamonds_are_too(data_folder, rows):
    with np.load(data_folder / "diamonds.npz") as data:
        x, y = data["X"], data["y"]
    drawn = (rng(seed).permutation(len(y))[:rows] for seed in range(10))
    assert_near_the_best_penalty(train_test_split(x[some], y[some], random_state=0) for some in drawn)


@pytest.mark.exhaustive
def test_many_rows_fit_what_a_sample_takes_for_noise():
    x = rng(0).standard_normal((45000, 20))
    y = x[:, 0] * x[:, 1] * x[:, 2] + x[:, 3] + 0.3 * rng(1).standard_normal(len(x))
    train, new, target, truth = train_test_split(x, y, test_size=5000, random_state=0)
    score = Falkon(centers=train[:1000]).fit(train, target).score(new, truth)
    assert score >= max(scores_by_penalty(train, new, target, truth)) - 0.04


def test_two_classes_are_fitted_as_well_as_by_logistic_regression():
    x, y = load_diabetes(return_X_y=True)
    ours, theirs = (
        -cross_val_score(make_pipeline(StandardScaler(), model), x, y > 140, scoring="neg_log_loss").mean()
        for model in (LogisticFalkon(random_state=0), LogisticRegression())
    )
    assert ours <= 1.05 * theirs


@pytest.mark.exhaustive
def test_unscaled_digits_are_told_apart():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(LogisticFalkon(random_state=0), *load_digits(return_X_y=True), cv=folds).mean() >= 0.98


@pytest.mark.parametrize("has_intercept", [True, False])
def test_the_errors_are_those_of_leaving_each_point_out(has_intercept):
    x, y, weights = X[:30].repeat(2, 0), rng(1).standard_normal((60, 2)), rng(2).random(60)
    selection = Selection(Sample.of(x, y, weights), X[50:60], 60, "float64", 1e-6, has_intercept)
    known = np.column_stack([features(GaussianKernel(1), x, X[50:60], 1e-6), np.ones((60, int(has_intercept)))])
    for penalty, error in zip(
        *(found := selection.errors(Radial(np.inf, 1), None))[:1], found[1].sum(axis=0), strict=True
    ):
        total, ridge = 0, np.diag(60 * penalty * (np.arange(known.shape[1]) < 10))
        for point in range(30):
            kept = weights * (out := np.arange(60) // 2 != point)
            fit = np.linalg.solve(known.T * kept @ known + ridge, known.T * kept @ y)
            total += weights[~out] @ ((known[~out] @ fit - y[~out]) ** 2).mean(axis=1)
        assert error == pytest.approx(total / weights.sum(), rel=1e-5)


def test_given_values_are_used_and_the_width_follows_the_function():
    x = rng(0).uniform(-1, 1, (800, 2))
    wave = np.sin(9 * x[:, 0]) * np.sin(9 * x[:, 1])
    model = Falkon(n_components=300, random_state=0).fit(x[:600], wave[:600])
    assert (model.penalty, model.kernel_.sigma < 0.6, model.score(x[600:], wave[600:]) > 0.99) == (None, True, True)
    assert Falkon(penalty=0.25, n_components=50).fit(x, wave).penalty_ == 0.25
    assert Falkon(GaussianKernel(7), n_components=50).fit(x, wave).kernel_.sigma == 7


def test_a_few_points_that_recur_are_learnt():
    x = rng(0).integers(0, 2, (600, 2))
    parity = x[:, 0] != x[:, 1]
    assert Falkon(n_components=50, random_state=0).fit(x, parity).score(x, parity) > 0.999
    noisy = parity ^ (rng(1).random(600) < 0.1)
    assert LogisticFalkon(n_components=50, random_state=0).fit(x, noisy).score(x, parity) == 1


@pytest.mark.parametrize("weights", [np.full(3000, 1e5), rng(1).lognormal(0, 3, 3000)], ids=["large", "lognormal"])
def test_any_weights_fit(on_each_device, weights):
    assert Falkon(random_state=0).fit(X, Y, weights).score(X, Y) > 0.999


@pytest.mark.parametrize("kind", [Falkon, LogisticFalkon])
def test_a_weight_is_so_many_copies_at_any_scale(on_each_device, kind):
    x, y, counts = X[:400], Y[:400] if kind is Falkon else np.digitize(Y[:400], [0, 1]), np.arange(400) % 4
    model, method = kind(GaussianKernel(1.5), 1e-3, centers=X[400:440]), "predict" + "_proba" * (kind is not Falkon)
    copied = getattr(model.fit(x.repeat(counts, 0), y.repeat(counts)), method)(X)
    for scale in 1, 1e305, 1e-305:
        np.testing.assert_allclose(getattr(model.fit(x, y, scale * counts), method)(X), copied, atol=1e-4)


@pytest.mark.parametrize("kind", [Falkon, LogisticFalkon])
def test_a_row_of_no_weight_is_absent(kind):
    x, y, kept = X[:600].copy(), Y[:600].copy() if kind is Falkon else (Y[:600] > 1) * 1.0, np.arange(600) % 2 == 0
    x[~kept], y[~kept] = 100 * x[~kept], 1e200 if kind is Falkon else 7
    weighted = kind(n_components=80, random_state=0).fit(x, y, kept)
    dropped = kind(n_components=80, random_state=0).fit(x[kept], y[kept])
    assert (weighted.components_ == dropped.components_).all()
    assert weighted.penalty_ == pytest.approx(dropped.penalty_)
    np.testing.assert_allclose(weighted.predict(X[:600]), dropped.predict(X[:600]), atol=1e-2)
    assert list(getattr(weighted, "classes_", [0, 1])) == [0, 1]


@each_dtype
def test_a_linear_kernel_finds_a_line(on_each_device, dtype):
    for shift, fit_intercept in (5, False), (1000, True):
        rows = (X + shift).astype(dtype)
        model = Falkon(LinearKernel(), n_components=300, fit_intercept=fit_intercept, random_state=0)
        assert model.fit(rows, target := rows @ [1, 2, 3]).score(rows, target) > 1 - 1e-6
        assert model.predict(rows).dtype == dtype
    line = np.array([[1], [2], [3]], dtype)
    for penalty in None, 1e-6:
        np.testing.assert_allclose(Falkon(LinearKernel(), penalty).fit(line, [1, 2, 3]).predict(line), [1, 2, 3], 1e-5)


def test_a_fit_runs_until_it_converges_and_warns_if_it_may_not(on_each_device):
    x = rng(0).standard_normal((2000, 4))
    model = Falkon(n_components=100, random_state=0).fit(x, y := np.sin(x[:, 0]))
    assert model.residual_ < 1e-5
    assert np.sqrt(np.mean((model.predict(x) - y) ** 2)) < 0.023
    for model, target in (Falkon(), y), (LogisticFalkon(), y > 0):
        with pytest.warns(ConvergenceWarning, match="still improving after 3 steps"):
            model.set_params(n_components=100, max_iter=3).fit(x, target)
        assert model.set_params(tol=0).fit(x, target).n_iter_ == 3


@pytest.mark.parametrize("noise", [1e-9, 1e-6, 1e-4, 1e-2])
def test_rounding_ends_a_fit_and_never_makes_it_diverge(noise, monkeypatch):
    """Each product with the kernel errs, as on a GPU in float32 but by far more."""
    block, random = _cpu.HostProducts._block, rng(0)
    monkeypatch.setattr(
        _cpu.HostProducts, "_block", lambda *both: (k := block(*both)) + noise * random.standard_normal(k.shape)
    )
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = Falkon(GaussianKernel(2), 1e-9, 100, random_state=0).fit(X[:1000], Y[:1000])
    monkeypatch.undo()
    score, is_warned = model.score(X[:1000], Y[:1000]), any("rounding stopped" in str(each.message) for each in seen)
    assert model.n_iter_ < 200
    assert (score > 0.99 and not is_warned) if noise < 1e-7 else (score > 0.9 or (score > -1e-9 and is_warned))


@each_dtype
@pytest.mark.parametrize("kernel", [GaussianKernel(50), LinearKernel(), PolynomialKernel()], ids=str)
def test_a_factorisation_fails_only_if_epsilon_is_fixed(on_each_device, kernel, dtype, monkeypatch):
    x, y = (300 * X[:200, :1].repeat(2, 0) / 200).astype(dtype), X[:200, 0].repeat(2)
    with pytest.raises(np.linalg.LinAlgError, match="raise pc_epsilon from 0"):
        Falkon(kernel, pc_epsilon=0).fit(x, y)
    fill, fills = _factors.fill_matrix, []

    def fill_with_large_rounding(*arguments):
        fills.append(fill(*arguments))
        diagonal = arguments[3].reshape(-1)[:: len(x) + 1]
        diagonal -= diagonal.mean() * len(x) * (2e-5 if diagonal.itemsize == 4 else 2e-10)

    monkeypatch.setattr(_factors, "fill_matrix", fill_with_large_rounding)
    model = Falkon(kernel, 1e-8).fit(x, y)
    assert r2_score(y, kernel_matrix(kernel, x, model.components_) @ model.dual_coef_ + model.intercept_) > 0.9
    assert len(fills) > 1


def test_far_and_unscaled_features_fit_a_polynomial():
    x = 1e4 * standardised(X[:500])
    assert Falkon(PolynomialKernel(degree=2, beta=1e8)).fit(x, y := x[:, 0] * x[:, 1] + x[:, 2]).score(x, y) > 0.9999


@pytest.mark.parametrize("kind", [Falkon, LogisticFalkon])
def test_another_librarys_parameter_is_answered_with_ours(kind):
    with pytest.raises(TypeError, match=rf"{kind.__name__} has no parameter sigma; pass kernel=GaussianKernel"):
        kind(sigma=2)

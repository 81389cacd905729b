"""Kernel ridge regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from cupymix._estimators import check_some_weight, checked_weights, numeric_target, take_target
from cupymix.falkon import _selection
from cupymix.falkon._factors import Floats
from cupymix.falkon._model import Model
from cupymix.falkon._ridge import Ridge
from cupymix.falkon._samples import Samples
from cupymix.falkon._setting import Data, column_scales, relative_weights


class Falkon(MultiOutputMixin, RegressorMixin, Model):  # type: ignore[misc]
    """Kernel ridge regression on M centres C, with K = k(X, C).

    It minimises the weighted mean of (K alpha + intercept - y)^2, plus penalty alpha^T k(C, C) alpha. The scale of
    `sample_weight` means nothing: a weight of 3 is three copies of a row, and a row of weight 0 is absent.

    Args:
        kernel: One of this module's. The default is Gaussian, with the width that predicts a sample best.
        penalty: scikit-learn's `alpha` over the number of rows. The default is the one that predicts a sample best.
        n_components: M. So many rows of X are drawn as centres, unless `centers` gives them.
        fit_intercept: Fit a constant too, which is not penalised.
        max_iter, tol: Conjugate gradients stop at that relative residual, or where rounding ends their progress. After
            `max_iter` steps, by default 1000, they stop anyway, and warn if they were still improving. The default
            `tol` is 1e-4 in float32 and 1e-7 in float64.
        pc_epsilon: This times M is added to the diagonal of k(C, C). The default is 1e-5 of that diagonal's mean, or
            1e-13 in float64, and is raised if a factorisation needs it.
        warm_start: Keep the last fit's centres, and start from its coefficients.
        max_gpu_mem: The most bytes to take on a GPU. Rows and factors that do not fit stay on the host.
        devices: The GPUs that share the factorisations if those do not fit on the first, which does the rest.
        callback: Called with (iteration, beta, seconds) after each step. A true result stops the fit.
        verbose: Show a progress bar.

    Attributes:
        dual_coef_, components_, kernel_, intercept_: Predictions are kernel_(X, components_) dual_coef_ + intercept_.
        penalty_: The penalty, as it was given or chosen.
        n_iter_: The steps taken.
        residual_: The true relative residual of the preconditioned system; for several targets, the largest.
    """

    _MOST_STEPS = 1000

    def _targets(self, x: Samples, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """Checked and in float64, with their weights or None. `fit` treats NumPy's arrays and Dask's alike."""
        y, weights = take_target(self, y, x.count), checked_weights(sample_weight, x.count)
        check_some_weight(weights)
        return numeric_target(y), weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x = self._take(X, 1)
        y, weights = self._targets(x, y, sample_weight)
        targets, weights = y[:, None] if y.ndim == 1 else y, relative_weights(weights)
        column, columns = None if weights is None else weights[:, None], targets.shape[1]
        if column is not None:
            targets = targets * (column > 0)  # An absent row's target must not set the scale.
        # Centring first spares the solver a large constant. The rest of the intercept is fitted with the coefficients.
        mean = np.asarray(np.average(targets, 0, weights)) if self.fit_intercept else np.zeros(columns)
        minus_y = mean - targets if column is None else (mean - targets) * (column > 0)
        scales = column_scales(np.array([minus_y.min(axis=0), minus_y.max(axis=0)]))
        minus_y /= scales

        def targets_at(rows: Any) -> Floats:
            some = np.asarray(minus_y[rows])[:, _selection.evenly(columns, _selection.MOST_TARGETS)]
            spreads = some.std(axis=0)
            return np.asarray(some / np.where(spreads > 0, spreads, 1))

        setting = self._setting(Data(x, weights, columns, targets_at))
        size, shape = setting.centres.count, (setting.centres.count, *y.shape[1:])
        at_centres = np.ones(size)
        if weights is not None and setting.chosen is not None:
            # Half of each is its own, in case weights follow the features; and half the mean, in case they are noise.
            own = np.asarray(weights[setting.chosen])
            at_centres = (1 + own / own.mean()) / 2

        with (
            self._progress(setting.most_steps, lambda beta: (beta * scales).reshape(shape)) as after_step,
            self._system(setting, (at_centres / size, setting.penalty)) as system,
        ):
            start = np.zeros((size + 1, columns))
            if setting.start:
                start = system.theta_of_model(setting.start[0] / scales, (setting.start[1] - mean) / scales)
            ridge = Ridge(system, minus_y, column, setting.penalty)
            solution = ridge.solve(start, setting.most_steps, setting.tol, after_step)
            alpha = system.alpha_of(solution.theta) * scales
        self._record(setting, alpha.reshape(shape), mean + solution.theta[-1] * scales, solution)
        return self

    def predict(self, X: Any) -> Any:
        return self._as_kind_of(*self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R^2."""
        x, predictions, _ = self._scores(X)
        weights = checked_weights(sample_weight, x.count)
        return float(r2_score(take_target(self, y, x.count), predictions, sample_weight=weights))

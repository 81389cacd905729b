"""What the two estimators share: their parameters, the choice of centres, and scores for new points."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.random import sample_without_replacement
from sklearn.utils.validation import check_array, check_is_fitted
from tqdm import tqdm

from cupymix._arrays import results
from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.library import is_sparse
from cupymix._arrays.placement import on_device_or_host, to_host
from cupymix._arrays.points import take_real
from cupymix._cuda.budget import Budget
from cupymix._estimators import checked_count, match_features, take_samples
from cupymix.falkon import _selection
from cupymix.falkon._cuda import least_product_bytes
from cupymix.falkon._factors import Factors, Floats, check_size, checked_epsilon, checked_penalty, least_factor_bytes
from cupymix.falkon._formulas import Formula
from cupymix.falkon._kernels import GaussianKernel, Kernel, checked_kernel
from cupymix.falkon._other_names import naming_mistakes
from cupymix.falkon._products import device_for_rows, open_products
from cupymix.falkon._ridge import AfterStep, Solution
from cupymix.falkon._samples import Samples, common_real
from cupymix.falkon._selection import Sample, Selection
from cupymix.falkon._setting import Data, Setting, column_scales
from cupymix.falkon._system import System

_TOL = {"float32": 1e-4, "float64": 1e-7}
_USUAL_STEPS = 10
_FACTORS_SHARE = 0.3  # of the GPU memory that the buffer leaves, if it needs scratch memory while the rows are there


def _drawn(present: Any, count: int, size: int, random: np.random.RandomState) -> Any:
    """So many of the `count` rows that are present, in order."""
    places = np.sort(sample_without_replacement(count, size, random_state=random))
    return places if present is None else np.asarray(present[places])


def _arithmetic(kernel: Kernel | None, *reals: str) -> str:
    """Inner products have no bound, and in float32 they lose whatever is small beside the rows' distance from 0."""
    return common_real(*reals) if kernel is None or hasattr(kernel, "sigma") else "float64"


class Model(BaseEstimator):  # type: ignore[misc]
    _MOST_STEPS: int  # by default

    @naming_mistakes
    def __init__(
        self,
        kernel: Kernel | None = None,
        penalty: float | None = None,
        n_components: int = 1000,
        *,
        centers: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        pc_epsilon: float | None = None,
        warm_start: bool = False,
        max_gpu_mem: float | None = None,
        devices: Sequence[int] | None = None,
        random_state: Any = None,
        callback: Callable[[int, Any, float], Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel, self.penalty, self.n_components, self.centers = kernel, penalty, n_components, centers
        self.fit_intercept, self.max_iter, self.tol, self.pc_epsilon = fit_intercept, max_iter, tol, pc_epsilon
        self.warm_start, self.max_gpu_mem, self.devices = warm_start, max_gpu_mem, devices
        self.random_state, self.callback, self.verbose = random_state, callback, verbose

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from before penalties were chosen has only the parameter.
        super().__setstate__({"penalty_": state["penalty"], **state} if "dual_coef_" in state else state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _budget(self) -> Budget:
        return Budget.of(self.max_gpu_mem, self.devices)

    def _take(self, X: Any, least_rows: int) -> Samples:
        if not is_sparse(X):
            return Samples(take_samples(self, X, least_rows))
        check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=least_rows, estimator=self)
        return Samples.of("X", X)

    def _last_fit(self, centres: int, features: int, targets: int) -> Samples | None:
        """Its centres, if this fit is to go on from it."""
        if not (self.warm_start and hasattr(self, "dual_coef_")):
            return None
        earlier = Samples.of("components_", self.components_)
        fits = (earlier.count, earlier.features, self._coefficients().shape[1]) == (centres, features, targets)
        return earlier if fits else None

    def _check_size(self, x: Samples, size: int, real: str) -> None:
        """On the machine that will hold the factors."""
        check_size(size, real)

    def _rows_with_weight(self, data: Data) -> Any:
        """Their numbers, or None for all. The others are absent: they are neither centres nor in the sample."""
        return None if data.weights is None or data.weights.all() else np.flatnonzero(data.weights)

    def _centres(self, data: Data, present: Any) -> tuple[Samples, Any, bool]:
        """With the rows of X that they are, and whether they are the last fit's."""
        x, given = data.x, None if self.centers is None else Samples.of("centers", self.centers)
        if given and (given.features != x.features or not given.count):
            raise ValueError(f"centers has shape {given.operand.array.shape}, but needs rows of {x.features} features")
        check_paired_frames(x.operand.original, self.centers, "centers")
        count = x.count if present is None else len(present)
        size = given.count if given else min(checked_count(self.n_components, "n_components"), count)
        earlier = self._last_fit(size, x.features, data.columns)
        source, chosen = given or earlier or x, None
        real = common_real(x.real, source.real)
        self._check_size(x, size, _arithmetic(self.kernel, real))
        x.check_finite(self._budget())
        if source is x:
            chosen = _drawn(present, count, size, check_random_state(self.random_state))
        else:
            source.check_finite(self._budget())
        rows = source.host_rows(slice(None) if chosen is None else chosen, real)
        goes_on = bool(earlier and np.array_equal(rows, earlier.host_rows(slice(None), real)))
        return Samples.of("centers", rows), chosen, goes_on

    def _given_penalty(self) -> float | None:
        return None if self.penalty is None else checked_penalty(self.penalty)

    def _choose(self, selection: Selection, formulas: list[Formula], penalty: float | None) -> tuple[int, float]:
        """The place of the best kernel, and the penalty."""
        choice = selection.best(formulas, penalty)
        return choice.kernel, choice.penalty if penalty is None else penalty

    def _device_for_choice(self, x: Samples, centres: Samples) -> int | None:
        """The fit's own, if it has room."""
        device = device_for_rows("X", x, x.count * centres.count * _USUAL_STEPS, budget := self._budget())
        needed = _selection.gpu_bytes(x.features)
        return device if device is not None and budget.usable(device, needed) >= needed else None

    def _kernel_and_penalty(self, data: Data, present: Any, centres: Samples, real: str) -> tuple[Kernel, float]:
        """As they were given, or else as a sample of the rows suggests."""
        penalty, kernels = self._given_penalty(), [] if self.kernel is None else [clone(self.kernel)]
        if kernels and penalty is not None:
            return kernels[0], penalty
        some_centres = centres.host_rows(_selection.evenly(centres.count, _selection.MOST_CENTRES), "float64")
        if not kernels:
            median = _selection.median_distance(some_centres)
            kernels = [GaussianKernel(width * median) for width in _selection.WIDTHS]
        # The sample has a seed of its own, so that the same rows and centres always give the same choice.
        count = data.x.count if present is None else len(present)
        rows = _drawn(present, count, min(count, _selection.sample_rows(data.x.features)), np.random.RandomState(0))
        weights = np.ones(len(rows)) if data.weights is None else np.asarray(data.weights[rows])
        sample = Sample.of(data.x.host_rows(rows, "float64"), data.targets_at(rows), weights / weights.mean())
        device, formulas = self._device_for_choice(data.x, centres), [kernel._formula(centres) for kernel in kernels]
        relief = _selection.penalty_relief(count, len(rows), centres.count)
        settings = count, real, checked_epsilon(self.pc_epsilon), bool(self.fit_intercept), device, relief
        with on_device_or_host(device, [data.x.operand]):
            best, penalty = self._choose(Selection(sample, some_centres, *settings), formulas, penalty)
        return kernels[best], penalty

    def _setting(self, data: Data) -> Setting:
        most_steps = self._MOST_STEPS if self.max_iter is None else checked_count(self.max_iter, "max_iter")
        tol, epsilon = None if self.tol is None else checked_penalty(self.tol, "tol"), checked_epsilon(self.pc_epsilon)
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of (iteration, beta, seconds), not {self.callback!r}")
        if self.kernel is not None:
            checked_kernel(self.kernel)
        present = self._rows_with_weight(data)
        centres, chosen, goes_on = self._centres(data, present)
        real = _arithmetic(self.kernel, centres.real)
        kernel, penalty = self._kernel_and_penalty(data, present, centres, real)
        start = (self._coefficients(), np.atleast_1d(self.intercept_)) if goes_on else None
        limits = epsilon, most_steps, _TOL[real] if tol is None else tol, self._budget()
        return Setting(data.x, centres, chosen, start, kernel, real, data.columns, penalty, *limits)

    @contextlib.contextmanager
    def _system(self, setting: Setting, first_a: tuple[Floats, float] | None) -> Iterator[System]:
        """`first_a` holds the arguments of `precondition`. Without them, the solver calls it as often as it likes."""
        x, centres, real, budget = setting.x, setting.centres, setting.real, setting.budget
        formula = setting.kernel._formula(centres)
        kept_back = 0 if first_a and setting.start is None else _FACTORS_SHARE
        device, spare = (
            device_for_rows("X", x, x.count * centres.count * min(setting.most_steps, _USUAL_STEPS), budget),
            0,
        )
        with on_device_or_host(device, [x.operand]):
            if device is not None:
                for_products = least_product_bytes(formula, x, centres.count, real, setting.targets, device)
                workers = budget.workers(device).count(device)
                for_factors = workers * least_factor_bytes(centres, real)
                spare = 1 + math.ceil(max(for_products / (1 - kept_back), for_factors / (kept_back or 1)))
            factors = Factors(formula, centres, real, setting.epsilon, device, budget, spare)
            if first_a:
                factors.find_a(*first_a)
            budget, factors.budget = (factors.budget._replace(share=share) for share in (1 - kept_back, kept_back))
            with open_products(formula, x, centres, real, setting.targets, device, budget, repeated=True) as products:
                system = System(products, factors, centres.count, x.count, bool(self.fit_intercept))
                if first_a:
                    system.find_border(*first_a)
                yield system

    @contextlib.contextmanager
    def _progress(self, steps: int, as_shown: Callable[[Floats], Floats]) -> Iterator[AfterStep]:
        began = time.perf_counter()
        with tqdm(total=steps, desc=type(self).__name__, unit="step", disable=not self.verbose) as bar:

            def after_step(step: int, beta: Floats) -> bool:
                bar.update()
                return bool(self.callback and self.callback(step, as_shown(beta), time.perf_counter() - began))

            yield after_step
            bar.total = bar.n

    def _record(self, setting: Setting, coefficients: Floats, intercept: Floats, solution: Solution) -> None:
        """Only now is anything changed, so that a refused fit leaves an earlier one whole."""
        if solution.trouble:
            warnings.warn(solution.trouble, ConvergenceWarning, stacklevel=3)
        like = setting.x.operand
        with on_device_or_host(like.device, [like]) as stream:
            arrays = [results.copy_as_kind(values, like) for values in (coefficients, setting.centres.rows())]
            if stream:
                stream.synchronize()  # Predictions may be on other streams.
        match_features(self, like, reset=True)
        self.dual_coef_, self.components_ = arrays
        self.intercept_ = intercept if coefficients.ndim == 2 else float(intercept[0])
        self.kernel_, self.penalty_ = setting.kernel, setting.penalty
        self.n_iter_, self.residual_ = solution.steps, solution.residual

    def _coefficients(self) -> Floats:
        """As a matrix."""
        values = np.asarray(to_host(take_real("dual_coef_", self.dual_coef_)).array, np.float64)
        return values.reshape(len(values), -1)

    def _scores(self, X: Any) -> tuple[Samples, Floats, str]:
        """k(X, components_) dual_coef_ + intercept_, on the host; and the dtype that results should have."""
        check_is_fitted(self)
        x, fitted, coefficients = self._take(X, 0), Samples.of("components_", self.components_), self._coefficients()
        match_features(self, x.operand, reset=False)
        if (fitted.count, fitted.features) != (len(coefficients), x.features):
            raise ValueError("components_ and dual_coef_ no longer have the shapes that fit gave them; fit again")
        x.check_finite(self._budget())
        real, budget = common_real(x.real, fitted.real), self._budget()
        centres, scales = Samples.of("components_", fitted.host_rows(slice(None), real)), column_scales(coefficients)
        device, formula = device_for_rows("X", x, x.count * centres.count, budget), self.kernel_._formula(centres)
        scores = np.empty((x.count, coefficients.shape[1]))
        with (
            on_device_or_host(device, [x.operand]),
            open_products(
                formula, x, centres, _arithmetic(self.kernel_, real), scores.shape[1], device, budget
            ) as products,
        ):
            products.mmv(coefficients / scales, scores)
        return x, (scores * scales + self.intercept_).reshape(x.count, *self.dual_coef_.shape[1:]), real

    @staticmethod
    def _as_kind_of(x: Samples, values: Any, dtype: Any = None) -> Any:
        with on_device_or_host(x.device, [x.operand]), np.errstate(over="ignore"):
            return results.copy_as_kind(values, x.operand, dtype)

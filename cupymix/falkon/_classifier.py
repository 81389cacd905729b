"""Kernel logistic regression."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from cupymix._estimators import check_some_weight, checked_count, checked_weights, take_target
from cupymix.falkon._factors import Floats, checked_penalty
from cupymix.falkon._formulas import Formula
from cupymix.falkon._kernels import Kernel
from cupymix.falkon._losses import ManyClasses, TwoClasses
from cupymix.falkon._model import Model
from cupymix.falkon._newton import Newton, Step, default_schedule
from cupymix.falkon._other_names import naming_mistakes
from cupymix.falkon._samples import Samples
from cupymix.falkon._selection import MOST_TARGETS, Selection
from cupymix.falkon._setting import Data, relative_weights

_LEAST_VARIANCE = 1e-3  # A sample with no mistake does not show that the whole has none.


class LogisticFalkon(ClassifierMixin, Model):  # type: ignore[misc]
    """Kernel logistic regression on M centres, for any number of classes. Most parameters are `Falkon`'s.

    It minimises the weighted mean of the log loss, plus penalty alpha^T k(C, C) alpha / 2, by Newton steps. Over two
    classes, the chances are the softmax of a score for each.

    Args:
        max_iter, tol: The default schedule stops when the objective falls by less than `tol`, relative. After
            `max_iter` Newton steps, by default 200, it stops anyway, and warns.
        class_weight: "balanced", or a weight for each label. It multiplies the loss, as `sample_weight` does.
        penalty_list, iter_list: A schedule to run as it is, instead: a penalty and a number of conjugate
            gradient iterations for each Newton step.

    Attributes:
        classes_: The labels that have some weight, in a NumPy array.
        residual_: The length of the objective's gradient, over its length with no coefficients.
    """

    _MOST_STEPS = 200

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
        class_weight: Any = None,
        penalty_list: Sequence[float] | None = None,
        iter_list: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            kernel,
            penalty,
            n_components,
            centers=centers,
            fit_intercept=fit_intercept,
            max_iter=max_iter,
            tol=tol,
            pc_epsilon=pc_epsilon,
            warm_start=warm_start,
            max_gpu_mem=max_gpu_mem,
            devices=devices,
            random_state=random_state,
            callback=callback,
            verbose=verbose,
        )
        self.class_weight, self.penalty_list, self.iter_list = class_weight, penalty_list, iter_list

    def _given_schedule(self) -> list[Step] | None:
        penalties, iterations = self.penalty_list, self.iter_list
        if penalties is None and iterations is None:
            return None
        if penalties is None or iterations is None or np.ndim(penalties) != 1 or np.ndim(iterations) != 1:
            raise ValueError("penalty_list and iter_list must both be lists, or both be None")
        if not 0 < len(penalties) == len(iterations):
            raise ValueError(
                f"penalty_list has {len(penalties)} entries and iter_list {len(iterations)}; "
                "give both one for each step"
            )
        return [
            Step(checked_penalty(penalty, "each of penalty_list"), checked_count(count, "each of iter_list"))
            for penalty, count in zip(penalties, iterations, strict=True)
        ]

    def _given_penalty(self) -> float | None:
        schedule = self._given_schedule()
        return schedule[-1].penalty if schedule else super()._given_penalty()

    def _choose(self, selection: Selection, formulas: list[Formula], penalty: float | None) -> tuple[int, float]:
        """Ridge regression of the classes' indicators stands in for the fit, which has no such short cut.

        Near the fit, the log loss is the squared error of the chances over twice their variance, and a log-odds is a
        chance over that variance. So the same smoothness takes ridge's penalty times its mean squared error.
        """
        choice = selection.best(formulas, None)
        return choice.kernel, choice.penalty * min(
            max(choice.error, _LEAST_VARIANCE), 0.25
        ) if penalty is None else penalty

    def _classes_and_weights(self, labels: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """The classes that have weight; each row's place among them; and the rows' relative weights, or None."""
        classes, places = np.unique(labels, return_inverse=True)
        check_some_weight(given := checked_weights(sample_weight, len(labels)))
        weights = np.ones(len(labels)) if given is None else given / given.max()
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(places, weights)
            weights = np.divide(weights, totals[places], out=weights, where=weights > 0)
        elif isinstance(self.class_weight, dict):
            by_class = compute_class_weight(self.class_weight, classes=classes, y=classes)
            if not ((by_class >= 0) & (by_class < math.inf)).all():
                raise ValueError(f"class_weight must be finite and not negative, not {self.class_weight!r}")
            weights *= by_class[places]
        elif self.class_weight is not None:
            raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {self.class_weight!r}")
        if (present := np.bincount(places, weights) > 0).sum() < 2:
            which = f"only one class, {classes[present][0]}" if present.any() else "no class"
            raise ValueError(f"y has {which}{', with any weight' * (len(classes) > 1)}; give it two or more")
        return classes[present], np.maximum(present.cumsum() - 1, 0)[places], relative_weights(weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x = self._take(X, 1)
        labels = column_or_1d(take_target(self, y, x.count), warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        (classes, places, weights), given = self._classes_and_weights(labels, sample_weight), self._given_schedule()
        loss = (TwoClasses if len(classes) == 2 else ManyClasses)(
            places, np.ones(x.count) if weights is None else weights
        )

        def indicators_at(rows: Any) -> Floats:
            commonest = np.argsort(-np.bincount(places[rows], minlength=2), kind="stable")
            columns = commonest[: 1 if len(classes) == 2 else MOST_TARGETS]
            return np.asarray(places[rows, None] == columns, np.float64)

        setting = self._setting(Data(x, weights, len(loss.best_constant), indicators_at))
        shape = (setting.centres.count, *[len(classes)] * (len(classes) > 2))
        schedule = given or default_schedule(setting.penalty, setting.most_steps, warm=setting.start is not None)
        with (
            self._progress(len(schedule), lambda beta: beta.reshape(shape).copy()) as after_step,
            self._system(setting, None) as system,
        ):
            newton = Newton(system, loss, x.count, system.theta_of_model(*setting.start) if setting.start else None)
            solution = newton.run(schedule, setting.tol, after_step, as_given=given is not None)
            alpha = system.alpha_of(solution.theta)
        self._record(setting, alpha.reshape(shape), solution.theta[-1].copy(), solution)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Any:
        """For two classes, the log-odds of the second. For more, a score for each."""
        return self._as_kind_of(*self._scores(X))

    def _class_scores(self, X: Any) -> tuple[Samples, Floats, str]:
        """With a column for each class."""
        x, scores, real = self._scores(X)
        return x, scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores]), real

    def predict_proba(self, X: Any) -> Any:
        """Each class's chance, in the order of `classes_`."""
        x, scores, real = self._class_scores(X)
        return self._as_kind_of(x, softmax(scores, axis=1), real)

    def predict_log_proba(self, X: Any) -> Any:
        x, scores, real = self._class_scores(X)
        return self._as_kind_of(x, log_softmax(scores, axis=1), real)

    def predict(self, X: Any) -> Any:
        """The likeliest class. Labels that are not numbers come in a NumPy array, whatever X is."""
        x, scores, _ = self._class_scores(X)
        labels = self.classes_[scores.argmax(axis=1)]
        return self._as_kind_of(x, labels) if labels.dtype.kind in "biuf" else labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        x, scores, _ = self._class_scores(X)
        labels, weights = self.classes_[scores.argmax(axis=1)], checked_weights(sample_weight, x.count)
        return float(accuracy_score(take_target(self, y, x.count), labels, sample_weight=weights))

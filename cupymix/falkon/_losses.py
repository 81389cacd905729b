"""The log loss and its derivatives. Scores have one column for two classes, and else one for each class."""

from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax

from cupymix.falkon._factors import Floats
from cupymix.falkon._row_map import RowMap


def curvature(scores: Floats) -> Floats:
    """The two-class loss's second derivative, for either label."""
    return np.asarray(expit(scores) * expit(-scores))


class TwoClasses:
    """A score is the log-odds of class 1."""

    def __init__(self, labels: Any, weights: Floats) -> None:
        self._signs, self._weights = 2.0 * labels[:, None] - 1, weights[:, None]
        totals = np.bincount(labels, weights)
        self.best_constant = np.log(totals[1:]) - np.log(totals[0])

    def mean(self, scores: Floats) -> float:
        return float(np.mean(self._weights * np.logaddexp(0, -self._signs * scores)))

    def gradient(self, scores: Floats) -> Floats:
        return np.asarray(-self._weights * self._signs * expit(-self._signs * scores))

    def hessian(self, scores: Floats) -> RowMap:
        return RowMap(weights=self._weights * curvature(scores))

    @staticmethod
    def typical_curvature(scores: Floats) -> Floats:
        return curvature(scores[:, 0])


class ManyClasses:
    """The chances are the softmax of the scores."""

    def __init__(self, labels: Any, weights: Floats) -> None:
        self._own, self._weights = (np.arange(len(labels)), labels), weights
        logs = np.log(np.bincount(labels, weights))
        self.best_constant = logs - logs.mean()

    def mean(self, scores: Floats) -> float:
        return -float(np.mean(self._weights * log_softmax(scores, axis=1)[self._own]))

    def gradient(self, scores: Floats) -> Floats:
        chances = softmax(scores, axis=1)
        chances[self._own] -= 1
        return np.asarray(self._weights[:, None] * chances)

    def hessian(self, scores: Floats) -> RowMap:
        return RowMap(weights=self._weights[:, None], chances=softmax(scores, axis=1))

    @staticmethod
    def typical_curvature(scores: Floats) -> Floats:
        chances = softmax(scores, axis=1)
        return np.asarray((chances * (1 - chances)).mean(axis=1))


Loss = TwoClasses | ManyClasses

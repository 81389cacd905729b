"""The linear algebra that both fits share, in three sets of coordinates.

A model's scores are K alpha + b. In `theta` = (T alpha, b), the penalty is a plain sum of squares. In `u` = R theta,
the Hessian is near the identity. R is the preconditioner's A, with one more row and column for the intercept. Both
are matrices with a column for each target, and b in the last row; without an intercept that row stays 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cupymix.falkon._cg import dots
from cupymix.falkon._factors import OVERFLOW, Factors, Floats, on_host
from cupymix.falkon._products import Products
from cupymix.falkon._row_map import RowMap


class Pass(NamedTuple):
    """What one pass over the rows finds, as means over them."""

    gradient: Floats
    squares: Floats | None  # of each column, weighted; if `between` asks for sums


class System:
    def __init__(self, products: Products, factors: Factors, size: int, rows: int, has_intercept: bool) -> None:
        self.size, self.has_intercept = size, has_intercept
        self._products, self._factors, self._rows = products, factors, rows
        self._border, self._corner = np.zeros((size, 1)), math.inf  # the last column of R

    def _solve(self, x: Any, step: str) -> Floats:
        if not np.isfinite(solved := on_host(self._factors.solve(x, step))).all():
            raise ValueError(OVERFLOW)
        return solved

    def _times(self, x: Floats, step: str) -> Floats:
        return on_host(self._factors.times(x, step))

    def precondition(self, weights: Floats, penalty: float) -> None:
        """For the Hessian that the centres would give if they were the rows, with these weights."""
        self._factors.find_a(weights, penalty)
        self.find_border(weights, penalty)

    def find_border(self, weights: Floats, penalty: float) -> None:
        """Completes R, once A has been found for the same arguments."""
        if not self.has_intercept:
            return
        self._border = self._solve(self._times(weights[:, None], "T"), "At")
        # The corner is what is left of a constant after the kernel has fitted it. As a sum of squares, nothing cancels.
        fitted = self._solve(self._border, "A")
        left = weights @ (1 - self._times(fitted, "Tt")[:, 0]) ** 2 + penalty * float(np.sum(fitted**2))
        self._corner = math.sqrt(max(left, float(np.finfo(self._factors.real).eps) * weights.sum()))

    def _split(self, u: Floats) -> tuple[Any, Floats]:
        """The two parts of theta. The first stays beside the factors, so that a GPU need not wait for the host."""
        intercept = u[-1:] / self._corner
        return self._factors.solve(u[:-1] - self._border * intercept if self.has_intercept else u[:-1], "A"), intercept

    def theta_of_u(self, u: Floats) -> Floats:
        return _joined(*self._split(u))

    def u_of_theta(self, theta: Floats) -> Floats:
        last = theta[-1:] * (self._corner if self.has_intercept else 0)
        return np.vstack([self._times(theta[:-1], "A") + self._border * theta[-1:], last])

    def gradient_in_u(self, gradient: Floats) -> Floats:
        """From that with respect to theta."""
        first = self._solve(gradient[:-1], "At")
        return _joined(first, (gradient[-1:] - np.einsum("ik,it->kt", self._border, first)) / self._corner)

    def theta_of_model(self, alpha: Floats, intercept: Floats) -> Floats:
        return np.vstack([self._times(alpha, "T"), intercept * self.has_intercept])

    def alpha_of(self, theta: Floats) -> Floats:
        return self._solve(theta[:-1], "T")

    def scores_at_centres(self, theta: Floats) -> Floats:
        return np.asarray(self._times(theta[:-1], "Tt") + theta[-1])

    def scores(self, theta: Floats) -> Floats:
        scores = np.empty((self._rows, theta.shape[1]))
        self._products.mmv(self._factors.solve(theta[:-1], "T"), scores)
        return np.asarray(scores + theta[-1])

    def _visit_rows(self, beta: Any, intercept: Floats | None, between: RowMap) -> Pass:
        alpha = None if beta is None else self._factors.solve(beta, "T")
        if self.has_intercept:
            between = between._replace(shift=intercept, sums=True)
        total = self._products.dmmv(alpha, between)
        first, sums = self._solve(total[: self.size], "Tt"), on_host(total[self.size :]) if between.sums else None
        last = sums[:1] if sums is not None and self.has_intercept else np.zeros((1, first.shape[1]))
        return Pass(_joined(first, last) / self._rows, None if sums is None else sums[1] / self._rows)

    def visit_rows(self, between: RowMap) -> Pass:
        """Takes scores of 0 through `between`, and back to the coefficients."""
        return self._visit_rows(None, None, between)

    def penalised_pass(self, u: Floats, penalty: float, between: RowMap) -> Pass:
        """The same for u's scores, with the penalty's parts added. The gradient is with respect to u."""
        beta, intercept = self._split(u) if u.any() else (None, None)
        gradient, squares = self._visit_rows(beta, intercept, between)
        if beta is not None:
            gradient[:-1] += penalty * (beta := on_host(beta))
            squares = None if squares is None else squares + penalty * dots(beta, beta)
        return Pass(self.gradient_in_u(gradient), squares)


def _joined(beta: Any, intercept: Floats) -> Floats:
    return np.concatenate([on_host(beta), intercept])

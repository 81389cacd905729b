"""Ridge regression by conjugate gradients, watched so that rounding cannot lead them astray.

It minimises mean(weights * (scores - y)^2) + penalty |T alpha|^2. Every so many steps it measures that objective on
the rows. A column that has gained less than half of what the steps promised is at the limit of the rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cupymix.falkon._cg import ConjugateGradients, dots, relative_size
from cupymix.falkon._factors import Floats
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._system import System

AfterStep = Callable[[int, Floats], bool]  # from the step's number and the solution; true asks to stop

_STEPS_BETWEEN_CHECKS = 20
_MATERIAL_LOSS, _NEGLIGIBLE = 1e-3, 1e-9  # of the objective; and of the objective with no coefficients
_USELESS = 0.5  # a relative residual
_SWAMPED = "rounding stopped the fit far from its solution; use float64, or raise the penalty or pc_epsilon"


def cut_short(steps: int) -> str:
    return f"the fit was still improving after {steps} steps; raise max_iter, or the penalty"


class Solution(NamedTuple):
    theta: Floats
    steps: int
    residual: float
    trouble: str | None  # for a warning


class _Point(NamedTuple):
    u: Floats
    objective: Floats
    residual: Floats

    def or_better(self, other: "_Point", allowed: Any) -> "_Point":
        """The other's columns where they are allowed, and have the lower objective."""
        takes = allowed & ~(self.objective <= other.objective)
        return _Point(*(np.where(takes, theirs, mine) for mine, theirs in zip(self, other, strict=True)))


class _Stretch(NamedTuple):
    """The steps since the last check."""

    moving: Any  # the columns that were active at its start
    first_fall: Floats
    on_the_way: list[Floats]  # the solutions after 1, 2, 4, ... steps


class Ridge:
    def __init__(self, system: System, minus_y: Any, weights: Any, penalty: float) -> None:
        """`weights` is None, or a column whose mean is 1."""
        self._system, self._penalty = system, penalty
        self._errors = RowMap(offsets=minus_y, weights=weights, sums=True)
        self._weighting = RowMap(weights=weights)
        self._has_strayed = False

    def _apply(self, u: Floats) -> Floats:
        return self._system.penalised_pass(u, self._penalty, self._weighting).gradient

    def _measured(self, u: Floats) -> _Point:
        gradient, objective = self._system.penalised_pass(u, self._penalty, self._errors)
        assert objective is not None
        return _Point(u, objective, -gradient)

    def _checked(self, cg: ConjugateGradients, last: _Point, stretch: _Stretch, negligible: Floats) -> _Point:
        """The point that a stretch of steps has reached, or the best on its way. Stops the columns that are stalled."""
        found, promised = self._measured(np.where(stretch.moving, cg.x, last.u)), cg.fall - stretch.first_fall
        shortfall = found.objective - (last.objective - promised)
        stalled = stretch.moving & ~(shortfall <= promised / 2)
        cg.stop(stalled)
        strayed = stretch.moving & ~cg.active & ~(shortfall <= _MATERIAL_LOSS * found.objective + negligible)
        self._has_strayed |= bool(strayed.any())
        for u in stretch.on_the_way if strayed.any() else ():
            found = found.or_better(self._measured(u), strayed)
        return found.or_better(last, strayed)

    def solve(self, start: Floats, most_steps: int, tol: float, after_step: AfterStep) -> Solution:
        """`start` is a theta. A column for which it is worse than 0 starts from 0."""
        best = zero = self._measured(np.zeros_like(start))
        if start.any():
            best = zero.or_better(self._measured(self._system.u_of_theta(start)), True)
        cg = ConjugateGradients(self._apply, best.u, best.residual, tol**2 * dots(zero.residual, zero.residual))
        falls, is_stopped = [cg.fall], False
        while cg.active.any() and cg.steps < most_steps and not is_stopped:
            stretch = _Stretch(cg.active.copy(), cg.fall, [])
            for taken in range(min(_STEPS_BETWEEN_CHECKS, most_steps - cg.steps)):
                if taken.bit_count() == 1:
                    stretch.on_the_way.append(cg.x)
                cg.step()
                falls.append(cg.fall)
                if (is_stopped := after_step(cg.steps, cg.x[:-1])) or not cg.active.any():
                    break
            best = self._checked(cg, best, stretch, _NEGLIGIBLE * zero.objective)
        # It is still improving if the last quarter of its steps gained more than `tol` of the objective.
        is_improving = (cg.active & (cg.fall - falls[3 * cg.steps // 4] > tol * best.objective)).any()
        theta, residual = self._system.theta_of_u(best.u), relative_size(best.residual, zero.residual)
        if tol and is_improving and not is_stopped:
            return Solution(theta, cg.steps, residual, cut_short(cg.steps))
        return Solution(theta, cg.steps, residual, _SWAMPED if self._has_strayed and residual > _USELESS else None)

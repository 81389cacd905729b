"""Logistic regression by Newton steps, each solved roughly by preconditioned conjugate gradients.

It minimises mean(weights * loss) + penalty |T alpha|^2 / 2. All classes share one preconditioner and each pass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cupymix.falkon._cg import ConjugateGradients, relative_size
from cupymix.falkon._factors import Floats
from cupymix.falkon._losses import Loss
from cupymix.falkon._ridge import AfterStep, Solution, cut_short
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._system import System

_FIRST_PENALTY, _FALL = 1e-2, 100
_EARLY_ITERATIONS, _LATE_ITERATIONS = 3, 50
_FORCING = 0.1  # the share of its residual that a step of the default schedule leaves unsolved
_MOST_HALVINGS = 30
_LEAST_CURVATURE = 1e-16  # which keeps the intercept's part of the preconditioner above 0


class Step(NamedTuple):
    penalty: float
    iterations: int


def default_schedule(penalty: float, most_steps: int, *, warm: bool) -> list[Step]:
    """A large penalty keeps the first steps short, and each solution is then near enough to the next."""
    lowest = max(penalty, np.finfo(np.float64).eps)
    early = 0 if warm else min(max(0, math.ceil(math.log(_FIRST_PENALTY / lowest, _FALL) - 0.01)), most_steps // 2)
    steps = [Step(float(each), _EARLY_ITERATIONS) for each in np.geomspace(_FIRST_PENALTY, lowest, early + 1)[:-1]]
    return steps + [Step(penalty, _LATE_ITERATIONS)] * (most_steps - early)


class Newton:
    def __init__(self, system: System, loss: Loss, rows: int, start: Floats | None) -> None:
        """`start` is a theta. By default it is the best constant."""
        self._system, self._loss = system, loss
        self.theta = np.zeros((system.size + 1, len(loss.best_constant)))
        self.theta[-1] = loss.best_constant * system.has_intercept
        self._scores = self._constant_scores = np.broadcast_to(self.theta[-1], (rows, self.theta.shape[1]))
        if start is not None:
            self.theta, self._scores = start, system.scores(start)

    def _objective(self, theta: Floats, scores: Floats, penalty: float) -> float:
        return self._loss.mean(scores) + penalty / 2 * float(np.sum(theta[:-1] ** 2))

    def _loss_gradient(self, scores: Floats) -> Floats:
        return self._system.visit_rows(RowMap(offsets=self._loss.gradient(scores))).gradient

    def _gradient(self, penalty: float) -> Floats:
        gradient = self._loss_gradient(self._scores)
        gradient[:-1] += penalty * self.theta[:-1]
        return gradient

    def _direction(self, step: Step, forcing: float) -> Floats:
        system, between = self._system, self._loss.hessian(self._scores)
        at_centres = self._loss.typical_curvature(system.scores_at_centres(self.theta))
        # Over n rather than M: few centres lie where the loss curves, and trusting them more converges worse.
        system.precondition(np.maximum(at_centres, _LEAST_CURVATURE) / len(self._scores), step.penalty)
        # The classes' columns are coupled, so they are one vector to conjugate gradients.
        gradient, shape = system.gradient_in_u(self._gradient(step.penalty)).reshape(-1, 1), self.theta.shape

        def apply(u: Floats) -> Floats:
            return system.penalised_pass(u.reshape(shape), step.penalty, between).gradient.reshape(-1, 1)

        cg = ConjugateGradients(apply, 0 * gradient, gradient, forcing**2 * np.sum(gradient**2, axis=0))
        while cg.active.any() and cg.steps < step.iterations:
            cg.step()
        return system.theta_of_u(cg.x.reshape(shape))

    def _take(self, step: Step, forcing: float, *, shortens: bool) -> float:
        """Returns the objective's relative fall."""
        direction, before = self._direction(step, forcing), self._objective(self.theta, self._scores, step.penalty)
        change = self._system.scores(direction)
        for halvings in range(_MOST_HALVINGS):
            theta, scores = self.theta - direction / 2**halvings, self._scores - change / 2**halvings
            if (after := self._objective(theta, scores, step.penalty)) <= before or not shortens:
                self.theta, self._scores = theta, scores
                return 1 - after / before if before else 0
        return 0

    def run(self, schedule: Sequence[Step], tol: float, after_step: AfterStep, *, as_given: bool) -> Solution:
        for number, step in enumerate(schedule, 1):
            fall = self._take(step, tol if as_given else _FORCING, shortens=not as_given)
            has_converged = not as_given and step.penalty == schedule[-1].penalty and fall <= tol
            if is_over := after_step(number, self.theta[:-1]) or has_converged:
                break
        gradients = self._gradient(schedule[-1].penalty), self._loss_gradient(self._constant_scores)
        residual = relative_size(*(gradient.reshape(-1, 1) for gradient in gradients))
        return Solution(self.theta, number, residual, cut_short(number) if tol and not (is_over or as_given) else None)

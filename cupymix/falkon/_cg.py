"""Conjugate gradients. Their vectors are short, and stay on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix.falkon._factors import Floats

Operator = Callable[[Floats], Floats]

_MOST_KEPT_VALUES = 2**24  # of earlier residuals


def dots(a: Floats, b: Floats) -> Floats:
    """Of each column."""
    return np.asarray(np.einsum("it,it->t", a, b))


def _ratios(top: Floats, bottom: Floats, wanted: Any) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=wanted))


def relative_size(residual: Floats, b: Floats) -> float:
    """The largest over the columns."""
    wanted = dots(b, b)
    return float(np.sqrt(_ratios(dots(residual, residual), wanted, wanted > 0).max()))


class ConjugateGradients:
    """Solves apply(x) = b from a start whose residual is known. Each column has its own scalars, and stops by itself.

    The residual is never computed afresh on the way: in float32 that brings in the products' rounding, and diverges.
    It is kept orthogonal to the earlier ones, or rounding would have the same few directions solved again and again.

    Attributes:
        active: For each column, whether its squared residual is still above `enough`.
        fall: How much each column's x.apply(x) - 2 b.x has fallen, were there no rounding.
    """

    def __init__(self, apply: Operator, x: Floats, residual: Floats, enough: Floats) -> None:
        self._apply, self._enough, self.x, self._residual = apply, enough, x, residual.copy()
        self._squares = dots(residual, residual)
        self.active, self.fall = self._squares > enough, np.zeros_like(self._squares)
        self._direction = residual * self.active
        # [column][step][entry], of unit length
        self._earlier = np.empty((x.shape[1], min(len(x), _MOST_KEPT_VALUES // x.size), len(x)))
        self.steps = 0

    def step(self) -> None:
        image = self._apply(self._direction)
        curvatures = dots(self._direction, image)
        self.active &= curvatures > 0
        lengths = _ratios(self._squares, curvatures, self.active)
        self.x, self.fall = self.x + lengths * self._direction, self.fall + lengths * self._squares
        if self.steps < self._earlier.shape[1]:
            self._earlier[:, self.steps] = _ratios(self._residual, np.sqrt(self._squares), self.active).T
        self.steps += 1
        self._residual -= lengths * image
        earlier = self._earlier[:, : self.steps]
        self._residual -= np.einsum("tsi,ts->it", earlier, np.einsum("tsi,it->ts", earlier, self._residual))
        before, self._squares = self._squares, dots(self._residual, self._residual)
        self.active &= self._squares > self._enough
        self._direction = (self._residual + _ratios(self._squares, before, self.active) * self._direction) * self.active

    def stop(self, columns: Any) -> None:
        self.active &= ~columns
        self._direction *= self.active

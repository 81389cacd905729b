"""Distances without a GPU: centre, multiply in float64, test, repair, a block at a time."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._metrics import METRICS
from cupymix._pairs import cpu, sphere
from cupymix._pairs.bounds import Weights, float64_bound
from cupymix._pairs.switches import current_switches
from cupymix.distances._plan import DistanceProblem

_BLOCK_SIDE = 768
_MIRROR_ROWS = 16  # few enough that a transposed copy stays in cache
_DIRECT_VALUES = 2**16  # differences held at once, to stay in cache
_SMALL_MATRIX = 2**13  # differences; under this, preparing costs more than it saves

Array = NDArray[Any]


def compute(problem: DistanceProblem, inputs: list[Array], out: Array) -> int:
    """Fills `out` and returns the number of pairs rejected. `inputs` holds X and Y, or X alone."""
    if not out.size:
        return 0
    accuracy, switches = problem.accuracy, current_switches()
    # Estimates are rounded to the result's dtype before the square root, where that is faster. It costs one rounding.
    rounding = 2.0**-24 * (1 + accuracy.rtol) if out.dtype == np.float32 else 0
    bound = float64_bound(accuracy._replace(rtol=accuracy.rtol - rounding))
    weights = bound.weights if bound and bound.typical_share < 1 else None
    weights = None if METRICS[accuracy.metric].on_sphere else weights
    if weights and switches.repair_all:
        weights = dataclasses.replace(weights, floor=math.inf)
    stack = out.shape[:-2]
    with np.errstate(all="ignore"):
        if METRICS[accuracy.metric].on_unit_rows:
            inputs = [cpu.normalised(points) for points in inputs]
        if METRICS[accuracy.metric].on_sphere:
            inputs = [sphere.unit_vectors(points) for points in inputs]
        x, y = (np.broadcast_to(points, stack + points.shape[-2:]) for points in (inputs[0], inputs[-1]))
        if problem.rows * problem.columns * accuracy.features <= _SMALL_MATRIX and switches.route is None:
            _small_matrices(problem, x, y, out)
            return 0
        return sum(_Matrix(problem, x[index], y[index], weights).fill(out[index]) for index in np.ndindex(stack))


def _small_matrices(problem: DistanceProblem, x: Array, y: Array, out: Array) -> None:
    """Many matrices at a time, by the direct formula, which is symmetric by itself."""
    if problem.layout == "CONDENSED":
        rows, columns = np.triu_indices(problem.rows, 1)
        out[...] = cpu.direct_distances(x[rows], x[columns], problem.accuracy.metric)
        return
    x, y, out = x[None], y[None], out[None]
    step = _DIRECT_VALUES // (problem.rows * problem.columns * problem.accuracy.features)
    for start in range(0, problem.matrices, step):
        some = np.unravel_index(np.arange(start, min(start + step, problem.matrices)), out.shape[:-2])
        distances = cpu.direct_distances(x[some][:, :, None], y[some][:, None], problem.accuracy.metric)
        if problem.layout == "SYMMETRIC":
            np.einsum("kii->ki", distances)[...] = 0  # even for a row that is not finite
        out[some] = distances


class _Matrix:
    def __init__(self, problem: DistanceProblem, x: Array, y: Array, weights: Weights | None) -> None:
        self._metric, self._layout, self._x, self._y = problem.accuracy.metric, problem.layout, x, y
        self._triangular = problem.layout != "FULL"
        self._prepared = None
        if weights:
            centre = cpu.find_centre(x, y)
            self._prepared = (
                cpu.Prepared.of(x, centre, weights, is_y=False),
                cpu.Prepared.of(y, centre, weights, is_y=True),
            )
        self._estimates = np.empty(min(len(x) * len(y), _BLOCK_SIDE**2))

    def _blocks(self) -> Iterator[tuple[slice, slice]]:
        n, m = len(self._x), len(self._y)
        width = min(m, _BLOCK_SIDE**2 // min(n, _BLOCK_SIDE))
        height = min(n, _BLOCK_SIDE**2 // width)
        for top in range(0, n, height):
            for left in range(top if self._triangular else 0, m, width):
                yield slice(top, min(top + height, n)), slice(left, min(left + width, m))

    def fill(self, out: Array) -> int:
        rejected = 0
        for rows, columns in self._blocks():
            shape = rows.stop - rows.start, columns.stop - columns.start
            block = np.empty(shape, out.dtype) if self._layout == "CONDENSED" else out[rows, columns]
            i, j = self._estimate(rows, columns, block) if self._prepared else np.indices(shape).reshape(2, -1)
            on_diagonal = self._triangular and rows == columns
            if on_diagonal:
                i, j = i[i < j], j[i < j]
            self._repair(self._x[rows], self._y[columns], i, j, block)
            rejected += len(i) if self._prepared else 0
            if self._layout == "CONDENSED":
                self._condense(block, rows, columns, out)
            elif self._triangular:
                self._mirror(rows, columns, out)
        return rejected

    def _estimate(self, rows: slice, columns: slice, block: Array) -> tuple[Array, Array]:
        """Writes the block's estimates, and returns the places of those that fail the test."""
        assert self._prepared
        x, y = self._prepared
        estimates = self._estimates[: block.size].reshape(block.shape)
        np.matmul(x.operand[rows], y.operand[columns].T, out=estimates)
        cpu.from_squares(estimates, self._metric, block, block.dtype)
        # One pass clears most rows whole.
        x_shares, y_shares = x.shares[rows], y.shares[columns]
        (suspects,) = np.nonzero(estimates.min(axis=1) <= x_shares + y_shares.max())
        failed = np.flatnonzero(estimates[suspects] <= x_shares[suspects, None] + y_shares)
        i, j = np.divmod(failed, block.shape[1])
        return suspects[i], j

    def _repair(self, x: Array, y: Array, i: Array, j: Array, block: Array) -> None:
        step = max(1, _DIRECT_VALUES // x.shape[1])
        for start in range(0, len(i), step):
            some_i, some_j = i[start : start + step], j[start : start + step]
            block[some_i, some_j] = cpu.direct_distances(x[some_i], y[some_j], self._metric)

    @staticmethod
    def _mirror(rows: slice, columns: slice, out: Array) -> None:
        for top in range(rows.start, rows.stop, _MIRROR_ROWS):
            strip = slice(top, min(top + _MIRROR_ROWS, rows.stop))
            right = slice(max(columns.start, strip.stop), columns.stop)
            out[right, strip] = out[strip, right].T
            if rows == columns:
                upper = np.triu(out[strip, strip], 1)
                out[strip, strip] = upper + upper.T

    def _condense(self, block: Array, rows: slice, columns: slice, out: Array) -> None:
        n = len(self._x)
        for row, values in enumerate(block, rows.start):
            first, origin = max(row + 1, columns.start), row * (2 * n - row - 3) // 2 - 1
            out[origin + first : origin + columns.stop] = values[first - columns.start :]

"""The points of a k-means fit that do not fit on the device. Every step takes them there again, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import use_device
from cupymix._arrays.points import narrowest_float
from cupymix._cuda import capacity
from cupymix._metrics import METRICS
from cupymix._pairs import blocks
from cupymix._pairs.resident import CheckedWork
from cupymix._search.inputs import block_row_bytes
from cupymix._search.reference import compared_rows
from cupymix.cluster._cpu import rounded_centres
from cupymix.cluster._greedy import greedy_rows
from cupymix.cluster._part import Centres, Part, means
from cupymix.cluster._points import Array, Averages, Points
from cupymix.distances import cdist

_SHARES = 2  # of the device's capacity: for a block, and for the centres and what a pool cannot reuse


class StreamedPoints(Points):
    """See `Part`. Labels, costs, weights and centres are on the host."""

    xp: Any = np

    def __init__(self, rows: Operand, weights: Any, metric: str, clusters: int, work: CheckedWork | None) -> None:
        self.count, self.features = rows.array.shape
        self.weights, self._rows, self._metric, self._clusters, self._work = weights, rows, metric, clusters, work
        self._device, self._dtype = work.device if work else None, np.dtype(narrowest_float(rows.array.dtype))
        each = block_row_bytes(rows, metric, METRICS[metric].compute_dtype(self._dtype), self._device)
        self._block_rows = blocks.rows_in_block(rows, capacity.planned_bytes(self._device) / _SHARES, each)
        self._summed: tuple[Array, Array] | None = None  # labels, and their clusters' sums

    def _visit(self, use: Callable[[slice, Part], None]) -> None:
        def use_block(top: int, block: Operand) -> None:
            some = slice(top, top + len(block.array))
            weights = None if self.weights is None else self.weights[some]
            use(some, Part(block, weights, self._metric, self._clusters, self._work))

        blocks.visit_blocks(self._rows, self._block_rows, self._device, use_block)

    def _on_device(self, values: Array) -> Array:
        if self._device is None:
            return values
        import cupy

        return cupy.asarray(values)

    def _no_sums(self, centres: Array) -> Array:
        return self._on_device(np.zeros((len(centres), self.features + 1)))

    def take(self, rows: Array) -> Array:
        return compared_rows(self._rows.array[rows], self._metric).astype(self._dtype)

    def centres_from(self, given: Operand) -> Array:
        return rounded_centres(given, self._dtype, self._metric)

    def subset(self, rows: Array, weights: Array) -> "StreamedPoints":
        chosen = self._rows._replace(array=self._rows.array[rows])
        return StreamedPoints(chosen, weights, self._metric, self._clusters, self._work)

    def assign(self, centres: Array, last: Array | None = None) -> Array:
        """Lloyd's loop, which alone gives its last labels, will next ask for the sums. Summing now saves a pass."""
        labels, placed = np.empty(self.count, np.int64), self._on_device(centres)
        sums = None if last is None else self._no_sums(centres)

        def assign_part(some: slice, part: Part) -> None:
            found = part.assign(placed)
            if sums is not None:
                sums[...] += part.sums(found, len(centres))
            labels[some] = as_numpy(found)

        self._visit(assign_part)
        self._summed = None if sums is None else (labels, sums)
        return labels

    def costs(self, labels: Array, centres: Array) -> Array:
        costs, placed = np.empty(self.count), self._on_device(centres)

        def cost_part(some: slice, part: Part) -> None:
            costs[some] = as_numpy(part.costs(labels[some], placed))

        self._visit(cost_part)
        return costs

    def _sums(self, labels: Array, centres: Array) -> Array:
        # They serve once, since the caller may then change the labels.
        summed, self._summed = self._summed, None
        if summed and summed[0] is labels:
            return summed[1]
        sums = self._no_sums(centres)

        def sum_part(some: slice, part: Part) -> None:
            sums[...] += part.sums(labels[some], len(centres))

        self._visit(sum_part)
        return sums

    def average(self, labels: Array, centres: Array, spare: Array | None = None) -> Averages:
        values, weights, movement = means(self._metric, as_numpy(self._sums(labels, centres)), Centres(centres))
        assert movement
        return Averages(values, weights, lambda: movement)

    def _squares_to(self, rows: Array) -> Array:
        """For cosine, half of them, which changes no choice."""
        squares, trials = np.empty((len(rows), self.count)), self._rows.array[rows]
        metric = METRICS[self._metric].as_square

        def measure(top: int, block: Operand) -> None:
            squares[:, top : top + len(block.array)] = as_numpy(cdist(trials, block.array, metric, dtype=np.float64))

        with use_device("cpu"):  # which binds only blocks on the host
            blocks.visit_blocks(self._rows, self._block_rows, self._device, measure)
        return squares

    def plus_plus(self, firsts: Array, uniforms: Array) -> Array:
        """Unless the points are one block, each round takes a pass over them."""
        if self._block_rows < self.count:
            return greedy_rows(self._squares_to, self.weights, *firsts, *uniforms)
        chosen = []
        self._visit(lambda _, part: chosen.append(as_numpy(part.plus_plus(firsts, uniforms))))
        return chosen[0]

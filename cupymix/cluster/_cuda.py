"""The points of a k-means fit on a GPU."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import fits_float32
from cupymix._cuda.kernel import compile_all
from cupymix._cuda.sources import Source
from cupymix._cuda.work import Step
from cupymix._groups.sort import SORT_SOURCE
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._search.labelling import DeviceLabeller
from cupymix.cluster._cpu import rounded_centres
from cupymix.cluster._greedy_cuda import greedy_rows, seeding_sources
from cupymix.cluster._means import EXACT_SOURCE, Averager, ordered_source
from cupymix.cluster._points import Array, Averages, Points


def cluster_sources(compute_dtype: str) -> set[Source]:
    return {SORT_SOURCE, EXACT_SOURCE, ordered_source(compute_dtype), *seeding_sources(compute_dtype)}


class _Planned(NamedTuple):
    """Launches that can be repeated, with the arrays that they were planned for and what they fill in."""

    arrays: tuple[Array, ...]
    step: Step
    result: Any


class DevicePoints(Points):
    """Centres are the padded arrays of `DeviceRows`."""

    def __init__(
        self, work: CheckedWork, labeller: DeviceLabeller, weights: Array | None, metric: str, dtype: np.dtype[Any]
    ) -> None:
        import cupy

        self._rows = rows = labeller.rows
        self.xp, self.count, self.features, self.weights = cupy, len(rows), rows.features, weights
        self._work, self._labeller, self._metric, self._dtype = work, labeller, metric, dtype
        options = {"to_float32": dtype == np.float32, "needs_lengths": METRICS[metric].on_unit_rows}
        self.problems, self._averager = labeller.problems, Averager(work, rows, weights, labeller.problems, **options)
        self._steps: dict[str, _Planned] = {}

    @classmethod
    def of(
        cls,
        work: CheckedWork,
        given: Operand,
        weights: Any,
        metric: str,
        dtype: np.dtype[Any],
        clusters: int,
        problems: int = 1,
    ) -> "DevicePoints":
        """Raises `InvalidValue`, now or at a later step, for a bad value."""
        import cupy

        compile_all(cluster_sources(compute_dtype := METRICS[metric].compute_dtype(dtype)), work.card.architecture)
        labeller = DeviceLabeller.of(work, given, metric, compute_dtype, clusters, problems)
        return cls(work, labeller, None if weights is None else cupy.asarray(weights), metric, dtype)

    def take(self, rows: Array) -> Array:
        taken = self.xp.ascontiguousarray(self._rows.array[rows])
        return taken if taken.dtype == self._dtype else taken.astype(self._dtype).astype(taken.dtype)

    def centres_from(self, given: Operand) -> Array:
        array = given.array
        if given.device is None or (self._dtype == np.float32 and not fits_float32(array.dtype)):
            array = self.xp.asarray(rounded_centres(given, self._dtype, self._metric))
        return read_rows(self._work, array, self._rows.compute_dtype, inspect=True, copy=True).array

    def values_of(self, centres: Array) -> Array:
        """Without their padding, in the result's dtype."""
        return read_rows(self._work, centres[:, : self.features], self._dtype.name).values

    def subset(self, rows: Array, weights: Array) -> "DevicePoints":
        chosen = DeviceRows(self.xp.ascontiguousarray(self._rows.array[rows]), self.features)
        return DevicePoints(
            self._work, DeviceLabeller(self._work, chosen, self._metric), weights, self._metric, self._dtype
        )

    def _repeated(self, queue: Callable[..., Any], *arrays: Array) -> Any:
        """Lloyd works in place, so each half of its step is planned once, and repeated on the same arrays."""
        planned = self._steps.pop(queue.__name__, None)
        if planned and all(map(operator.is_, arrays, planned.arrays)):
            planned.step.repeat()
        else:
            del planned  # Its scratch memory can serve the new step.
            with self._work.step() as step:
                planned = _Planned(arrays, step, queue(*arrays))
        self._steps[queue.__name__] = planned
        return planned.result

    def assign(self, centres: Array, last: Array | None = None) -> Array:
        labels = self.xp.empty(self.count, np.int64) if last is None else last
        # A stack's centres get no survey, so its first labelling already serves Lloyd's steps.
        if (last is None and self.problems == 1) or self._labeller.met_equal_centres:
            self._labeller.label(centres, labels)
        elif self._labeller.prepare(len(centres)):
            self._repeated(self._labeller.label_again, centres, labels)
        else:  # A step would hold the scratch memory of all its batches.
            self._labeller.label_again(centres, labels)
        return labels

    def costs(self, labels: Array, centres: Array) -> Array:
        costs = self.xp.empty(self.count)
        self._labeller.queue_costs(labels, centres, costs)
        self._work.check()
        return costs

    def average(self, labels: Array, centres: Array, spare: Array | None = None) -> Averages:
        self._work.check()  # After a refusal the labels were never written.
        if spare is None:
            with self._work.step():
                return self._averager.average(labels, centres.copy(), self.xp.empty_like(centres))
        averages: Averages = self._repeated(self._averager.average, labels, centres, spare)
        return averages

    def sums(self, labels: Array, clusters: int) -> tuple[Array, Array]:
        """Each cluster's weighted sum, and its weight."""
        self._work.check()
        with self._work.step():
            return self._averager.sums(labels, clusters)

    def plus_plus(self, firsts: Any, uniforms: Any) -> Array:
        self._work.check()
        return greedy_rows(self._work, self._rows, self.weights, firsts, uniforms)

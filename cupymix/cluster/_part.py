"""Some of a fit's points, whose sums are added to those of the others; and the means that come of the total."""

from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.points import narrowest_float
from cupymix._pairs.resident import CheckedWork
from cupymix.cluster._cpu import HostPoints
from cupymix.cluster._cuda import DevicePoints
from cupymix.cluster._points import Array, Movement, means_from_sums


class Centres(NamedTuple):
    values: Array  # in the result's dtype
    weights: Array = None  # of the clusters, if these are their means
    movement: Movement | None = None


class Part:
    """Checked and prepared: on the work's GPU, which must be the current one, or with no work on the host.

    Arguments may be on either side, and results are where the part is. Callers silence floating-point warnings.
    """

    def __init__(self, rows: Operand, weights: Any, metric: str, clusters: int, work: CheckedWork | None) -> None:
        self._points: HostPoints | DevicePoints
        dtype = np.dtype(narrowest_float(rows.array.dtype))
        if work is None:
            self._points = HostPoints.of(rows, weights, metric, dtype)
        else:
            self._points = DevicePoints.of(work, rows, weights, metric, dtype, clusters)
            work.check()

    def beside(self, values: Array) -> Array:
        return as_numpy(values) if self._points.xp is np else self._points.xp.asarray(values)

    def _centres(self, values: Array) -> Array:
        return self._points.centres_from(take("the centres", values))

    def assign(self, centres: Array) -> Array:
        return self._points.assign(self._centres(centres))

    def costs(self, labels: Array, centres: Array) -> Array:
        return self._points.costs(self.beside(labels), self._centres(centres))

    def inertia(self, labels: Array, centres: Array) -> float:
        return float(self._points.inertia(self.beside(labels), self._centres(centres)))

    def sums(self, labels: Array, clusters: int) -> Array:
        """A row for each cluster, with its weight last."""
        sums, totals = self._points.sums(self.beside(labels), clusters)
        return self._points.xp.concatenate([sums, totals[:, None]], axis=1)

    def as_centres(self, rows: Array) -> Array:
        return self._points.values_of(self._points.take(self.beside(rows)))

    def plus_plus(self, firsts: Array, uniforms: Array) -> Array:
        return self._points.plus_plus(firsts, uniforms)


def means(metric: str, sums: Array, before: Centres) -> Centres:
    """See `Points.average`. If a mean is not finite, the centres stay, and the movement says so."""
    centres, weights = module_of(sums).asarray(before.values), sums[:, -1]
    values, movement = means_from_sums(metric, sums[:, :-1], weights, centres)
    return Centres(centres if np.isnan(movement.squared_shifts).any() else values, as_numpy(weights).copy(), movement)

"""The points of a k-means fit on the host. Callers silence floating-point warnings."""

import functools
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values
from cupymix._metrics import METRICS
from cupymix._search.labelling import HostLabeller
from cupymix._search.reference import compared_rows
from cupymix.cluster._greedy import greedy_rows
from cupymix.cluster._points import Array, Averages, Points, means_from_sums


def rounded_centres(given: Operand, dtype: Any, metric: str) -> Array:
    """Checked, on the host."""
    given = to_host(given)
    with np.errstate(all="ignore"):
        rounded = given._replace(array=given.array.astype(dtype))
    check_values(rounded, finite=True, nonzero_rows=METRICS[metric].on_unit_rows)
    return rounded.array


class HostPoints(Points):
    """`rows` are checked, in float64, and as the reference compares them."""

    xp: Any = np

    def __init__(self, rows: Array, weights: Array | None, metric: str, dtype: np.dtype[Any]) -> None:
        self.count, self.features = rows.shape
        self.weights, self._rows, self._metric, self._dtype = weights, rows, metric, dtype
        self._labeller = HostLabeller(rows, metric)

    @classmethod
    def of(cls, samples: Operand, weights: Any, metric: str, dtype: np.dtype[Any]) -> "HostPoints":
        METRICS[metric].check(samples)
        return cls(np.ascontiguousarray(compared_rows(samples.array, metric), np.float64), weights, metric, dtype)

    def take(self, rows: Array) -> Array:
        return self._rows[rows].astype(self._dtype)

    def centres_from(self, given: Operand) -> Array:
        return rounded_centres(given, self._dtype, self._metric)

    def values_of(self, centres: Array) -> Array:
        return centres

    def subset(self, rows: Array, weights: Array) -> "HostPoints":
        return HostPoints(self._rows[rows], weights, self._metric, self._dtype)

    def assign(self, centres: Array, last: Array | None = None) -> Array:
        if not np.isfinite(centres).all():  # which the movement reports
            return np.zeros(self.count, np.int64)
        return self._labeller.labels(centres)

    def costs(self, labels: Array, centres: Array) -> Array:
        return self._labeller.costs(labels, centres)

    def sums(self, labels: Array, clusters: int) -> tuple[Array, Array]:
        """Each cluster's weighted sum, and its weight."""
        weights, starts = self._columns
        members = csc_matrix((weights, labels.astype(starts.dtype), starts), shape=(clusters, self.count))
        return members @ self._rows, np.bincount(labels, weights, clusters)

    @functools.cached_property
    def _columns(self) -> tuple[Array, Array]:
        """The entries and column starts of a sparse matrix with an entry for each row, in types that SciPy keeps."""
        starts = np.arange(self.count + 1, dtype=np.int32 if self.count < 2**31 - 1 else np.int64)
        return np.ones(self.count) if self.weights is None else self.weights, starts

    def average(self, labels: Array, centres: Array, spare: Array | None = None) -> Averages:
        sums, totals = self.sums(labels, len(centres))
        means, movement = means_from_sums(self._metric, sums, totals, centres, self.problems)
        return Averages(means, totals, lambda: movement)

    def plus_plus(self, firsts: Array, uniforms: Array) -> Array:
        return greedy_rows(self._labeller.estimated_squares, self.weights, *firsts, *uniforms)

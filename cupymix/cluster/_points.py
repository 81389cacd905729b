"""What Lloyd's algorithm and the seedings need of the points, wherever those are."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from cupymix._arrays.library import module_of
from cupymix._arrays.operand import Operand
from cupymix._metrics import METRICS

Array = Any  # of the library `xp`


class Movement(NamedTuple):
    squared_shift: float  # summed over the centres; NaN if a mean is not finite
    empty_clusters: int


class Averages(NamedTuple):
    means: Array  # An empty cluster keeps its centre.
    weights: Array
    movement: Callable[[], Movement]  # which may wait for the GPU


class Points(Protocol):
    """Prepared points. For cosine they have unit length. Centres are in a form that only the points know."""

    xp: Any
    count: int
    features: int
    weights: Array | None

    def take(self, rows: Array) -> Array:
        """These points as centres."""

    def centres_from(self, given: Operand) -> Array:
        """Rounded to the result's dtype."""

    def subset(self, rows: Array, weights: Array) -> Self: ...

    def assign(self, centres: Array, spare: Array | None = None) -> Array:
        """Each point's nearest centre, exactly, as int64. It may be written to `spare`."""

    def costs(self, labels: Array, centres: Array) -> Array:
        """In float64: the squared distance to each point's centre, or for cosine the distance."""

    def inertia(self, labels: Array, centres: Array) -> Array:
        """The weighted sum of the costs, as a scalar that is still where the points are."""
        return weighted(self, self.costs(labels, centres)).sum()

    def average(self, labels: Array, centres: Array, spare: Array | None = None) -> Averages:
        """Sums are exact, or in float64 and in an order fixed by the labels. Means may be written to `spare`."""

    def plus_plus(self, first: int, uniforms: Any) -> Array:
        """The rows that greedy k-means++ picks. `uniforms`, on the host, has a row of trials for each centre."""


def weighted(points: Points, values: Array) -> Array:
    """A point of no weight counts for nothing, even if its value is infinite."""
    return values if points.weights is None else points.xp.where(points.weights > 0, values, 0) * points.weights


def means_from_sums(metric: str, sums: Array, weights: Array, centres: Array) -> tuple[Array, Movement]:
    """A cluster keeps its centre if it is empty or, for cosine, if its mean is zero."""
    xp = module_of(sums)
    with np.errstate(all="ignore"):
        means = (sums / weights[:, None]).astype(centres.dtype)
        stays = (weights == 0) | ~(means != 0).any(axis=1) if METRICS[metric].on_unit_rows else weights == 0
        means = xp.where(stays[:, None], centres, means)
        shift = float(xp.square(means.astype(np.float64) - centres).sum())
    is_finite = math.isfinite(shift) or xp.isfinite(means).all()
    return means, Movement(shift if is_finite else math.nan, int((weights == 0).sum()))

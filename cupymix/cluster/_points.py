"""What Lloyd's algorithm and the seedings need of the points, wherever those are."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand
from cupymix._metrics import METRICS

Array = Any  # of the library `xp`


class Movement(NamedTuple):
    """NumPy arrays, with a number for each problem."""

    squared_shifts: Any  # summed over the centres; NaN if a mean is not finite
    empty_clusters: Any


class Averages(NamedTuple):
    means: Array  # An empty cluster keeps its centre.
    weights: Array
    movement: Callable[[], Movement]  # which may wait for the GPU


class Points(Protocol):
    """Prepared points. For cosine they have unit length. Centres are in a form that only the points know.

    Several `problems` take equal runs of the points, and of the centres. Labels count through all the centres.
    """

    problems: int = 1
    xp: Any
    count: int
    features: int
    weights: Array | None

    def take(self, rows: Array) -> Array:
        """These points as centres."""

    def centres_from(self, given: Operand) -> Array:
        """Rounded to the result's dtype."""

    def subset(self, rows: Array, weights: Array) -> Self: ...

    def assign(self, centres: Array, last: Array | None = None) -> Array:
        """Each point's nearest centre, exactly, as int64. It may be written over the labels of Lloyd's `last` step."""

    def costs(self, labels: Array, centres: Array) -> Array:
        """In float64: the squared distance to each point's centre, or for cosine the distance."""

    def inertia(self, labels: Array, centres: Array) -> Array:
        """The weighted sum of the costs, as a scalar that is still where the points are."""
        return weighted(self, self.costs(labels, centres)).sum()

    def average(self, labels: Array, centres: Array, spare: Array | None = None) -> Averages:
        """Sums are exact, or in float64 and in an order fixed by the labels.

        Given a `spare`, the means may be written over the centres, whose values then go there.
        """

    def plus_plus(self, firsts: Any, uniforms: Any) -> Array:
        """The rows that greedy k-means++ picks, problem after problem.

        On the host, `firsts` has each problem's first row, and `uniforms` is by problem, centre and trial.
        """


def weighted(points: Points, values: Array) -> Array:
    """A point of no weight counts for nothing, even if its value is infinite."""
    return values if points.weights is None else points.xp.where(points.weights > 0, values, 0) * points.weights


def means_from_sums(
    metric: str, sums: Array, weights: Array, centres: Array, problems: int = 1
) -> tuple[Array, Movement]:
    """A cluster keeps its centre if it is empty or, for cosine, if its mean is zero."""
    xp = module_of(sums)
    with np.errstate(all="ignore"):
        means = (sums / weights[:, None]).astype(centres.dtype)
        stays = (weights == 0) | ~(means != 0).any(axis=1) if METRICS[metric].on_unit_rows else weights == 0
        means = xp.where(stays[:, None], centres, means)
        shifts = as_numpy(xp.square(means.astype(np.float64) - centres).reshape(problems, -1).sum(axis=1))
    if not (np.isfinite(shifts).all() or xp.isfinite(means).all()):
        shifts[:] = np.nan
    return means, Movement(shifts, as_numpy((weights == 0).reshape(problems, -1).sum(axis=1)))

"""Lloyd's algorithm, for points on the host or a GPU."""

import math
from collections.abc import Callable
from typing import NamedTuple

from cupymix.cluster._points import Array, Points

Labeller = Callable[[Array, Array], Array]  # from the rows and the centres, as plain matrices, to int64 labels


class SumOverflow(ValueError):
    pass


class Clustering(NamedTuple):
    centres: Array
    labels: Array  # for those centres
    steps: int
    met_empty_clusters: bool  # in the last step, as every step does if there are too few distinct points


def mean_variance(points: Points) -> float:
    """Of the features."""
    labels = points.xp.zeros(points.count, "int64")
    everything = points.average(labels, points.take(labels[:1]))
    return float(points.inertia(labels, everything.means)) / float(everything.weights[0]) / points.features


def _relocate(points: Points, labels: Array, centres: Array, cluster_weights: Array) -> bool:
    """Gives each empty cluster one of the points that are farthest from their centres, if any is not at its own."""
    xp, costs = points.xp, points.costs(labels, centres)
    if points.weights is not None:
        costs[points.weights == 0] = 0
    empty = xp.flatnonzero(cluster_weights == 0)
    farthest = xp.argsort(-costs, kind="stable")[: len(empty)]
    farthest = farthest[costs[farthest] > 0]
    labels[farthest] = empty[: len(farthest)]
    return len(farthest) > 0


def _assigning(points: Points, labeller: Labeller | None) -> Callable[..., Array]:
    if labeller is None:
        return points.assign
    rows = points.take(points.xp.arange(points.count))[:, : points.features]

    def assign(centres: Array, spare: Array | None = None) -> Array:
        if not points.xp.isfinite(centres).all():  # which the movement reports
            return points.xp.zeros(points.count, "int64")
        return labeller(rows, centres[:, : points.features])

    return assign


def lloyd(
    points: Points,
    centres: Array,
    most_steps: int,
    tolerance: float,
    after_step: Callable[[], object] = lambda: None,
    labeller: Labeller | None = None,
) -> Clustering:
    """Stops once the squared shifts sum to `tolerance` or less. Unchanged labels give the same means, and so 0.

    `centres` may be overwritten.
    """
    assign = _assigning(points, labeller)
    labels, steps, shift, empty_clusters = assign(centres), 0, math.inf, 0
    spare_centres, spare_labels = points.xp.empty_like(centres), points.xp.empty_like(labels)
    while steps < most_steps and (steps == 0 or shift > tolerance):
        averages = points.average(labels, centres, spare_centres)
        # Before asking about the movement, so that a GPU has work while the host waits.
        next_labels = assign(averages.means, spare_labels)
        shift, empty_clusters = averages.movement()
        if empty_clusters and not math.isnan(shift) and _relocate(points, labels, centres, averages.weights):
            averages = points.average(labels, centres, spare_centres)
            next_labels, (shift, _) = assign(averages.means, spare_labels), averages.movement()
        if math.isnan(shift):
            raise SumOverflow("a cluster's weighted sum is beyond float64's range; scale X down")
        spare_centres, spare_labels = centres, labels
        centres, labels, steps = averages.means, next_labels, steps + 1
        after_step()
    return Clustering(centres, labels, steps, empty_clusters > 0)

"""Lloyd's algorithm, for points on the host or a GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cupymix.cluster._points import Array, Averages, Movement, Points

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


def _relocate(points: Points, labels: Array, centres: Array, cluster_weights: Array, problems: Array) -> bool:
    """Gives each empty cluster one of the points that are farthest from their centres, if any is not at its own.

    It does so in the problems of those numbers.
    """
    xp, costs = points.xp, points.costs(labels, centres)
    if points.weights is not None:
        costs[points.weights == 0] = 0
    if points.problems == 1:
        empty = xp.flatnonzero(cluster_weights == 0)
        farthest = xp.argsort(-costs, kind="stable")[: len(empty)]
    else:
        problems = xp.asarray(problems)
        is_empty, own_costs = (each.reshape(points.problems, -1)[problems] for each in (cluster_weights == 0, costs))
        places, clusters = xp.nonzero(is_empty)
        rows = xp.argsort(-own_costs, axis=1, kind="stable")[places, is_empty.cumsum(axis=1)[places, clusters] - 1]
        empty, farthest = problems[places] * is_empty.shape[1] + clusters, problems[places] * own_costs.shape[1] + rows
    moves = xp.flatnonzero(costs[farthest] > 0)
    labels[farthest[moves]] = empty[moves]
    return len(moves) > 0


def _assigning(points: Points, labeller: Labeller | None) -> Callable[..., Array]:
    if labeller is None:
        return points.assign
    rows = points.take(points.xp.arange(points.count))[:, : points.features]

    def assign(centres: Array, last: Array | None = None) -> Array:
        if not points.xp.isfinite(centres).all():  # which the movement reports
            return points.xp.zeros(points.count, "int64")
        return labeller(rows, centres[:, : points.features])

    return assign


def lloyd(
    points: Points,
    centres: Array,
    most_steps: int,
    tolerance: Any,
    after_step: Callable[[], object] = lambda: None,
    labeller: Labeller | None = None,
) -> Clustering:
    """Stops once the squared shifts sum to `tolerance` or less. Unchanged labels give the same means, and so 0.

    Each problem may have its own tolerance, and keeps its centres while the others go on. `centres` may be overwritten.
    """
    xp, assign = points.xp, _assigning(points, labeller)
    labels, steps, is_moving, has_empty = assign(centres), 0, np.ones(points.problems, bool), np.zeros(1, bool)
    spare = xp.empty_like(centres)
    stays: Array = None  # where the points are: whether each problem has ended

    def step() -> tuple[Array, Averages, Array, Movement]:
        """Returns the centres that it began with, the averages, their labels and their movement."""
        averages = points.average(labels, centres, spare)
        earlier = spare if averages.means is centres else centres
        if stays is not None:
            by_problem = points.problems, -1
            xp.copyto(averages.means.reshape(by_problem), earlier.reshape(by_problem), where=stays)
        # Before asking about the movement, so that a GPU has work while the host waits.
        return earlier, averages, assign(averages.means, labels), averages.movement()

    while steps < most_steps and is_moving.any():
        earlier, averages, next_labels, (shifts, empty_clusters) = step()
        has_empty = is_moving & (empty_clusters > 0)
        if has_empty.any() and not np.isnan(shifts).any():
            # Empty clusters are too rare to keep a copy of the labels for.
            labels = assign(earlier) if next_labels is labels else labels
            if _relocate(points, labels, earlier, averages.weights, *has_empty.nonzero()):
                centres, spare = earlier, xp.empty_like(earlier)
                _, averages, next_labels, (shifts, _) = step()
        if np.isnan(shifts).any():
            raise SumOverflow("a cluster's weighted sum is beyond float64's range; scale X down")
        centres, labels, steps = averages.means, next_labels, steps + 1
        was_moving, is_moving = is_moving, is_moving & (shifts > tolerance)
        if is_moving.any() and (is_moving != was_moving).any():
            stays = xp.asarray(~is_moving[:, None])
        after_step()
    return Clustering(centres, labels, steps, bool(has_empty.any()))

"""First centres. Random numbers come from the host, and all work on the points is done where they are."""

import math
from collections.abc import Callable

import numpy as np
from sklearn.utils.random import sample_without_replacement

from cupymix.cluster._lloyd import lloyd
from cupymix.cluster._points import Array, Points, weighted

MOST_TRIALS = 16  # as in kernels/cluster/drawing.cuh

_ROUNDS, _REFINING_STEPS = 5, 10  # of k-means||
_LEAST_SAMPLED_POINTS, _SAMPLED_RATIO = 2**16, 4  # The second is of the points over the sample.
_MOST_PASSES = 16  # over the points, which take about as long as drawing the sample


def _draw(points: Points, chances: Array, count: int, random: np.random.RandomState) -> Array:
    """The distinct rows among so many draws with replacement; none if no row has a chance."""
    xp, greatest = points.xp, float(chances.max())
    if not greatest > 0:
        return xp.empty(0, np.int64)
    # In integers, so that the running sums are the same in any order.
    tickets = xp.cumsum((chances == greatest if math.isinf(greatest) else chances / greatest * 2**31).astype(np.int64))
    drawn = random.randint(int(tickets[-1]), size=count, dtype=np.int64)
    return xp.unique(xp.searchsorted(tickets, xp.asarray(drawn), side="right"))


def _first_row(points: Points, random: np.random.RandomState) -> int:
    return int(random.randint(points.count) if points.weights is None else _draw(points, points.weights, 1, random)[0])


def random_rows(points: Points, clusters: int, random: np.random.RandomState) -> Array:
    xp = points.xp
    if points.weights is None:
        return points.take(xp.asarray(sample_without_replacement(points.count, clusters, random_state=random)))
    # The first to finish a race of exponential times are a weighted sample without replacement.
    return points.take(xp.argsort(-points.weights / xp.asarray(random.exponential(size=points.count)))[:clusters])


def trial_count(clusters: int) -> int:
    """For each centre of greedy k-means++, as in scikit-learn."""
    return min(2 + int(math.log(clusters)), MOST_TRIALS)


def _greedy(points: Points, clusters: int, random: np.random.RandomState) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), which reads the points for each centre, or each few."""
    firsts, trials = np.array([_first_row(points, random)]), trial_count(clusters)
    return points.take(points.plus_plus(firsts, random.random_sample((1, clusters, trials))))


def parallel(points: Points, clusters: int, random: np.random.RandomState) -> Array:
    """k-means|| (Bahmani and others, 2012): a few large draws, then clustered by the weight that each attracts."""
    xp = points.xp
    rows, labels = xp.asarray([_first_row(points, random)]), xp.zeros(points.count, np.int64)
    costs = points.costs(labels, points.take(rows))
    for _ in range(_ROUNDS):
        drawn = _draw(points, weighted(points, costs), 2 * clusters, random)
        if not len(drawn):
            break
        centres = points.take(drawn)
        nearest = points.assign(centres)
        new_costs = points.costs(nearest, centres)
        labels = xp.where(new_costs < costs, nearest + len(rows), labels)
        rows, costs = xp.concatenate([rows, drawn]), xp.minimum(costs, new_costs)
    if points.weights is None:
        attracted = xp.bincount(labels, minlength=len(rows)).astype(np.float64)
    else:
        attracted = points.average(labels, points.take(rows)).weights  # which, unlike `bincount`, has a fixed order
    sample = points.subset(rows, attracted)
    return lloyd(sample, _greedy(sample, clusters, random), _REFINING_STEPS, 0).centres


def plus_plus(points: Points, clusters: int, random: np.random.RandomState) -> Array:
    """Greedy k-means++: on all the points, or on the weighted sample of k-means|| where that saves many passes."""
    is_large = points.count >= max(_LEAST_SAMPLED_POINTS, _SAMPLED_RATIO * 2 * _ROUNDS * clusters)
    return (parallel if is_large and clusters > _MOST_PASSES else _greedy)(points, clusters, random)


Seeding = Callable[[Points, int, np.random.RandomState], Array]
SEEDINGS: dict[str, Seeding] = {"k-means++": plus_plus, "k-means||": parallel, "random": random_rows}

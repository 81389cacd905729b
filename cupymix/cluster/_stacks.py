"""k-means on a stack of matrices. All the problems take each step together, in the same launches."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.points import narrowest_float, take_points
from cupymix._estimators import checked_count
from cupymix._pairs.resident import CheckedWork
from cupymix._search.inputs import LocatedErrors, check_k
from cupymix.cluster import _scaling
from cupymix.cluster._cpu import HostPoints, rounded_centres
from cupymix.cluster._cuda import DevicePoints
from cupymix.cluster._fit import USUAL_STEPS
from cupymix.cluster._kmeans import KMeans
from cupymix.cluster._placement import handed_back, placed
from cupymix.cluster._points import Array
from cupymix.cluster._seeding import trial_count
from cupymix.distances import cdist
from cupymix.neighbors import nearest

_INITS = "k-means++", "random"


class _Problems:
    """A stack of shape (b, n, r). To sum their clusters, the problems are one, with all their rows and centres."""

    def __init__(self, stack: Array, clusters: int) -> None:
        self._xp = xp = module_of(stack)
        self._stack, self._clusters, self.dtype = stack, clusters, np.dtype(narrowest_float(stack.dtype))
        self._numbers, rows = xp.arange(len(stack))[:, None], take("X", stack.reshape(-1, stack.shape[2]))
        self._points: HostPoints | DevicePoints
        self._work = work = None if xp is np else CheckedWork(stack.device.id, xp.cuda.get_current_stream())
        if work is None:
            self._points = HostPoints.of(rows, None, "euclidean", self.dtype)
        else:
            self._points = DevicePoints.of(work, rows, None, "euclidean", self.dtype, clusters=1)
            work.check()

    def _as_one(self, labels: Array, centres: Array) -> tuple[Array, Array]:
        flat = take("the centres", centres.reshape(-1, centres.shape[2]))
        return (labels + centres.shape[1] * self._numbers).ravel(), self._points.centres_from(flat)

    def costs(self, labels: Array, centres: Array) -> Array:
        return self._points.costs(*self._as_one(labels, centres)).reshape(labels.shape)

    def _means(self, labels: Array, centres: Array) -> tuple[Array, Array]:
        """Returns the means, and which clusters are empty."""
        averages = self._points.average(*self._as_one(labels, centres))
        means = self._points.values_of(averages.means).reshape(centres.shape)
        return means, averages.weights.reshape(centres.shape[:2]) == 0

    def finish(self) -> None:
        if self._work:
            self._work.finish()

    def need_no_scaling(self, variances: Array) -> bool:
        """Whether no problem's squares leave the range. A variance of 0 may be one that has."""
        is_constant = (variances == 0) & (self._stack == self._stack[:, :1]).all(axis=(1, 2))
        return all(_scaling.is_safe(variance, self.dtype) for variance in as_numpy(variances[~is_constant]))

    def variances(self) -> Array:
        """Of each problem: the mean over its features."""
        labels = self._xp.zeros(self._stack.shape[:2], np.int64)
        means = self._means(labels, self._stack[:, :1].astype(self.dtype))[0]
        return self.costs(labels, means).sum(axis=1) / self._stack.shape[1] / self._stack.shape[2]

    def seeded(self, init: str, random: np.random.RandomState) -> Array:
        xp, (problems, count, _), numbers = self._xp, self._stack.shape, self._numbers
        if init == "random":
            generator = np.random.default_rng(random.randint(2**31))
            rows = np.array([generator.choice(count, self._clusters, replace=False) for _ in range(problems)])
            return self._stack[numbers, xp.asarray(rows)].astype(self.dtype)
        trials, squares, chosen = xp.asarray(random.randint(count, size=(problems, 1))), np.inf, []
        for draws in xp.asarray(random.random_sample((self._clusters, problems, trial_count(self._clusters), 1))):
            tried = xp.minimum(cdist(self._stack[numbers, trials], self._stack, "sqeuclidean", rtol=1e-3), squares)
            winners = tried.sum(axis=2, dtype=np.float64).argmin(axis=1)[:, None]
            chosen.append(trials[numbers, winners])
            running = (squares := tried[numbers, winners]).cumsum(axis=2, dtype=np.float64)
            trials = xp.minimum((running <= draws * running[..., -1:]).sum(axis=2), count - 1)
        return self._stack[numbers, xp.concatenate(chosen, axis=1)].astype(self.dtype)

    def _relocate(self, labels: Array, centres: Array, is_empty: Array) -> None:
        """Gives each empty cluster one of its problem's farthest points, as Lloyd's loop for one problem does."""
        xp, costs = self._xp, self.costs(labels, centres)
        problems, clusters = xp.nonzero(is_empty)
        rows = xp.argsort(-costs, axis=1, kind="stable")[problems, is_empty.cumsum(axis=1)[problems, clusters] - 1]
        moves = costs[problems, rows] > 0
        labels[problems[moves], rows[moves]] = clusters[moves]

    def lloyd(self, centres: Array, most_steps: int, tolerances: Array) -> tuple[Array, Array]:
        """Returns centres and labels. A problem that has converged keeps its centres while the others go on."""
        xp, is_moving = self._xp, self._xp.ones(len(centres), bool)
        labels = nearest(self._stack, centres, check_finite=False)[1]
        for _ in range(most_steps):
            means, is_empty = self._means(labels, centres)
            if (is_empty := is_empty & is_moving[:, None]).any():
                self._relocate(labels, centres, is_empty)
                means = self._means(labels, centres)[0]
            shifts = xp.square(means.astype(np.float64) - centres).sum(axis=(1, 2))
            centres, is_moving = xp.where(is_moving[:, None, None], means, centres), is_moving & (shifts > tolerances)
            labels = nearest(self._stack, centres, check_finite=False)[1]
            if not is_moving.any():
                break
        return centres, labels


def _given_centres(init: Any, samples: Operand, clusters: int) -> Array:
    """Checks the centres, and returns them on the host with a matrix for each problem."""
    given, (*leading, _, features) = take_points("init", init, stacks=True), samples.array.shape
    if given.array.shape not in ((*leading, clusters, features), (clusters, features)):
        raise ValueError(f"init has shape {given.array.shape}, but the centres need {(*leading, clusters, features)}")
    centres = rounded_centres(given, narrowest_float(samples.array.dtype), "euclidean")
    return np.broadcast_to(centres, (*leading, clusters, features)).reshape(-1, clusters, features)


def _one_by_one(stack: Array, starts: Any, clusters: int, **options: Any) -> list[Array]:
    fits = [
        KMeans(clusters, init=starts if isinstance(starts, str) else starts[number], n_init=1, **options).fit(matrix)
        for number, matrix in enumerate(stack)
    ]
    xp = module_of(stack)
    inertia = xp.asarray([fit.inertia_ for fit in fits])
    return [xp.stack([fit.cluster_centers_ for fit in fits]), xp.stack([fit.labels_ for fit in fits]), inertia]


def kmeans(
    X: Any,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Any = None,
) -> tuple[Any, Any, Any]:
    """Euclidean k-means on each matrix of a stack, with exact labels: for product quantisation, or many small problems.

    From the same first centres, each problem gets what `KMeans` gives it.

    Args:
        X: Points of shape (..., n, r).
        n_clusters: For each problem, from 1 to n.
        init: "k-means++", "random", or centres of shape (..., n_clusters, r), or one matrix of them for all.
        max_iter, tol, random_state: As in `KMeans`. There is one run.

    Returns:
        Centres of shape (..., n_clusters, r), int32 labels of shape (..., n), and float64 inertias of shape (...).
    """
    samples, random = take_points("X", X, stacks=True), check_random_state(random_state)
    (*leading, count, features), steps = samples.array.shape, checked_count(max_iter, "max_iter")
    clusters, problems = check_k(n_clusters, "n_clusters", count), math.prod(leading)
    if not 0 <= (tol := checked_number(tol, "tol")) < math.inf:
        raise ValueError(f"tol must be finite and zero or more, not {tol}")
    if isinstance(init, str) and init not in _INITS:
        raise ValueError(f"init must be one of {', '.join(_INITS)}, or an array of centres, not {init!r}")
    if not problems:
        raise ValueError(f"X has shape {samples.array.shape}, and so no matrix to cluster")
    starts = init if isinstance(init, str) else _given_centres(init, samples, clusters)
    with placed(samples, "euclidean", USUAL_STEPS * clusters) as given, np.errstate(all="ignore"):
        xp, stack = module_of(given), given.reshape(problems, count, features)
        with LocatedErrors([samples], "euclidean"):
            variances = (together := _Problems(stack, clusters)).variances()
        if together.need_no_scaling(variances):
            first = together.seeded(starts, random) if isinstance(starts, str) else xp.asarray(starts)
            centres, labels = together.lloyd(first, steps, tol * variances)
            found = [centres, labels.astype(np.int32), together.costs(labels, centres).sum(axis=1)]
            together.finish()
        else:  # `KMeans` scales them.
            found = _one_by_one(stack, starts, clusters, max_iter=steps, tol=tol, random_state=random)
        centres, labels, inertia = handed_back(samples, *(each.reshape((*leading, *each.shape[1:])) for each in found))
    return centres, labels, inertia

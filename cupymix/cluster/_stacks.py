"""k-means on a stack of matrices. All the problems take each step together, in the same launches."""

import itertools
import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import narrowest_float, take_points
from cupymix._estimators import checked_count
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork
from cupymix._search.inputs import LocatedErrors, check_k
from cupymix.cluster import _scaling
from cupymix.cluster._cpu import HostPoints
from cupymix.cluster._cuda import DevicePoints
from cupymix.cluster._fit import USUAL_STEPS
from cupymix.cluster._kmeans import KMeans
from cupymix.cluster._lloyd import SumOverflow, lloyd
from cupymix.cluster._placement import handed_back, placed
from cupymix.cluster._points import Array
from cupymix.cluster._seeding import trial_count
from cupymix.distances import cdist
from cupymix.neighbors import nearest

_INITS = "k-means++", "random"


class _HostProblems(HostPoints):
    """A checked stack on the host."""

    def __init__(self, stack: Array, dtype: np.dtype[Any]) -> None:
        super().__init__(np.ascontiguousarray(stack, np.float64).reshape(-1, stack.shape[2]), None, "euclidean", dtype)
        self.problems, self._stack, self._numbers = len(stack), stack, np.arange(len(stack))[:, None]

    def assign(self, centres: Array, last: Array | None = None) -> Array:
        centres = centres.reshape(self.problems, -1, self.features)
        return (nearest(self._stack, centres, check_finite=False)[1] + centres.shape[1] * self._numbers).ravel()

    def plus_plus(self, firsts: Array, uniforms: Array) -> Array:
        numbers, count, trials, squares, chosen = self._numbers, self._stack.shape[1], firsts[:, None], np.inf, []
        for draws in uniforms.swapaxes(0, 1)[..., None]:
            tried = np.minimum(cdist(self._stack[numbers, trials], self._stack, "sqeuclidean", rtol=1e-3), squares)
            winners = tried.sum(axis=2, dtype=np.float64).argmin(axis=1)[:, None]
            chosen.append(trials[numbers, winners])
            running = (squares := tried[numbers, winners]).cumsum(axis=2, dtype=np.float64)
            trials = np.minimum((running <= draws * running[..., -1:]).sum(axis=2), count - 1)
        return (np.concatenate(chosen, axis=1) + count * numbers).ravel()


class _Problems:
    """A stack of shape (b, n, r), whose rows and centres each make one matrix."""

    def __init__(self, stack: Array, clusters: int) -> None:
        self._xp = xp = module_of(stack)
        self._stack, self._clusters, self._dtype = stack, clusters, np.dtype(narrowest_float(stack.dtype))
        rows, problems = take("X", stack.reshape(-1, stack.shape[2])), len(stack)
        self._points: HostPoints | DevicePoints
        self._work = work = None if xp is np else CheckedWork(stack.device.id, xp.cuda.get_current_stream())
        if work is None:
            METRICS["euclidean"].check(rows)
            self._points = _HostProblems(stack, self._dtype)
        else:
            self._points = DevicePoints.of(work, rows, None, "euclidean", self._dtype, problems * clusters, problems)

    def _inertias(self, labels: Array, centres: Array) -> Array:
        """Returns each problem's sum of squared distances from its rows to their centres."""
        return self._points.costs(labels, centres).reshape(len(self._stack), -1).sum(axis=1)

    def _variances(self) -> Array:
        """Of each problem, on the host: the mean over its features."""
        xp, (problems, count, features) = self._xp, self._stack.shape
        labels = xp.arange(problems * count) // count
        means = self._points.average(labels, self._points.take(slice(None, None, count))).means
        return as_numpy(self._inertias(labels, means)) / count / features

    def _need_no_scaling(self, variances: Array) -> bool:
        """Whether no problem's squares leave the range. A variance of 0 may be one that has."""
        if len(flat := np.flatnonzero(variances == 0)):
            stack = self._stack[self._xp.asarray(flat)]
            variances = np.delete(variances, flat[as_numpy((stack == stack[:, :1]).all(axis=(1, 2)))])
        return all(_scaling.is_safe(variance, self._dtype) for variance in variances)

    def _first_centres(self, init: str | Operand, random: np.random.RandomState) -> Array:
        points, (problems, count, features) = self._points, self._stack.shape
        if isinstance(init, Operand):
            given = init.array
            shape = problems, self._clusters, features
            stacked = module_of(given).broadcast_to(given.reshape(-1, *shape[1:]), shape)
            return points.centres_from(take("init", stacked.reshape(-1, features)))
        if init == "random":
            generator = np.random.default_rng(random.randint(2**31))
            rows = np.array([generator.choice(count, self._clusters, replace=False) for _ in range(problems)])
            return points.take(self._xp.asarray(rows + count * np.arange(problems)[:, None]).ravel())
        firsts, trials = random.randint(count, size=problems), trial_count(self._clusters)
        return points.take(points.plus_plus(firsts, random.random_sample((problems, self._clusters, trials))))

    def fit(
        self, init: str | Operand, random: np.random.RandomState, most_steps: int, tol: float
    ) -> list[Array] | None:
        """Returns the centres, the labels within each problem, and the inertias; or None if a problem needs scaling."""
        if tol:
            if not self._need_no_scaling(variances := self._variances()):
                return None
            return self._run(self._first_centres(init, random), most_steps, tol * variances)
        # With no tolerance the variances are seldom needed, since the inertias show the scale too.
        try:
            found = self._run(self._first_centres(init, random), most_steps, 0)
        except SumOverflow:
            return None
        mean_squares = as_numpy(found[2]) / self._stack.shape[1]
        is_safe = all(_scaling.is_safe(each, self._dtype) for each in (mean_squares.min(), mean_squares.max()))
        return found if is_safe or self._need_no_scaling(self._variances()) else None

    def _run(self, centres: Array, most_steps: int, tolerances: Array) -> list[Array]:
        centres, labels, *_ = lloyd(self._points, centres, most_steps, tolerances)
        inertias, (problems, count, features) = self._inertias(labels, centres), self._stack.shape
        if self._work:
            self._work.finish()
        own_labels = (labels.astype(np.int32) % self._clusters).reshape(problems, count)
        return [self._points.values_of(centres).reshape(problems, -1, features), own_labels, inertias]


def _given_centres(init: Any, samples: Operand, clusters: int) -> Operand:
    given, (*leading, _, features) = take_points("init", init, stacks=True), samples.array.shape
    if given.array.shape not in ((*leading, clusters, features), (clusters, features)):
        raise ValueError(f"init has shape {given.array.shape}, but the centres need {(*leading, clusters, features)}")
    # Only arrays of one kind on one GPU are sure to be ready on the stream that the fit takes.
    return given if (given.kind, given.device) == (samples.kind, samples.device) else to_host(given)


def _one_by_one(stack: Array, init: str | Operand, clusters: int, **options: Any) -> list[Array]:
    starts = [init] if isinstance(init, str) else as_numpy(init.array).reshape(-1, clusters, stack.shape[2])
    fits = [
        KMeans(clusters, init=start, n_init=1, **options).fit(matrix)
        for matrix, start in zip(stack, itertools.cycle(starts))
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
        stack = given.reshape(problems, count, features)
        inputs = [samples] if isinstance(starts, str) else [samples, starts]
        with LocatedErrors(inputs, "euclidean"):
            found = _Problems(stack, clusters).fit(starts, random, steps, tol)
            if found is None:  # `KMeans` scales them.
                found = _one_by_one(stack, starts, clusters, max_iter=steps, tol=tol, random_state=random)
        centres, labels, inertia = handed_back(samples, *(each.reshape((*leading, *each.shape[1:])) for each in found))
    return centres, labels, inertia

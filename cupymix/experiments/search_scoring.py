"""Wrong neighbours and labels, against the exact search on the host. Another choice among ties is not wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.operand import take
from cupymix._arrays.placement import to_host, use_device
from cupymix._search.reference import compared_rows, references
from cupymix.experiments.data import Points
from cupymix.experiments.method import Bound
from cupymix.neighbors import knn, nearest

Array = NDArray[Any]

_CHECKED_QUERIES, _CHECKED_LABELS = 256, 8192
_MANY_POINTS, _FEW_QUERIES = 2**25, 16  # so that the host's exact search takes seconds


def on_host(result: Any) -> Array:
    return np.asarray(to_host(take("the result", result)).array)


def _sample(count: int, most: int, seed: int) -> Array:
    return np.sort(np.random.default_rng(seed).choice(count, min(count, most), replace=False))


def exact_indices(x: Array, y: Array, k: int, metric: str) -> Array:
    with use_device("cpu"):
        return np.asarray(knn(x, y, k=k, metric=metric)[1])


def share_wrong(x: Array, y: Array, found: Array, exact: Array, metric: str) -> float:
    """Of the rows of x whose neighbours, taken as a set, are not as near as the exact ones."""
    valid: Any = ((found >= 0) & (found < len(y))).all(axis=1) & np.diff(np.sort(found), axis=1).all(axis=1)
    queries = np.arange(len(x)).repeat(exact.shape[1])

    def sorted_squares(indices: Array) -> Array:
        rows = compared_rows(x, metric), compared_rows(y[indices.ravel()], metric)
        squares, bands = references(*rows, queries, np.arange(indices.size), metric)
        return np.sort((bands + 1j * squares).reshape(indices.shape))  # by band, and then by square

    with np.errstate(all="ignore"):
        as_near = (sorted_squares(np.where(valid[:, None], found, 0)) == sorted_squares(exact)).all(axis=1)
    return float(np.mean(~(valid & as_near)))


def share_mislabelled(x: Array, centres: Array, labels: Array) -> float:
    """The share of the rows of x whose label is not that of a nearest centre."""
    return share_wrong(x, centres, labels[:, None], exact_indices(x, centres, 1, "euclidean"), "euclidean")


class NeighborReference:
    def __init__(self, points: Points, seed: int) -> None:
        self._y = points.x if points.y is None else points.y
        self.rows = _sample(len(points.x), _CHECKED_QUERIES if len(self._y) <= _MANY_POINTS else _FEW_QUERIES, seed)
        self._x = points.x[self.rows]
        self._exact: dict[str, Array] = {}

    def figures(self, bound: Bound) -> dict[str, float | None]:
        found, metric = on_host((bound.checked or bound.call)()[1][self.rows]), bound.metric
        if metric not in self._exact:
            self._exact[metric] = exact_indices(self._x, self._y, found.shape[1], metric)
        return {"wrong": share_wrong(self._x, self._y, found, self._exact[metric], metric)}


class ClusterReference:
    """A method's labels are judged by its own centres. Its inertia is that of those centres, with exact labels."""

    def __init__(self, points: Points, seed: int) -> None:
        self.rows, self._x = _sample(len(points.x), _CHECKED_LABELS, seed), points.x

    def figures(self, bound: Bound) -> dict[str, float | None]:
        centres, labels = map(on_host, (bound.checked or bound.call)())
        wrong = share_mislabelled(self._x[self.rows], centres, labels[self.rows])
        return {"wrong": wrong, "inertia": float(np.square(nearest(self._x, centres)[0], dtype=np.float64).sum())}

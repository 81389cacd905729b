"""Silhouettes, from certified distances that are summed by cluster a tile at a time."""

from typing import Any

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Kind, Operand, kind_of, take
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import narrowest_float, take_points
from cupymix._cuda import capacity
from cupymix._estimators import refuse_missing
from cupymix._metrics import METRICS, checked_metric
from cupymix._search.inputs import LocatedErrors
from cupymix.cluster._placement import handed_back, placed
from cupymix.cluster._points import Array
from cupymix.distances import SegmentSums

_RTOL = 4e-6  # A silhouette is a ratio of two means, so its error is twice theirs. Their sums add 7e-7.
_TILE_COLUMNS, _GPU_TILE_ENTRIES, _HOST_TILE_ENTRIES = 2**15, 2**29, 2**24


def _cluster_numbers(labels: Any, count: int) -> Array:
    """Checks the labels, and numbers them from 0 on the host."""
    labels = np.asarray(labels) if kind_of(labels) is Kind.NUMPY else to_host(take("labels", labels)).array
    if labels.shape != (count,):
        raise ValueError(f"labels has shape {labels.shape}, but X has {count} rows; give each row one label")
    if labels.dtype.kind == "O" or (labels != labels).any():
        refuse_missing(labels, "labels")
    if not 2 <= len(names := np.unique(labels)) < count:
        raise ValueError(f"a silhouette needs at least 2 clusters, and fewer than the {count} rows, not {len(names)}")
    return names.searchsorted(labels).astype(np.min_scalar_type(len(names)))  # NumPy sorts short integers faster.


class _SortedClusters:
    """Points in the order of their clusters, so that each cluster is a segment of a tile's columns."""

    def __init__(self, points: Array, numbers: Array, metric: str) -> None:
        self._xp = xp = module_of(points)
        order, sizes = numbers.argsort(kind="stable"), np.bincount(numbers)
        self._order, self._numbers, self._sizes = map(xp.asarray, (order, numbers[order].astype(np.int64), sizes))
        self._points, self._tiles = points[self._order], []
        # Squares may leave float32's range where the rows do not.
        dtype = "float64" if metric == "sqeuclidean" else narrowest_float(points.dtype)
        starts = sizes.cumsum() - sizes
        for left in range(0, len(points), _TILE_COLUMNS):
            columns = slice(left, left + _TILE_COLUMNS)
            first, last = numbers[order[columns][[0, -1]]].tolist()
            segments = SegmentSums(
                self._points[columns], np.maximum(starts[first : last + 1] - left, 0), metric, _RTOL, dtype
            )
            self._tiles.append((slice(first, last + 1), segments))

    def _of_rows(self, rows: slice) -> Array:
        xp, own = self._xp, self._numbers[rows]
        sums, places = xp.zeros((len(own), len(self._sizes))), xp.arange(len(own))
        for clusters, segments in self._tiles:
            # The first rows meet every point, so later ones need not wait for a check.
            sums[:, clusters] += segments.of(self._points[rows], checks=rows.start == 0)
        inner = sums[places, own] / xp.maximum(self._sizes[own] - 1, 1)
        sums /= self._sizes
        sums[places, own] = np.inf
        greater = xp.maximum(inner, outer := sums.min(axis=1))
        # As in scikit-learn, a point alone in its cluster has 0, and so has one at distance 0 from both clusters.
        return xp.where((self._sizes[own] > 1) & (greater > 0), (outer - inner) / greater, 0)

    def silhouettes(self) -> Array:
        xp, count = self._xp, len(self._points)
        entries = _HOST_TILE_ENTRIES
        if xp is not np:
            entries = min(_GPU_TILE_ENTRIES, int(capacity.planned_bytes(self._points.device.id)) // 64)
        step, values = max(1, entries // max(min(count, _TILE_COLUMNS), 4 * len(self._sizes))), xp.empty(count)
        for top in range(0, count, step):
            values[self._order[top : top + step]] = self._of_rows(slice(top, top + step))
        return values


def _silhouettes(samples: Operand, points: Array, labels: Any, metric: str) -> Array:
    METRICS[metric].compared_features(points.shape[1])
    numbers = _cluster_numbers(labels, len(points))
    with np.errstate(all="ignore"), LocatedErrors([samples], metric):
        values = _SortedClusters(points, numbers, metric).silhouettes()
    if not module_of(values).isfinite(values).all():
        raise ValueError("the distances are beyond the range of X's dtype; scale X down")
    return values


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Any:
    """Each row's silhouette, within 1e-5, with no n x n matrix.

    With a the row's mean distance to the others of its cluster, and b that to the nearest other cluster, it is
    (b - a) / max(a, b). A row alone in its cluster has 0.

    Args:
        X: Points of shape (n, r).
        labels: A number or a name for each row. There must be from 2 to n - 1 different ones, and -1 is one too.
        metric: As in `cdist`.

    Returns:
        Values from -1 to 1, of shape (n,), in `cdist`'s default dtype and X's kind of array.
    """
    samples, metric = take_points("X", X, stacks=False), checked_metric(metric)
    with placed(samples, metric, partners=len(samples.array)) as points:
        values = _silhouettes(samples, points, labels, metric)
        return handed_back(samples, values.astype(narrowest_float(samples.array.dtype)))[0]


def silhouette_score(X: Any, labels: Any, *, metric: str = "euclidean") -> float:
    """The mean of `silhouette_samples`, within 1e-5. Near 1, clusters are well apart; near 0, they overlap."""
    samples, metric = take_points("X", X, stacks=False), checked_metric(metric)
    with placed(samples, metric, partners=len(samples.array)) as points:
        return float(as_numpy(_silhouettes(samples, points, labels, metric)).mean())

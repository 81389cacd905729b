"""`nearest`, `knn` and `radius_neighbors`."""

import numbers
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import as_float
from cupymix._arrays.placement import device_of, to_host
from cupymix._arrays.points import check_values, fits_float32, take_matrices
from cupymix._pairs.tolerance import check_metric
from cupymix.neighbors._twin import Search

_INDEX = np.dtype(np.int64)


class _Inputs:
    def __init__(self, X: Any, Y: Any, metric: str) -> None:
        check_metric(metric)
        self._operands, self._metric = take_matrices(X, Y), metric
        device_of(self._operands)
        self.n, self.m = len(self._operands[0].array), len(self._operands[-1].array)
        if not self.m:
            raise ValueError(f"{self._operands[-1].name} has no rows, so there is nothing to search")
        narrow = all(fits_float32(operand.array.dtype) for operand in self._operands)
        self.dtype: np.dtype[Any] = np.dtype(np.float32 if narrow else np.float64)

    def search(self) -> Search | None:
        """None if there are no queries."""
        on_host = [to_host(operand) for operand in self._operands]
        for operand in on_host:
            check_values(operand, finite=True, nonzero_rows=self._metric == "cosine")
        x, y = on_host[0].array, on_host[1].array if len(on_host) > 1 else None
        return Search(x, y, self._metric) if self.n else None

    def hand_back(self, *arrays: Any) -> tuple[Any, ...]:
        return tuple(results.hand_back_from_host(array, self._operands) for array in arrays)


def _nearest_k(inputs: _Inputs, k: int, *, self_first: bool) -> tuple[Any, Any]:
    distances, indices = (results.empty_on_host((inputs.n, k), dtype) for dtype in (inputs.dtype, _INDEX))
    if self_first:
        distances[:, 0], indices[:, 0] = 0, np.arange(inputs.n)
    with np.errstate(all="ignore"):
        if (search := inputs.search()) and k > self_first:
            search.fill_nearest(distances[:, int(self_first) :], indices[:, int(self_first) :])
    return distances, indices


def knn(X: Any, Y: Any = None, *, k: int, metric: str = "euclidean", include_self: bool = False) -> tuple[Any, ...]:
    """The k rows of Y nearest to each row of X, exactly, with ties going to the lowest index.

    Args:
        X: Queries of shape (n, r).
        Y: The points searched, of shape (m, r). None means X, with each row left out of its own list.
        k: From 1 up to the number of points that a query can have.
        metric: "euclidean", "sqeuclidean" or "cosine".
        include_self: With Y=None, make each row the first of its own k neighbours.

    Returns:
        Distances and int64 indices, each of shape (n, k), nearest first.
    """
    if isinstance(k, bool) or not isinstance(k, numbers.Integral):
        raise TypeError(f"k must be an integer, not {k!r}")
    if include_self and Y is not None:
        raise ValueError("include_self needs Y=None, since a separate Y has no row that is the query itself")
    inputs = _Inputs(X, Y, metric)
    skips_self = Y is None and not include_self
    if not 1 <= k <= inputs.m - skips_self:
        others = "other " * skips_self
        raise ValueError(f"k={k} must be from 1 to the number of {others}points, which is {inputs.m - skips_self}")
    return inputs.hand_back(*_nearest_k(inputs, int(k), self_first=bool(include_self)))


def nearest(X: Any, Y: Any, *, metric: str = "euclidean") -> tuple[Any, ...]:
    """The row of Y nearest to each row of X, exactly: distances and int64 indices, each of shape (n,)."""
    if Y is None:
        raise TypeError("nearest needs Y; for each row's nearest other row, use knn(X, k=1)")
    inputs = _Inputs(X, Y, metric)
    return inputs.hand_back(*(values.ravel() for values in _nearest_k(inputs, 1, self_first=False)))


def radius_neighbors(X: Any, Y: Any = None, *, radius: float, metric: str = "euclidean") -> tuple[Any, ...]:
    """The rows of Y at most `radius` from each row of X, exactly. X, Y and `metric` are as in `knn`.

    Returns:
        Distances, indices and offsets, as in a CSR matrix: query i has the entries from offsets[i]
        up to offsets[i + 1], nearest first.
    """
    if isinstance(radius, bool) or not isinstance(radius, numbers.Real):
        raise TypeError(f"radius must be a number, not {radius!r}")
    if not as_float(radius) >= 0:
        raise ValueError(f"radius must be zero or more, not {radius}")
    inputs = _Inputs(X, Y, metric)
    with np.errstate(all="ignore"):
        if search := inputs.search():
            return inputs.hand_back(*search.within(as_float(radius), inputs.dtype))
    return inputs.hand_back(np.empty(0, inputs.dtype), np.empty(0, _INDEX), np.zeros(1, _INDEX))

"""Checked queries against an index, on the host or a GPU, for the functions and the estimators alike."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import checked_integer, checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice
from cupymix._arrays.points import narrowest_real
from cupymix._pairs.resident import CheckedWork, Refused
from cupymix.neighbors import _cuda, _twin
from cupymix.neighbors._index import (
    Index,
    check_rows,
    compared_real,
    compared_rows,
    device_array,
    explain_refusal,
)
from cupymix.neighbors._plan import MOST_LISTED, Problem

_INDEX = np.dtype(np.int64)


def check_k(k: Any, name: str, points: int | None = None, *, skips_self: bool = False) -> int:
    if (k := checked_integer(k, name)) < 1 or (points is not None and k > points - skips_self):
        limit = "" if points is None else f", which is {points - skips_self}"
        raise ValueError(f"{name}={k} must be from 1 to the number of {'other ' * skips_self}points{limit}")
    return int(k)


def check_include_self(include_self: bool, Y: Any) -> None:
    if include_self and Y is not None:
        raise ValueError("include_self needs Y=None, since a separate Y has no row that is the query itself")


def check_nearest_has_points(Y: Any) -> None:
    if Y is None:
        raise TypeError("nearest needs Y; for each row's nearest other row, use knn(X, k=1)")


def check_radius(radius: Any) -> float:
    if not (value := checked_number(radius, "radius")) >= 0:
        raise ValueError(f"radius must be zero or more, not {radius}")
    return value


class Query:
    """No queries means the points themselves, each left out of its own list.

    Results are of the kind of `like`, and where it is; NumPy if it is None.
    """

    def __init__(self, index: Index, queries: Operand | None, like: Operand | None) -> None:
        index.prepare_if_restored()
        self._index, self._queries, self._like = index, queries, like
        self._inputs = [index.points] if queries is None else [queries, index.points]
        self._count = len(self._inputs[0].array)
        self._dtypes = [operand.array.dtype for operand in self._inputs]
        self._dtype = np.dtype(narrowest_real(*self._dtypes))
        self._device = index.device_for(queries)

    def nearest(self, k: int, *, self_first: bool = False, flat: bool = False) -> tuple[Any, ...]:
        """With `self_first` each point is the first of its own k. With `flat`, k is 1 and has no axis."""
        shape, self._device = (self._count,) if flat else (self._count, k), self._index.device_for(self._queries, k)
        if self._device is None:
            found = [results.empty_on_host(shape, dtype) for dtype in (self._dtype, _INDEX)]
            with np.errstate(all="ignore"):
                self._fill(self._on_host(), found, k, np.arange if self_first else None)
            return self._handed_back(found)
        import cupy

        with OnDevice(self._device, self._inputs) as stream:
            owners, views = zip(*(self._empty(shape, dtype) for dtype in (self._dtype, _INDEX)), strict=True)
            with self._on_gpu(stream, k - self_first) as search:
                self._fill(search, list(views), k, cupy.arange if self_first else None)
            return self._from_gpu(owners)

    def _fill(self, search: _twin.Search | _cuda.Search | None, found: list[Any], k: int, arange: Any) -> None:
        distances, indices = (array.reshape(self._count, k) for array in found)
        if arange:
            distances[:, 0], indices[:, 0] = 0, arange(self._count)
            distances, indices = distances[:, 1:], indices[:, 1:]
        if search and indices.size:
            search.fill_nearest(distances, indices)

    def labels(self) -> Any:
        """The index of each query's nearest point, in int32."""
        if self._device is None:
            with np.errstate(all="ignore"):
                return self._handed_back([self._on_host().closest().astype(np.int32)])[0]
        import cupy

        with OnDevice(self._device, self._inputs) as stream:
            (owner, view), indices = self._empty((self._count,), np.dtype(np.int32)), cupy.empty(self._count, _INDEX)
            with self._on_gpu(stream, 1) as search:
                if search:
                    search.fill_nearest(None, indices)
                    view[...] = indices
            return self._from_gpu([owner])[0]

    def within(self, radius: float) -> tuple[Any, ...]:
        """Distances, indices and offsets."""
        if self._device is None:
            with np.errstate(all="ignore"):
                return self._handed_back(self._on_host().within(radius, self._dtype))
        import cupy

        with OnDevice(self._device, self._inputs) as stream:
            with self._on_gpu(stream, None) as search:
                found = search.within(radius, self._dtype) if search else ([], [], [cupy.zeros(1, _INDEX)])
            return self._from_gpu(list(map(self._joined, found, (self._dtype, _INDEX, _INDEX))))

    def _joined(self, pieces: list[Any], dtype: np.dtype[Any]) -> Any:
        import cupy

        owner, whole = self._empty((sum(map(len, pieces)),), dtype)
        if whole.size:
            cupy.concatenate(pieces, out=whole)
        return owner

    def _on_host(self) -> _twin.Search:
        if self._queries is None:
            return _twin.Search(self._index.on_host(), None)
        given, metric = self._queries.array, self._index.metric
        check_rows(self._queries, metric)
        index = self._index.on_host()
        return _twin.Search(index, _twin.Queries.of(given, _twin.compared_rows(given, metric), index.centre))

    @contextlib.contextmanager
    def _on_gpu(self, stream: Any, k: int | None) -> Iterator[_cuda.Search | None]:
        """`k` is None for a radius. With nothing to find there is no search, but the values are still checked."""
        assert self._device is not None
        index, metric, work = self._index, self._index.metric, CheckedWork(self._device, stream)
        real, idle = compared_real(metric, *self._dtypes), k == 0 or not self._count
        points, features = index.points.array.shape
        problem = Problem(self._count or 1, points, features, real, k or 0, self._queries is None)
        plan = _cuda.usable_plan(problem, self._device)
        inspect = idle or plan.route == "scan" or problem.k > MOST_LISTED
        try:
            side = index.on_gpu(work, real, inspect=inspect)
            rows = side.rows
            if self._queries and not idle:
                rows = compared_rows(work, device_array(self._queries), metric, real, inspect=inspect)
            yield None if idle else _cuda.Search(work, plan, _cuda.Side(rows), side, metric)
            work.finish()
        except Refused:
            raise explain_refusal(self._inputs, metric) from None
        index.keep(work, real, side)

    def _empty(self, shape: results.Shape, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        return results.empty_on_device(shape, dtype, self._like or self._index.points)

    def _from_gpu(self, owners: Any) -> tuple[Any, ...]:
        if self._like and self._like.device is not None:
            return self._handed_back(owners)
        return self._handed_back([array.get(out=results.empty_on_host(array.shape, array.dtype)) for array in owners])

    def _handed_back(self, found: Any) -> tuple[Any, ...]:
        return tuple(results.hand_back(array, self._like) if self._like else array for array in found)

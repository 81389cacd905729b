"""A search of arrays that fit on its device, from the arguments as they were given to results of their kind."""

import abc
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice
from cupymix._arrays.points import narrowest_real
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, InvalidValue
from cupymix._search import host
from cupymix._search.batch import SearchShape
from cupymix._search.goals import Goal, Labels, Nearest, Within
from cupymix._search.gpu import GpuSearch
from cupymix._search.merging import Candidates, references_on_gpu
from cupymix._search.plan import usable_plan
from cupymix._search.points import Index, check_rows, device_array, explain_refusal
from cupymix._search.prepared import PreparedPoints
from cupymix._search.reference import reference_squares

INDEX = np.dtype(np.int64)


class Placed(abc.ABC):
    """A search whose device is chosen. No queries means the points themselves, each left out of its own list.

    Results are of the kind of `like`, and where it is; NumPy if it is None.
    """

    def __init__(self, index: Index, queries: Operand | None, like: Operand | None, device: Any) -> None:
        self.index, self.queries, self.like, self.device = index, queries, like, device
        self.inputs = [index.points] if queries is None else [queries, index.points]
        self.count, dtypes = len(self.inputs[0].array), [operand.array.dtype for operand in self.inputs]
        self.dtype, self.compute_dtype = np.dtype(narrowest_real(*dtypes)), METRICS[index.metric].compute_dtype(*dtypes)

    def find(self, goal: Goal) -> tuple[Any, ...]:
        if isinstance(goal, Labels):
            return self._labels()
        return self._nearest(goal) if isinstance(goal, Nearest) else self._within(goal)

    @abc.abstractmethod
    def _nearest(self, goal: Nearest) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def _labels(self) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def _within(self, goal: Within) -> tuple[Any, ...]: ...

    def _handed_back(self, found: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(results.hand_back(array, self.like) if self.like else array for array in found)


class Whole(Placed):
    @abc.abstractmethod
    def references(self, rows: Any, points: Any) -> tuple[Any, ...]:
        """The reference squares and bands of the pairs of these queries and points."""

    def candidates(self, k: int, first_point: int) -> Candidates:
        """The k nearest, in the form that is merged with those of other points."""
        distances, indices = self.find(Nearest(k))
        xp = module_of(indices)
        keys = self.references(xp.arange(indices.size) // max(k, 1), indices.ravel())
        return Candidates(distances, indices + first_point, *(each.reshape(indices.shape) for each in keys))

    def _shape_of(self, goal: Nearest) -> results.Shape:
        return (self.count,) if goal.flat else (self.count, goal.k)

    def _fill(self, search: host.Search | GpuSearch | None, found: Iterable[Any], goal: Nearest) -> None:
        distances, indices = (array.reshape(self.count, goal.k) for array in found)
        if goal.self_first:
            distances[:, 0], indices[:, 0] = 0, module_of(indices).arange(self.count)
            distances, indices = distances[:, 1:], indices[:, 1:]
        if search and indices.size:
            search.fill_nearest(distances, indices)


class OnHost(Whole):
    def find(self, goal: Goal) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            return self._handed_back(super().find(goal))

    def _search(self) -> host.Search:
        if self.queries is None:
            return host.Search(self.index.on_host(), None)
        check_rows(self.queries, self.index.metric)
        given, index = self.queries.array, self.index.on_host()
        return host.Search(index, host.Queries.of(given, host.compared_rows(given, index.metric), index.centre))

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        found = tuple(results.empty_on_host(self._shape_of(goal), dtype) for dtype in (self.dtype, INDEX))
        self._fill(self._search(), found, goal)
        return found

    def _labels(self) -> tuple[Any, ...]:
        return (self._search().closest().astype(np.int32),)

    def _within(self, goal: Within) -> tuple[Any, ...]:
        return self._search().within(goal.radius, self.dtype)

    def references(self, rows: Any, points: Any) -> tuple[Any, ...]:
        compared = self.index.on_host().rows
        with np.errstate(all="ignore"):
            own = compared if self.queries is None else host.compared_rows(self.queries.array, self.index.metric)
            return reference_squares(own, compared, rows, points)


class OnGpu(Whole):
    def find(self, goal: Goal) -> tuple[Any, ...]:
        with OnDevice(self.device, self.inputs) as self._stream:
            found = super().find(goal)
            if not (self.like and self.like.device is not None):
                found = tuple(array.get(out=results.empty_on_host(array.shape, array.dtype)) for array in found)
            return self._handed_back(found)

    def _prepared(self, work: CheckedWork, *, inspect: bool) -> tuple[PreparedPoints, PreparedPoints]:
        """The queries and the points."""
        points = self.index.on_gpu(work, self.compute_dtype, inspect=inspect)
        if self.queries is None or not self.count:
            return PreparedPoints(points.rows), points
        form = self.index.metric, self.compute_dtype
        return PreparedPoints.of(work, device_array(self.queries), *form, inspect=inspect), points

    @contextlib.contextmanager
    def _search(self, goal: Nearest | Within) -> Iterator[GpuSearch | None]:
        """With nothing to find there is no search, but the values are still checked."""
        index, work, is_idle = self.index, CheckedWork(self.device, self._stream), not (goal.k and self.count)
        (count, features), goal = index.points.array.shape, Within() if is_idle else goal
        shape = SearchShape(self.count or 1, count, features, self.compute_dtype, goal, self.queries is None)
        plan = usable_plan(shape, self.device)
        try:
            queries, points = self._prepared(work, inspect=is_idle or not plan.uses_panels)
            yield None if is_idle else GpuSearch(work, plan, queries, points, index.metric)
            work.finish()
        except InvalidValue:
            raise explain_refusal(self.inputs, index.metric) from None
        index.keep(work, self.compute_dtype, points)

    def _empty(self, shape: results.Shape, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        return results.empty_on_device(shape, dtype, self.like or self.index.points)

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        owners, views = zip(*(self._empty(self._shape_of(goal), dtype) for dtype in (self.dtype, INDEX)), strict=True)
        with self._search(Nearest(goal.k - goal.self_first)) as search:
            self._fill(search, views, goal)
        return owners

    def _labels(self) -> tuple[Any, ...]:
        owner, view = self._empty((self.count,), np.dtype(np.int32))
        indices = module_of(view).empty(self.count, INDEX)
        with self._search(Nearest(1)) as search:
            if search:
                search.fill_nearest(None, indices)
                view[...] = indices
        return (owner,)

    def _within(self, goal: Within) -> tuple[Any, ...]:
        import cupy

        with self._search(Within()) as search:
            found = search.within(goal.radius, self.dtype) if search else ([], [], [cupy.zeros(1, INDEX)])
        joined = []
        for pieces, dtype in zip(found, (self.dtype, INDEX, INDEX), strict=True):
            owner, whole = self._empty((sum(map(len, pieces)),), dtype)
            if whole.size:
                cupy.concatenate(pieces, out=whole)
            joined.append(owner)
        return tuple(joined)

    def references(self, rows: Any, points: Any) -> tuple[Any, ...]:
        if not len(points):
            return module_of(points).empty(0), module_of(points).empty(0, np.int8)
        with OnDevice(self.device, self.inputs) as stream:
            own, compared = self._prepared(work := CheckedWork(self.device, stream), inspect=False)
            found = references_on_gpu(work, own.rows, compared.rows, rows, points)
            return tuple(map(as_numpy, found)) if isinstance(points, np.ndarray) else found


def whole_search(index: Index, queries: Operand | None, like: Operand | None, device: int | None) -> Whole:
    return (OnHost if device is None else OnGpu)(index, queries, like, device)

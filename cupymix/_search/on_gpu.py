"""A search of arrays that fit on a GPU, from the arguments as they were given to results of their kind."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, to_device
from cupymix._cuda.streams import WAITS
from cupymix._pairs.recipes import ran_from_recipe
from cupymix._pairs.resident import CheckedWork, InvalidValue, read_rows
from cupymix._search.batch import Outputs, SearchShape
from cupymix._search.goals import BLANKS, Goal, Nearest, Within
from cupymix._search.gpu import GpuSearch
from cupymix._search.inputs import CHECK_WAITS, device_array, explain_refusal
from cupymix._search.on_host import OnHost
from cupymix._search.placed import INDEX, Placed
from cupymix._search.plan import tree_on_trial, usable_plan
from cupymix._search.points import Index
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.sort import MOST_LISTED
from cupymix._search.scope import Scope

Use = Callable[[GpuSearch, Sequence[Any]], None]


class OnGpu(Placed):
    def find(self, goal: Goal) -> tuple[Any, ...]:
        stays = self.like is not None and self.like.device is not None
        uncapturable = CHECK_WAITS if self.scope.checks else None if stays else WAITS
        with OnDevice(self.device, self.inputs + self.scope.operands, uncapturable) as self._stream:
            try:
                found = self._find(goal)
            except InvalidValue:
                raise explain_refusal(self.inputs, self.index.metric) from None
            if not stays:
                found = tuple(array.get(out=results.empty_on_host(array.shape, array.dtype)) for array in found)
            return self._handed_back(found)

    def _arrays(self, kept: PreparedPoints | None) -> list[Any]:
        """The queries, points, radii and both offsets, on the GPU. Each may be None."""
        scope, offsets = self.scope, [None, None]
        if scope.clouds and (sides := scope.clouds.offsets):
            offsets[0] = sys.modules["cupy"].ascontiguousarray(to_device(sides[0]), INDEX)
            same = sides[1] is sides[0]
            offsets[1] = offsets[0] if same else sys.modules["cupy"].ascontiguousarray(to_device(sides[1]), INDEX)
        return [
            device_array(self.queries) if self.queries is not None and self.count else None,
            None if kept else self.index.array_on(self.device),
            to_device(scope.radius) if isinstance(scope.radius, Operand) and self.count else None,
            *offsets,
        ]

    def _run(self, goal: Nearest | Within, use: Use, outputs: Sequence[Any] = (), key: Any = None) -> None:
        """Calls use(search, outputs), unless there is nothing to find. Values are checked even then.

        With a `key` that settles what `use` does, later calls with the same one are packed.
        """
        index, scope, form = self.index, self.scope, (self.index.metric, self.compute_dtype)
        kept = index.kept(self.device, self.compute_dtype)
        radius = np.inf if isinstance(scope.radius, Operand) else scope.radius
        is_plain = scope.checks and scope.radius == np.inf
        clouds = (scope.clouds.count, scope.clouds.offsets is not None) if scope.clouds else (1, False)
        sizes = self.count or 1, len(index.points.array), index.features, self.compute_dtype
        has_tree = bool(kept and kept.tree)
        shape = SearchShape(*sizes, goal if goal.k else Within(), self.queries is None, *clouds, is_plain, has_tree)
        prepared, is_idle = [], not (self.count and goal.k)
        trial = tree_on_trial(shape, self.device) if scope.checks and not is_idle else None

        def queue(work: CheckedWork, arrays: Sequence[Any]) -> None:
            queries, points, radii, *offsets = arrays[:5]
            plan = usable_plan(shape, self.device)
            inspect = scope.checks and bool(is_idle or trial or not plan.inspects_values)
            prepared.append(points := kept.copy() if kept else PreparedPoints.of(work, points, *form, inspect=inspect))
            queries = (
                PreparedPoints(points.rows)
                if queries is None
                else PreparedPoints.of(work, queries, *form, inspect=inspect)
            )
            if is_idle:
                return
            others = (
                queries,
                points,
                index.metric,
                radius if radii is None else read_rows(work, radii, "float64"),
                offsets,
            )
            if trial and GpuSearch(work, trial, *others).tree_wins():
                plan = trial
            use(GpuSearch(work, plan, *others, scope.advance), arrays[5:])

        arrays = [*self._arrays(kept), *outputs]
        # A recipe's memory lasts for one call, so points that later searches want are prepared without one.
        if key and not (is_idle or trial or scope.advance) and (kept or not index.is_reused):
            key = key, shape, form, radius, scope.checks, kept and kept.identity
            if ran_from_recipe(key, queue, arrays, self.device, self._stream, checks=scope.checks):
                return
        queue(work := CheckedWork(self.device, self._stream, checks=scope.checks), arrays)
        work.finish()
        index.keep(work, self.compute_dtype, prepared[0])

    def _empty(self, shape: results.Shape, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        return results.empty_on_device(shape, dtype, self.like or self.index.points)

    def _fill_nearest(self, goal: Nearest, lists: Sequence[Any]) -> None:
        points = len(self.index.points.array)
        cloud_points = self.scope.cloud_points(points)
        k = min(goal.k, (cloud_points or points) - (self.queries is None and not goal.self_first))
        for array, blank in zip(lists, BLANKS, strict=False) if k < goal.k else ():
            array.fill(blank)

        def use(search: GpuSearch, arrays: Sequence[Any]) -> None:
            search.fill_nearest(Outputs(arrays, goal.k, cloud_points))

        self._run(Nearest(k, goal.self_first), use, lists, goal if k <= MOST_LISTED else None)

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        shape = self._shape(goal)
        owners, views = zip(*[self._empty(shape, dtype) for dtype in self._dtypes(goal)], strict=True)
        self._fill_nearest(goal, views)
        return owners

    def _labels(self) -> tuple[Any, ...]:
        owner, view = self._empty((self.count,), np.dtype(np.int32))
        self._fill_nearest(Nearest(1), [None, indices := sys.modules["cupy"].empty(self.count, INDEX)])
        view[...] = indices
        return (owner,)

    def _within(self, goal: Within) -> tuple[Any, ...]:
        import cupy

        dtypes, pieces, offsets = self._dtypes(goal), list[list[Any]](), cupy.zeros(self.count + 1, INDEX)
        cloud_points = self.scope.cloud_points(len(self.index.points.array))
        self._run(Within(), lambda search, _: pieces.extend(search.within(dtypes, cloud_points, offsets)))
        joined = []
        for number, dtype in enumerate((*dtypes, INDEX)):
            parts = [piece[number] for piece in pieces] if number < len(dtypes) else [offsets]
            owner, whole = self._empty((sum(map(len, parts)),), dtype)
            if whole.size:
                cupy.concatenate(parts, out=whole)
            joined.append(owner)
        return tuple(joined)


def whole_search(
    index: Index, queries: Operand | None, like: Operand | None, device: int | None, scope: Scope
) -> Placed:
    """Returns the search of arrays that fit.

    With no points there is nothing to launch, and the host fills the lists with blanks.
    """
    return (OnHost if device is None or not len(index.points.array) else OnGpu)(index, queries, like, device, scope)

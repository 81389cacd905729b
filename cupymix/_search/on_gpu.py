"""A search of arrays that fit on a GPU, from the arguments as they were given to results of their kind."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, to_device
from cupymix._cuda.pipes import download
from cupymix._cuda.streams import WAITS
from cupymix._metrics import METRICS
from cupymix._pairs.recipes import ran_from_recipe
from cupymix._pairs.resident import CheckedWork, DeviceRows, InvalidValue, read_rows
from cupymix._search import choice
from cupymix._search.batch import Outputs, SearchShape
from cupymix._search.goals import Goal, Nearest, Within, blanks
from cupymix._search.gpu import GpuSearch, Rules
from cupymix._search.index import Index
from cupymix._search.inputs import CHECK_WAITS, device_array, explain_refusal
from cupymix._search.masks import Visible
from cupymix._search.on_host import OnHost
from cupymix._search.placed import INDEX, Placed
from cupymix._search.plan import usable_plan
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes import Scan
from cupymix._search.routes.sort import MOST_LISTED
from cupymix._search.scope import Scope
from cupymix._search.stored import storage_of

Use = Callable[[GpuSearch, Sequence[Any]], None]

_LEAST_CODED_SHARE = 1 / 8  # that a mask leaves. The codes of hidden points are read too, and their rows are not.


def _in_int64(sides: tuple[Operand, Operand] | None) -> list[Any]:
    if sides is None:
        return [None, None]
    first = sys.modules["cupy"].ascontiguousarray(to_device(sides[0]), INDEX)
    return [first, first if sides[1] is sides[0] else sys.modules["cupy"].ascontiguousarray(to_device(sides[1]), INDEX)]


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
                on_gpu, found = found, tuple(results.empty_on_host(array.shape, array.dtype) for array in found)
                for array, copy in zip(on_gpu, found, strict=True):
                    download(array, copy)
            return self._handed_back(found)

    def _arrays(self, kept: PreparedPoints | None) -> list[Any]:
        """The queries, points, radii, mask, and both sides' offsets and labels, on the GPU. Each may be None."""
        scope = self.scope
        return [
            device_array(self.queries) if self.queries is not None and self.count else None,
            None if kept else device_array(self.index.points),
            to_device(scope.radius) if isinstance(scope.radius, Operand) and self.count else None,
            scope.mask and sys.modules["cupy"].ascontiguousarray(to_device(scope.mask), bool),
            *_in_int64(scope.clouds.offsets if scope.clouds else None),
            *_in_int64(scope.labels),
        ]

    def _shape_of(self, goal: Nearest | Within, kept: PreparedPoints | None) -> SearchShape:
        scope, is_masked, excludes = self.scope, self.scope.mask is not None, self.scope.labels is not None
        clouds, is_ragged = (scope.clouds.count, scope.clouds.offsets is not None) if scope.clouds else (1, False)
        return SearchShape(
            *(self.count or 1, len(self.index.points.array), self.index.features, self.compute_dtype),
            goal=goal if goal.k else Within(),
            is_self=self.queries is None,
            clouds=clouds,
            # Only a checked search of one cloud waits to learn how many points its mask leaves.
            is_ragged=is_ragged or (is_masked and (clouds > 1 or not scope.checks)),
            is_plain=scope.checks and scope.radius == np.inf and not (is_masked or excludes),
            has_tree=bool(kept and kept.tree and not is_masked),
            excludes=excludes,
            is_masked=is_masked,
            by_product=METRICS[self.index.metric].is_product,
            storage=storage_of(kept.rows) if kept else None,
            has_codes=bool(kept and kept.codes),
        )

    def _run(self, goal: Nearest | Within, use: Use, outputs: Sequence[Any] = (), key: Any = None) -> bool:
        """Calls use(search, outputs), and returns True; unless there is nothing to find. Values are checked even then.

        With a `key` that settles what `use` does, later calls with the same one are packed.
        """
        index, scope, device, form = self.index, self.scope, self.device, (self.index.metric, self.compute_dtype)
        kept = index.kept(device, self.compute_dtype, self._stream)
        radius = np.inf if isinstance(scope.radius, Operand) else scope.radius
        shape, is_idle = self._shape_of(goal, kept), not (self.count and goal.k)
        counts_visible = shape.is_masked and not shape.is_ragged
        waits = counts_visible or (scope.checks and not is_idle and choice.is_open(shape, kept, device))

        def queue(work: CheckedWork, arrays: Sequence[Any]) -> PreparedPoints | None:
            """Returns the points that it has searched."""
            (queries, points, radii, mask), plan = arrays[:4], usable_plan(shape, device)
            is_inspected = plan.inspects_values and not (is_idle or (waits and choice.may_take_tree(shape, device)))
            inspect = scope.checks and not is_inspected
            points = kept.copy() if kept else PreparedPoints.of(work, points, *form, inspect=inspect)
            queries = (
                points.as_queries(work, index.metric)
                if queries is None
                else PreparedPoints.of(work, queries, *form, inspect=inspect)
            )
            if is_idle:
                return None
            rules = Rules(
                index.metric, radius if radii is None else read_rows(work, radii, "float64"), arrays[4:6], arrays[6:8]
            )
            seen = shape
            if mask is not None:
                points = PreparedPoints(points.rows, visible := Visible(work, mask), points.codes)
                if counts_visible:
                    if not visible.read_count(work):
                        return None
                    has_codes = shape.has_codes and visible.count >= _LEAST_CODED_SHARE * shape.points
                    plan = usable_plan(seen := shape._replace(points=visible.count, has_codes=has_codes), device)
            if waits and choice.is_open(seen, points, device):
                plan = choice.Choice(work, seen, queries, points, rules).plan()
                is_usual = key and shape.is_plain and not shape.has_table and plan is usable_plan(shape, device)
                if is_usual and not (index.is_reused or points.copies or scope.advance):
                    work.check()
                    if self._ran_packed((key, shape, form), plan, use, (queries.rows, points.rows), arrays[8:]):
                        return points
            use(GpuSearch(work, plan, queries, points, rules, scope.advance), arrays[8:])
            return points

        arrays = [*self._arrays(kept), *outputs]
        # A recipe's memory lasts for one call, so points that later searches want are prepared without one.
        is_ready = kept and (kept.panels or not usable_plan(shape, device).uses_panels)
        if key and not (is_idle or waits or scope.advance) and (is_ready or not index.is_reused):
            whole = key, shape, form, radius, scope.checks, kept and kept.identity
            if ran_from_recipe(whole, queue, arrays, device, self._stream, checks=scope.checks):
                return True
        points = queue(work := CheckedWork(device, self._stream, checks=scope.checks), arrays)
        work.finish()
        if points and not shape.is_masked:
            index.keep(work, self.compute_dtype, points)
        return points is not None

    def _ran_packed(self, key: Any, plan: Scan, use: Use, sides: Sequence[DeviceRows], outputs: Sequence[Any]) -> bool:
        """Queues a plain search of prepared queries and points by its recipe, if it has one.

        After a look at the data the GPU is idle, and would stay so for as long as planning takes.
        """

        def queue(work: CheckedWork, arrays: Sequence[Any]) -> None:
            queries, points = (PreparedPoints(DeviceRows(array, plan.shape.features)) for array in arrays[:2])
            use(GpuSearch(work, plan, queries, points, Rules(self.index.metric)), arrays[2:])

        arrays = [*(rows.array for rows in sides), *outputs]
        return ran_from_recipe(key, queue, arrays, self.device, self._stream, checks=True)

    def _empty(self, shape: results.Shape, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        return results.empty_on_device(shape, dtype, self.like or self.index.points)

    def _fill_nearest(self, goal: Nearest, lists: Sequence[Any]) -> None:
        points = len(self.index.points.array)
        cloud_points = self.scope.cloud_points(points)
        k = min(goal.k, (cloud_points or points) - (self.queries is None and not goal.self_first))

        def use(search: GpuSearch, arrays: Sequence[Any]) -> None:
            search.fill_nearest(Outputs(arrays, goal.k, cloud_points))

        has_searched = self._run(Nearest(k, goal.self_first), use, lists, goal if k <= MOST_LISTED else None)
        written = k if has_searched else 0
        if self.count and written < goal.k:
            for array, blank in zip(lists, blanks(self.index.metric), strict=False):
                array.reshape(-1, goal.k)[:, written:].fill(blank)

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

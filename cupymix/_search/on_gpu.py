"""A search of arrays that fit on a GPU, from the arguments as they were given to results of their kind."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, to_device
from cupymix._cuda.pipes import download
from cupymix._cuda.streams import WAITS
from cupymix._metrics import METRICS
from cupymix._pairs.resident import InvalidValue
from cupymix._search.batch import Outputs, SearchShape
from cupymix._search.goals import Goal, Nearest, Within, blanks
from cupymix._search.gpu import GpuSearch
from cupymix._search.index import Index
from cupymix._search.inputs import CHECK_WAITS, device_array, explain_refusal
from cupymix._search.on_host import OnHost
from cupymix._search.placed import INDEX, Placed
from cupymix._search.prepared import PreparedPoints
from cupymix._search.queuing import QueuedSearch, Use
from cupymix._search.routes.sort import MOST_LISTED
from cupymix._search.scope import Scope
from cupymix._search.stored import storage_of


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

    def _run(self, goal: Nearest | Within, use: Use, outputs: Sequence[Any] = (), key: Hashable = None) -> bool:
        """Returns whether there was anything to find. See `QueuedSearch`."""
        kept = self.index.kept(self.device, self.compute_dtype, self._stream)
        search = QueuedSearch(self, self._shape_of(goal, kept), kept, use, key, is_idle=not (self.count and goal.k))
        return search.run([*self._arrays(kept), *outputs], self._stream)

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

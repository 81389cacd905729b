"""Queues one search on a GPU: prepares both sides, may look at them to choose a route, and packs what comes again."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._pairs.recipes import ran_from_recipe
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._search import choice
from cupymix._search.batch import SearchShape
from cupymix._search.gpu import GpuSearch, Rules
from cupymix._search.masks import Visible
from cupymix._search.placed import Placed
from cupymix._search.plan import usable_plan
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes import Scan

Use = Callable[[GpuSearch, Sequence[Any]], None]  # It takes the outputs too.

_LEAST_CODED_SHARE = 1 / 8  # that a mask leaves. The codes of hidden points are read too, and their rows are not.


class QueuedSearch:
    """One search of a call. `kept` is what the index has prepared already. `is_idle` means nothing can be found.

    With a `key` that settles what `use` does, later searches with the same one are packed.
    """

    def __init__(
        self, call: Placed, shape: SearchShape, kept: PreparedPoints | None, use: Use, key: Hashable, *, is_idle: bool
    ) -> None:
        self._index, self._scope, self._device = call.index, call.scope, call.device
        self._shape, self._kept, self._use, self._key, self._is_idle = shape, kept, use, key, is_idle
        self._form = call.index.metric, call.compute_dtype
        self._radius = np.inf if isinstance(call.scope.radius, Operand) else call.scope.radius
        self._counts_visible = shape.is_masked and not shape.is_ragged
        self._waits = self._counts_visible or (
            call.scope.checks and not is_idle and choice.is_open(shape, kept, call.device)
        )

    def run(self, arrays: Sequence[Any], stream: Any) -> bool:
        """Calls `use` and returns True, unless there is nothing to find. Values are checked even then.

        The arrays are the queries, points, radii, mask, both sides' offsets, both sides' labels, and then the outputs.
        """
        index, scope, device, shape, kept = self._index, self._scope, self._device, self._shape, self._kept
        # A recipe's memory lasts for one call, so points that later searches want are prepared without one.
        is_ready = kept and (kept.panels or not usable_plan(shape, device).uses_panels)
        if self._key and not (self._is_idle or self._waits or scope.advance) and (is_ready or not index.is_reused):
            key = self._key, shape, self._form, self._radius, scope.checks, kept and kept.identity
            if ran_from_recipe(key, self._queue, arrays, device, stream, checks=scope.checks):
                return True
        points = self._queue(work := CheckedWork(device, stream, checks=scope.checks), arrays)
        work.finish()
        if points and not shape.is_masked:
            index.keep(work, self._form[1], points)
        return points is not None

    def _queue(self, work: CheckedWork, arrays: Sequence[Any]) -> PreparedPoints | None:
        """Returns the points that it has searched."""
        shape, (radii, mask), outputs = self._shape, arrays[2:4], arrays[8:]
        plan = usable_plan(shape, self._device)
        queries, points = self._prepare(work, plan, *arrays[:2])
        if self._is_idle:
            return None
        radius = self._radius if radii is None else read_rows(work, radii, "float64")
        rules = Rules(self._index.metric, radius, arrays[4:6], arrays[6:8])
        if mask is not None:
            points = PreparedPoints(points.rows, visible := Visible(work, mask), points.codes)
            if self._counts_visible:
                if not visible.read_count(work):
                    return None
                has_codes = shape.has_codes and visible.count >= _LEAST_CODED_SHARE * shape.points
                plan = usable_plan(shape := shape._replace(points=visible.count, has_codes=has_codes), self._device)
        if self._waits and choice.is_open(shape, points, self._device):
            plan = choice.Choice(work, shape, queries, points, rules).plan()
            if self._ran_packed_after_choice(work, plan, queries, points, outputs):
                return points
        self._use(GpuSearch(work, plan, queries, points, rules, self._scope.advance), outputs)
        return points

    def _prepare(
        self, work: CheckedWork, plan: Scan, queries: Any, points: Any
    ) -> tuple[PreparedPoints, PreparedPoints]:
        """Brings both sides to the form that kernels read. It checks their values, unless the plan's kernels will."""
        may_drop_plan = self._is_idle or (self._waits and choice.may_take_tree(self._shape, self._device))
        inspect = self._scope.checks and (may_drop_plan or not plan.inspects_values)
        prepared = self._kept.copy() if self._kept else PreparedPoints.of(work, points, *self._form, inspect=inspect)
        if queries is None:
            return prepared.as_queries(work, self._index.metric), prepared
        return PreparedPoints.of(work, queries, *self._form, inspect=inspect), prepared

    def _ran_packed_after_choice(
        self, work: CheckedWork, plan: Scan, queries: PreparedPoints, points: PreparedPoints, outputs: Sequence[Any]
    ) -> bool:
        """Queues the rest by its recipe, if the search is plain and the look at the data has left the usual plan.

        After that look the GPU is idle, and would stay so for as long as planning takes.
        """
        shape = self._shape
        is_usual = self._key and shape.is_plain and not shape.has_table and plan is usable_plan(shape, self._device)
        if not is_usual or self._index.is_reused or points.copies or self._scope.advance:
            return False

        def queue(work: CheckedWork, arrays: Sequence[Any]) -> None:
            its_queries, its_points = (PreparedPoints(DeviceRows(array, shape.features)) for array in arrays[:2])
            self._use(GpuSearch(work, plan, its_queries, its_points, Rules(self._index.metric)), arrays[2:])

        work.check()
        arrays = [queries.rows.array, points.rows.array, *outputs]
        return ran_from_recipe((self._key, shape, self._form), queue, arrays, self._device, work.stream, checks=True)

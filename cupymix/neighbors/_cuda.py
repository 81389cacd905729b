"""Exact neighbours on the GPU: queries go in batches, whose lists take a bounded amount of memory."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._cuda import capacity
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.rounding import ceil_div
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._pairs.switches import Switches, current_switches
from cupymix._pairs.tolerance import METRICS
from cupymix.neighbors import _structs
from cupymix.neighbors._batch import Batch, Rounded
from cupymix.neighbors._bounds import square_of_radius
from cupymix.neighbors._panels import Frame, Panels, padded_queries
from cupymix.neighbors._plan import MOST_LISTED, Plan, Problem, plan_search

_NOBODY = -(2**40)  # an `own_point` that no query has
_COUNTED_PAIRS = 2**35  # between looks at whether the pairs within a radius will fit
_SORTED_PAIRS = 2**25  # at a time, where all the points are ranked
_SORTING_BYTES = 64  # for a pair: its keys, their order, and the sort's own scratch


@functools.lru_cache(maxsize=1024)
def _usable_plan(problem: Problem, device: int, switches: Switches) -> Plan:
    card = card_of(device)
    plan = plan_search(problem, card, switches)
    compile_all(plan.all_sources(), card.architecture)
    if plan.route == "scan" or rounds_as_modelled(plan.tile_loop, device):
        return plan
    return plan_search(problem, card, switches._replace(route="scan"))


def usable_plan(problem: Problem, device: int) -> Plan:
    """The plan, compiled, and without the tensor cores if they fail their test."""
    return _usable_plan(problem._replace(k=0) if problem.k > MOST_LISTED else problem, device, current_switches())


class Side:
    """Queries or points, with their panels if those are kept for more than one search."""

    def __init__(self, rows: DeviceRows, panels: Panels | None = None) -> None:
        self.rows, self.panels = rows, panels


class Search:
    """Rounding inspects values. On the scan's route, the caller must have done that."""

    def __init__(self, work: CheckedWork, plan: Plan, queries: Side, points: Side, metric: str) -> None:
        self._work, self._plan, self._queries, self._points, self._metric = work, plan, queries, points, metric

    def _struct(self, first: int, stop: int) -> _structs.Search:
        pairs = self._queries.rows.against(self._points.rows)
        pairs.x.data += first * self._queries.rows.array.strides[0]
        pairs.x.count = stop - first
        own_point = first if self._plan.problem.skips_self else _NOBODY
        return _structs.Search(pairs, self._work.status, own_point, METRICS.index(self._metric))

    def _batches(self, size: int, *, sweeps: bool) -> Iterator[tuple[slice, Batch]]:
        work, queries, points = self._work, self._queries, self._points
        if sweeps and not points.panels:
            frame = queries.panels.frame if queries.panels else Frame(work, points.rows)
            points.panels = Panels(work, points.rows, frame, of_queries=False)
        for first in range(0, len(queries.rows), size):
            rows, rounded = slice(first, min(first + size, len(queries.rows))), None
            if sweeps and points.panels and queries.panels:
                rounded = Rounded(queries.panels, first, points.panels)
            elif sweeps and points.panels:
                panels = Panels(work, queries.rows[rows], points.panels.frame, of_queries=True)
                rounded = Rounded(panels, 0, points.panels)
            with work.step():
                yield rows, Batch(work, self._plan, self._struct(rows.start, rows.stop), rounded)

    def fill_nearest(self, distances: Any, indices: Any) -> None:
        """Both are n x k, with rows of the same length in memory. `distances` may be None."""
        plan = self._plan
        if not plan.problem.k:
            return self._rank_all(distances, indices)
        reported = None if plan.route == "closest" else distances
        for rows, batch in self._batches(plan.batch, sweeps=plan.route != "scan"):
            batch.find_nearest(_results(reported, indices, rows.start))
        if distances is not reported:
            self._report("report_nearest", distances, indices, 256)
        return None

    def measure(self, distances: Any, indices: Any) -> None:
        """From each query to the point that its index names, summed in any order."""
        self._report("measure", distances, indices, 32)

    def _report(self, kernel: str, distances: Any, indices: Any, block_queries: int) -> None:
        """Both arrays are contiguous."""
        job = _structs.Reporting(self._struct(0, len(indices)), _results(distances, indices))
        self._work.launch(self._plan.sources.report, kernel, ceil_div(len(indices), block_queries), 256, job)

    def _rank_all(self, distances: Any, indices: Any) -> None:
        import cupy

        problem = self._plan.problem
        listed = problem.points - problem.skips_self
        for rows, batch in self._batches(max(1, _SORTED_PAIRS // listed), sweeps=False):
            self._work.check()
            cursors = cupy.arange(rows.stop - rows.start) * listed
            found = self._sorted_pairs(batch, math.inf, cursors, len(cursors) * listed, distances.dtype)
            for result, everything in zip((distances, indices), found, strict=True):
                result[rows] = everything.reshape(-1, listed)[:, : result.shape[1]]

    def _goal(self, radius: float, cursors: Any, keys: Any = None) -> _structs.KeepWithin:
        where = (0, 0) if keys is None else (keys.data.ptr, keys.shape[1])
        return _structs.KeepWithin(radius, square_of_radius(radius, self._metric), cursors.data.ptr, *where)

    def _sorted_pairs(self, batch: Batch, radius: float, cursors: Any, pairs: int, dtype: Any) -> tuple[Any, Any]:
        import cupy

        keys, distances, indices = (
            cupy.empty((3, pairs), np.int64),
            cupy.empty(pairs, dtype),
            cupy.empty(pairs, np.int64),
        )
        if pairs:
            batch.find_within(self._goal(radius, cursors, keys))
            order = cupy.lexsort(keys)
            job = _structs.Reporting(batch.search, _results(distances, indices), keys.data.ptr, order.data.ptr, pairs)
            self._work.launch(self._plan.sources.report, "report_sorted", ceil_div(pairs, 256), 256, job)
        return distances, indices

    def within(self, radius: float, dtype: np.dtype[Any]) -> tuple[list[Any], ...]:
        """Distances, indices and offsets, each in pieces to be joined."""
        import cupy

        plan, total = self._plan, 0
        offsets, pieces = cupy.zeros(plan.problem.queries + 1, np.int64), []
        size = min(plan.batch, padded_queries(ceil_div(_COUNTED_PAIRS, plan.problem.points)))
        for rows, batch in self._batches(size, sweeps=plan.route != "scan"):
            counts = cupy.zeros(rows.stop - rows.start, np.int64)
            batch.find_within(self._goal(radius, counts))
            ends = counts.cumsum()
            pairs = int(ends[-1])
            self._work.check()
            offsets[rows.start + 1 : rows.stop + 1] = ends + total
            total += pairs
            # The pieces are held twice over while they are joined.
            _require_room(max(2 * total * (8 + dtype.itemsize), pairs * _SORTING_BYTES), total, self._work.device)
            pieces.append(self._sorted_pairs(batch, radius, ends - counts, pairs, dtype))
        return [piece[0] for piece in pieces], [piece[1] for piece in pieces], [offsets]


def _results(distances: Any, indices: Any, first_row: int = 0) -> _structs.Results:
    addresses = (
        0 if array is None else array.data.ptr + first_row * array.strides[0] for array in (distances, indices)
    )
    return _structs.Results(*addresses, indices.strides[0] // 8, distances is not None and distances.itemsize == 8)


def _require_room(size: int, pairs: int, device: int) -> None:
    if size > capacity.total_bytes(device):
        raise MemoryError(
            f"the pairs within this radius are over {pairs} and take over {size / 1e9:.4g} GB, more than the GPU has; "
            "lower the radius"
        )

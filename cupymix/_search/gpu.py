"""A search of prepared points on a GPU. Queries go in batches, whose lists take a bounded amount of memory."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cupymix._cuda import capacity
from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, GroupLayout, Outputs, Rounded
from cupymix._search.frames import Panels
from cupymix._search.groups import GroupTable
from cupymix._search.masks import Visible
from cupymix._search.prepared import PreparedPoints
from cupymix._search.progress import Advance
from cupymix._search.routes import Scan

_NOBODY = -(2**40)  # an `own_point` that no query has
_COUNTED_PAIRS = 2**35  # between looks at whether the pairs within a radius will fit
_SORTED_PAIRS = 2**25  # in a batch, if the next has as many for each query
_SORTING_BYTES = 64  # for a pair: its keys, their order, and the sort's own scratch

Outcome = TypeVar("Outcome")


class Rules(NamedTuple):
    """How near counts, and which points each query may find. The arrays are contiguous, and on the GPU."""

    metric: str
    radius: float | DeviceRows = math.inf  # of all queries, or a float64 row for each
    offsets: Sequence[Any] = (None, None)  # of a ragged batch, in int64
    labels: Sequence[Any] = (None, None)  # of the queries and the points, in int64, if equal ones exclude

    def of_every(self, step: int) -> "Rules":
        """The rules of every so-manyth query of one cloud."""
        radius, (x_labels, y_labels) = self.radius, self.labels
        if isinstance(radius, DeviceRows):
            radius = DeviceRows(radius.array[::step].copy(), 1)
        return self._replace(radius=radius, labels=(None if x_labels is None else x_labels[::step].copy(), y_labels))


def group_table(
    work: CheckedWork, plan: Scan, offsets: Sequence[Any] = (None, None), visible: Visible | None = None
) -> GroupTable | None:
    """Returns the table of a plan's clouds, if it needs one."""
    if not plan.shape.has_table:
        return None
    return GroupTable(work, plan.shape, offsets, plan.least_framed(), (plan.most_parts, plan.stage_tiles), visible)


class GpuSearch:
    """Queues a plan's kernels, batch by batch. Unless the plan `inspects_values`, the caller must check those."""

    def __init__(
        self,
        work: CheckedWork,
        plan: Scan,
        queries: PreparedPoints,
        points: PreparedPoints,
        rules: Rules,
        advance: Advance | None = None,
    ) -> None:
        self._work, self._plan, self._queries, self._points = work, plan, queries, points
        self._rules, self._advance = rules, advance
        metric = METRICS[rules.metric]
        self._metric = structs.Metric(**{name: getattr(metric, name) for name, *_ in structs.Metric._fields_})
        self._table = group_table(work, plan, rules.offsets, points.visible)

    def _struct(self, rows: slice) -> structs.Search:
        pairs = self._queries.rows[rows].against(self._points.rows)
        search = structs.Search(pairs, status=self._work.status, metric=self._metric)
        search.own_point = rows.start if self._plan.shape.is_self else _NOBODY
        search.own_is_first = self._plan.own_is_first
        _, radius, _, (x_labels, y_labels) = self._rules
        if isinstance(radius, DeviceRows):
            search.radii = radius[rows].struct.data
        else:
            search.radius = radius
        if y_labels is not None:
            search.x_labels, search.y_labels = x_labels.data.ptr + 8 * rows.start, y_labels.data.ptr
        return search

    def _rounded(self, rows: slice, layout: GroupLayout, points: Panels) -> tuple[Rounded, Panels]:
        """Rounds a batch's queries to fp16, unless k-means has rounded all its rows already.

        It returns their panels too, which the caller must hold.
        """
        kept, frames = self._queries.panels, points.frames
        queries = kept or Panels(
            self._work,
            self._queries.rows[rows],
            frames,
            layout,
            of_queries=True,
            like_points=self._plan.queries_like_points,
            by_product=self._plan.shape.by_product,
        )
        first = rows.start if kept else 0
        terms = queries.at.terms + structs.QUERY_TERMS_BYTES * first
        errors = structs.ScoreErrorBounds(terms, points.at.extents, frames.scales, *frames.errors)
        return Rounded(
            queries.at.panels + 2 * frames.padded_features * first, queries.at.ranges, points.at, errors
        ), queries

    def _batches(self, next_size: Callable[[], int]) -> Iterator[Batch]:
        work, plan, table, kept = self._work, self._plan, self._table, self._queries.panels
        rows = slice(0, 0)
        while rows.stop < plan.shape.queries:
            rows = slice(rows.stop, min(rows.stop + next_size(), plan.shape.queries))
            count, plan_scan = rows.stop - rows.start, functools.partial(table.write, rows) if table else None
            layout = table.layout(count) if table else self._points.as_one_cloud(count)
            if table:
                table.write(rows)
            plan.prepare(work, self._points, layout, kept.frames if kept else None)
            with work.step():
                panels = self._points.panels if plan.uses_panels else None
                rounded, _held = self._rounded(rows, layout, panels) if panels else (None, None)
                search = self._struct(rows)
                search.groups = layout.groups
                advance = functools.partial(self._tell, count)
                yield Batch(
                    work,
                    plan.shape,
                    rows,
                    search,
                    layout,
                    self._queries.rows[rows],
                    self._points,
                    rounded,
                    plan_scan,
                    advance,
                )
            if not plan.queries_like_points:  # Such a plan tells of its own rounds.
                advance(1)

    def _tell(self, queries: int, share: float) -> None:
        if self._advance:
            self._work.stream.synchronize()
            self._advance(queries * share)

    def try_out(self, trial: Callable[[Batch], Outcome]) -> Outcome:
        """Prepares the points for the plan, and calls a trial of it with all the queries as one batch."""
        (outcome,) = [trial(batch) for batch in self._batches(lambda: self._plan.shape.queries)]
        return outcome

    def fill_nearest(self, outputs: Outputs, batch_size: int = 0) -> None:
        for batch in self._batches(lambda: batch_size or self._plan.batch_size):
            self._plan.fill_nearest(batch, outputs)

    def measure(self, distances: Any, indices: Any) -> None:
        """Writes the distance from each query to the point that its index names, summed in any order."""
        job = structs.Reporting(self._struct(slice(0, len(indices))), Outputs((distances, indices)).from_row(0))
        self._work.launch(self._plan.report, "measure", ceil_div(len(indices), 32), 256, job)

    def within(self, dtypes: Sequence[np.dtype[Any]], cloud_points: int, offsets: Any) -> Iterator[list[Any]]:
        """Yields each batch's piece of the results, and writes all but the first of the offsets."""
        import cupy

        plan, total, pair_bytes = self._plan, 0, sum(dtype.itemsize for dtype in dtypes)
        least = size = SLOT_RUN * ceil_div(_COUNTED_PAIRS * plan.shape.clouds, SLOT_RUN * plan.shape.points)
        for batch in self._batches(lambda: plan.batch_size if plan.queries_like_points else min(plan.batch_size, size)):  # noqa: B023
            ends = (counts := plan.count(batch)).cumsum()
            pairs = int(ends[-1])
            self._work.check()
            offsets[batch.rows.start + 1 : batch.rows.stop + 1] = ends + total
            total += pairs
            # Batches grow while their lists are short.
            size = max(least, min(32 * len(batch), _SORTED_PAIRS * len(batch) // max(pairs, 1)) // SLOT_RUN * SLOT_RUN)
            # The pieces are held twice over while they are joined.
            _require_room(max(2 * total * pair_bytes, pairs * _SORTING_BYTES), total, self._work.device)
            piece = [cupy.empty(pairs, dtype) for dtype in dtypes]
            if pairs:
                plan.write_sorted(batch, counts, pairs, Outputs(piece, cloud_points=cloud_points).from_row(0))
            yield piece


def _require_room(size: int, pairs: int, device: int) -> None:
    if size > capacity.total_bytes(device):
        raise MemoryError(
            f"the pairs within this radius are over {pairs} and take over {size / 1e9:.4g} GB, more than the GPU has; "
            "lower the radius"
        )

"""A search of prepared points on a GPU. Queries go in batches, whose lists take a bounded amount of memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._cuda import capacity
from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork
from cupymix._search import structs
from cupymix._search.batch import Batch, Rounded, results_from
from cupymix._search.prepared import Panels, PreparedPoints, padded_queries
from cupymix._search.routes import Scan

_NOBODY = -(2**40)  # an `own_point` that no query has
_COUNTED_PAIRS = 2**35  # between looks at whether the pairs within a radius will fit
_SORTING_BYTES = 64  # for a pair: its keys, their order, and the sort's own scratch
_METRIC_CODES = {name: code for code, name in enumerate(METRICS)}


class GpuSearch:
    """Rounding to panels checks the values. On a route with no panels, the caller must have checked them."""

    def __init__(
        self, work: CheckedWork, plan: Scan, queries: PreparedPoints, points: PreparedPoints, metric: str
    ) -> None:
        self._work, self._plan, self._queries, self._points, self._metric = work, plan, queries, points, metric

    def _struct(self, rows: slice) -> structs.Search:
        pairs = self._queries.rows.against(self._points.rows)
        pairs.x.data += rows.start * self._queries.rows.array.strides[0]
        pairs.x.count = rows.stop - rows.start
        own_point = rows.start if self._plan.shape.skips_self else _NOBODY
        return structs.Search(pairs, status=self._work.status, own_point=own_point, metric=_METRIC_CODES[self._metric])

    def _batches(self, size: int) -> Iterator[Batch]:
        work, queries, kept = self._work, self._queries.rows, self._queries.panels
        points = self._points.rounded(work, frame=kept.frame if kept else None) if self._plan.uses_panels else None
        for first in range(0, len(queries), size):
            rows, rounded = slice(first, min(first + size, len(queries))), None
            if points and kept:
                rounded = Rounded(kept, first, points)
            elif points:
                rounded = Rounded(Panels(work, queries[rows], points.frame, of_queries=True), 0, points)
            with work.step():
                yield Batch(work, rows, self._metric, self._struct(rows), rounded)

    def fill_nearest(self, distances: Any, indices: Any) -> None:
        """Writes two n x k arrays, whose rows have the same length in memory. `distances` may be None."""
        for batch in self._batches(self._plan.batch_size):
            self._plan.fill_nearest(batch, distances, indices)

    def measure(self, distances: Any, indices: Any) -> None:
        """Writes the distance from each query to the point that its index names, summed in any order."""
        job = structs.Reporting(self._struct(slice(0, len(indices))), results_from(0, distances, indices))
        self._work.launch(self._plan.report, "measure", ceil_div(len(indices), 32), 256, job)

    def within(self, radius: float, dtype: np.dtype[Any]) -> tuple[list[Any], ...]:
        """Returns distances, indices and offsets, each in pieces to be joined."""
        import cupy

        plan, total = self._plan, 0
        offsets, pieces = cupy.zeros(plan.shape.queries + 1, np.int64), []
        for batch in self._batches(min(plan.batch_size, padded_queries(ceil_div(_COUNTED_PAIRS, plan.shape.points)))):
            plan.count_within(batch, radius, counts := cupy.zeros(len(batch), np.int64))
            ends = counts.cumsum()
            pairs = int(ends[-1])
            self._work.check()
            offsets[batch.rows.start + 1 : batch.rows.stop + 1] = ends + total
            total += pairs
            # The pieces are held twice over while they are joined.
            _require_room(max(2 * total * (8 + dtype.itemsize), pairs * _SORTING_BYTES), total, self._work.device)
            pieces.append(plan.sorted_pairs(batch, radius, ends - counts, pairs, dtype))
        return [piece[0] for piece in pieces], [piece[1] for piece in pieces], [offsets]


def _require_room(size: int, pairs: int, device: int) -> None:
    if size > capacity.total_bytes(device):
        raise MemoryError(
            f"the pairs within this radius are over {pairs} and take over {size / 1e9:.4g} GB, more than the GPU has; "
            "lower the radius"
        )

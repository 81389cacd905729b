"""One neighbour for many clustered queries: each cell of them meets, in its own frame, the points that it admits."""

from typing import Any

from cupymix._cuda import capacity
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import compile_all
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.structs import PANEL_RANGE_BYTES, Sweeps
from cupymix._pairs.sweeps import SweepPlan, cut_ranges
from cupymix._pairs.switches import current_switches
from cupymix._search import structs
from cupymix._search.batch import Batch, GroupLayout, SearchShape
from cupymix._search.cell_structs import Admission, Gathering
from cupymix._search.cells import QueryCells, cell_sources
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.closest import SPAN_PANELS, Closest
from cupymix._search.routes.scan import Scan

FORCED = "query_cells"  # the route's private switch

_CELL_QUERIES, _FORCED_CELL_QUERIES = 1024, 100  # at least, in an average cell
_FEW_CELLS, _SOME_CELLS, _MOST_CELLS = 16, 64, 1024
_FEW_POINTS = 32  # among which even a poor frame leaves few contenders
_BUILDING_BYTES = 2**28


def _cell_count(queries: int, panels: int) -> int:
    """Returns the number of cells. Each may admit all the points, which should come to far fewer than the queries."""
    if current_switches().route == FORCED:
        return min(ceil_div(queries, _FORCED_CELL_QUERIES), _SOME_CELLS)
    most = queries // (TILE * panels)
    return max(1, min(max(most // 4, min(most, _SOME_CELLS)), queries // _CELL_QUERIES, _MOST_CELLS))


class ClosestInCells(Closest):
    """The route that puts the queries in cells, and sweeps each cell against the points that can be nearest to it.

    `kept` holds each batch's cells, by its first row and its end, for later searches with the same queries.
    """

    uses_panels = False  # of the common frame

    def __init__(self, dense: Scan, kept: dict[tuple[int, int], QueryCells] | None = None) -> None:
        self._kept = kept
        super().__init__(dense.shape, dense.card, dense.loop)
        compile_all(self.sources(self.shape, self.loop), self.card.architecture)

    @staticmethod
    def could_replace(dense: Scan, device: int) -> bool:
        """Whether it would be the better plan for tight clusters, and has room."""
        shape, forced = dense.shape, current_switches().route
        if type(dense) is not Closest or shape.has_table or shape.is_masked:
            return False
        if forced:
            return forced == FORCED
        is_large = shape.points >= _FEW_POINTS and _cell_count(shape.queries, shape.panels) >= _FEW_CELLS
        query_bytes = 2 * 6 * 16 * shape.steps + 64 + dense.query_bytes  # Twice its row and panel, and its lists.
        return is_large and shape.queries * query_bytes + _BUILDING_BYTES <= capacity.planned_bytes(device)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        own = shape.source("settle", IN_CELLS=1), shape.source("cell_admit"), shape.source("cell_rows")
        return Closest.sources(shape, loop)[0], *own, *cell_sources(shape.compute_dtype, loop)

    def cut(self, slots: int) -> SweepPlan:
        return cut_ranges(self.loop, self.card, slots, ceil_div(self.shape.panels, SPAN_PANELS))

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        """The points are rounded for each batch."""

    def _cells(self, batch: Batch) -> QueryCells:
        kept, key = {} if self._kept is None else self._kept, (batch.rows.start, batch.rows.stop)
        if key not in kept:
            if not batch.rows.start:
                kept.clear()  # They are of other batches.
            kept[key] = QueryCells(batch.work, batch.queries, self.loop, _cell_count(len(batch), self.shape.panels))
        return kept[key]

    def _admit_points(self, batch: Batch, cells: QueryCells) -> Gathering:
        """Queues each cell's list of points, and rounds them in its frame."""
        work, (rows, copies), lists = batch.work, (batch.points.rows, batch.points.copies), cells.lists.job
        _, _, admitting, gathering, *_ = self.sources(self.shape, self.loop)
        places = TILE * (panels := cells.count * self.shape.panels)
        job = Admission(rows.struct, copies.address if copies else 0, cells.centres, lists.lists.firsts, cells.errors)
        job.squares, job.ids, job.extents = work.scratch(4 * places), work.scratch(4 * places), cells.errors.extents
        job.query_ranges, job.point_ranges = lists.ranges, work.scratch(PANEL_RANGE_BYTES * panels)
        job.reporter, job.vectors, job.padded_features = work.reporter, rows.vectors, cells.features
        job.panels = self.shape.panels
        work.launch(admitting, "admit_points", cells.count, 1024, job)
        work.inspection_is_queued()
        rounded = Gathering(cells.select(rows, places, job.ids), ranges=job.point_ranges)
        rounded.panels, rounded.norms = work.scratch(2 * cells.features * places), work.scratch(4 * places)
        cells.gather(work, rounded, places, gathering)
        return rounded

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        cells = self._cells(batch)
        points, lists = self._admit_points(batch, cells), cells.lists.job
        job = structs.Settlement(errors=cells.errors, ids=points.source.members)
        job.cells_and_slots, job.ranges = lists.entries, lists.ranges
        operands = Sweeps(cells.panels, points.panels, points.norms, steps=cells.steps, ranges=lists.ranges, share=1)
        return self._sweep_and_settle(batch, goal, job, operands, cells.lists.places)

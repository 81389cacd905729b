"""For clustered rows: each query sweeps only the cells that its bounds cannot rule out, in each one's own frame."""

import math
from collections.abc import Iterator
from ctypes import Structure
from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.structs import PANEL_RANGE_BYTES, Sweeps
from cupymix._pairs.sweeps import cut_ranges, queue_sweep, with_column_terms
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, GroupLayout, SearchShape
from cupymix._search.cell_lists import RowLists
from cupymix._search.cell_structs import (
    CELL_HIT_BYTES,
    ENTRY_BYTES,
    MOST_CELLS,
    NEAR_CENTRES_BYTES,
    QUERY_BOUNDS_BYTES,
    SLOT_LIMIT_BYTES,
    CellRefinement,
    CellShortlists,
    CentreSweep,
    Gathering,
    ListTotals,
)
from cupymix._search.cells import MOST_COPIES, Kept, PointCells, cell_sources
from cupymix._search.hiding import column_terms
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.filter import Filter
from cupymix._search.routes.scan import THREADS, WARPS, Scan
from cupymix._search.routes.sweep import BUNDLES, MINIMA

_TRIED_PROBES = 4
_MOST_PROBES = 12  # of the 16 nearest centres that a sweep leaves
_RADIUS_CAPACITY = 2048
_SCAN_COST = 25  # of a pair, over a sweep's


class Cells(Scan):
    """The plan of one search by cells, sized by what a trial has `kept`. Without that, it is the trial's own.

    `room` is the bytes of scratch that it may take, and `cell_count` the cells to build if the points have none.
    """

    leaves_few = hides_copies = True

    def __init__(
        self, shape: SearchShape, card: Card, loop: Loop, room: int, cell_count: int, kept: Kept | None
    ) -> None:
        self._room, self._cell_count, self._kept = room, min(cell_count, MOST_CELLS), kept
        super().__init__(shape, card, loop)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        loop = with_column_terms(loop, shape.column_terms)
        refine = shape.source("cell_refine", GOAL=shape.goal.struct)
        own = refine, loop.source("neighbors/cell_hits.cu"), Filter.sources(shape, loop)[0]
        return *own, shape.source("cell_rows"), *cell_sources(shape.compute_dtype, loop)

    def _capacity(self, cells: float) -> int:
        """The hits to allow for, if a query keeps so many cells. Their number varies as in the filter."""
        rank, others = self.shape.rank, min(max(cells / self._probes, 2), 16)
        hits = 128 + math.ceil(1.5 * (rank + 6 * math.sqrt(rank)) * others) if rank else _RADIUS_CAPACITY
        return min(hits, BUNDLES * (ceil_div(self.shape.points, TILE) + self._cell_count))

    def _plan_lists(self) -> int:
        shape, rank, kept = self.shape, self.shape.rank, self._kept
        self._refine, self._hits, self._filter, *_ = self.sources(shape, self.loop)
        # The nearest few cells set the limit. More of them cost a sweep each, and leave fewer hits in the others.
        self._probes = min(max(round(0.8 * math.sqrt(kept.cells)), 2), _MOST_PROBES) if kept else _TRIED_PROBES
        self._minima = MINIMA * ceil_div(2 * rank, MINIMA)
        self._least_capacity = self._capacity(kept.cells if kept else 0)
        slots = min(self._cell_count, 32 + 8 * math.ceil(kept.cells)) if kept else self._cell_count
        listed = max(CELL_HIT_BYTES * self._least_capacity, 8 * self._probes * self._minima) + 4 * slots
        return listed + 32 * shape.steps + NEAR_CENTRES_BYTES + self._cell_count // 8

    def _batch_size(self) -> int:
        """Batches are as large as can be, since each pads its queries for every cell to a whole run."""
        # Even if every query keeps every cell, the lists of those stay within the room.
        fitting = min(self._room * 3 // 4 // self.query_bytes, self._room // (4 * self._cell_count))
        batches = ceil_div(self.shape.queries, max(fitting, SLOT_RUN))
        return SLOT_RUN * ceil_div(self.shape.queries, batches * SLOT_RUN)

    def list_count(self, queries: int) -> int:
        return max(queries, super().list_count(queries))

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        if not points.cells:
            points.cells = PointCells(work, points.rows, layout, self.loop, self._cell_count, points.copies)

    def _query_lists(self, batch: Batch, cells: PointCells) -> RowLists:
        lists = RowLists(batch.work, cells.count, SLOT_RUN, cells.lists.job.lists)
        lists.job.sweeps_surplus = not 0 < self.shape.rank <= MOST_COPIES or self.shape.excludes
        return lists

    def _gathered(
        self, batch: Batch, cells: PointCells, lists: RowLists, job: Gathering, slot_bytes: int = 0
    ) -> Iterator[tuple[int, Sweeps]]:
        """Rounds the listed queries in their cells' frames, as many at a time as there is room for.

        It yields the number of slots and the operands for a sweep. The job's terms are for all the slots, and its
        limits, which take `slot_bytes`, for those in hand.
        """
        each, terms = 2 * cells.features + slot_bytes, job.terms
        pieces = ceil_div(lists.places, max(self._room // 4 // each, SLOT_RUN))
        step = SLOT_RUN * ceil_div(lists.places, pieces * SLOT_RUN)
        memory = batch.work.memory(each * step)
        job.panels, job.limits = memory.address, memory.address + 2 * cells.features * step
        for first in range(0, lists.places, step):
            job.ranges = lists.job.ranges + PANEL_RANGE_BYTES * (first // TILE)
            job.terms = terms and terms + structs.QUERY_TERMS_BYTES * first
            cells.gather(batch.work, job, slots := min(step, lists.places - first))
            yield slots, Sweeps(job.panels, cells.panels, steps=cells.steps, ranges=job.ranges, share=1)

    def _sweep(
        self, batch: Batch, kernel: tuple[Source, str], slots: int, spans: int, sweeps: Sweeps, arguments: Structure
    ) -> None:
        queue_sweep(batch.work, self.loop, kernel, cut_ranges(self.loop, self.card, slots, spans), sweeps, arguments)

    def _bound_queries(self, batch: Batch, cells: PointCells, centres: CentreSweep, job: CellRefinement) -> None:
        """Queues each query's greatest distance: its radius, or what a sweep of its nearest few cells shows."""
        work, count = batch.work, len(batch)
        if job.rank:
            lists, probes = self._query_lists(batch, cells), work.memory(ENTRY_BYTES * self._probes * count)
            job.probes = lists.job.entries = probes.address
            job.probe_count = lists.job.probes = self._probes
            lists.join(work, centres)
            lists.place_joined(work, count)
            minima_bytes, members = 4 * self._minima, lists.job.lists.members
            found = work.memory(
                minima_bytes * (lists.places + self._probes * count) + structs.QUERY_TERMS_BYTES * lists.places
            )
            job.minima, job.squares = found.address, found.address + minima_bytes * lists.places
            job.terms, job.minima_per_slot = job.squares + minima_bytes * self._probes * count, self._minima
            sample = structs.SampleArguments(job.minima, self._minima, structs.RowLabels(job.search.x_labels, members))
            # Late copies are not hidden here. They help to show that a row has enough of them.
            terms = column_terms(batch, cells.norms, cells.ids, cells.lists.places // TILE, 0)
            gathering = Gathering(cells.select(batch.queries, count, members), terms=job.terms)
            for slots, sweeps in self._gathered(batch, cells, lists, gathering):
                sweeps.y_terms = terms
                self._sweep(batch, (self._filter, "sample_minima"), slots, self._minima // MINIMA, sweeps, sample)
        work.launch(self._refine, "bound_queries", ceil_div(count, WARPS), THREADS, job)

    def _keep_cells(self, batch: Batch, job: CellRefinement) -> tuple[RowLists, ListTotals]:
        """Finds the cells that each query keeps, and waits for their totals."""
        work, cells, count = batch.work, batch.points.cells, len(batch)
        assert cells
        rounded, lists = cells.rounded(work, cells.select(batch.queries, count)), self._query_lists(batch, cells)
        work.inspection_is_queued()
        cells.sweep_centres(work, "find_near_centres", rounded)
        job.errors, job.near, job.ids, job.rank = rounded.job.errors, rounded.job.near, cells.ids, self.shape.rank
        job.bounds = rounded.job.queries = work.scratch(QUERY_BOUNDS_BYTES * count)
        job.lists.lengths, job.unlimited = work.scratch(4 * count), lists.job.lists.totals + ListTotals.unlimited.offset
        self._bound_queries(batch, cells, rounded.job, job)
        rounded.job.kept = work.scratch(cells.padded_count // 8 * count)
        cells.sweep_centres(work, "keep_cells", rounded)
        lists.count_keepers(work, rounded.job.kept, count)
        return lists, lists.totals(work)

    def _list_hits(self, batch: Batch) -> CellRefinement:
        work, cells, bounded = batch.work, batch.points.cells, CellRefinement(batch.search)
        assert cells
        lists, totals = self._keep_cells(batch, bounded)
        # These queries may keep more cells than the trial's did.
        fitting = self._room // 2 // (CELL_HIT_BYTES * len(batch))
        capacity = max(self._least_capacity, min(self._capacity(totals.members / len(batch)), fitting))
        hits = CellShortlists(bounded.lists.lengths, work.scratch(CELL_HIT_BYTES * capacity * len(batch)), capacity)
        job = CellRefinement(batch.search, cells.errors, hits, bounds=bounded.bounds, ids=cells.ids, rank=bounded.rank)
        if not totals.tiles:
            return job
        lists.place_keepers(work, totals.places)
        members = lists.job.lists.members
        gathering = Gathering(cells.select(batch.queries, len(batch), members), bounds=job.bounds, lengths=hits.lengths)
        terms = column_terms(batch, cells.norms, cells.ids, cells.lists.places // TILE, job.rank)
        # A large cell that few queries keep is cut up, or it would hold up the end.
        spans = min(totals.most_panels, ceil_div(4 * totals.most_panels * self.card.multiprocessors, totals.tiles))
        hits.labels = structs.RowLabels(batch.search.x_labels, members)
        for slots, sweeps in self._gathered(batch, cells, lists, gathering, SLOT_LIMIT_BYTES):
            hits.limits, sweeps.y_terms = gathering.limits, terms
            self._sweep(batch, (self._hits, "list_cell_hits"), slots, spans, sweeps, hits)
        return job

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        job = batch.refinement = batch.refinement or self._list_hits(batch)
        job.fallback = fallback = self._empty_fallback(batch)
        batch.work.launch(self._refine, "refine_in_cells", ceil_div(len(batch), WARPS), THREADS, job, goal)
        return fallback

    def trial(self, batch: Batch) -> Kept:
        """Waits to learn what the batch keeps. A query that is left to the scan counts as what that costs."""
        _, totals = self._keep_cells(batch, CellRefinement(batch.search))
        points = totals.pairs + _SCAN_COST * totals.unlimited * self.shape.points
        return Kept(totals.members / len(batch), points / len(batch))

"""Rows cut into cells around centres, and rounded about those. docs/search.md describes them."""

from typing import NamedTuple

from cupymix._cuda.arena import Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.bounds import STEP
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import Rows, Spans, Sweeps
from cupymix._pairs.sweeps import cut_ranges, queue_sweep, with_column_terms
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, GroupLayout
from cupymix._search.cell_lists import LISTS_SOURCE, RowLists
from cupymix._search.cell_structs import (
    ENTRY_BYTES,
    NEAR_CENTRES_BYTES,
    CellBounds,
    CentreSweep,
    Gathering,
    LloydStep,
    Selection,
)
from cupymix._search.frames import Frames
from cupymix._search.hiding import CopyNumbers
from cupymix._search.sources import rows_source
from cupymix._search.stored import source_for

MOST_COPIES = 256  # of a row that a search for the nearest sweeps

_THREADS, _WARPS = 256, 8
_GAIN = 3  # Clusters may then be 100,000 times tighter than they are apart, and rows 60 times longer than most.
_LLOYD_STEPS = 3
_SAMPLED_ROWS, _LEAST_SAMPLED_ROWS = 32, 4  # for each centre; one that draws fewer is dropped
_ASSIGNED_BYTES = 2**27  # of rounded points at a time


def cell_sources(compute_dtype: str, loop: Loop) -> tuple[Source, Source, Source]:
    return (
        rows_source("cell_rows", compute_dtype),
        with_column_terms(loop, 1).source("neighbors/cell_centres.cu"),
        LISTS_SOURCE,
    )


class Kept(NamedTuple):
    """What a query keeps on average."""

    cells: float
    points: float


class RoundedRows(NamedTuple):
    """Rows in the common frame, as the queries of a sweep over the centres."""

    memory: Memory  # which starts with the panels
    job: CentreSweep  # with their terms, and room for their nearest centres


class RowCells:
    """The centres of so many cells of one cloud, whose choice is queued at once."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout, loop: Loop, count: int) -> None:
        self.count, self.padded_count = count, TILE * ceil_div(count, TILE)
        self._loop, self._frames = with_column_terms(loop, 1), Frames(work, rows, layout, _GAIN)
        self._plain_source, self._centres_source, _ = cell_sources(rows.compute_dtype, loop)
        self._rows_source = source_for("cell_rows", rows)
        self.features = self._frames.padded_features
        self.steps, self._itemsize = self.features // STEP, 4 if rows.compute_dtype == "float32" else 8
        self._centres = work.memory(self._itemsize * count * self.features + 4 * count)
        self._centre_panels = work.memory((2 * self.features + 4) * self.padded_count)
        # Two runs of bounds; then each cell's extent, and one for the centres, which nothing reads.
        self._bounds = work.memory(8 * self.padded_count + structs.EXTENT_BYTES * (count + 1), zeroed=True)
        *bounds, extents = (self._bounds.address + 4 * self.padded_count * run for run in range(3))
        self.bounds, self.gaps = CellBounds(*bounds), 0
        self.errors = structs.ScoreErrorBounds(0, extents, self._frames.scales, *self._frames.errors)
        self._live_centres = self._choose_centres(work, rows, layout)

    def select(self, rows: DeviceRows, count: int, members: int = 0) -> Selection:
        """Names the first so many rows, or those in the list at the address `members`."""
        return Selection(rows.struct, members, count=count, vectors=rows.vectors, padded_features=self.features)

    def gather(self, work: CheckedWork, job: Gathering, slots: int, kernels: Source | None = None) -> None:
        """Rounds rows into so many slots: in their cells' frames if the job has ranges, or else in the common one.

        `StoredRows` need their own `kernels`.
        """
        job.centres = self._centres.address if job.ranges else self._frames.centres
        job.extents, job.errors, job.reporter = job.extents or self.errors.extents, self.errors, work.reporter
        work.launch(kernels or self._plain_source, "gather_rows", slots // 64, _THREADS, job)

    def rounded(self, work: CheckedWork, source: Selection, kernels: Source | None = None) -> RoundedRows:
        """Rounds rows in the common frame, ready to sweep the centres."""
        slots = SLOT_RUN * ceil_div(source.count, SLOT_RUN)
        memory = work.memory((2 * self.features + structs.QUERY_TERMS_BYTES + NEAR_CENTRES_BYTES) * slots)
        terms = memory.address + 2 * self.features * slots
        self.gather(work, Gathering(source, panels=memory.address, terms=terms), slots, kernels)
        job = CentreSweep(self.errors, terms + structs.QUERY_TERMS_BYTES * slots, self.gaps, self.bounds)
        job.errors.queries, job.rows, job.cells, job.padded_cells = terms, source.count, self.count, self.padded_count
        return RoundedRows(memory, job)

    def sweep_centres(self, work: CheckedWork, name: str, rows: RoundedRows) -> None:
        """Queues a kernel of kernels/neighbors/cell_centres.cu."""
        panels = self._centre_panels.address
        sweeps = Sweeps(rows.memory.address, panels, panels + 2 * self.features * self.padded_count, steps=self.steps)
        cut = cut_ranges(self._loop, work.card, rows.job.rows, 1)._replace(spans=Spans(1, self.padded_count // TILE))
        queue_sweep(work, self._loop, (self._centres_source, name), cut, sweeps, rows.job)

    def _round_centres(self, work: CheckedWork, centres: Selection) -> None:
        panels, spare = self._centre_panels.address, self.errors.extents + structs.EXTENT_BYTES * self.count
        job = Gathering(centres, panels=panels, norms=panels + 2 * self.features * self.padded_count, extents=spare)
        self.gather(work, job, self.padded_count)

    def _choose_centres(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout) -> Selection:
        """Takes Lloyd's steps, each on a new sample. Returns the centres that are not dropped."""
        count, values = self.count, self.count * self.features
        job = LloydStep(self.select(rows, _SAMPLED_ROWS * count, layout.groups.visible), work.status, cells=count)
        job.sample.order, job.scale = layout.groups.lone.order, self._frames.scales
        job.centres, job.live = self._centres.address, self._centres.address + self._itemsize * values
        centres = self.select(rows, count, job.live)
        centres.rows = Rows(job.centres, 0, self.features, count)
        work.launch(self._rows_source, "seed_centres", ceil_div(count, _WARPS), _THREADS, job)
        sums = work.memory(4 * (values + count) * _LLOYD_STEPS, zeroed=True)
        for step in range(_LLOYD_STEPS):
            self._round_centres(work, centres)
            job.sample.first, job.sums = count + step * job.sample.count, sums.address + 4 * (values + count) * step
            self.sweep_centres(work, "find_near_centres", sample := self.rounded(work, job.sample, self._rows_source))
            job.near, job.counts = sample.job.near, job.sums + 4 * values
            job.least_count = _LEAST_SAMPLED_ROWS if step + 1 == _LLOYD_STEPS else 0
            work.launch(self._rows_source, "add_to_centres", ceil_div(job.sample.count, _WARPS), _THREADS, job)
            work.launch(self._rows_source, "move_centres", ceil_div(count, _WARPS), _THREADS, job)
        self._round_centres(work, centres)
        return centres

    def _list_rows(self, work: CheckedWork, rows: DeviceRows, count: int, lists: RowLists) -> Memory:
        """Lists each row in the cell of its nearest centre. Returns the rows' entries, which say where."""
        job, entries = lists.job, work.memory(ENTRY_BYTES * count)
        job.entries, job.probes = entries.address, 1
        step = ceil_div(count, ceil_div(2 * self.features * count, _ASSIGNED_BYTES))
        for first in range(0, count, step):
            source = self.select(rows, min(step, count - first), job.visible)
            source.first = first
            self.sweep_centres(work, "find_near_centres", some := self.rounded(work, source, self._rows_source))
            lists.join(work, some.job, first)
            del some
        work.inspection_is_queued()
        lists.place_joined(work, count)
        return entries


class PointCells(RowCells):
    """The points of one cloud in their cells, whose build is queued at once. It flags values that are not finite."""

    def __init__(
        self,
        work: CheckedWork,
        rows: DeviceRows,
        layout: GroupLayout,
        loop: Loop,
        count: int,
        copies: CopyNumbers | None,
    ) -> None:
        super().__init__(work, rows, layout, loop, count)
        self.kept: Kept | None = None  # by the k nearest, once a trial has measured it
        self._gaps = work.memory(4 * count * self.padded_count)
        self.gaps = self._gaps.address
        self.sweep_centres(work, "measure_gaps", self.rounded(work, self._live_centres))

        points, self.lists = layout.groups.lone.points, RowLists(work, count, TILE)
        job = self.lists.job
        job.bounds, job.visible = self.bounds, layout.groups.visible
        job.copy_numbers, job.most_copies = copies.address if copies else 0, MOST_COPIES
        self._list_rows(work, rows, points, self.lists)
        self._panels = work.memory((2 * self.features + 4) * (places := self.lists.places))
        self.panels: int = self._panels.address
        self.norms, self.ids = self.panels + 2 * self.features * places, job.lists.members
        source = self.select(rows, points, self.ids)
        gathering = Gathering(source, ranges=job.ranges, panels=self.panels, norms=self.norms)
        self.gather(work, gathering, places, self._rows_source)


class QueryCells(RowCells):
    """Many queries in cells, each of which can then meet a few points in its own frame. It flags values likewise."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, loop: Loop, count: int) -> None:
        super().__init__(work, rows, GroupLayout.lone(len(rows), len(rows)), loop, count)
        self.centres, self.lists = self._centres.address, RowLists(work, count, SLOT_RUN)
        job = self.lists.job
        job.lists_every_row = True
        self._entries = self._list_rows(work, rows, len(rows), self.lists)
        self._panels = work.memory((2 * self.features + structs.QUERY_TERMS_BYTES) * (slots := self.lists.places))
        self.panels: int = self._panels.address
        self.errors.queries = terms = self.panels + 2 * self.features * slots
        source = self.select(rows, len(rows), job.lists.members)
        self.gather(work, Gathering(source, ranges=job.ranges, panels=self.panels, terms=terms), slots)

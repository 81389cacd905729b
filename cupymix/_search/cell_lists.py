"""A list of rows for each cell, which kernels/neighbors/cell_lists.cu sorts by counting."""

import ctypes

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_back
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.structs import PANEL_RANGE_BYTES
from cupymix._search.cell_structs import ENTRY_BYTES, CellLists, CentreSweep, Listing, ListTotals

LISTS_SOURCE = Source.of("neighbors/cell_lists.cu")

_THREADS = 256
_WARP_QUERIES, _WARP_CELLS = 256, 32  # that `list_keepers` takes


class RowLists:
    """Lists that are padded to whole runs: of a cell's points, or of the queries that are to sweep those `points`.

    Rows first `join` cells or are counted, then the lists are laid out, and then the rows are placed in them.
    """

    def __init__(self, work: CheckedWork, cells: int, run: int, points: CellLists | None = None) -> None:
        start, self._run = ctypes.sizeof(ListTotals) + ENTRY_BYTES * cells, run
        self._counts = work.memory(start + 4 * (3 * cells + 1), zeroed=True)
        totals = self._counts.address
        sizes, surplus, firsts = (totals + start + 4 * cells * part for part in range(3))
        lists = CellLists(sizes=sizes, surplus=surplus, firsts=firsts, totals=totals, cells=cells, run=run)
        self.job = Listing(work.status, lists, points or lists, entries=totals + ctypes.sizeof(ListTotals))
        self.places = 0

    def _launch(self, work: CheckedWork, name: str, threads: int) -> None:
        work.launch(LISTS_SOURCE, name, ceil_div(threads, _THREADS), _THREADS, self.job)

    def lay_out(self, work: CheckedWork) -> None:
        work.launch(LISTS_SOURCE, "lay_out_lists", 1, 1024, self.job)

    def totals(self, work: CheckedWork) -> ListTotals:
        """Waits for the layout."""
        totals = read_back(ListTotals(), self.job.lists.totals, work.stream)
        work.check()
        return totals

    def _describe(self, work: CheckedWork, places: int) -> None:
        job, self.places = self.job, places
        job.panels = places // TILE
        self._places = work.memory(4 * places + PANEL_RANGE_BYTES * job.panels)
        job.lists.members, job.ranges = self._places.address, self._places.address + 4 * places
        self._launch(work, "describe_panels", job.panels)

    def join(self, work: CheckedWork, rows: CentreSweep, first_row: int = 0) -> None:
        """Counts rows that have swept the centres into their nearest cells. The job needs `entries` and `probes`."""
        job = Listing.from_buffer_copy(self.job)
        job.near, job.errors, job.first_row, job.rows = rows.near, rows.errors, first_row, rows.rows
        work.launch(LISTS_SOURCE, "join_cells", ceil_div(rows.rows, _THREADS), _THREADS, job)

    def place_joined(self, work: CheckedWork, rows: int) -> None:
        """Lays out and places all the rows that have joined. It does not wait, so `places` is a bound."""
        members, self.job.rows = rows * self.job.probes, rows
        self.lay_out(work)
        self._describe(work, (members + (self._run - 1) * min(self.job.lists.cells, members)) // self._run * self._run)
        self._launch(work, "place_entries", members)

    def _list_keepers(self, work: CheckedWork) -> None:
        bundles = ceil_div(self.job.lists.cells, TILE) * TILE // _WARP_CELLS
        self._launch(work, "list_keepers", 32 * bundles * ceil_div(self.job.rows, _WARP_QUERIES))

    def count_keepers(self, work: CheckedWork, kept: int, queries: int) -> None:
        """Counts the queries that keep each cell, from their bits, and lays out the lists."""
        self.job.kept, self.job.rows = kept, queries
        self._list_keepers(work)
        self.lay_out(work)

    def place_keepers(self, work: CheckedWork, places: int) -> None:
        self._describe(work, places)
        self._list_keepers(work)

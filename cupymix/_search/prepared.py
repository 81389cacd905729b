"""Rows as the GPU's search wants them: of unit length for cosine, and with what each route builds on them."""

import copy
from typing import Any

from cupymix._arrays.points import narrowest_float
from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.cells import PointCells
from cupymix._search.codes import PointCodes
from cupymix._search.frames import Frames, Panels
from cupymix._search.hiding import CopyNumbers
from cupymix._search.masks import Visible
from cupymix._search.sources import rows_source
from cupymix._search.stored import in_float64, refuse_large, storage_of
from cupymix._search.survey import Findings
from cupymix._search.tree import PointTree

_THREADS, _WARPS = 128, 4  # as in kernels/neighbors/normalise.cu
_BUSY_WARPS = 16  # on a multiprocessor


def unit_rows(work: CheckedWork, rows: DeviceRows) -> DeviceRows:
    """Returns float64 rows of unit length. Flags NaN, infinity and zero rows."""
    unit = DeviceRows.empty(work, len(rows), rows.features, "float64")
    job = structs.Normalising(rows.struct, unit.struct.data, work.reporter, rows.vectors, 2 * unit.vectors)
    job.warp_rows = min(32, ceil_div(len(rows), _BUSY_WARPS * work.card.multiprocessors))
    blocks = ceil_div(len(rows), _WARPS * job.warp_rows)
    work.launch(rows_source("normalise", rows.compute_dtype), "normalise", blocks, _THREADS, job)
    work.inspection_is_queued()
    return unit


class PreparedPoints:
    """Points or queries on a GPU: the rows that are compared, and what routes have built on the visible ones."""

    def __init__(self, rows: DeviceRows, visible: Visible | None = None, codes: PointCodes | None = None) -> None:
        self.rows, self.visible, self.codes = rows, visible, codes  # Codes are of all the rows, visible or not.
        self.identity = object()  # which is new whenever the addresses are
        self.panels: Panels | None = None
        self.tree: PointTree | None = None
        self.cells: PointCells | None = None
        self.copies: CopyNumbers | None = None
        self.findings: Findings | None = None

    @classmethod
    def of(cls, work: CheckedWork, array: Any, metric: str, dtype: str, *, inspect: bool) -> "PreparedPoints":
        """Puts a CuPy matrix in the kernels' form.

        Without `inspect`, values are checked only if the rows are normalised or rounded.
        """
        if METRICS[metric].on_unit_rows:
            return cls(unit_rows(work, read_rows(work, array, narrowest_float(array.dtype))))
        rows = read_rows(work, array, dtype, inspect=inspect, to_sphere=METRICS[metric].on_sphere)
        refuse_large(work, rows, metric)
        return cls(rows)

    def as_queries(self, work: CheckedWork, metric: str, step: int = 1) -> "PreparedPoints":
        """Every so-manyth of these points, to search with. Stored rows are widened for as long as that takes."""
        rows = self.rows[::step] if step > 1 else self.rows
        if not storage_of(rows):
            return PreparedPoints(rows)
        return PreparedPoints.of(work, rows.values, metric, rows.compute_dtype, inspect=False)

    def for_float64_queries(self) -> "PreparedPoints":
        """The same rows and codes. What else has been built on them is for narrower queries."""
        wider = PreparedPoints(in_float64(self.rows), codes=self.codes)
        wider.identity = self.identity
        return wider

    def copy(self) -> "PreparedPoints":
        """Returns a copy to which a search may add, before other threads can rely on what it has built."""
        return copy.copy(self)

    def as_one_cloud(self, queries: int) -> GroupLayout:
        """Lays out the visible points, whose number must have been read, for so many queries."""
        if self.visible:
            return GroupLayout.lone(queries, self.visible.count, self.visible.address)
        return GroupLayout.lone(queries, len(self.rows))

    def rounded(
        self,
        work: CheckedWork,
        layout: GroupLayout | None = None,
        frames: Frames | None = None,
        *,
        as_queries: bool = False,
        by_product: bool = False,
    ) -> Panels:
        """Returns the panels, which the first call makes: by default for one cloud, in a frame of its own."""
        if not self.panels:
            layout = layout or self.as_one_cloud(len(self.rows))
            frames = frames or Frames(work, self.rows, layout, of_queries=as_queries)
            self.panels = Panels(work, self.rows, frames, layout, of_queries=as_queries, by_product=by_product)
            self.identity = object()
        return self.panels

    def in_tree(self, work: CheckedWork, layout: GroupLayout, largest: int) -> PointTree:
        """Returns the tree, which the first call builds."""
        if not self.tree:
            self.tree, self.identity = PointTree(work, self.rows, layout, largest), object()
        return self.tree

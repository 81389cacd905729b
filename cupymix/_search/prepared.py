"""Rows as the GPU's search wants them: of unit length for cosine, and rounded to fp16 panels for sweeps."""

import copy
from typing import Any

from cupymix._arrays.points import narrowest_float
from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.bounds import OCTET, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._pairs.self_test import product_block
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.bounds import score_errors
from cupymix._search.sources import rows_source
from cupymix._search.tree import PointTree


def unit_rows(work: CheckedWork, rows: DeviceRows) -> DeviceRows:
    """Returns float64 rows of unit length. Flags NaN, infinity and zero rows."""
    unit = DeviceRows.empty(work, len(rows), rows.features, "float64")
    job = structs.Normalising(rows.struct, unit.struct.data, work.reporter, rows.vectors, 2 * unit.vectors)
    work.launch(rows_source("normalise", rows.compute_dtype), "normalise", ceil_div(len(rows), 128), 128, job)
    work.inspection_is_queued()
    return unit


class Frames:
    """For each group, the centre and scale about which it is rounded. A poor one costs time, and not accuracy."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout) -> None:
        self.padded_features = padded = padded_features(rows.features, 1)
        self.errors = score_errors(rows.features, product_block(work.card))
        self._memory = work.memory(8 * (padded + 1) * layout.frames)
        self.scales = self._memory.address + 8 * padded * layout.frames
        source, job = rows_source("quantise", rows.compute_dtype), self.around(rows, layout)
        work.launch(source, "centre", layout.frames * padded // 4, 128, job)
        work.launch(source, "choose_scale", layout.frames, 1024, job)

    def around(self, rows: DeviceRows, layout: GroupLayout) -> structs.Framing:
        frames = {"centres": self._memory.address, "scales": self.scales, "padded_features": self.padded_features}
        return structs.Framing(rows.struct, layout.groups, vectors=rows.vectors, **frames)


class Panels:
    """Rows rounded to fp16, with each query's error terms, or each point's norm and id. Flags NaN and infinity."""

    def __init__(
        self, work: CheckedWork, rows: DeviceRows, frames: Frames, layout: GroupLayout, *, of_queries: bool
    ) -> None:
        self.frames, slots = frames, layout.slots if of_queries else TILE * layout.panels
        sizes = {"panels": 2 * frames.padded_features * slots}
        if of_queries:
            sizes["terms"] = structs.QUERY_TERMS_BYTES * slots
            sizes |= {"ranges": structs.PANEL_RANGE_BYTES * slots // TILE} if layout.has_table else {}
        else:
            sizes |= {"norms": 4 * slots, "ids": 4 * slots}
        buffers = Layout()
        offsets = {name: buffers.reserve(size) for name, size in sizes.items()}
        self._memory = work.memory(buffers.size)
        self.at = job = structs.Quantising(**{name: self._memory.address + at for name, at in offsets.items()})
        if not of_queries:
            self._extents = work.memory(structs.EXTENT_BYTES * layout.frames, zeroed=True)
            job.extents = self._extents.address
        job.source, job.reporter = frames.around(rows, layout), work.reporter
        job.octets, job.residual_floor = frames.padded_features // OCTET, frames.errors.residual_floor
        work.launch(rows_source("quantise", rows.compute_dtype), "quantise", slots // 64, 256, job)
        work.inspection_is_queued()


class PreparedPoints:
    """Points or queries on a GPU: the rows that are compared, and their panels or tree once a route needs them."""

    def __init__(self, rows: DeviceRows) -> None:
        self.rows, self.identity = rows, object()  # which is new whenever the addresses are
        self.panels: Panels | None = None
        self.tree: PointTree | None = None

    @classmethod
    def of(cls, work: CheckedWork, array: Any, metric: str, dtype: str, *, inspect: bool) -> "PreparedPoints":
        """Puts a CuPy matrix in the kernels' form.

        Without `inspect`, values are checked only if the rows are normalised or rounded.
        """
        if METRICS[metric].on_unit_rows:
            return cls(unit_rows(work, read_rows(work, array, narrowest_float(array.dtype))))
        return cls(read_rows(work, array, dtype, inspect=inspect, to_sphere=METRICS[metric].on_sphere))

    def copy(self) -> "PreparedPoints":
        """Returns a copy to which a search may add panels or a tree, before other threads can rely on them."""
        return copy.copy(self)

    def rounded(
        self,
        work: CheckedWork,
        layout: GroupLayout | None = None,
        frames: Frames | None = None,
        *,
        as_queries: bool = False,
    ) -> Panels:
        """Returns the panels, which the first call makes: by default for one cloud, in a frame of its own."""
        if not self.panels:
            layout = layout or GroupLayout.lone(len(self.rows), len(self.rows))
            frames = frames or Frames(work, self.rows, layout)
            self.panels, self.identity = Panels(work, self.rows, frames, layout, of_queries=as_queries), object()
        return self.panels

    def in_tree(self, work: CheckedWork, layout: GroupLayout, largest: int) -> PointTree:
        """Returns the tree, which the first call builds."""
        if not self.tree:
            self.tree, self.identity = PointTree(work, self.rows, layout, largest), object()
        return self.tree

"""Frames, and rows that are rounded in them to fp16 panels for the sweeps."""

from cupymix._cuda.arena import Layout
from cupymix._pairs.bounds import OCTET, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.self_test import product_block
from cupymix._pairs.structs import PANEL_RANGE_BYTES
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.bounds import score_errors
from cupymix._search.stored import source_for


class Frames:
    """For each group, the centre and scale about which it is rounded. A poor one costs time, and not accuracy.

    `gain` doubles the scale so many times. The rows are the groups' points, unless they are `of_queries`.
    """

    def __init__(
        self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout, gain: int = 0, *, of_queries: bool = False
    ) -> None:
        self.padded_features = padded = padded_features(rows.features, 1)
        self.errors = score_errors(rows.features, product_block(work.card))
        self._memory = work.memory(8 * (padded + 1) * layout.frames)
        self.centres: int = self._memory.address
        self.scales = self.centres + 8 * padded * layout.frames
        source, job = source_for("quantise", rows), self.around(rows, layout)
        job.gain, job.of_queries = gain, of_queries
        work.launch(source, "centre", layout.frames * padded // 4, 128, job)
        work.launch(source, "choose_scale", layout.frames, 1024, job)

    def around(self, rows: DeviceRows, layout: GroupLayout) -> structs.Framing:
        frames = {"centres": self.centres, "scales": self.scales, "padded_features": self.padded_features}
        return structs.Framing(rows.struct, layout.groups, vectors=rows.vectors, **frames)


class Panels:
    """Rows rounded to fp16, with each query's error terms, or each point's norm and id. Flags NaN and infinity.

    Points lie in a scattered order, and so do queries that are to be `like_points`. For a search `by_product`, see
    kernels/neighbors/products.cuh.
    """

    def __init__(
        self,
        work: CheckedWork,
        rows: DeviceRows,
        frames: Frames,
        layout: GroupLayout,
        *,
        of_queries: bool,
        like_points: bool = False,
        by_product: bool = False,
    ) -> None:
        self.frames, slots = frames, layout.slots if of_queries else TILE * layout.panels
        sizes = {"panels": 2 * frames.padded_features * slots}
        if of_queries:
            sizes["terms"] = structs.QUERY_TERMS_BYTES * slots
            sizes |= {"ranges": PANEL_RANGE_BYTES * slots // TILE} if layout.has_table else {}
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
        job.octets = frames.padded_features // OCTET
        job.arithmetic, job.residual_floor = frames.errors.arithmetic, frames.errors.residual_floor
        job.in_order_of_points = like_points or not of_queries
        work.launch(source_for("quantise", rows, by_product=by_product), "quantise", slots // 64, 256, job)
        work.inspection_is_queued()

"""Rows as the GPU's search wants them: of unit length for cosine, and rounded to fp16 panels for sweeps."""

import ctypes

from cupymix._cuda.arena import Layout, Memory
from cupymix._pairs import structs
from cupymix._pairs.bounds import OCTET, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.rounding import ceil_div
from cupymix._pairs.self_test import product_block
from cupymix.neighbors import _structs
from cupymix.neighbors._bounds import score_errors
from cupymix.neighbors._plan import rows_source


def unit_rows(work: CheckedWork, rows: DeviceRows) -> DeviceRows:
    """It inspects the values too."""
    unit = DeviceRows.empty(len(rows), rows.features, "float64")
    job = _structs.Normalising(rows.struct, unit.struct.data, work.reporter, rows.vectors, 2 * unit.vectors)
    work.launch(rows_source("normalise", rows.real), "normalise", ceil_div(len(rows), 128), 128, job)
    work.inspection_is_queued()
    return unit


class Frame:
    """The centre and scale that queries and points share. Any is valid, and one that suits them is fast."""

    def __init__(self, work: CheckedWork, rows: DeviceRows) -> None:
        self.padded_features = padded = padded_features(rows.features, 1)
        self.errors = score_errors(rows.features, product_block(work.card))
        layout = Layout()
        # Centring clears a status, which must not be the call's own.
        offsets = [layout.reserve(size) for size in (8 * padded, 8, ctypes.sizeof(structs.Status))]
        self._memory = Memory(layout.size)
        self._centre, self.scale, status = (self._memory.address + offset for offset in offsets)
        source, centring = rows_source("quantise", rows.real), (self._centre, status, 1, padded)
        work.launch(source, "centre", padded // 4, 128, structs.Centring(rows.against(rows), *centring))
        work.launch(source, "choose_scale", 1, 1024, self.around(rows))

    def around(self, rows: DeviceRows) -> _structs.Framing:
        return _structs.Framing(rows.struct, self._centre, self.scale, rows.vectors)


class Panels:
    """Rounded rows, with their terms if they are queries, and else with their norms. It inspects the values too."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, frame: Frame, *, of_queries: bool) -> None:
        self.frame, self.order = frame, _structs.Scatter.of(len(rows))
        self.slots = padded_queries(len(rows)) if of_queries else TILE * ceil_div(len(rows), TILE)
        layout = Layout()
        sizes = 2 * frame.padded_features * self.slots, _structs.QUERY_TERMS_BYTES * self.slots, _structs.EXTENT_BYTES
        offsets = [layout.reserve(size) for size in sizes]
        self._memory = Memory(layout.size)
        self._halves, self._terms, self.extent = (self._memory.address + offset for offset in offsets)
        if not of_queries:
            work.clear(self.extent, _structs.EXTENT_BYTES)
        outputs = (self._terms, 0, 0) if of_queries else (0, self._terms, self.extent)
        shape = frame.padded_features // OCTET, frame.errors.residual_floor
        job = _structs.Quantising(frame.around(rows), self.order, self._halves, *outputs, work.reporter, *shape)
        work.launch(rows_source("quantise", rows.real), "quantise", self.slots // 64, 256, job)
        work.inspection_is_queued()

    def halves(self, first_row: int = 0) -> int:
        return self._halves + 2 * self.frame.padded_features * first_row

    def terms(self, first_row: int = 0) -> int:
        return self._terms + _structs.QUERY_TERMS_BYTES * first_row


def padded_queries(count: int) -> int:
    """A block on Hopper takes two panels."""
    return 2 * TILE * ceil_div(count, 2 * TILE)

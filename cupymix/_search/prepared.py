"""Rows as the GPU's search wants them: of unit length for cosine, and rounded to fp16 panels for sweeps."""

import ctypes
import functools
from typing import Any

from cupymix._arrays.points import narrowest_real
from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._metrics import METRICS
from cupymix._pairs.bounds import OCTET, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.self_test import product_block
from cupymix._pairs.structs import Centring, Status
from cupymix._search import structs
from cupymix._search.bounds import score_errors


@functools.cache
def rows_source(name: str, dtype: str, **constants: int | str) -> Source:
    """One of the search's kernel files, for rows of that dtype."""
    return Source.of(f"neighbors/{name}.cu", "strict", REAL=C_TYPES[dtype], **constants)


def unit_rows(work: CheckedWork, rows: DeviceRows) -> DeviceRows:
    """Returns float64 rows of unit length. Flags NaN, infinity and zero rows."""
    unit = DeviceRows.empty(len(rows), rows.features, "float64")
    job = structs.Normalising(rows.struct, unit.struct.data, work.reporter, rows.vectors, 2 * unit.vectors)
    work.launch(rows_source("normalise", rows.real), "normalise", ceil_div(len(rows), 128), 128, job)
    work.inspection_is_queued()
    return unit


class Frame:
    """The centre and scale about which queries and points are rounded. A poor one costs time, and not accuracy."""

    def __init__(self, work: CheckedWork, rows: DeviceRows) -> None:
        self.padded_features = padded = padded_features(rows.features, 1)
        self.errors = score_errors(rows.features, product_block(work.card))
        layout = Layout()
        # Centring clears a status, which must not be the call's own.
        offsets = [layout.reserve(size) for size in (8 * padded, 8, ctypes.sizeof(Status))]
        self._memory = Memory(layout.size)
        self._centre, self.scale, status = (self._memory.address + offset for offset in offsets)
        source, centring = rows_source("quantise", rows.real), (self._centre, status, 1, padded)
        work.launch(source, "centre", padded // 4, 128, Centring(rows.against(rows), *centring))
        work.launch(source, "choose_scale", 1, 1024, self.around(rows))

    def around(self, rows: DeviceRows) -> structs.Framing:
        return structs.Framing(rows.struct, self._centre, self.scale, rows.vectors)


class Panels:
    """Rows rounded to fp16, with each query's error terms or each point's norm. Flags NaN and infinity."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, frame: Frame, *, of_queries: bool) -> None:
        self.frame, self.order = frame, structs.StridePermutation.of(len(rows))
        self.slots = padded_queries(len(rows)) if of_queries else TILE * ceil_div(len(rows), TILE)
        layout = Layout()
        sizes = 2 * frame.padded_features * self.slots, structs.QUERY_TERMS_BYTES * self.slots, structs.EXTENT_BYTES
        offsets = [layout.reserve(size) for size in sizes]
        self._memory = Memory(layout.size)
        self._halves, self._terms, self.extent = (self._memory.address + offset for offset in offsets)
        if not of_queries:
            work.clear(self.extent, structs.EXTENT_BYTES)
        outputs = (self._terms, 0, 0) if of_queries else (0, self._terms, self.extent)
        shape = frame.padded_features // OCTET, frame.errors.residual_floor
        job = structs.Quantising(frame.around(rows), self.order, self._halves, *outputs, work.reporter, *shape)
        work.launch(rows_source("quantise", rows.real), "quantise", self.slots // 64, 256, job)
        work.inspection_is_queued()

    def halves(self, first_row: int = 0) -> int:
        return self._halves + 2 * self.frame.padded_features * first_row

    def terms(self, first_row: int = 0) -> int:
        return self._terms + structs.QUERY_TERMS_BYTES * first_row


def padded_queries(count: int) -> int:
    """The count rounded up to two panels, which a block on Hopper takes at a time."""
    return 2 * TILE * ceil_div(count, 2 * TILE)


class PreparedPoints:
    """Points or queries on a GPU: the rows that the reference subtracts, and their panels once a sweep needs them."""

    def __init__(self, rows: DeviceRows, panels: Panels | None = None) -> None:
        self.rows, self.panels = rows, panels

    @classmethod
    def of(cls, work: CheckedWork, array: Any, metric: str, dtype: str, *, inspect: bool) -> "PreparedPoints":
        """From a CuPy matrix. Without `inspect`, values are checked only if the rows are normalised or rounded."""
        if METRICS[metric].on_unit_rows:
            return cls(unit_rows(work, read_rows(work, array, narrowest_real(array.dtype))))
        return cls(read_rows(work, array, dtype, inspect=inspect))

    def rounded(self, work: CheckedWork, *, frame: Frame | None = None, as_queries: bool = False) -> Panels:
        """Their panels, which the first call makes: in the given frame, or else in one of their own."""
        self.panels = self.panels or Panels(work, self.rows, frame or Frame(work, self.rows), of_queries=as_queries)
        return self.panels

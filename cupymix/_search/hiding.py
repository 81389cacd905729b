"""Points that the sweeps must not see: late copies of a row, which would all tie, and those that labels exclude."""

from ctypes import Structure, c_int32, c_int64, c_uint32

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_count
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import Rows
from cupymix._search import structs
from cupymix._search.batch import Batch, GroupLayout
from cupymix._search.stored import source_for

HIDING_SOURCE = Source.of("neighbors/hiding.cu")

_THREADS, _ROW_LANES = 256, 8  # as in kernels/neighbors/survey.cu


class Numbering(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(structs.Groups, "groups")
        + fields(Pointer, "keys numbers clashes greatest")
        + fields(c_int32, "vectors")
    )


class Hiding(Structure):
    _fields_ = fields(Pointer, "norms ids copy_numbers labels terms") + fields(c_uint32, "points rank")


class OwnFirst(Structure):
    _fields_ = (
        fields(Pointer, "copy_numbers indices")
        + fields(c_int64, "row_stride")
        + fields(c_uint32, "first_point queries k")
    )


class CopyNumbers:
    """For each point, how many equal ones come before it. One with k of those is among nobody's k nearest."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout) -> None:
        import cupy

        count, source = layout.groups.lone.points, source_for("survey", rows)
        keys, clashes = cupy.empty(count, "uint64"), work.memory(4 * (count + 1), zeroed=True)
        self._memory = work.memory(4 * len(rows), zeroed=True)
        self.address: int = self._memory.address
        job = Numbering(rows.struct, layout.groups, keys.data.ptr, self.address, clashes.address, vectors=rows.vectors)
        job.greatest = clashes.address + 4 * count
        work.launch(source, "hash_rows", ceil_div(count * _ROW_LANES, _THREADS), _THREADS, job)
        keys.sort()
        work.launch(source, "compare_rows", ceil_div(count * _ROW_LANES, _THREADS), _THREADS, job)
        work.launch(source, "undo_clashes", ceil_div(count, _THREADS), _THREADS, job)
        self.greatest = read_count(job.greatest, work.stream)


def hidden_copies(batch: Batch, rank: int) -> int:
    """The address of the copy numbers, if they hide any point. An excluded copy could not stand in for a later one."""
    copies = batch.points.copies
    return copies.address if copies and 0 < rank <= copies.greatest and not batch.shape.excludes else 0


def column_terms(batch: Batch, norms: int, ids: int, panels: int, rank: int) -> int:
    """Returns the address of the panels' norms, with the hidden points' infinite, and with any labels beside them."""
    job = Hiding(
        norms, ids, hidden_copies(batch, rank), batch.search.y_labels, points=len(batch.points.rows), rank=rank
    )
    if not (job.copy_numbers or batch.shape.excludes):
        return norms
    job.terms = batch.work.scratch(4 * TILE * panels * batch.shape.column_terms)
    batch.work.launch(HIDING_SOURCE, "column_terms", panels, TILE, job)
    return int(job.terms)


def put_own_first(batch: Batch, results: structs.Results, k: int) -> None:
    """Mends the lists of hidden points, in a search in which each point is its own first neighbour."""
    if copies := hidden_copies(batch, k):
        job = OwnFirst(copies, results.indices, results.row_stride, batch.rows.start, len(batch), k)
        batch.work.launch(HIDING_SOURCE, "put_own_first", ceil_div(len(batch), TILE), TILE, job)

"""8-bit codes of points or queries on a GPU. kernels/neighbors/codes.cuh describes them."""

from ctypes import Structure, c_int32, c_int64, c_uint32

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import Reporter, Rows
from cupymix._search.batch import GroupLayout
from cupymix._search.frames import Frames
from cupymix._search.stored import source_for

# As in the kernels.
STRIP, QUERY_TILE, TERMS_BYTES = 32, 8, 12
_CHUNK, _PIECE, _THREADS = 64, 16, 128


class Codes(Structure):
    _fields_ = fields(Pointer, "codes terms") + fields(c_int64, "chunks")


class Encoding(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Codes, "out")
        + fields(Pointer, "centre scale")
        + fields(Reporter, "reporter")
        + fields(c_uint32, "first_row")
        + fields(c_int32, "vectors row_lanes centre_in_float64")
    )


class PointCodes:
    """The codes of the rows, with room for `capacity` in all. Writing codes flags values that are not finite."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, capacity: int, *, by_product: bool) -> None:
        self._frames, self._by_product = Frames(work, rows, GroupLayout.lone(1, len(rows))), by_product
        self.scale, self._centre_in_float64 = self._frames.scales, rows.compute_dtype == "float64"
        chunks, places = ceil_div(rows.features, _CHUNK), STRIP * ceil_div(capacity, STRIP)
        self._memory = work.memory((_CHUNK * chunks + TERMS_BYTES) * places)
        self.struct = Codes(self._memory.address, self._memory.address + _CHUNK * chunks * places, chunks)
        self.write(work, 0, rows)

    def _encode(self, work: CheckedWork, name: str, rows: DeviceRows, out: Codes, first: int = 0) -> None:
        job = Encoding(rows.struct, out, self._frames.centres, self.scale, work.reporter, first, vectors=rows.vectors)
        job.row_lanes = min(32, 1 << (out.chunks * _CHUNK // _PIECE - 1).bit_length())
        job.centre_in_float64 = self._centre_in_float64
        source = source_for("encode", rows, by_product=self._by_product)
        work.launch(source, name, ceil_div(len(rows) * job.row_lanes, _THREADS), _THREADS, job)
        work.inspection_is_queued()

    def write(self, work: CheckedWork, first: int, rows: DeviceRows) -> None:
        """Encodes the points from `first` on."""
        self._encode(work, "encode_points", rows, self.struct, first)

    def of_queries(self, work: CheckedWork, rows: DeviceRows, places: int) -> Codes:
        """Encodes queries about the points' centre, in scratch memory for so many."""
        chunks = self.struct.chunks
        codes = Codes(work.scratch(2 * _CHUNK * chunks * places), work.scratch(TERMS_BYTES * places), chunks)
        self._encode(work, "encode_queries", rows, codes)
        return codes

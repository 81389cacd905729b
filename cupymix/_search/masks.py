"""A mask on a GPU. Routes see only the list of the points that it leaves, so a sparse one costs no time."""

from ctypes import Structure, c_uint32
from typing import Any

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_count
from cupymix._pairs.resident import CheckedWork

GROUPS_SOURCE = Source.of("neighbors/groups.cu")

_THREADS = 1024  # in a block, and the most blocks


class Masking(Structure):
    _fields_ = fields(Pointer, "mask visible counts") + fields(c_uint32, "rows block_rows")


class Visible:
    """The rows that a contiguous array of bools leaves, in order. `count` is a bound until `read_count` is called."""

    def __init__(self, work: CheckedWork, mask: Any) -> None:
        self.count: int = len(mask)
        self.mask_address: int = mask.data.ptr
        block_rows = _THREADS * ceil_div(self.count, _THREADS**2)
        blocks = ceil_div(self.count, block_rows)
        self._memory = work.memory(4 * (self.count + blocks + 1))
        self.address: int = self._memory.address
        job = Masking(mask.data.ptr, self.address, self.address + 4 * self.count, self.count, block_rows)
        self.count_address: int = job.counts + 4 * blocks
        for name in "count_visible", "list_visible":
            work.launch(GROUPS_SOURCE, name, blocks, _THREADS, job)

    def read_count(self, work: CheckedWork) -> int:
        self.count = read_count(self.count_address, work.stream)
        return self.count

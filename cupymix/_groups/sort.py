"""A stable sort of members by label (kernels/groups/sort.cu)."""

from ctypes import Structure, c_int32, c_uint32

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source

SORT_SOURCE = Source.of("groups/sort.cu")
MEMBER_BYTES = 8

_THREADS, _BLOCK_MEMBERS, _MOST_DIGIT_BITS = 256, 2048, 10


class SortPass(Structure):
    _fields_ = (
        fields(Pointer, "source sorted counts length")
        + fields(c_uint32, "most_rows blocks")
        + fields(c_int32, "shift bits")
    )


class Sorter:
    """For up to `members` with labels below `labels`. `unsorted` and `sorted` are offsets in the scratch memory."""

    def __init__(self, layout: Layout, members: int, labels: int) -> None:
        label_bits = max((labels - 1).bit_length(), 1)
        self._members, self._blocks = members, ceil_div(members, _BLOCK_MEMBERS)
        self._passes = ceil_div(label_bits, _MOST_DIGIT_BITS)
        self._bits = ceil_div(label_bits, self._passes)
        self._counts = layout.reserve(4 * (self._blocks + 1) << self._bits)
        self._lists = [layout.reserve(MEMBER_BYTES * members) for _ in range(2)]
        self.unsorted, self.sorted = self._lists[0], self._lists[self._passes % 2]

    def launches(self, scratch: int, device: int, length: int = 0) -> list[Launch]:
        """`length` is the address of the number of members, if only the GPU knows that."""
        grids = {"count_digits": self._blocks, "sum_counts": ceil_div(1 << self._bits, 8), "place_rows": self._blocks}
        launches = []
        for number in range(self._passes):
            lists = scratch + self._lists[number % 2], scratch + self._lists[1 - number % 2], scratch + self._counts
            job = SortPass(*lists, length, self._members, self._blocks, number * self._bits, self._bits)
            for name, blocks in grids.items():
                launches.append(Launch(load_kernel(SORT_SOURCE, name, device), (blocks,), _THREADS, (job,)))
        return launches

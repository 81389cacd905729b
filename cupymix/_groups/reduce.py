"""The levels that reduce each group of sorted members (kernels/groups/reduce.cuh)."""

from ctypes import Structure, c_int64, c_uint32

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._groups.sort import MEMBER_BYTES

_THREADS = 128

# Measured on an H100. They fix the order of the sums, so they depend on no card.
_LONG_PIECE, _SHORT_PIECE = 64, 16
_ENOUGH_THREADS = 2**16


class Level(Structure):
    _fields_ = (
        fields(Pointer, "members partials next_members next_partials")
        + fields(c_uint32, "count piece_members")
        + fields(c_int64, "lanes")
        + fields(c_uint32, "runs run_pieces")
    )


class Reducer:
    """`value_bytes` is the size of a lane's values in a `Partial`, beside which it may hold eight bytes more.

    There are so many `runs` of `members` each, and no group lies in two.
    """

    def __init__(self, layout: Layout, members: int, lanes: int, value_bytes: int, runs: int = 1) -> None:
        self._lanes, self._runs, partial_bytes = lanes, runs, 16 * ceil_div(value_bytes + 8, 16)
        # A thread goes through its piece alone, so narrow rows and small problems get short ones.
        piece = _LONG_PIECE if lanes >= 8 and members * lanes >= _LONG_PIECE * _ENOUGH_THREADS else _SHORT_PIECE
        self._levels: list[tuple[int, int, tuple[int, int] | None]] = []
        while members > piece:
            handed_on = 2 * ceil_div(members, piece)
            offsets = (
                layout.reserve(MEMBER_BYTES * handed_on * runs),
                layout.reserve(partial_bytes * lanes * handed_on * runs),
            )
            self._levels.append((members, piece, offsets))
            members, piece = handed_on, _SHORT_PIECE
        self._levels.append((members, piece, None))

    def launches(self, source: Source, job: Structure, members: int, scratch: int, device: int) -> list[Launch]:
        """`members` is the address of the sorted ones."""
        launches: list[Launch] = []
        inputs = members, 0
        for count, piece, offsets in self._levels:
            outputs = (scratch + offsets[0], scratch + offsets[1]) if offsets else (0, 0)
            kernel = load_kernel(source, "reduce_partials" if launches else "reduce_members", device)
            level = Level(*inputs, *outputs, count, piece, self._lanes, self._runs, ceil_div(count, piece))
            blocks = ceil_div(level.runs * level.run_pieces * self._lanes, _THREADS)
            launches.append(Launch(kernel, (blocks,), _THREADS, (level, job)))
            inputs = outputs
        return launches

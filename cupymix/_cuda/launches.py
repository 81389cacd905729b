"""Sequences of launches whose arguments are packed once, so that a call has only addresses to fill in.

Building the structs anew would take longer than a small problem's kernels do.
"""

import functools
from collections.abc import Callable, Sequence
from ctypes import Structure
from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.kernel import Kernel


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Structure, ...]

    def queue(self) -> None:
        self.kernel.queue(self.grid, self.threads, tuple(map(by_value, self.arguments)))


def by_value(struct: Structure) -> Any:
    """CuPy passes a NumPy array of one element by value."""
    packed = bytes(struct)
    return np.frombuffer(packed, _opaque(len(packed)))


@functools.cache
def _opaque(size: int) -> np.dtype[Any]:
    return np.dtype((np.void, size))


class LaunchSequence:
    """`describe` takes addresses or counts, and may use each only as base + offset in a 64-bit member."""

    def __init__(self, describe: Callable[[Sequence[int]], list[Launch]], bases: int) -> None:
        launches = describe([0] * bases)
        self._offsets = self._words(launches)
        # With base i set to i + 1, a word grows by the number of the base that it holds, if any.
        self._base_of_word = (self._words(describe(range(1, bases + 1))) - self._offsets).astype(np.intp)
        self._steps = []
        first = 0
        for kernel, grid, threads, arguments in launches:
            places = []
            for struct in arguments:
                places.append((by_value(struct).dtype, first))
                first += len(bytes(struct))
            self._steps.append((kernel.queue, grid, threads, places))

    @staticmethod
    def _words(launches: list[Launch]) -> Any:
        return np.hstack([np.frombuffer(bytes(struct), np.int64) for *_, structs in launches for struct in structs])

    def queue(
        self,
        bases: Sequence[int],
        before_last: Callable[[], None] | None = None,
        grids: Sequence[tuple[int, ...] | None] | None = None,
    ) -> None:
        """`grids` has one for each launch, or None where the described one holds."""
        words = self._offsets + np.array((0, *bases), np.int64)[self._base_of_word]
        for number, (queue, grid, threads, places) in enumerate(self._steps):
            if before_last and number == len(self._steps) - 1:
                before_last()
            arguments = tuple([np.ndarray(1, dtype, words, first) for dtype, first in places])
            queue((grids and grids[number]) or grid, threads, arguments)

"""Sequences of launches whose arguments are packed once, so that a call has only addresses to fill in.

Building the structs anew would take longer than a small problem's kernels do.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from ctypes import Structure
from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.kernel import Kernel

_ALIGNED = 256


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Structure, ...]

    def queue(self) -> None:
        self.kernel.queue(self.grid, self.threads, tuple(map(by_value, self.arguments)))


def by_value(struct: Structure) -> Any:
    """Packs a struct as a NumPy array of one element, which CuPy passes by value."""
    packed = bytes(struct)
    return np.frombuffer(packed, _opaque(len(packed)))


@functools.cache
def _opaque(size: int) -> np.dtype[Any]:
    return np.dtype((np.void, size))


def _words(launches: list[Launch]) -> Any:
    return np.hstack([np.frombuffer(bytes(struct), np.int64) for *_, structs in launches for struct in structs])


class _Arguments(threading.local):
    """The packed arguments, of which each thread fills in a copy of its own.

    CUDA has read a launch's arguments by the time it returns.
    """

    def __init__(self, launches: list[Launch]) -> None:
        words = _words(launches)
        self.words, self.of_launches, first = memoryview(words), list[tuple[Any, ...]](), 0
        for launch in launches:
            views = []
            for struct in launch.arguments:
                views.append(np.ndarray(1, by_value(struct).dtype, words, first))
                first += views[-1].nbytes
            self.of_launches.append(tuple(views))


class LaunchSequence:
    """Launches that are packed once, from what `describe` makes of addresses or counts.

    It may use each only as base + offset in a 64-bit member.
    """

    def __init__(self, describe: Callable[[Sequence[int]], list[Launch]], bases: int) -> None:
        self._launches = launches = describe([0] * bases)
        self._arguments, offsets = _Arguments(launches), _words(launches)
        # With base i set to i + 1 aligned units, a word grows by the number of the base that it holds, if any.
        growth = (_words(describe(range(_ALIGNED, _ALIGNED * (bases + 1), _ALIGNED))) - offsets) // _ALIGNED
        self._blanks = [(int(word), int(growth[word]) - 1, int(offsets[word])) for word in growth.nonzero()[0]]

    def queue(
        self,
        bases: Sequence[int],
        before: tuple[int, Callable[[], None]] | None = None,
        grids: Sequence[tuple[int, ...] | None] | None = None,
    ) -> None:
        """Fills in the bases and launches. `before` names a launch, from the end, and a function to call before it.

        `grids` has one for each launch, or None where the described one holds.
        """
        words, arguments = self._arguments.words, self._arguments.of_launches
        for word, base, offset in self._blanks:
            words[word] = bases[base] + offset
        for number, (kernel, grid, threads, _) in enumerate(self._launches):
            if before and number == len(arguments) + before[0]:
                before[1]()
            kernel.queue((grids and grids[number]) or grid, threads, arguments[number])

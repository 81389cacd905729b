"""The launches of one call whose steps depend on what earlier steps find, on the current stream."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from ctypes import Structure
from typing import Any

from cupymix._cuda.arena import Memory
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, by_value
from cupymix._cuda.sources import Source


class Step:
    """What was queued in a `with` block, and its scratch memory. Queuing it again skips all the host's planning."""

    def __init__(self) -> None:
        self.actions: list[Callable[[], object]] = []
        self.scratch: list[Memory] = []

    def repeat(self) -> None:
        for action in self.actions:
            action()


class Work:
    """Queues launches, and owns their scratch memory. `device` and `stream` must be the current ones."""

    def __init__(self, device: int, stream: Any) -> None:
        import cupy

        self.device, self.stream, self.card = device, stream, card_of(device)
        self._memset = cupy.cuda.runtime.memsetAsync
        self._step: Step | None = None

    @contextlib.contextmanager
    def step(self) -> Iterator[Step]:
        outer, self._step = self._step, Step()
        inner = self._step
        try:
            yield inner
        finally:
            self._step = outer
        if outer:
            outer.actions += inner.actions
            outer.scratch += inner.scratch

    def do(self, action: Callable[[], object]) -> None:
        action()
        if self._step:
            self._step.actions.append(action)

    def launch(
        self, source: Source, name: str, blocks: int, threads: int, *arguments: Structure, shared_bytes: int = 0
    ) -> None:
        self.queue([Launch(load_kernel(source, name, self.device, shared_bytes), (blocks,), threads, arguments)])

    def queue(self, launches: list[Launch]) -> None:
        for kernel, grid, threads, arguments in launches:
            self.do(functools.partial(kernel.queue, grid, threads, tuple(map(by_value, arguments))))

    def clear(self, address: int, size: int) -> None:
        self.do(functools.partial(self._memset, address, 0, size, self.stream.ptr))

    def memory(self, size: int, *, zeroed: bool = False) -> Memory:
        """Memory that lasts as long as the caller holds it."""
        memory = Memory(size)
        if zeroed:
            self.clear(memory.address, size)
        return memory

    def empty(self, shape: tuple[int, int], dtype: str) -> Any:
        return sys.modules["cupy"].empty(shape, dtype)

    def scratch(self, size: int, *, zeroed: bool = False) -> int:
        """Memory that lasts as long as the current step."""
        assert self._step
        self._step.scratch.append(memory := self.memory(size, zeroed=zeroed))
        return memory.address

    def zeroed(self, size: int) -> Memory:
        """Memory that is cleared once, and not again when a step is repeated."""
        memory = Memory(size)
        self._memset(memory.address, 0, size, self.stream.ptr)
        return memory

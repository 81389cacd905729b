"""Keeps memory out of CuPy's pool while a captured graph, or another stream, may still touch it.

The pool lends a freed block to the next allocation on the block's own stream, and knows of no other user. So such
memory gets one more reference here, which a later call drops once that user has finished.
"""

import collections
import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from ctypes import c_int, c_void_p
from typing import Any, Generic, NamedTuple, TypeVar

from cupymix._cuda import driver

CHECKED_BY_CALL = 4  # holds, so that many live graphs do not slow every call

Held = TypeVar("Held")


class _Hold(NamedTuple):
    device: int
    value: object
    is_over: Callable[[], bool]


pending: collections.deque[_Hold] = collections.deque()


def release_finished(device: int, most: int | None = None) -> None:
    """Looks at the `most` oldest holds, or at all, and drops those that are over. `device` must be the current one."""
    with driver.relaxed_capture():
        for _ in range(min(len(pending), most or len(pending))):
            try:
                hold = pending.popleft()
            except IndexError:  # Another thread has taken the last.
                return
            if hold.device != device or not hold.is_over():
                pending.append(hold)


def hold_for_streams(value: object, streams: Iterable[Any], device: int) -> None:
    """Keeps `value` until the work now on the streams is done. It makes no CUDA call, so a destructor may use it."""
    unmarked, marks = list(streams), list[Any]()

    def is_over() -> bool:
        while unmarked and driver.takes_events(unmarked[-1].ptr):
            if not (stream := unmarked.pop()).done:
                marks.append(stream.record())
        return not unmarked and all(mark.done for mark in marks)

    pending.append(_Hold(device, value, is_over))


class StreamUsers(Generic[Held]):
    """A finished value in a GPU's memory. Once dropped, it is held for the streams that used it, if they are several.

    It may share memory with an `earlier` one.
    """

    def __init__(self, value: Held, device: int, stream: Any, earlier: "StreamUsers[Any] | None" = None) -> None:
        self.value, self._device = value, device
        self._streams: dict[int, Any] = earlier._streams if earlier else {}
        self.used_on(stream)

    def used_on(self, stream: Any) -> Held:
        self._streams[stream.ptr] = stream
        return self.value

    def __del__(self) -> None:
        if len(self._streams) > 1:
            hold_for_streams(self.value, self._streams.copy().values(), self._device)


@functools.cache
def _lock_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((f"PyThread_{name}_lock", ctypes.pythonapi))


class _Loan:
    """Puts its block back on a list when the last array over it is dropped."""

    def __init__(self, block: Any, spare: list[Any]) -> None:
        self._block, self._spare = block, spare

    def __del__(self) -> None:
        self._spare.append(self._block)


_graphs: dict[int, "GraphMemory"] = {}  # by the number of their capture
_finding_graph = threading.Lock()


class GraphMemory:
    """All that one captured graph touches. It lasts until the graph is destroyed."""

    def __init__(self, capture: driver.Capture, device: int) -> None:
        self._number, self._device = capture.number, device
        self._held: dict[int, object] = {}
        self._spare: dict[tuple[int, int], list[Any]] = collections.defaultdict(list)  # by stream and size
        # The driver's thread must not run Python, so all that it does is to release a C lock.
        self._lock = c_void_p(_lock_function("allocate", c_void_p)())
        self._try_lock()
        release = ctypes.cast(_lock_function("release", None, c_void_p), c_void_p)
        driver.call_after_graph(capture.graph, release, self._lock)
        pending.append(_Hold(device, self, self._is_over))

    @classmethod
    def of(cls, stream: Any, device: int) -> "GraphMemory":
        """Returns the memory of the graph that the stream is capturing."""
        capture = driver.capture_of(stream.ptr)
        with _finding_graph:
            if capture.number not in _graphs:
                _graphs[capture.number] = cls(capture, device)
            return _graphs[capture.number]

    def _try_lock(self) -> bool:
        return bool(_lock_function("acquire", c_int, c_void_p, c_int)(self._lock, 0))

    def _is_over(self) -> bool:
        if not self._try_lock():
            return False
        _lock_function("release", None, c_void_p)(self._lock)
        _lock_function("free", None, c_void_p)(self._lock)
        del _graphs[self._number]
        return True

    def hold(self, value: object) -> None:
        self._held[id(value)] = value

    def allocate(self, size: int, source: Callable[[int], Any]) -> Any:
        """A CuPy memory pointer. Once dropped, its block serves only later work of this graph, on the same stream."""
        import cupy

        spare = self._spare[cupy.cuda.get_current_stream().ptr, size]
        self.hold(block := spare.pop() if spare else source(size))
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.ptr, size, _Loan(block, spare), self._device), 0)

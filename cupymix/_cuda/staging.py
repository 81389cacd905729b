"""Moving blocks between pageable host memory and the GPU, through pinned buffers, while the GPU computes."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

SLOTS = 3  # one being filled, one on its way, and one in use

THREADS = min(16, os.cpu_count() or 1)
_BYTES_PER_THREAD = 2**20


def order_of(matrix: Any) -> Literal["C", "F"]:
    return "F" if abs(matrix.strides[0]) < abs(matrix.strides[1]) else "C"


def shaped_like(matrix: Any, buffer: Any) -> Any:
    """The start of a flat array, in the matrix's shape and order."""
    start = buffer[: matrix.size]
    return start.reshape(matrix.shape) if order_of(matrix) == "C" else start.reshape(matrix.shape[::-1]).T


class HostCopier(ThreadPoolExecutor):
    """Copies host arrays on several threads, since one core cannot copy as fast as the bus."""

    def __init__(self) -> None:
        super().__init__(THREADS)

    def start(self, to: NDArray[Any], source: NDArray[Any], most_parts: int = THREADS) -> list[Future[None]]:
        """Starts a copy. One that is too small to share out is finished at once."""
        if order_of(to) == "F":
            to, source = to.T, source.T
        if to.nbytes < 2 * _BYTES_PER_THREAD:
            to[...] = source
            return []
        step = -(-len(to) // min(most_parts, to.nbytes // _BYTES_PER_THREAD))
        parts = (slice(top, top + step) for top in range(0, len(to), step))
        return [self.submit(to[part].__setitem__, ..., source[part]) for part in parts]

    def copy(self, to: NDArray[Any], source: NDArray[Any]) -> None:
        finish(self.start(to, source))


def finish(parts: list[Future[None]]) -> None:
    for part in parts:
        part.result()


def pinned_array(size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    import cupy

    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size * dtype.itemsize), dtype, size)


def queue_download(pinned: NDArray[Any], address: int, stream: Any) -> None:
    """Queues a copy that fills a pinned array from the GPU's memory at that address."""
    import cupy

    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(pinned.ctypes.data, address, pinned.nbytes, runtime.memcpyDeviceToHost, stream.ptr)


class _Slot:
    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        import cupy

        self.pinned, self.on_device = pinned_array(size, dtype), cupy.empty(size, dtype)
        self.last_use = cupy.cuda.Event(disable_timing=True)

    def shaped_as(self, matrix: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        """Waits until its two buffers are free, and returns them in the matrix's shape."""
        self.last_use.synchronize()
        return shaped_like(matrix, self.pinned), shaped_like(matrix, self.on_device)


class Stager:
    """Pinned and GPU buffers for matrices of up to `size` values, and work on the current stream.

    It holds `slots` times that on the GPU.
    """

    def __init__(self, size: int, dtype: np.dtype[Any], slots: int = SLOTS) -> None:
        import cupy

        self._runtime, self._copier = cupy.cuda.runtime, HostCopier()
        self._stream, self._copies = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        self._slots, self._turns = [_Slot(size, dtype) for _ in range(slots)], itertools.cycle(range(slots))
        # The pool may have lent us memory that earlier work on the stream is still using.
        self._copies.wait_event(self._stream.record())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._copier.shutdown()
        self._copies.synchronize()
        self._stream.synchronize()
        self._slots.clear()

    def _queue_upload(self, pinned: NDArray[Any], on_device: Any) -> None:
        kind = self._runtime.memcpyHostToDevice
        self._runtime.memcpyAsync(on_device.data.ptr, pinned.ctypes.data, pinned.nbytes, kind, self._copies.ptr)

    @contextlib.contextmanager
    def fetched(self, matrix: NDArray[Any]) -> Iterator[Any]:
        """A copy on the GPU, in the stager's dtype, for the work that the `with` block queues."""
        slot = self._slots[next(self._turns)]
        pinned, on_device = slot.shaped_as(matrix)
        self._copier.copy(pinned, matrix)
        self._queue_upload(pinned, on_device)
        self._stream.wait_event(self._copies.record())
        try:
            yield on_device
        finally:
            slot.last_use.record(self._stream)

    def store_lower(self, strips: Iterable[tuple[NDArray[Any], Any]]) -> None:
        """Copies to each host matrix, from a GPU's of its shape, all that is on or below the diagonal."""
        pending = None
        for to, source in strips:
            slot = self._slots[next(self._turns)]
            pinned, on_device = slot.shaped_as(to)
            on_device[...] = source
            queue_download(pinned, on_device.data.ptr, self._stream)
            slot.last_use.record(self._stream)
            if pending:
                self._land(*pending)
            pending = slot, to, pinned
        if pending:
            self._land(*pending)

    def _land(self, slot: _Slot, to: NDArray[Any], pinned: NDArray[Any]) -> None:
        slot.last_use.synchronize()
        width = to.shape[1]
        np.copyto(to[:width], pinned[:width], where=np.tri(width, dtype=bool))
        self._copier.copy(to[width:], pinned[width:])

"""Blocks on their way to the GPU or back. The host's copy, the bus and the kernels each work on another."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.staging import SLOTS, THREADS, HostCopier, Stager, finish, pinned_array, queue_download, shaped_like

Matrix = NDArray[Any]


UPLOAD_SLOTS = 2  # on the GPU: one on its way, and one in use

# A thread copies parts of this size faster than smaller ones, for which memcpy writes through the cache.
_PART_BYTES = 2**25
_MOST_FILLERS = 14  # threads. Two cores of sixteen are left to launch the work.

# A download of under the first size would not repay its threads. A larger one comes in blocks of up to the second.
_LEAST_STAGED_BYTES, _DOWNLOAD_BYTES = 2**24, 2**26


class Uploads(Stager):
    """Copies matrices to the GPU in turn.

    Unlike `fetched`, it fills several buffers ahead, so the bus stays busy while the work waits for the GPU.
    """

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        super().__init__(size, dtype, UPLOAD_SLOTS)
        self._pinned = [slot.pinned for slot in self._slots]
        self._parts = max(1, size * dtype.itemsize // _PART_BYTES)

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._pinned.clear()

    def visit(self, matrices: Sequence[Matrix], use: Callable[[int, Any], None]) -> None:
        """Calls use(number, the copy on the GPU) for each in turn. A copy lasts for the work that `use` queues."""
        ahead = -(-min(THREADS, _MOST_FILLERS) // self._parts)
        buffers = ahead + 2  # so that the bus has two turns to read one
        filling: dict[int, list[Future[None]]] = {}
        arrivals: dict[int, Any] = {}

        def pinned(number: int) -> Any:
            return shaped_like(matrices[number], self._pinned[number % buffers])

        def on_device(number: int) -> Any:
            return shaped_like(matrices[number], self._slots[number % UPLOAD_SLOTS].on_device)

        def fill(number: int) -> None:
            if number >= buffers:
                arrivals.pop(number - buffers).synchronize()
            elif number == len(self._pinned):
                self._pinned.append(pinned_array(self._pinned[0].size, self._pinned[0].dtype))
            filling[number] = self._copier.start(pinned(number), matrices[number], self._parts)

        def send(number: int) -> None:
            finish(filling.pop(number))
            self._copies.wait_event(self._slots[number % UPLOAD_SLOTS].last_use)
            self._queue_upload(pinned(number), on_device(number))
            arrivals[number] = self._copies.record()

        def work(number: int) -> None:
            self._stream.wait_event(arrivals[number])
            use(number, on_device(number))
            self._slots[number % UPLOAD_SLOTS].last_use.record(self._stream)

        for turn in range(len(matrices) + ahead + 1):
            for stage, number in (fill, turn), (send, turn - ahead), (work, turn - ahead - 1):
                if 0 <= number < len(matrices):
                    stage(number)


class Downloads(Stager):
    """Results are in host memory once `finish` returns."""

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        super().__init__(size, dtype)
        self._pending: list[tuple[Any, Matrix, Sequence[Matrix]]] = []

    @contextlib.contextmanager
    def filled(self, to: Matrix, mirror: Matrix | None = None) -> Iterator[Any]:
        """A matrix on the GPU, for the `with` block's work to fill. It goes to `to`, and its transpose to `mirror`."""
        slot = self._slots[next(self._turns)]
        pinned, on_device = slot.shaped_as(to)
        yield on_device
        self._copies.wait_event(self._stream.record())
        queue_download(pinned, on_device.data.ptr, self._copies)
        slot.last_use.record(self._copies)
        self._pending.append((slot.last_use, pinned, [to] if mirror is None else [to, mirror.T]))
        self._deliver(SLOTS - 1)

    def _deliver(self, all_but: int) -> None:
        while len(self._pending) > all_but:
            arrival, pinned, destinations = self._pending.pop(0)
            arrival.synchronize()
            for to in destinations:
                self._copier.copy(to, pinned)

    def finish(self) -> None:
        self._deliver(0)


def download(source: Any, to: NDArray[Any]) -> None:
    """Copies a contiguous CuPy array to a host array of its shape and dtype, which is a matrix or contiguous.

    Most of the time goes in first touching the host's pages. So threads do that, while the bus brings the next block.
    """
    import cupy

    if to.nbytes < _LEAST_STAGED_BYTES:
        if to.flags.c_contiguous:
            source.get(out=to)
        else:
            to[...] = source.get()
        return
    stream = cupy.cuda.get_current_stream()
    rows = to.reshape(-1, 1) if to.flags.c_contiguous else to
    step = max(1, min(_DOWNLOAD_BYTES, to.nbytes // 4) // rows[0].nbytes)
    blocks = [rows[top : top + step] for top in range(0, len(rows), step)]
    buffers = [pinned_array(blocks[0].size, to.dtype) for _ in range(2)]

    def send(number: int) -> tuple[Matrix, Any]:
        pinned = buffers[number % 2][: blocks[number].size].reshape(blocks[number].shape)
        queue_download(pinned, source.data.ptr + number * blocks[0].nbytes, stream)
        return pinned, stream.record()

    with HostCopier() as copier:
        try:
            sent = send(0)
            for number, block in enumerate(blocks):
                pinned, arrival = sent
                if number + 1 < len(blocks):
                    sent = send(number + 1)
                arrival.synchronize()
                copier.copy(block, pinned)
        finally:
            stream.synchronize()  # After an error, a copy may still be on its way to a buffer.

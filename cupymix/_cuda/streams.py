"""The current stream: switching it, asking whether it is being captured, and reading what its kernels write."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

Struct = TypeVar("Struct", bound=ctypes.Structure)

WAITS = "it waits for the GPU; call it before the capture"


@contextlib.contextmanager
def using_stream(stream: Any) -> Iterator[Any]:
    """Makes a stream current for a block, and then the one that was.

    Leaving CuPy's own `with` goes back to the `with` outside it, and forgets a stream that was set by `use`. Some of
    CuPy's methods have such a `with` inside them, so it takes both to keep a stream current.
    """
    import cupy

    before = cupy.cuda.get_current_stream()
    try:
        with stream:
            yield stream
    finally:
        before.use()


def is_capturing(stream: Any) -> bool:
    return bool(stream.ptr and stream.is_capturing())


class CaptureRefusal(ValueError):
    """The capture goes on, so whoever catches this must not read from the GPU."""


def capture_refusal(reason_and_remedy: str) -> ValueError:
    return CaptureRefusal(f"a CUDA graph cannot capture this call, as {reason_and_remedy}")


def read_back(struct: Struct, address: int, stream: Any) -> Struct:
    """Fills the struct from device memory, once the stream's work is done."""
    import cupy

    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(
        ctypes.addressof(struct), address, ctypes.sizeof(struct), runtime.memcpyDeviceToHost, stream.ptr
    )
    stream.synchronize()
    return struct


class _Count(ctypes.Structure):
    _fields_ = (("value", ctypes.c_uint32),)


def read_count(address: int, stream: Any) -> int:
    """Reads an unsigned 32-bit integer in the same way."""
    return int(read_back(_Count(), address, stream).value)


class PinnedStruct(Generic[Struct]):
    """A struct in pinned memory that the GPU writes, so that reading it waits for its writers alone."""

    def __init__(self, kind: type[Struct]) -> None:
        import cupy

        self._kind, self._written = kind, cupy.cuda.Event(disable_timing=True)
        self._memory = cupy.cuda.alloc_pinned_memory(ctypes.sizeof(kind))
        self.address: int = self._memory.ptr

    def writers_are_queued(self) -> None:
        self._written.record()

    def copy_from(self, address: int, stream: Any) -> None:
        import cupy

        runtime = cupy.cuda.runtime
        runtime.memcpyAsync(self.address, address, ctypes.sizeof(self._kind), runtime.memcpyDeviceToHost, stream.ptr)
        self.writers_are_queued()

    def wait(self) -> Struct:
        self._written.synchronize()
        return self._kind.from_buffer_copy(ctypes.string_at(self.address, ctypes.sizeof(self._kind)))

    def __del__(self) -> None:
        self._written.synchronize()  # The memory must not be lent out again while the GPU may still write to it.


class HostFlag:
    """A word of pinned memory that kernels may set, so that reading it waits for them alone."""

    _of_thread = threading.local()

    def __init__(self) -> None:
        import cupy

        self._memory = cupy.cuda.PinnedMemory(
            4, cupy.cuda.runtime.hostAllocPortable | cupy.cuda.runtime.hostAllocMapped
        )
        self.address: int = self._memory.ptr
        self._word = ctypes.c_uint32.from_address(self.address)
        self._written = cupy.cuda.Event(disable_timing=True)

    @classmethod
    def cleared(cls, device: int) -> "HostFlag":
        idle: set[HostFlag] = vars(cls._of_thread).setdefault("idle", {}).setdefault(device, set())
        # Taken out while in use: after an interrupted call, a kernel may still write to the old one.
        flag = idle.pop() if idle else cls()
        flag._word.value = 0
        return flag

    def writers_are_queued(self) -> None:
        self._written.record()

    def is_set(self) -> bool:
        self._written.synchronize()
        return bool(self._word.value)

    def wait(self, device: int) -> bool:
        """Whether it is set. The flag is then free for this thread's next call."""
        is_set = self.is_set()
        self._of_thread.idle[device].add(self)  # Freeing it would wait for the whole GPU.
        return is_set

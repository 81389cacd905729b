"""Where every allocation of a call comes from: our own scratch memory, results, and CuPy's temporaries."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from cupymix._cuda import driver, holds
from cupymix._cuda.streams import is_capturing, using_stream

Made = TypeVar("Made")

_CUDA_OUT_OF_MEMORY = 2


class Arena:
    """CuPy's allocator for a `with` block. It draws on the caller's allocator, and adds two things to it.

    When that has no memory, the arena frees what the libraries merely cache, and asks again. And while `captured`,
    the current stream, is being captured, the graph gets to keep all that is allocated.
    """

    def __init__(self, device: int, captured: Any = None) -> None:
        self._device, self._captured = device, captured

    def __enter__(self) -> None:
        # `cupy.cuda.using_allocator` is these two private calls in a generator, which would slow a small call by 5%.
        self._memory = memory = sys.modules["cupy"].cuda.memory
        self._before = memory._get_thread_local_allocator()
        self.source: Callable[[int], Any] = callers_allocator() if self._before else memory.get_allocator()
        if self._captured is not None:
            self._graph = holds.GraphMemory.of(self._captured, self._device)
            self._rules = driver.relaxed_capture()
            self._rules.__enter__()
        elif holds.pending:
            holds.release_finished(self._device, holds.CHECKED_BY_CALL)
        memory._set_thread_local_allocator(self._allocate)

    def __exit__(self, *_: object) -> None:
        self._memory._set_thread_local_allocator(self._before)
        if self._captured is not None:
            self._rules.__exit__(None, None, None)

    def _allocate(self, size: int) -> Any:
        if self._captured is not None and size and self.source is not allocate_from_pytorch:
            return self._graph.allocate(size, self.source)
        try:
            return self.source(size)
        except (MemoryError, RuntimeError):
            return with_room(self.source, size)


class _PyTorchBlock:
    """Unlike a tensor, it belongs to the stream that is named, and not to PyTorch's current one."""

    address = 0

    def __init__(self, size: int, device: int, stream: int) -> None:
        cuda = sys.modules["torch"].cuda
        self._delete = cuda.caching_allocator_delete
        try:
            self.address = cuda.caching_allocator_alloc(size, device, stream)
        except cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def __del__(self) -> None:
        if self.address:
            self._delete(self.address)


def allocate_from_pytorch(size: int) -> Any:
    """A CuPy allocator over PyTorch's, which by itself keeps what its graphs capture."""
    cuda = sys.modules["cupy"].cuda
    block = _PyTorchBlock(max(size, 1), device := cuda.runtime.getDevice(), cuda.get_current_stream().ptr)
    return cuda.MemoryPointer(cuda.UnownedMemory(block.address, size, block, device), 0)


def callers_allocator() -> Callable[[int], Any]:
    """CuPy's current allocator, or the one that an arena has replaced."""
    allocator: Callable[[int], Any] = sys.modules["cupy"].cuda.get_allocator()
    return owner.source if type(owner := getattr(allocator, "__self__", None)) is Arena else allocator


def current_pool() -> Any:
    """The pool behind the caller's allocator, or None if it is not one of CuPy's pools."""
    pool = getattr(callers_allocator(), "__self__", None)
    return pool if hasattr(pool, "get_limit") else None


def torch_cuda() -> Any:
    """`torch.cuda`, if PyTorch has used a GPU in this process; else None."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def release_caches() -> None:
    """Gives back to the driver the idle memory that CuPy and PyTorch keep on the current GPU."""
    import cupy

    if is_capturing(stream := cupy.cuda.get_current_stream()):
        return  # Freeing waits for the whole GPU, which a capture forbids.
    if holds.pending:
        holds.release_finished(cupy.cuda.runtime.getDevice())
    for pool in {cupy.get_default_memory_pool(), current_pool()} - {None}:
        pool.free_all_blocks()
    if cuda := torch_cuda():
        cuda.empty_cache()
    stream.synchronize()  # An asynchronous pool frees in the stream's order.


def is_out_of_memory(error: Exception) -> bool:
    """Whether it is how CuPy, the driver or PyTorch says so."""
    is_drivers = getattr(error, "status", None) == _CUDA_OUT_OF_MEMORY
    return isinstance(error, MemoryError) or is_drivers or type(error).__name__ == "OutOfMemoryError"


def with_room(make: Callable[..., Made], *arguments: Any) -> Made:
    """Calls make(*arguments); and if the GPU is out of memory, calls it again after `release_caches`."""
    try:
        return make(*arguments)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    release_caches()
    return make(*arguments)


@contextlib.contextmanager
def outside_capture() -> Iterator[None]:
    """If the current stream is being captured, the block's work runs at once instead, on a stream of its own.

    That is for what later calls will use too, which must exist whether or not the graph is ever launched.
    """
    import cupy

    if not is_capturing(cupy.cuda.get_current_stream()):
        yield
        return
    # A blocking stream follows the default stream's earlier work, and needs no event for that.
    with driver.relaxed_capture(), using_stream(cupy.cuda.Stream()) as aside, Arena(cupy.cuda.runtime.getDevice()):
        yield
        aside.record().synchronize()


class Memory:
    """Scratch memory. Once it is dropped, only later work on the same stream can get it.

    `use` says, for an error, what it is for and how to need less.
    """

    def __init__(self, size: int, use: str = "scratch memory; pass the rows in blocks") -> None:
        try:
            self._memory = sys.modules["cupy"].cuda.alloc(size)
        except MemoryError:
            raise MemoryError(f"the GPU has no room for {size / 1e9:.3g} GB of {use}") from None
        self.address: int = self._memory.ptr


class Layout:
    """Places several buffers in one allocation."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += -(-size // 256) * 256
        return offset

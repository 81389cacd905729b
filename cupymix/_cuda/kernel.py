"""Kernels, loaded as CuPy RawModules."""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cupymix._cuda.arena import with_room
from cupymix._cuda.cache import cubin_path
from cupymix._cuda.card import card_of
from cupymix._cuda.driver import relaxed_capture
from cupymix._cuda.sources import Source

_compiled: set[tuple[Source, str]] = set()


class Kernel:
    def __init__(self, source: Source, name: str, device: int, shared_bytes: int) -> None:
        import cupy

        path = cubin_path(source, card_of(device).architecture)
        with relaxed_capture():
            self._raw = with_room(lambda: cupy.RawModule(path=str(path)).get_function(name))
            # The limit belongs to the function, which an earlier kernel may be using with more.
            if shared_bytes > self._raw.max_dynamic_shared_size_bytes:
                self._raw.max_dynamic_shared_size_bytes = shared_bytes
        # The function of this device, which the RawKernel would look up again at every launch.
        self._function, self._shared_bytes = self._raw.kernel, shared_bytes

    def queue(self, grid: tuple[int, ...], threads: int, arguments: tuple[Any, ...]) -> None:
        """Launches on the current stream."""
        self._function(grid, (threads,), arguments, self._shared_bytes)


@functools.cache
def load_kernel(source: Source, name: str, device: int, shared_bytes: int = 0) -> Kernel:
    """Loads a kernel, which is compiled if need be. `device` must be the current one."""
    return Kernel(source, name, device, shared_bytes)


def compile_all(sources: Iterable[Source], architecture: str) -> None:
    """Fills the disk cache. NVRTC releases the GIL, so threads compile side by side."""
    missing = [source for source in sources if (source, architecture) not in _compiled]
    if missing:
        with ThreadPoolExecutor(max_workers=8) as pool:
            list(pool.map(lambda source: cubin_path(source, architecture), missing))
        _compiled.update((source, architecture) for source in missing)

"""Timing whole calls, each from an idle machine."""

import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cupymix._cuda.card import card_of


class HostClock:
    device = "cpu"

    def __init__(self) -> None:
        cpuinfo = Path("/proc/cpuinfo")
        lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        self.card = f"CPU: {names[0] if names else platform.processor() or platform.machine()}"

    def milliseconds(self, call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        result = call()
        elapsed = time.perf_counter() - start
        del result  # Freeing it is not part of the call.
        return 1e3 * elapsed

    def release_memory(self) -> None:
        """Nothing is pooled on the host."""


class GpuClock:
    """The GPU is idle and L2 is cold when a call starts, so the host's time to launch counts too."""

    device = "cuda"

    def __init__(self) -> None:
        import cupy

        self._cupy, self._device = cupy, cupy.cuda.Device()
        self.card = card_of(self._device.id).name
        self._eviction = cupy.cuda.alloc(2 * self._device.attributes["L2CacheSize"])
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()

    def milliseconds(self, call: Callable[[], Any]) -> float:
        self._eviction.memset_async(0, self._eviction.mem.size)
        self._device.synchronize()
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._cupy.cuda.get_elapsed_time(self._start, self._end))

    def release_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

"""What fits on a device. The device None is the host.

Whether a call streams, or stays on the host, follows `planned_bytes`. That ignores what is free, so other work changes
no result. Only the calls that take `max_gpu_mem` go by `free_bytes`.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cupymix._cuda import arena

_PLANNED_SHARE = 0.8
_HEADROOM = 300 * 2**20  # left free on a GPU, for the driver and the libraries' own workspaces


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group and of those above it, in versions 2 and 1."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = PurePosixPath(name.lstrip("/"))
        for folder in group, *group.parents:
            # A container sees only its own part of the tree, and a group with no limit says "max".
            with contextlib.suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / mount / folder / file).read_text())


@functools.cache
def host_memory(root: Path = Path("/")) -> float:
    """The machine's memory in bytes, or the limit of the container or job if that is lower."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError):
        limits += _cgroup_limits(root)
    return min(limits)


def total_bytes(device: int | None) -> float:
    """The most that a call could ever get: the device's memory, or the limit of the current pool if that is lower."""
    if device is None:
        return host_memory()
    import cupy

    with cupy.cuda.Device(device) as card:
        pool, total = arena.current_pool(), card.mem_info[1]
        return float(min((pool and pool.get_limit()) or total, total))


def planned_bytes(device: int | None) -> float:
    """What one call may plan to take."""
    return _PLANNED_SHARE * total_bytes(device)


def free_bytes(device: int, needed: int = 0) -> int:
    """What a call can allocate on a GPU now.

    Other caches than the current pool's are emptied first if they hold more than that, or if it is less than `needed`.
    """
    import cupy

    with cupy.cuda.Device(device) as card:
        pool, default, torch_cuda = arena.current_pool(), cupy.get_default_memory_pool(), arena.torch_cuda()
        cached = 0 if pool is default else default.free_bytes()
        if torch_cuda:
            cached += torch_cuda.memory_reserved(device) - torch_cuda.memory_allocated(device)
        unused, pooled = card.mem_info[0] - _HEADROOM, pool.free_bytes() if pool else 0
        if unused < 0 or unused + pooled < max(cached, needed):
            arena.release_caches()
            unused, pooled = card.mem_info[0] - _HEADROOM, pool.free_bytes() if pool else 0
        under_limit = pool.get_limit() - pool.used_bytes() if pool and pool.get_limit() else math.inf
        return int(max(0, min(unused + pooled, under_limit)))

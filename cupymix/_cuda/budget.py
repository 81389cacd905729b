"""How much of which GPUs a call may use."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

from cupymix._cuda import capacity

_USABLE = 0.95


class Budget(NamedTuple):
    most_bytes: float = math.inf  # of each card
    devices: tuple[int, ...] = ()  # one for each worker; none means the current card
    held: int = 0  # of those bytes, by another part of the same call
    share: float = 1  # of the rest, that is for this part

    @classmethod
    def of(cls, max_gpu_mem: Any, devices: Any) -> "Budget":
        return cls(_checked_bytes(max_gpu_mem), _checked_devices(devices))

    @property
    def is_given(self) -> bool:
        return self.most_bytes < math.inf or bool(self.devices)

    def workers(self, current: int) -> tuple[int, ...]:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        if absent := [device for device in self.devices if device >= count]:
            raise ValueError(f"devices names GPU {absent[0]}, but this machine's are numbered from 0 to {count - 1}")
        return self.devices or (current,)

    def check_holds(self, name: str, device: int) -> None:
        if self.devices and device not in self.devices:
            raise ValueError(f"{name} is on GPU {device}, which is not in devices; add it, or leave devices=None")

    def usable(self, device: int, needed: int = 0) -> int:
        """The bytes that a call may take. Caches are emptied if they stand in the way of those `needed`."""
        free = capacity.free_bytes(device, math.ceil(needed / (self.share * _USABLE)) if needed else 0)
        # The margin is for planning. What is needed is refused only if it is not there.
        room = max(_USABLE * self.share * free, min(needed, self.share * free))
        return max(0, int(min(self.share * (_USABLE * self.most_bytes - self.held), room)))

    def require(self, device: int, needed: int, what: str) -> int:
        """The usable bytes, if they are enough."""
        if (usable := self.usable(device, needed)) < needed:
            raise self.too_small(needed, what)
        return usable

    def too_small(self, needed: int, what: str) -> MemoryError:
        least = math.ceil((needed / self.share + self.held) / _USABLE) + 1
        if least > self.most_bytes:
            return MemoryError(f"max_gpu_mem={self.most_bytes:.0f} is too small for {what}; the least is {least}")
        return MemoryError(f"the GPU has too little memory free for {what}; the least is {least} bytes")


def _checked_bytes(max_gpu_mem: Any) -> float:
    if max_gpu_mem is None:
        return math.inf
    if isinstance(max_gpu_mem, bool) or not isinstance(max_gpu_mem, numbers.Real):
        raise TypeError(f"max_gpu_mem must be a number of bytes, or None, not {max_gpu_mem!r}")
    size: Any = max_gpu_mem
    if not size > 0:
        raise ValueError(f"max_gpu_mem must be positive, not {size}; None means all that is free")
    return float(size) if size < 2**63 else math.inf


def _checked_devices(devices: Any) -> tuple[int, ...]:
    if devices is None:
        return ()
    named = tuple(devices) if isinstance(devices, Iterable) else (devices,)
    if any(isinstance(device, bool) or not isinstance(device, numbers.Integral) for device in named):
        raise TypeError(f"devices must be a list of GPU numbers, such as [0, 1], not {devices!r}")
    if not named or min(named) < 0:
        raise ValueError(f"devices must name at least one GPU, from 0 up, not {devices!r}; None means the current one")
    return tuple(map(int, named))

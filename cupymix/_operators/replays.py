"""Calls on CUDA tensors whose forms have come before, replayed from packed launches.

A training step repeats its shapes, and checking and planning them again would take longer than small kernels do.
"""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from cupymix._cuda.packed import PackedCall
from cupymix._operators.addresses import has_plain_form, launching_on, on_its_stream
from cupymix._pairs.switches import current_switches

_ALIGNMENT = 32  # bytes: the most that a plan may count on


class Replay(NamedTuple):
    call: PackedCall  # Its arrays are a new, contiguous result, and then the tensors.
    shape: tuple[int, ...]
    dtype: Any
    waits: str | None = None  # If it checks the values, why a graph cannot capture it.

    def run(self, tensors: Sequence[Any]) -> Any:
        """Returns the result; or None if a value is refused or memory is short, which the full path deals with."""
        call, like = self.call, tensors[0]
        try:
            result = like.new_empty(self.shape, dtype=self.dtype)
            scratch = like.new_empty(call.scratch_bytes, dtype=torch.uint8)
        except torch.cuda.OutOfMemoryError:
            return None
        addresses = [tensor.data_ptr() for tensor in (result, *tensors)]
        with launching_on(call.device, self.waits) as stream:
            return None if call.run(scratch.data_ptr(), addresses, stream, bool(self.waits)) else result


@functools.lru_cache(maxsize=256)
def _history(*key: Any) -> SimpleNamespace:
    return SimpleNamespace(calls=0, replay=None)


def with_replays(compute: Callable[..., Any], pack: Callable[..., Replay | None]) -> Callable[..., Any]:
    """Returns `compute` for ordinary tensors, sped up by what `pack` makes of the same arguments, if anything.

    `pack` sees only forms that `compute` has accepted, of aligned floating-point matrices that are not empty.
    """

    def replayed(*arguments: Any) -> Any:
        if (device := arguments[0].get_device()) < 0:
            return compute(*arguments)
        key, tensors = [pack, current_switches()], []
        for each in arguments:
            if isinstance(each, torch.Tensor):
                tensors.append(each)
                is_plain = not (each.data_ptr() % _ALIGNMENT or each.is_neg())
                each = each.shape, each.stride(), each.dtype, each.get_device(), is_plain
            key.append(each)
        history = _history(*key)
        if history.calls == 1 and all(_suits(tensor, device) for tensor in tensors):
            with on_its_stream(device):
                history.replay, history.calls = pack(*arguments), 2
        if history.replay is None or (result := history.replay.run(tensors)) is None:
            result = compute(*arguments)
            history.calls += 1
        return result

    return replayed


def _suits(tensor: Any, device: int) -> bool:
    is_placed = tensor.get_device() == device and not tensor.data_ptr() % _ALIGNMENT
    return is_placed and has_plain_form(tensor) and tensor.ndim == 2 and tensor.numel() > 0

"""Arrays that an object keeps from call to call, on the host or a GPU."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.results import hand_back
from cupymix.octree import _cuda, _twin


def engine_on(device: int | None) -> Any:
    """The module whose functions work there."""
    return _twin if device is None else _cuda


def module_on(device: int | None) -> Any:
    if device is None:
        return np
    import cupy

    return cupy


class _Made:
    def __init__(self, value: Any, stream: Any) -> None:
        self.value, self.stream = value, stream
        # An event costs as much as a launch. The default stream is never destroyed, so its event can wait for a need.
        self.finished = stream.record() if stream and stream.ptr else None


class Kept:
    """Values that are made once for each key. On a GPU, a stream that uses one first waits for the one that made it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, _Made] = {}

    def get(self, key: Hashable, device: int | None, make: Callable[[], Any]) -> Any:
        """`device` must be the current one."""
        stream = None if device is None else sys.modules["cupy"].cuda.get_current_stream()
        if not (made := self._made.get((key, device))):
            made = self._made[key, device] = _Made(make(), stream)
        if stream and stream.ptr != made.stream.ptr:
            made.finished = made.finished or made.stream.record()
            stream.wait_event(made.finished)
        return made.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()  # Events and addresses mean nothing in a copy.


def stand_in(operand: Operand) -> Operand:
    """An operand of the same kind and place, which keeps no memory alive."""
    if operand.array is None:
        return operand
    original = None
    if operand.kind in (Kind.TORCH, Kind.JAX):
        original = operand.original.new_empty(0) if operand.kind is Kind.TORCH else operand.original[:0]
    return operand._replace(original=original, array=None)


def shared_as(array: Any, like: Operand) -> Any:
    """The same memory, as an array of `like`'s kind."""
    if array is not None and like.kind is Kind.TORCH and like.device is not None:
        return sys.modules["torch"].from_dlpack(array)
    return None if array is None else hand_back(array, like)

"""Arrays that an object keeps from call to call, on the host or a GPU."""

import contextlib
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.results import hand_back
from cupymix._cuda import holds
from cupymix._cuda.arena import outside_capture
from cupymix._cuda.streams import is_capturing
from cupymix.octree import _cpu, _cuda


def engine_on(device: int | None) -> Any:
    """The module whose functions work there."""
    return _cpu if device is None else _cuda


def module_on(device: int | None) -> Any:
    if device is None:
        return np
    import cupy

    return cupy


def made_at_once(device: int | None) -> contextlib.AbstractContextManager[None]:
    """For work that a graph must not capture, because the host or later calls need its result."""
    return contextlib.nullcontext() if device is None else outside_capture()


class _OnGpu:
    """A value in a GPU's memory, which stays safe on whichever streams and graphs use it."""

    def __init__(self, value: Any, device: int, stream: Any) -> None:
        self.value, self._device, self._maker = value, device, stream
        self._other_users: dict[int, Any] = {}
        # An event costs as much as a launch. The default stream is never destroyed, so its event can wait for a need.
        self._made = stream.record() if stream.ptr else None

    def use_on(self, stream: Any) -> None:
        if stream.ptr == self._maker.ptr:
            return
        self._other_users[stream.ptr] = stream
        # A blocking stream follows the default one by itself.
        if self._made or stream.is_non_blocking:
            self._made = self._made or self._maker.record()
            stream.wait_event(self._made)

    def __del__(self) -> None:
        if self._other_users:
            holds.hold_for_streams(self.value, self._other_users.values(), self._device)


class Kept:
    """Values that are made once for each key, and may then be used on any stream or in a captured graph."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, device: int | None, make: Callable[[], Any]) -> Any:
        """`device` must be the current one."""
        if device is None:
            if (key, None) not in self._made:
                self._made[key, None] = make()
            return self._made[key, None]
        if is_capturing(stream := sys.modules["cupy"].cuda.get_current_stream()):
            with outside_capture():
                self.get(key, device, make)
            holds.GraphMemory.of(stream, device).hold(made := self._made[key, device])
        elif made := self._made.get((key, device)):
            made.use_on(stream)
        else:
            made = self._made[key, device] = _OnGpu(make(), device, stream)
        return made.value

    def share(self, key: Hashable, device: int | None, other: "Kept", its_key: Hashable) -> None:
        """For a value that the other has made, so that one record knows all the streams that use its memory."""
        self._made[key, device] = other._made[its_key, device]

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()  # Events and addresses mean nothing in a copy.


def stand_in(operand: Operand) -> Operand:
    """An operand of the same kind and place, which keeps no memory alive."""
    if operand.array is None:
        return operand
    original = None
    if operand.kind in (Kind.TORCH, Kind.JAX):
        original = operand.original.detach().new_empty(0) if operand.kind is Kind.TORCH else operand.original[:0]
    return operand._replace(original=original, array=None)


def shared_as(array: Any, like: Operand) -> Any:
    """The same memory, as an array of `like`'s kind."""
    if array is not None and like.kind is Kind.TORCH and like.device is not None:
        return sys.modules["torch"].from_dlpack(array)
    return None if array is None else hand_back(array, like)

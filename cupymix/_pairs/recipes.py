"""Work that is planned once for a set of shapes, so that later calls only allocate, fill in addresses and launch."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.card import card_of
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.packed import PackedCall
from cupymix._cuda.placeholders import Placeholder
from cupymix._pairs import structs
from cupymix._pairs.resident import CheckedWork, InvalidValue
from cupymix._pairs.switches import current_switches

# It may launch and allocate through the work alone, and may know of the arrays only their forms and addresses.
Queue = Callable[[CheckedWork, Sequence[Any]], object]

_MOST_BYTES = 2**32  # in a call's arrays. Beyond that, planning takes no time beside the kernels.


class _Recorder(CheckedWork):
    """Lists launches without queuing them, and places all memory in two runs: one of any bytes, and one of zeros."""

    def __init__(self, device: int, scratch: int, zeros: int, flag: int) -> None:
        self.device, self.card, self._step = device, card_of(device), None
        self.launches: list[Launch] = []
        self.inspecting = self.scratch_bytes = 0  # launches up to the last that inspects values; the most ever held
        self._scratch, self._zeros, self._held, self.zeroed_layout = scratch, zeros, Layout(), Layout()
        self.status = self.scratch(ctypes.sizeof(structs.Status), zeroed=True)
        self.reporter = structs.Reporter(self.status, flag)

    @contextlib.contextmanager
    def step(self) -> Iterator[Any]:
        held = self._held.size
        yield None
        self._held.size = held

    def queue(self, launches: list[Launch]) -> None:
        self.launches += launches

    def inspection_is_queued(self) -> None:
        self.inspecting = len(self.launches)

    def scratch(self, size: int, *, zeroed: bool = False) -> int:
        if zeroed:
            return self._zeros + self.zeroed_layout.reserve(size)
        offset = self._held.reserve(size)
        self.scratch_bytes = max(self.scratch_bytes, self._held.size)
        return self._scratch + offset

    def memory(self, size: int, *, zeroed: bool = False) -> Any:
        return SimpleNamespace(address=self.scratch(size, zeroed=zeroed))

    def empty(self, shape: tuple[int, int], dtype: str) -> Any:
        strides = shape[1] * np.dtype(dtype).itemsize, np.dtype(dtype).itemsize
        return Placeholder(self.scratch(shape[0] * strides[0]), np.dtype(dtype), shape, strides)


def pack(queue: Queue, forms: Sequence[Any], device: int) -> PackedCall:
    """A form is an array's offset from its base, its dtype, its shape and its strides; or None for no array."""
    recorders = []

    def describe(bases: Sequence[int]) -> list[Launch]:
        recorders.append(work := _Recorder(device, *bases[:3]))
        addresses = iter(bases[3:])
        queue(work, [form and Placeholder(next(addresses) + form[0], *form[1:]) for form in forms])
        return work.launches

    launches, work = LaunchSequence(describe, 3 + sum(map(bool, forms))), recorders[0]
    zeroed = work.zeroed_layout.size
    return PackedCall(launches, work.scratch_bytes + zeroed, zeroed, len(work.launches) - work.inspecting, device)


@functools.lru_cache(maxsize=256)
def _history(key: Hashable) -> SimpleNamespace:
    return SimpleNamespace(has_run=False, recipe=None)


def ran_from_recipe(
    key: Hashable, queue: Queue, arrays: Sequence[Any], device: int, stream: Any, *, checks: bool
) -> bool:
    """Queues the work, if the same key and forms of arrays have come before. Otherwise the caller must queue it.

    Packing takes twice as long as queuing, so it waits for a second call. `key` must settle all else that the
    launches depend on. An array may be None. Raises `InvalidValue`.
    """
    forms, addresses, size = list[Any](), [], 0
    for array in arrays:
        if array is None:
            forms.append(None)
            continue
        misalignment = (address := array.data.ptr) % 16
        forms.append((misalignment, array.dtype, array.shape, array.strides))
        addresses.append(address - misalignment)
        size += array.nbytes
    if size > _MOST_BYTES:
        return False
    history = _history((key, device, current_switches(), *forms))
    if not history.has_run:
        history.has_run = True
        return False
    history.recipe = recipe = history.recipe or pack(queue, forms, device)
    scratch = Memory(recipe.scratch_bytes)
    if recipe.run(scratch.address, addresses, stream, checks):
        raise InvalidValue
    return True

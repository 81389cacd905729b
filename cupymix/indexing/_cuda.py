"""Queues gathers and scatters. Their launches are packed once for each set of shapes and strides."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cupymix._cuda.arena import Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.streams import HostFlag
from cupymix.indexing import _geometry, _structs
from cupymix.indexing._geometry import Axis, Geometry, merged
from cupymix.indexing._passes import Bases, Passes, Request, scalar_words
from cupymix.indexing._plan import CHECK_SOURCE

_CHECKED_BY_BLOCK = 2048

Ints = tuple[int, ...]


class Call(NamedTuple):
    """Checked CuPy arrays with at least one axis. The listed one is a gather's result or a scatter's source."""

    operation: str
    target: Any
    dim: int
    indices: Any
    listed: Any  # None for a scalar
    scalar: Any = None  # a 0-d NumPy array
    include_self: bool = True
    deterministic: bool = False


def _check_alignment(alignment: int, itemsize: int) -> None:
    if alignment % itemsize:
        raise ValueError("an array's values do not lie on multiples of their size; pass a copy of it")


@functools.lru_cache(maxsize=256)
def _checks(shape: Ints, strides: Ints, itemsize: int, size: int, device: int) -> LaunchSequence:
    axes = merged(Axis(length, stride) for length, stride in zip(shape, strides, strict=True) if stride) or (Axis(1),)

    def describe(bases: Sequence[int]) -> list[Launch]:
        launches, kernel = [], load_kernel(CHECK_SOURCE, "check", device)
        for part in Geometry(axes[0], axes[1:], size, 0, 0).parts(_geometry.MOST_POSITIONS):
            operands = _structs.Operands(bases[0] + part.offsets[0], targets=size, index_bytes=itemsize)
            job = _structs.Check(operands, _structs.Axes.of([part.along, *part.others]), bases[1], part.positions)
            launches.append(Launch(kernel, (ceil_div(part.positions, _CHECKED_BY_BLOCK),), 256, (job,)))
        return launches

    return LaunchSequence(describe, bases=2)


def has_bad_value(index: Any, size: int, device: int) -> bool:
    _check_alignment(math.gcd(index.data.ptr, *index.strides), index.itemsize)
    flag = HostFlag.cleared(device)
    _checks(index.shape, index.strides, index.itemsize, size, device).queue((index.data.ptr, flag.address))
    flag.writers_are_queued()
    return flag.wait(device)


class _Form(NamedTuple):
    """All about a call but its addresses and its scalar's value."""

    operation: str
    dtype: Any
    dim: int
    shape: Ints
    strides: tuple[Ints, Ints | None, Ints]  # of the index, listed and target arrays
    targets: int
    index_bytes: int
    alignment: int
    include_self: bool
    deterministic: bool


@functools.lru_cache(maxsize=256)
def _sequence(form: _Form, device: int) -> tuple[LaunchSequence | None, int]:
    """With its scratch bytes. None if there are no targets to scatter to."""
    (index, listed, target), dim, itemsize = form.strides, form.dim, form.dtype.itemsize
    _check_alignment(math.gcd(form.alignment, *(listed or ()), *target), itemsize)
    axes = list(map(Axis, form.shape, index, listed or (0,) * len(index), target))
    along = axes.pop(dim)
    along = along._replace(target_stride=0) if along.size > 1 else Axis(1)
    geometry = Geometry(along, merged(axes), form.targets, target[dim], itemsize)
    options = form.index_bytes, form.alignment, listed is not None, form.include_self, form.deterministic
    if not form.targets and form.operation != "gather":
        return None, 0
    passes = Passes(Request(form.operation, form.dtype, geometry, *options))

    def describe(bases: Sequence[int]) -> list[Launch]:
        return passes.launches(Bases(bases[0], bases[1], bases[2], bases[3], (bases[4], bases[5])), device)

    return LaunchSequence(describe, bases=6), passes.scratch_bytes


def run(call: Call, device: int) -> None:
    target, index, listed = call.target, call.indices, call.listed
    _check_alignment(math.gcd(index.data.ptr, *index.strides), index.itemsize)
    addresses = index.data.ptr, 0 if listed is None else listed.data.ptr, target.data.ptr
    strides = index.strides, None if listed is None else listed.strides, target.strides
    sizes = target.shape[call.dim], index.itemsize, math.gcd(16, *addresses[1:])
    form = _Form(
        call.operation, target.dtype, call.dim, index.shape, strides, *sizes, call.include_self, call.deterministic
    )
    sequence, scratch_bytes = _sequence(form, device)
    bases = *addresses, *((0, 0) if call.scalar is None else scalar_words(call.scalar))
    if sequence and scratch_bytes:
        scratch = Memory(scratch_bytes, "sorted positions; pass the index in parts")
        sequence.queue((scratch.address, *bases))
    elif sequence:
        sequence.queue((0, *bases))

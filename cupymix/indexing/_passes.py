"""A gather or scatter on the GPU as a list of launches."""

from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._groups.reduce import Reducer
from cupymix._groups.sort import Sorter
from cupymix._pairs.structs import Divisor
from cupymix.indexing import _geometry, _plan, _structs
from cupymix.indexing._geometry import Geometry, count
from cupymix.indexing._rules import is_half

_THREADS, _WALKED_BY_THREAD = 256, 8
_SORTED_AT_ONCE = 2**27  # positions, where the lines allow; it bounds the scratch memory
_WINDOW = 2**31  # of targets


class Request(NamedTuple):
    operation: str
    dtype: np.dtype[Any]
    geometry: Geometry
    index_bytes: int
    alignment: int  # of the listed and target arrays
    has_listed: bool
    include_self: bool
    deterministic: bool


class Bases(NamedTuple):
    scratch: int
    indices: int
    listed: int
    target: int
    scalar: tuple[int, int]


def scalar_words(scalar: Any) -> tuple[int, int]:
    """Repeated to fill a vector. They are signed, as a `LaunchSequence` takes its bases."""
    low, high = np.frombuffer(scalar.tobytes() * (16 // scalar.itemsize), np.int64).tolist()
    return low, high


def _operands(request: Request, part: Geometry, bases: Bases) -> _structs.Operands:
    index, listed, target = (base + offset for base, offset in zip(bases[1:4], part.offsets, strict=True))
    rest = bases.scalar, part.targets, part.target_stride, request.index_bytes
    return _structs.Operands(index, listed if request.has_listed else 0, target, *rest)


def _widest(request: Request, widths: list[int]) -> Geometry:
    geometry = request.geometry
    for width in widths:
        if width > geometry.value_bytes and (
            wide := geometry.widened(width, request.alignment, has_listed=request.has_listed)
        ):
            return wide
    return geometry


def _slab_launch(request: Request, part: Geometry, plan: _plan.SlabPlan, bases: Bases, device: int) -> Launch:
    tiles, length = ceil_div(plan.columns.size, plan.tile), part.along.size
    identity = int.from_bytes(_plan.identity(request.operation, request.dtype).tobytes()[:8], "little")
    job = _structs.Slabs(
        *(_operands(request, part, bases), _structs.Axes.of(plan.outer), part.along.strides, plan.columns.strides),
        *(identity, Divisor.of(tiles), Divisor.of(plan.shares), plan.columns.size, plan.tile.bit_length() - 1),
        *(length, ceil_div(length, plan.shares)),
    )
    kernel = load_kernel(_direct_source(request, part), "through_slabs", device, plan.shared_bytes)
    return Launch(kernel, (count(plan.outer) * plan.shares * tiles,), plan.threads, (job,))


def _walk_launch(request: Request, part: Geometry, bases: Bases, device: int) -> Launch:
    plan = _plan.plan_walk(part)
    axes, spread = [plan.axes[0]._replace(size=plan.strip_width), *plan.axes[1:]], plan.axes[plan.spread]
    spread_threads = ceil_div(spread.size, _WALKED_BY_THREAD)
    axes[plan.spread] = spread._replace(size=spread_threads)
    whole_width, blocks = plan.axes[0].size if plan.spread else spread_threads, ceil_div(count(axes), _THREADS)
    job = _structs.Walk(
        *(_operands(request, part, bases), _structs.Axes.of(axes), tuple(spread_threads * s for s in spread.strides)),
        *map(Divisor.of, (blocks, count(axes[: plan.spread]), spread_threads)),
        *(count(axes), whole_width, spread.size),
    )
    kernel = load_kernel(_direct_source(request, part), "walk", device)
    return Launch(kernel, (blocks * ceil_div(whole_width, axes[0].size),), _THREADS, (job,))


def _direct_source(request: Request, part: Geometry) -> Source:
    return _plan.source_of("indexing/direct.cu", request.operation, request.dtype, part.value_bytes)


def _direct_launch(request: Request, part: Geometry, bases: Bases, device: int) -> Launch:
    if slabs := _plan.plan_slabs(part, request.operation, card_of(device)):
        return _slab_launch(request, part, slabs, bases, device)
    return _walk_launch(request, part, bases, device)


def _direct_launches(request: Request, bases: Bases, device: int) -> list[Launch]:
    geometry = _widest(request, [16, 8, 4, 2] if request.operation in _plan.MOVES else [])
    return [_direct_launch(request, part, bases, device) for part in geometry.parts(_geometry.MOST_POSITIONS)]


class _OrderedPart:
    def __init__(self, request: Request, part: Geometry) -> None:
        self._request, self._part, self.layout = request, part, Layout()
        self._sorted = [part.along, *(axis for axis in part.others if axis.index_stride)]
        self._lanes = [axis for axis in part.others if not axis.index_stride]
        self._sorter = Sorter(self.layout, count(self._sorted), min(part.targets, _WINDOW))
        is_widened = is_half(request.dtype) and request.operation not in _plan.MOVES
        self._reducer = Reducer(self.layout, count(self._sorted), count(self._lanes), part.value_bytes << is_widened)

    def launches(self, bases: Bases, device: int) -> list[Launch]:
        request, part, positions, launches = self._request, self._part, count(self._sorted), []
        values = 1 if request.operation in _plan.MOVES else part.value_bytes // request.dtype.itemsize
        source = _plan.source_of(
            "indexing/ordered.cu", request.operation, request.dtype, part.value_bytes, LANE_VALUES=values
        )
        axes, members = map(_structs.Axes.of, (self._sorted, self._lanes)), bases.scratch + self._sorter.unsorted
        whole = _structs.Ordering(_operands(request, part, bases), *axes, members, 0, positions, request.include_self)
        for first in range(0, part.targets, _WINDOW):
            job = _structs.Ordering.from_buffer_copy(whole)
            job.first_target, job.operands.targets = first, min(part.targets - first, _WINDOW)
            job.operands.target += first * part.target_stride
            launches.append(
                Launch(load_kernel(source, "list_members", device), (ceil_div(positions, _THREADS),), _THREADS, (job,))
            )
            launches += self._sorter.launches(bases.scratch, device)
            launches += self._reducer.launches(source, job, bases.scratch + self._sorter.sorted, bases.scratch, device)
        return launches


class Passes:
    def __init__(self, request: Request) -> None:
        operation, dtype = request.operation, request.dtype
        ordered = _plan.needs_order(operation, dtype) or (
            request.deterministic and not _plan.ignores_order(operation, dtype)
        )
        cuts_lines = request.geometry.along.size > _geometry.MOST_POSITIONS
        if cuts_lines and operation == "mean":
            most = _geometry.MOST_POSITIONS
            raise ValueError(f"on a GPU a mean takes up to {most} positions along dim; sum, and divide by the counts")
        # What cannot leave old values out by itself has them replaced by the identity first.
        self._resets = not request.include_self and (cuts_lines or not ordered)
        self._request, self._ordered_parts = request._replace(include_self=request.include_self or self._resets), None
        if ordered:
            geometry = _widest(request, [16, 8, 4, 2] if operation in _plan.MOVES else [min(16, 8 * dtype.itemsize)])
            lanes = count(axis for axis in geometry.others if not axis.index_stride)
            parts = geometry.parts(min(_SORTED_AT_ONCE * lanes, _geometry.MOST_POSITIONS))
            self._ordered_parts = [_OrderedPart(self._request, part) for part in parts]
        self.scratch_bytes = max((part.layout.size for part in self._ordered_parts or ()), default=0)

    def launches(self, bases: Bases, device: int) -> list[Launch]:
        request, launches = self._request, []
        if self._resets:
            reset = request._replace(operation="assign", geometry=request.geometry.without_listed(), has_listed=False)
            identity = scalar_words(_plan.identity(request.operation, request.dtype))
            launches += _direct_launches(reset, bases._replace(scalar=identity), device)
        if self._ordered_parts is None:
            return launches + _direct_launches(request, bases, device)
        return launches + [launch for part in self._ordered_parts for launch in part.launches(bases, device)]

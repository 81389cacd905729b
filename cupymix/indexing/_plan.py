"""Chooses the kernel for a gather or an unordered scatter, from shapes and strides. Pure, so it needs no GPU."""

from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix.indexing._geometry import Axis, Geometry, count
from cupymix.indexing._rules import is_half

CHECK_SOURCE = Source.of("indexing/check.cu")
MOVES = ("gather", "assign")

_C_TYPES = {"float16": "Half", "bfloat16": "Bfloat", "float32": "float", "float64": "double", "bool": "u8"}
_C_TYPES |= {"complex64": "Complex64", "complex128": "Complex128"}
_FOR_BOOL = {"sum": "amax", "prod": "amin"}

# Measured on an H100.
_STRIP_BYTES, _MOST_STRIP_BYTES = 6 * 2**20, 32 * 2**20  # of targets, that stay in L2 while the rest streams through it
_LEAST_STRIP_BYTES = 128  # of a row
_SMALL_SLAB_BYTES = 32 * 1024
_LEAST_TILE_BYTES = 16
_LEAST_BLOCK_POSITIONS = 2048
_LEAST_BUSY_SHARE = 0.5  # of the multiprocessors


def source_of(path: str, operation: str, dtype: np.dtype[Any], value_bytes: int, **constants: int) -> Source:
    """`value_bytes` is for moves, which may take several of the dtype's values as one."""
    if operation in MOVES:
        value = f"u{8 * value_bytes}"
    else:
        operation = _FOR_BOOL.get(operation, operation) if dtype.kind == "b" else operation
        # Sums and products wrap, so signs make no difference to them.
        sign = "u" if operation in ("sum", "prod") else dtype.kind
        value = _C_TYPES.get(dtype.name) or f"{sign}{8 * dtype.itemsize}"
    return Source.of(path, "strict", VALUE=value, OPERATION=operation.upper(), **constants)


def needs_order(operation: str, dtype: np.dtype[Any]) -> bool:
    """Whether atomics cannot do it: a mean needs counts, a half a wider sum, and a complex128 a 16-byte swap."""
    return operation == "mean" or (operation == "sum" and is_half(dtype)) or (operation, dtype.itemsize) == ("prod", 16)


def ignores_order(operation: str, dtype: np.dtype[Any]) -> bool:
    return operation == "gather" or (dtype.kind in "biu" and operation not in ("assign", "mean"))


def identity(operation: str, dtype: np.dtype[Any]) -> Any:
    """As a 0-d array."""
    if operation not in ("amax", "amin"):
        return np.array(operation == "prod").astype(dtype)
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min if operation == "amax" else np.iinfo(dtype).max, dtype)
    if dtype.kind == "b":
        return np.array(operation == "amin")
    return np.array(-np.inf if operation == "amax" else np.inf).astype(dtype)


class WalkPlan(NamedTuple):
    axes: tuple[Axis, ...]  # the fastest first
    strip_width: int  # of axis 0
    spread: int  # the axis along which a thread has several positions


def _in_cache_order(geometry: Geometry) -> tuple[list[Axis], int]:
    """The axes, and a strip's width. Positions share targets along the indexed axis and along the targets' fastest."""
    along, value_bytes = geometry.along, geometry.value_bytes
    axes = sorted([along, *geometry.others], key=lambda axis: (axis.size == 1, axis.pace))
    line_bytes = geometry.targets * value_bytes
    if line_bytes * count(axis for axis in geometry.others if axis.target_stride) <= _STRIP_BYTES:
        return axes, axes[0].size

    # Enough of the fastest axes come first for a warp's accesses in order to be whole lines.
    inner = next((rank for rank in range(1, len(axes)) if count(axes[:rank]) * value_bytes >= 128), len(axes))
    sharing = [axis for axis in axes[inner:] if axis is along or _shares_sectors(axis.target_stride)]
    near, far = [*axes[:inner], *sharing], [axis for axis in axes[inner:] if all(axis is not s for s in sharing)]
    column_bytes = line_bytes * count(axis for axis in near[1:] if axis.target_stride)
    width = max(1 << max(_STRIP_BYTES // column_bytes, 1).bit_length() - 1, _LEAST_STRIP_BYTES // value_bytes)
    helps = width * column_bytes <= _MOST_STRIP_BYTES and axes[0].target_stride
    return near + far, min(width, axes[0].size) if helps else axes[0].size


def _shares_sectors(stride: int) -> bool:
    return 0 < abs(stride) < 32


def plan_walk(geometry: Geometry) -> WalkPlan:
    axes, width = _in_cache_order(geometry)
    # Along the indexed axis, a thread's positions widen no strip.
    spread = geometry.along if geometry.along.size >= 32 else max(axes, key=lambda axis: axis.size)
    number = next(number for number, axis in enumerate(axes) if axis is spread)
    return WalkPlan(tuple(axes), width if number else axes[0].size, number)


class SlabPlan(NamedTuple):
    columns: Axis
    outer: tuple[Axis, ...]
    tile: int  # columns in a slab, a power of two
    shares: int
    threads: int
    shared_bytes: int


def _tile_width(columns: int, line_bytes: int, value_bytes: int, room: int) -> int:
    """Whole lines of 128 bytes if those fit, and more only in a small slab. 0 if too little fits."""
    tile = min(1 << (columns - 1).bit_length(), 128)
    while tile and tile * line_bytes > (_SMALL_SLAB_BYTES if tile * value_bytes > 128 else room):
        tile //= 2
    return tile if tile >= columns or tile * value_bytes >= _LEAST_TILE_BYTES else 0


def plan_slabs(geometry: Geometry, operation: str, card: Card) -> SlabPlan | None:
    """None unless a slab of targets fits in shared memory, and has enough positions to repay loading it."""
    along, targets, value_bytes = geometry.along, geometry.targets, geometry.value_bytes
    has_columns = bool(geometry.others) and geometry.others[0].pace < along.pace
    columns, outer = (geometry.others[0], geometry.others[1:]) if has_columns else (Axis(1), geometry.others)
    # Whole rows are moved fastest as they lie. Only words have an exchange that several threads may make at once.
    if operation in MOVES and has_columns and not columns.index_stride:
        return None
    if (operation == "assign" and value_bytes not in (4, 8)) or not 0 < targets <= 2 * along.size:
        return None
    tile = _tile_width(columns.size, targets * value_bytes, value_bytes, card.shared_bytes - 2048)
    if along.size * tile < _LEAST_BLOCK_POSITIONS:
        return None
    # A slab that is loaded a value to a sector must be used many times. And L2 serves reads faster than a narrow slab.
    lies_together = _shares_sectors(geometry.target_stride) or (tile > 1 and _shares_sectors(columns.target_stride))
    is_narrow = tile < columns.size and tile * value_bytes < 32
    if (not lies_together and along.size < 8 * targets) or (operation == "gather" and is_narrow):
        return None

    shared_bytes = 1024 * ceil_div(tile * targets * value_bytes, 1024)
    resident = min(card.shared_bytes // (shared_bytes + 1024), 4)
    slabs, at_once = count(outer) * ceil_div(columns.size, tile), resident * card.multiprocessors
    most_shares = 1 if operation == "assign" else along.size // max(2 * targets, _LEAST_BLOCK_POSITIONS // tile)
    shares = max(1, min(at_once // slabs, most_shares))
    if slabs * shares < _LEAST_BUSY_SHARE * card.multiprocessors:
        return None
    return SlabPlan(columns, outer, tile, shares, {1: 1024, 2: 512}.get(resident, 256), shared_bytes)

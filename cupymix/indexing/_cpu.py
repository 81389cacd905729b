"""Gather and scatter on the host. Contributions are always taken in their order along the indexed axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix.indexing._rules import is_half

Array = NDArray[Any]

_VALUES_AT_ONCE = 2**16
_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}


def has_bad_value(index: Array, size: int) -> bool:
    return int(index.min()) < 0 or int(index.max()) >= size


def _valid(index: Array, size: int) -> Array | None:
    """None if all are."""
    return (index >= 0) & (index < np.int64(size)) if has_bad_value(index, size) else None


def _coordinates(index: Array, dim: int) -> tuple[Array, ...]:
    grids = np.indices(index.shape, sparse=True)
    return *grids[:dim], index, *grids[dim + 1 :]


def _in_rows(target: Array, dim: int, index: Array, entries: Array) -> tuple[Array, Array, Array]:
    """Returns views in which each value of the index names a row, along a last axis that the index lacks.

    `entries` has the index's shape. Rows have one value, unless the index was expanded along its last axis.
    """
    if dim < index.ndim - 1 and index.strides[-1] == 0:
        return target[..., : index.shape[-1]], index[..., 0], entries
    return target[..., None], index, entries[..., None]


def gather(target: Array, dim: int, index: Array, out: Array) -> None:
    target, index, out = _in_rows(target, dim, index, out)
    valid = _valid(index, target.shape[dim])
    if target.shape[dim]:
        out[...] = target[_coordinates(index if valid is None else np.where(valid, index, 0), dim)]
    if valid is not None:
        out[~valid] = 0


def _groups(places: Array, size: int) -> tuple[Array, Array]:
    """The distinct places, and each contribution's number among them."""
    if 8 * len(places) < size:
        distinct, groups = np.unique(places, return_inverse=True)
        return distinct, groups
    is_named = np.zeros(size, bool)
    is_named[places] = True
    return np.flatnonzero(is_named), (is_named.cumsum() - 1)[places]


def _reduced(old: Array, values: Array, groups: Array, operation: str, include_self: bool) -> Array:
    """Combines each row of `old` with the rows of `values` in its group."""
    wide = np.float32 if is_half(old.dtype) else old.dtype.type
    found, values, counts = old.astype(wide, "C"), values.astype(wide, copy=False), np.bincount(groups) + include_self
    if not include_self:
        firsts = np.full(len(old), len(values))
        np.minimum.at(firsts, groups, np.arange(len(values)))
        found = np.ascontiguousarray(values[firsts])
        values, groups = np.delete(values, firsts, 0), np.delete(groups, firsts)
    # `at` is fast only on vectors, and with NumPy's built-in dtypes. `found` is contiguous, so `ravel` gives a view.
    width = found.shape[1]
    for top in range(0, len(groups), step := max(1, _VALUES_AT_ONCE // width)):
        places = groups[top : top + step, None] * width + np.arange(width)
        _UFUNCS[operation].at(found.ravel(), places.ravel(), values[top : top + step].ravel())
    if operation != "mean":
        return found
    if found.dtype.kind in "iu":
        return np.asarray(found // counts.astype(f"{found.dtype.kind}8")[:, None])
    # Part by part: a complex division would turn one infinite part into two NaNs.
    parts = found.view(found.real.dtype).reshape(len(found), -1)
    parts /= counts.astype(parts.dtype)[:, None]
    return found


def scatter(target: Array, dim: int, index: Array, src: Any, operation: str, include_self: bool) -> None:
    """`src` is 0-d for a scalar."""
    values = src[tuple(map(slice, index.shape))] if src.ndim else np.broadcast_to(src, index.shape)
    target, index, values = _in_rows(target, dim, index, values)
    valid, (*shape, width) = _valid(index, target.shape[dim]), target.shape
    if valid is not None and not valid.any():
        return
    coordinates = _coordinates(index if valid is None else np.where(valid, index, 0), dim)
    places = np.ravel_multi_index(coordinates, shape)
    places, values = (places.ravel(), values.reshape(-1, width)) if valid is None else (places[valid], values[valid])
    distinct, groups = _groups(places, target.size // width)
    named = np.unravel_index(distinct, shape)
    if operation == "assign":
        lasts = np.zeros(len(distinct), np.intp)
        np.maximum.at(lasts, groups, np.arange(len(values)))
        target[named] = values[lasts]
        return
    with np.errstate(all="ignore"):
        target[named] = _reduced(target[named], values, groups, operation, include_self)

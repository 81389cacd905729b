"""Gather and scatter on the host. Contributions are always taken in their order along the indexed axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix.indexing._rules import is_half

Array = NDArray[Any]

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


def gather(target: Array, dim: int, index: Array, out: Array) -> None:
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
    wide = np.float32 if is_half(old.dtype) else old.dtype.newbyteorder("=")
    found, values, counts = old.astype(wide), values.astype(wide, copy=False), np.bincount(groups) + include_self
    if not include_self:
        firsts = np.full(len(old), len(values))
        np.minimum.at(firsts, groups, np.arange(len(values)))
        found, values, groups = values[firsts], np.delete(values, firsts), np.delete(groups, firsts)
    _UFUNCS[operation].at(found, groups, values)
    if operation != "mean":
        return found
    if found.dtype.kind in "iu":
        return np.asarray(found // counts.astype(f"{found.dtype.kind}8"))
    # Part by part: a complex division would turn one infinite part into two NaNs.
    parts = found.view(found.real.dtype).reshape(len(found), -1)
    parts /= counts.astype(parts.dtype)[:, None]
    return found


def scatter(target: Array, dim: int, index: Array, src: Any, operation: str, include_self: bool) -> None:
    """`src` is 0-d for a scalar."""
    valid = _valid(index, target.shape[dim])
    if valid is not None and not valid.any():
        return
    coordinates = _coordinates(index if valid is None else np.where(valid, index, 0), dim)
    places = np.ravel_multi_index(coordinates, target.shape)
    values = src[tuple(map(slice, index.shape))] if src.ndim else np.broadcast_to(src, index.shape)
    places, values = (places.ravel(), values.ravel()) if valid is None else (places[valid], values[valid])
    distinct, groups = _groups(places, target.size)
    named = np.unravel_index(distinct, target.shape)
    if operation == "assign":
        lasts = np.zeros(len(distinct), np.intp)
        np.maximum.at(lasts, groups, np.arange(len(values)))
        target[named] = values[lasts]
        return
    with np.errstate(all="ignore"):
        target[named] = _reduced(target[named], values, groups, operation, include_self)

"""Whole kernel matrices. A radial one comes from certified distances, so it is symmetric and has a unit diagonal."""

import math
from ctypes import Structure, c_double, c_int64
from typing import Any

import numpy as np

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.budget import Budget
from cupymix._cuda.sources import Source
from cupymix._pairs.bounds import STEP
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.rows import C_TYPES
from cupymix.distances import cdist
from cupymix.falkon._cpu import host_matrix, host_points
from cupymix.falkon._cuda import device_points, dot_matrix
from cupymix.falkon._formulas import PROFILES, Dot, Formula
from cupymix.falkon._samples import Samples

_THREADS, _BLOCK_ENTRIES = 256, 1024
_HOST_SIDE, _MOST_SIDE = 2048, 2**16


class Profiling(Structure):
    _fields_ = fields(Pointer, "entries") + fields(c_int64, "count") + fields(c_double, "root_scale")


def matrix_source(real: str, nu: float) -> Source:
    return Source.of("falkon/matrix.cu", REAL=C_TYPES[real], PROFILE=PROFILES[nu])


def tile_bytes(rows: int, columns: int, features: int, entry_bytes: int) -> int:
    """On the GPU: the entries; and the points as they arrive, as they are read, and as `cdist` prepares them."""
    return 2**16 + rows * columns * entry_bytes + (rows + columns + 2 * TILE) * (32 * (features + STEP) + 24)


def least_matrix_bytes(rows: int, columns: int, features: int, itemsize: int) -> int:
    return tile_bytes(min(rows, TILE), min(columns, TILE), features, itemsize)


def _on_device(work: CheckedWork, formula: Formula, x_rows: Any, y_rows: Any, out: Any) -> Any:
    """`y_rows` is None for X against itself."""
    real = "float64" if formula.frame else out.dtype.name
    x = device_points(work, formula, x_rows, real)
    y = x if y_rows is None else device_points(work, formula, y_rows, real)
    if isinstance(formula, Dot):
        return dot_matrix(formula, x, y, out)
    cdist(x.values, None if y is x else y.values, dtype=out.dtype, out=out, check_finite=False)
    job = Profiling(out.data.ptr, out.size, math.sqrt(formula.scale))
    source = matrix_source(out.dtype.name, formula.nu)
    work.launch(source, "apply_profile", ceil_div(out.size, _BLOCK_ENTRIES), _THREADS, job)
    return out


def _tiles(x: Samples, y: Samples, side: int) -> list[tuple[slice, slice]]:
    """Of a symmetric matrix, only those on and above the diagonal."""
    return [
        (slice(top, min(top + side, x.count)), slice(left, min(left + side, y.count)))
        for top in range(0, x.count, side)
        for left in range(top if x is y else 0, y.count, side)
    ]


def _place(out: Any, rows: slice, columns: slice, tile: Any, symmetric: bool) -> None:
    with np.errstate(over="ignore"):
        out[rows, columns] = tile
        if symmetric and rows != columns:
            out[columns, rows] = tile.T


def fill_matrix(formula: Formula, x: Samples, y: Samples, out: Any, device: int | None, budget: Budget) -> None:
    """`out` is contiguous, on the host or on `device`, which must be the current one."""
    if not out.size:
        return
    if device is None:
        for rows, columns in _tiles(x, y, _HOST_SIDE):
            others = None if x is y and rows == columns else host_points(formula, y, columns)
            _place(out, rows, columns, host_matrix(formula, host_points(formula, x, rows), others), x is y)
        return
    import cupy

    work, to_host = CheckedWork(device, cupy.cuda.get_current_stream()), isinstance(out, np.ndarray)
    least = least_matrix_bytes(x.count, y.count, x.features, out.itemsize)
    usable = budget.require(device, least, f"a kernel matrix of points with {x.features} features")
    if not to_host and tile_bytes(x.count, y.count, x.features, 0) <= usable:
        _on_device(work, formula, x.rows(), None if x is y else y.rows(), out)
        return work.finish()
    side = _MOST_SIDE
    while tile_bytes(min(side, x.count), min(side, y.count), x.features, out.itemsize) > min(usable, max(least, 2**28)):
        side //= 2
    for rows, columns in _tiles(x, y, side):
        tile = cupy.empty((rows.stop - rows.start, columns.stop - columns.start), out.dtype)
        _on_device(work, formula, x.rows(rows), None if x is y and rows == columns else y.rows(columns), tile)
        _place(out, rows, columns, tile.get() if to_host else tile, x is y)
        del tile
    work.finish()

"""Changing one triangle of a matrix in place. Each function returns the array that it was given."""

from typing import Any

import numpy as np

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import module_of
from cupymix._arrays.placement import device_of, on_device_or_host, to_device, to_host
from cupymix._arrays.points import take_real
from cupymix._arrays.results import written
from cupymix._triangular.lower import engine_of
from cupymix.linalg._input import flag, lower_of, take_square


def copy_triang(a: Any, *, upper: bool) -> Any:
    """Mirrors the named triangle onto the other, which makes the matrix symmetric."""
    matrix = take_square(a, written=True)
    lower = lower_of(matrix.array, upper)
    with on_device_or_host(device_of([matrix]), [matrix], uncapturable=None):
        engine_of(lower).move(lower.T, lower, diagonal=False)
    return written(matrix)


def zero_triang(a: Any, *, upper: bool) -> Any:
    """Clears the named triangle, but for the diagonal."""
    matrix = take_square(a, written=True)
    lower = lower_of(matrix.array, upper)
    with on_device_or_host(device_of([matrix]), [matrix], uncapturable=None):
        engine_of(lower).clear(lower)
    return written(matrix)


def mul_triang(a: Any, multiplier: float, *, upper: bool, preserve_diag: bool = False) -> Any:
    """Multiplies the named triangle by a number, which is first rounded to the matrix's dtype."""
    matrix = take_square(a, written=True)
    lower, diagonal = lower_of(matrix.array, upper), not flag(preserve_diag, "preserve_diag")
    with on_device_or_host(device_of([matrix]), [matrix], uncapturable=None), np.errstate(over="ignore"):
        multipliers = module_of(lower).full((1, 1), lower.dtype.type(checked_number(multiplier, "multiplier")))
        engine_of(lower).scale(lower, multipliers, diagonal=diagonal)
    return written(matrix)


def vec_mul_triang(a: Any, multipliers: Any, *, upper: bool, axis: int) -> Any:
    """Within the named triangle, diagonal included, multiplies row i (axis 0) or column i (axis 1) by entry i."""
    matrix, vector = take_square(a, written=True), take_real("multipliers", multipliers)
    lower, size = lower_of(matrix.array, upper), len(matrix.array)
    if vector.array.shape not in ((size,), (size, 1), (1, size)):
        raise ValueError(f"multipliers has shape {vector.array.shape}, but a has {size} rows; pass {size} numbers")
    if isinstance(axis, bool) or axis not in (0, 1):
        raise ValueError(f"axis must be 0, to multiply rows, or 1, for columns; not {axis!r}")
    operands = [matrix] if matrix.device is None else [matrix, vector]
    with on_device_or_host(device_of(operands), operands, uncapturable=None), np.errstate(over="ignore"):
        # Always a copy, since the multipliers may be a part of the matrix.
        values = (to_host(vector).array if matrix.device is None else to_device(vector)).astype(lower.dtype)
        engine_of(lower).scale(lower, values.reshape((size, 1) if axis == upper else (1, size)))
    return written(matrix)

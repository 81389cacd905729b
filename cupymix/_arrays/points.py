"""Checks on arrays of points: one point a row, perhaps in a stack of matrices."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.host_data import EXACT_INTEGERS, inexact_error, position
from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Operand, take

MAX_FEATURES = 2**30

_BLOCK_VALUES = 2**20
_GREATEST_LONGITUDE = 2**20  # whose sine kernels/common/sphere.cuh finds accurately
_GREATEST_FACTOR = 2.0**480  # as `Range<double>::LARGE` in kernels/common/status.cuh


def take_points(name: str, value: Any, *, stacks: bool) -> Operand:
    points = take(name, value)
    array = points.array
    if not is_real(array.dtype):
        remedy = "put real and imaginary parts in separate columns" if array.dtype.kind == "c" else "convert it first"
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}; {remedy}")
    if array.ndim < 2 or (array.ndim > 2 and not stacks):
        remedy = "pass each of its matrices in a call of its own"
        if array.ndim < 2:
            remedy = f"use {name}.reshape(-1, 1) if it is one feature, or {name}.reshape(1, -1) if one point"
        raise ValueError(
            f"{name} must be a matrix with one point a row{', or a stack of them' * stacks}, but has shape "
            f"{array.shape}; {remedy}"
        )
    if not 0 < array.shape[-1] <= MAX_FEATURES:
        raise ValueError(f"{name} has {array.shape[-1]} features; it needs from 1 to {MAX_FEATURES}")
    return points


def check_widths(x_features: int, y_features: int) -> None:
    if x_features != y_features:
        raise ValueError(f"X has {x_features} features but Y has {y_features}; give both the same columns")


def take_matrices(X: Any, Y: Any, *, stacks: bool = False) -> list[Operand]:
    """Checks X and Y, and returns both, or X alone if Y is None."""
    inputs = [take_points("X", X, stacks=stacks)] + ([] if Y is None else [take_points("Y", Y, stacks=stacks)])
    check_widths(inputs[0].array.shape[-1], inputs[-1].array.shape[-1])
    check_paired_frames(X, Y)
    return inputs


@functools.cache
def is_real(dtype: np.dtype[Any]) -> bool:
    # bfloat16 and its relatives have the kind "V".
    return dtype.kind in "biuf" or (dtype.type.__module__ == "ml_dtypes" and fits_float32(dtype))


@functools.cache
def fits_float32(dtype: np.dtype[Any]) -> bool:
    return bool(np.can_cast(dtype, np.float32))


def narrowest_float(*dtypes: np.dtype[Any]) -> str:
    return "float32" if all(map(fits_float32, dtypes)) else "float64"


def may_be_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether the dtype has values that float64 lacks."""
    return dtype.itemsize > 8 or (dtype.kind in "iu" and dtype.itemsize == 8)


def check_values(
    points: Operand, *, finite: bool, nonzero_rows: bool, coordinates: bool = False, factors: bool = False
) -> None:
    """Raises for the first value that float64 cannot hold.

    If asked, it also refuses NaN, infinity, a zero row, a bad coordinate, or a value too large to be multiplied.
    """
    if not (finite or nonzero_rows or may_be_inexact(points.array.dtype)):
        return
    *leading, features = points.array.shape
    rows = points.array.reshape(-1, features)
    step = max(1, _BLOCK_VALUES // features)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        block = block if points.device is None else as_numpy(block)
        if fault := _first_fault(block, finite, nonzero_rows, coordinates, factors):
            kind, row, column = fault
            raise _describe(points.name, kind, block[row, column], (*np.unravel_index(start + row, leading), column))


def coordinates_out_of_range(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the latitudes and longitudes, in radians, that are out of range. float32 rounds a pole's latitude up."""
    pole = np.dtype(narrowest_float(rows.dtype)).type(np.pi / 2)
    return np.asarray(abs(rows.astype(np.float64)) > np.array([pole, _GREATEST_LONGITUDE], float))


def _first_fault(
    block: NDArray[Any], finite: bool, nonzero_rows: bool, coordinates: bool, factors: bool
) -> tuple[str, int, int] | None:
    faults = {}
    with np.errstate(all="ignore"):
        if finite and block.dtype.kind not in "biu":
            faults["not finite"] = ~np.isfinite(block)
        if may_be_inexact(block.dtype):
            faults["inexact"] = _changed_by_float64(block)
        if nonzero_rows:
            faults["zero row"] = ~(block != 0).any(axis=1, keepdims=True)
        if coordinates:
            faults["off the map"] = coordinates_out_of_range(block)
        if factors and block.dtype.kind == "f" and block.itemsize >= 8:
            faults["too large"] = abs(block) > _GREATEST_FACTOR
    for kind, found in faults.items():
        if found.any():
            row, column = divmod(int(found.argmax()), found.shape[1])
            return kind, row, column
    return None


def _changed_by_float64(block: NDArray[Any]) -> NDArray[np.bool_]:
    if block.dtype.kind == "f":
        return np.asarray((block.astype(np.float64) != block) & np.isfinite(block))
    size = abs(block).astype(np.uint64)  # The most negative integer wraps to its own size.
    lowest_bit = np.maximum(size & -size, 1)
    return np.asarray(size // lowest_bit >= EXACT_INTEGERS)


def _describe(name: str, kind: str, value: Any, index: tuple[Any, ...]) -> ValueError:
    if kind == "inexact":
        return inexact_error(name, str(value), index)
    if kind == "off the map":
        what = f"longitude {value}, beyond 2^20" if index[-1] else f"latitude {value}, beyond pi/2"
        return ValueError(
            f"{name} has the {what}, at {position(index)}. Is it in degrees? Haversine takes latitude and then "
            "longitude in radians; convert with numpy.radians, or in a command add --degrees"
        )
    if kind == "too large":
        return ValueError(
            f"{name} has {value} at {position(index)}, and beyond 2^480 inner products may overflow; scale it down"
        )
    if kind == "zero row":
        row = position(index).replace(", column 0", "")
        return ValueError(f"{name} is all zeros in {row}, which has no cosine distance; drop the row")
    return ValueError(f"{name} has {'NaN' if value != value else 'infinity'} at {position(index)}; drop or fill it")


def take_real(name: str, value: Any) -> Operand:
    operand = take(name, value)
    if not is_real(operand.array.dtype):
        raise TypeError(f"{name} must hold real numbers, not {operand.array.dtype}; convert it first")
    return operand


def real_dtype(*operands: Operand) -> np.dtype[Any]:
    return np.dtype(narrowest_float(*(operand.array.dtype for operand in operands)))

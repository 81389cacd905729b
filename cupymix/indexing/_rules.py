"""PyTorch's rules for dtypes, dims, shapes and scalars."""

import cmath
import numbers
import operator
from typing import Any

import ml_dtypes
import numpy as np

from cupymix._arrays.operand import Operand, take

MOST_AXES = 8

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
DTYPES = frozenset(map(np.dtype, [*_NAMES.split(), ml_dtypes.bfloat16]))


def dtype_of(operand: Operand) -> np.dtype[Any]:
    dtype: np.dtype[Any] = operand.array.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def take_data(name: str, value: Any) -> Operand:
    data = take(name, value)
    if dtype_of(data) not in DTYPES:
        raise TypeError(f"{name} holds {data.array.dtype}; convert it to bool, integers, floats or complex numbers")
    if data.array.ndim > MOST_AXES:
        raise ValueError(f"{name} has {data.array.ndim} axes, and the limit is {MOST_AXES}; merge some with reshape")
    return data


def check_same_dtype(operand: Operand, data: Operand) -> None:
    if dtype_of(operand) != dtype_of(data):
        raise TypeError(f"{operand.name} holds {dtype_of(operand)} but input holds {dtype_of(data)}; convert one")


def wrapped(name: str, value: Any, size: int, what: str) -> int:
    """A place among `size`, which may be counted from the end."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not -size <= (place := operator.index(value)) < size:
        allowed = f"use {-size} to {size - 1}" if size else "there is none to choose"
        raise IndexError(f"{name}={place} is out of range for {what}; {allowed}")
    return place % size


def checked_dim(dim: Any, axes: int) -> int:
    return wrapped("dim", dim, axes or 1, f"input, which has {axes} axes")


def check_index(index: Operand, data: Operand, dim: int, source: Operand | None) -> None:
    """For an index that has elements."""
    if (dtype := dtype_of(index)).kind != "i" or dtype.itemsize < 4:
        raise TypeError(f"index must hold int64 or int32, not {dtype}; convert it")
    shape = index.array.shape or (1,)
    for other, free_axis in [(data, dim)] + ([(source, None)] if source else []):
        its_shape = other.array.shape or (1,)
        if len(its_shape) != len(shape):
            raise ValueError(
                f"index has {index.array.ndim} axes but {other.name} has {other.array.ndim}; nothing broadcasts, "
                "so give them the same number"
            )
        for axis, (length, limit) in enumerate(zip(shape, its_shape, strict=True)):
            if length > limit and axis != free_axis:
                raise ValueError(
                    f"index, of shape {shape}, is longer on axis {axis} than {other.name}, of shape {its_shape}; "
                    f"it may be longer only than input, and only on axis {dim}"
                )


def check_reduction(reduction: str, dtype: np.dtype[Any]) -> None:
    if (dtype.kind, reduction) in (("b", "mean"), ("c", "amax"), ("c", "amin")):
        raise TypeError(f"input holds {dtype}, which has no {reduction}; convert it, or choose another reduction")


def is_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.generic)


def converted_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    """As a 0-d array. Fractions are cut off and floats rounded, but a value beyond the dtype's range is refused."""
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Number):
        raise TypeError(f"src must be an array or a number, not {value!r}")
    if dtype.kind == "b":
        return np.array(bool(number))
    try:
        with np.errstate(all="ignore"):
            if (converted := _in_range(number, dtype)) is not None:
                return converted
    except OverflowError:
        pass
    raise ValueError(f"src={value!r} is beyond what input's {dtype} can hold; change it, or convert input")


def _in_range(number: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "c" and number.imag:
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(int(number.real), dtype) if limits.min <= number.real <= limits.max else None
    converted = np.array(complex(number) if dtype.kind == "c" else float(number.real)).astype(dtype)
    return converted if np.isfinite(converted) or not cmath.isfinite(number) else None


def bad_index_error(index: Any, size: int, dim: int) -> IndexError:
    """Names the first value that is out of range. `index` is a NumPy or CuPy array."""
    # Along an expanded axis every value is the first.
    distinct = index[(*(slice(None) if stride else slice(1) for stride in index.strides), ...)]
    unsigned = distinct.view(distinct.dtype.str.replace("i", "u"))
    bad = unsigned >= min(size, 2 ** (8 * index.itemsize - 1))
    position = tuple(int(i) for i in np.unravel_index(int(bad.argmax()), bad.shape))
    return IndexError(
        f"index has {int(distinct[position])} at position {position}, but axis {dim} of input has size {size}; "
        "values must be from 0 to below that size, and negative ones do not wrap"
    )

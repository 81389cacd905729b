"""Lists, frames and other host data as NumPy arrays, with no value changed on the way."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.library import is_from, is_sparse

EXACT_INTEGERS = 2**53


def plain_scalar(value: Any) -> Any:
    """The Python value in a 0-d array of any library. Anything else is returned as it is."""
    if type(value) in (int, float):  # Under torch.compile it may be a symbol, whose attributes cannot be asked for.
        return value
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def checked_integer(value: Any, name: str) -> int:
    if isinstance(number := plain_scalar(value), bool) or not isinstance(number, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return int(number)


def checked_number(value: Any, name: str) -> float:
    """Returns a number as a float. An integer beyond float64 becomes infinite, so that a range check can refuse it."""
    if isinstance(number := plain_scalar(value), bool) or not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        return float(number)
    except OverflowError:
        return -math.inf if number < 0 else math.inf


def position(index: tuple[int, ...]) -> str:
    """An entry's place in a matrix or a stack of them, in words."""
    index = tuple(int(i) for i in index)
    if len(index) < 2:
        return f"index {index}"
    return f"row {index[-2]}, column {index[-1]}" + (f" of matrix {list(index[:-2])}" if index[:-2] else "")


def inexact_error(name: str, value: object, index: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name} has {value} at {position(index)}, which float64 cannot hold exactly; "
        "subtract an offset, or convert to float64 yourself to accept the rounding"
    )


def as_host_array(name: str, value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray and value.dtype != object:
        return value
    if is_sparse(value):
        raise TypeError(f"{name} is sparse; pass {name}.toarray()")
    if is_from(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        index = tuple(np.argwhere(np.ma.getmaskarray(value))[0])
        raise ValueError(f"{name} is masked at {position(index)}; fill or drop the masked entries")
    if is_from(value, "pandas", "DataFrame"):
        return _from_pandas(name, value)
    if hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__"):
        return _from_arrow(name, value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array; give every row the same length") from error
    # NumPy rounds a list's large integers in silence when it also holds floats.
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (abs(array) >= float(EXACT_INTEGERS)).any():
        array = np.asarray(value, dtype=object)
    return _from_objects(name, array) if array.dtype == object else array


def _from_objects(name: str, objects: NDArray[Any]) -> NDArray[np.float64]:
    converted = np.empty(objects.shape)
    for index, entry in np.ndenumerate(objects):
        if not isinstance(entry, numbers.Real | np.bool_):
            where = f" at {position(index)}" if index else ""
            raise TypeError(f"{name} must be an array of real numbers, but has a {type(entry).__name__}{where}")
        number = int(entry) if isinstance(entry, numbers.Integral) else entry
        try:
            rounded = float(number)
        except OverflowError:
            raise inexact_error(name, "a number", index) from None
        if rounded != number and rounded == rounded:
            raise inexact_error(name, number, index)
        converted[index] = rounded
    return converted


def _not_numbers(name: str, label: object, dtype: object) -> TypeError:
    return TypeError(f"{name}'s column {label!r} holds {dtype}, not real numbers; drop or encode it")


def _check_wide_integers(name: str, array: NDArray[Any], column: int, exact: Callable[[int], int]) -> None:
    """Refuses the first of a column's 64-bit integers that was rounded on its way into the array."""
    for row in map(int, np.flatnonzero(abs(array[:, column]) >= EXACT_INTEGERS)):
        if exact(row) != float(array[row, column]):
            raise inexact_error(name, exact(row), (row, column))


def _from_pandas(name: str, frame: Any) -> NDArray[Any]:
    dtypes = []
    for label, dtype in frame.dtypes.items():
        plain = getattr(dtype, "numpy_dtype", dtype)  # Nullable and Arrow columns name their NumPy type.
        if not isinstance(plain, np.dtype) or plain.kind not in "biuf":
            raise _not_numbers(name, label, dtype)
        dtypes.append(plain)
    array = frame.to_numpy(dtype=np.result_type(np.float32, *dtypes), na_value=np.nan)
    for column, dtype in enumerate(dtypes):
        if dtype.kind in "iu" and dtype.itemsize == 8:
            _check_wide_integers(name, array, column, lambda row: int(frame.iat[row, column]))  # noqa: B023
    return np.asarray(array)


def _from_arrow(name: str, frame: Any) -> NDArray[Any]:
    """Converts a frame of polars, pyarrow or any other library that exports Arrow. Their own conversions round."""
    import pyarrow
    from pyarrow import types

    table, dtypes = pyarrow.table(frame), []
    for field in table.schema:
        if not (types.is_integer(field.type) or types.is_floating(field.type) or types.is_boolean(field.type)):
            raise _not_numbers(name, field.name, field.type)
        dtypes.append(np.dtype(field.type.to_pandas_dtype()))
    is_uniform = len(set(dtypes)) == 1 and not any(column.null_count for column in table.columns)
    array = np.empty(table.shape, dtypes[0] if is_uniform else np.result_type(np.float32, *dtypes), order="F")
    for place, (column, dtype) in enumerate(zip(table.columns, dtypes, strict=True)):
        array[:, place] = column.to_numpy()  # A missing value becomes NaN.
        if dtype.kind in "iu" and dtype.itemsize == 8 and not is_uniform:
            _check_wide_integers(name, array, place, lambda row: int(column[row].as_py()))  # noqa: B023
    return array

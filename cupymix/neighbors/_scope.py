"""Checks on the arguments that say which points a query may find: offsets, radii, masks and labels."""

import numbers
from typing import Any

import numpy as np

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import module_of
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import is_real
from cupymix._search import Clouds


def take_offsets(name: str, value: Any, points: Operand, checks: bool) -> Operand:
    offsets, rows = take(name, value), len(points.array)
    if offsets.array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {offsets.array.dtype}")
    remedy = (
        f"cloud b has the rows from {name}[b] up to {name}[b + 1], so pass 0 and then the running total of their sizes"
    )
    if offsets.array.ndim != 1 or len(offsets.array) < 1 + (rows > 0):
        raise ValueError(f"{name} has shape {offsets.array.shape}; {remedy}")
    if checks or offsets.device is None:
        values = to_host(offsets).array
        if (falls := values[1:] < values[:-1]).any():
            at = int(falls.argmax()) + 1
            raise ValueError(f"{name} falls from {values[at - 1]} to {values[at]} at index {at}; {remedy}")
        if values[0] != 0 or values[-1] != rows:
            raise ValueError(
                f"{name} runs from {values[0]} to {values[-1]}, but {points.name} has {rows} rows; {remedy}"
            )
    return offsets


def take_clouds(x_offsets: Any, y_offsets: Any, inputs: list[Operand], *, checks: bool) -> Clouds | None:
    """The clouds of a ragged batch, or None if there is only one. Offsets on a GPU are read only with `checks`."""
    if any(operand.array.ndim > 2 for operand in inputs):
        raise ValueError("offsets cut a matrix into clouds, and a stack is cut already; leave them out, or reshape it")
    if len(inputs) == 1 and y_offsets is not None:
        raise ValueError("y_offsets needs Y; with Y=None, x_offsets serves both sides")
    if len(inputs) == 2 and (x_offsets is None or y_offsets is None):
        raise ValueError("with Y, pass both x_offsets and y_offsets; or neither, if every query may find every point")
    x = take_offsets("x_offsets", x_offsets, inputs[0], checks)
    y = x if y_offsets is None else take_offsets("y_offsets", y_offsets, inputs[1], checks)
    if len(x.array) != len(y.array):
        raise ValueError(
            f"x_offsets has {len(x.array)} entries but y_offsets has {len(y.array)}; give both the same clouds"
        )
    return Clouds(len(x.array) - 1, (x, y)) if len(x.array) > 2 else None


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(own in (1, its) for own, its in zip(shape[::-1], to[::-1], strict=False))


def take_radius(value: Any, queries: tuple[int, ...], *, checks: bool) -> float | Operand:
    """Checks a radius: a number, or an array that broadcasts to the shape of the queries.

    One on a GPU is read only with `checks`.
    """
    if isinstance(value, numbers.Number | str | None):
        if not (number := checked_number(value, "radius")) >= 0:
            raise ValueError(f"radius must be zero or more, not {value}")
        return number
    radius = take("radius", value)
    if not is_real(dtype := radius.array.dtype) or dtype.kind == "b":
        raise TypeError(f"radius must be a number, or an array of numbers, not of {dtype}")
    shape = radius.array.shape
    if not _broadcasts(shape, queries):
        raise ValueError(f"radius has shape {shape}; pass one number, or one for each query, in the shape {queries}")
    if checks or radius.device is None:
        values = to_host(radius).array.astype(np.float64)
        if not (values >= 0).all():
            raise ValueError(f"radius must be zero or more, not {values[~(values >= 0)].flat[0]}")
        if not shape:
            return float(values)
    return radius._replace(array=module_of(radius.array).broadcast_to(radius.array, queries)[..., None])


def _column(operand: Operand, rows: tuple[int, ...], each: str) -> Operand:
    """Broadcasts an array along a stack of rows, and gives it a last axis, as if it were a feature of theirs."""
    shape = operand.array.shape
    if shape[-1:] != rows[-1:] or not _broadcasts(shape, rows):
        raise ValueError(f"{operand.name} has shape {shape}; pass {each}, in the shape {rows}")
    return operand._replace(array=module_of(operand.array).broadcast_to(operand.array, rows)[..., None])


def take_mask(value: Any, points: tuple[int, ...]) -> Operand | None:
    """Checks a mask for points in rows of that shape."""
    if value is None:
        return None
    if (mask := take("mask", value)).array.dtype != bool:
        raise TypeError(f"mask must hold bools, not {mask.array.dtype}; to search rows by index, set those true")
    return _column(mask, points, "one bool for each point that is searched")


def label_pair(value: Any) -> tuple[Any, Any]:
    """Splits `exclude` into the queries' labels and the points'."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError("exclude must be a pair (x_labels, y_labels); with Y=None, pass the same labels twice")
    return value[0], value[1]


def take_labels(value: Any, queries: tuple[int, ...], points: tuple[int, ...]) -> tuple[Operand, Operand] | None:
    """Checks `exclude`, for queries and points in rows of those shapes."""
    if value is None:
        return None
    x, y = map(take, ("exclude[0]", "exclude[1]"), label_pair(value))
    for labels in x, y:
        if labels.array.dtype.kind not in "iub" and labels.array.size:
            raise TypeError(
                f"{labels.name} must hold integers, not {labels.array.dtype}; "
                "number both sides' labels together, as numpy.unique does with return_inverse"
            )
    if {x.array.dtype.kind, y.array.dtype.kind} == {"i", "u"} and np.uint64 in (x.array.dtype, y.array.dtype):
        raise TypeError(f"exclude has labels of {x.array.dtype} and of {y.array.dtype}; convert them to one dtype")
    return _column(x, queries, "one label for each query"), _column(
        y, points, "one label for each point that is searched"
    )

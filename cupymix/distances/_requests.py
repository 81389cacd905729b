"""From the arguments of `cdist` and `pdist` to a validated call."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.host_data import checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.points import check_widths, fits_float32, take_points
from cupymix._arrays.results import Shape
from cupymix._arrays.stacks import broadcast_stacks
from cupymix._metrics import checked_metric
from cupymix._pairs.tolerance import checked_accuracy
from cupymix.distances._call import Request
from cupymix.distances._plan import DistanceProblem


def request_for(
    X: Any, Y: Any, metric: str, rtol: float | None, dtype: DTypeLike | None, *, condensed: bool = False
) -> tuple[Request, list[Operand]]:
    """Checks all but the values. Returns what is asked for, and X and Y, or X alone."""
    inputs = [take_points("X", X, stacks=not condensed)]
    if Y is not None:
        inputs.append(take_points("Y", Y, stacks=True))
        check_paired_frames(X, Y)
    layout = "CONDENSED" if condensed else "SYMMETRIC" if Y is None else "FULL"
    return request_for_arrays(inputs[0].array, inputs[-1].array, metric, rtol, dtype, layout), inputs


def request_for_arrays(
    x: Any, y: Any, metric: str, rtol: float | None, dtype: DTypeLike | None, layout: str
) -> Request:
    """Of the arrays it needs only the dtypes and shapes."""
    metric, exact_in_float32 = checked_metric(metric), fits_float32(x.dtype) and fits_float32(y.dtype)
    result = ("float32" if exact_in_float32 else "float64") if dtype is None else result_type(dtype)
    tolerance = None if rtol is None else checked_tolerance(rtol)
    return _request_for_shapes(x.shape, y.shape, metric, tolerance, result, layout, exact_in_float32)


def result_type(dtype: DTypeLike) -> str:
    try:
        name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float32", "float64"):
        raise TypeError(f"dtype must be float32 or float64, not {name}")
    return name


def checked_tolerance(rtol: Any) -> float:
    if not 0 < (tolerance := checked_number(rtol, "rtol")) < math.inf:
        raise ValueError(f"rtol must be positive and finite, not {rtol}; leave it out for the default")
    return tolerance


@functools.lru_cache(maxsize=256)
def _request_for_shapes(
    x: Shape, y: Shape, metric: str, rtol: float | None, result: str, layout: str, exact_in_float32: bool
) -> Request:
    check_widths(x[-1], y[-1])
    stack = broadcast_stacks(x, y)
    rows, columns = x[-2], y[-2]
    accuracy = checked_accuracy(metric, rtol, result, x[-1])
    shape = (rows * (rows - 1) // 2,) if layout == "CONDENSED" else (*stack, rows, columns)
    return Request(
        DistanceProblem(accuracy, math.prod(stack), rows, columns, layout, exact_in_float32), shape, np.dtype(result)
    )

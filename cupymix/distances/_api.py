"""`cdist` and `pdist`, and the validation of their options."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.host_data import checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.points import check_widths, fits_float32, take_points
from cupymix._arrays.results import Shape
from cupymix._arrays.stacks import broadcast_stacks
from cupymix._metrics import checked_metric, refuse_metric_as_y
from cupymix._pairs.tolerance import checked_accuracy
from cupymix.distances._call import Call, Request
from cupymix.distances._plan import Problem


@dataclass(frozen=True)
class CdistResult:
    """What `cdist` returns with `return_info=True`.

    Attributes:
        distances: The result.
        rtol: The relative tolerance that every entry meets.
        route: "direct", "one_product", "three_products" or "float64" on a GPU; "numpy" without one.
        fallback_count: Entries whose estimate failed the test, and that were recomputed directly.
        fallback_fraction: That count over the number of entries, or 0 if there are none.
    """

    distances: Any
    rtol: float
    route: str
    fallback_count: int
    fallback_fraction: float


def cdist(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    check_finite: bool = True,
    return_info: bool = False,
) -> Any:
    """Distances from each row of X to each row of Y, every one within `rtol` of the exact value.

    Args:
        X: Points of shape (..., n, r): a CuPy, NumPy, PyTorch or JAX array, a frame or nested lists.
        Y: Points of shape (..., m, r). Leading axes broadcast. None means X, and makes the result
            symmetric bit for bit.
        metric: "euclidean" (or "l2"), "sqeuclidean", "cosine", or "haversine" for latitudes and longitudes in
            radians, whose distances are angles. Cosine adds 1e-15, absolute, to the tolerance, and haversine 2e-15.
        rtol: The relative tolerance. The default is 1e-5 for float32 results and 1e-11 for float64.
        dtype: float32 or float64. The default is float32 if that holds every value of the inputs' dtypes.
        out: An array of the result's shape and dtype to write to. An error leaves it as it was. For two
            matrices it may be on the host or memory-mapped, and larger than the GPU's memory.
        check_finite: Refuse NaN, infinity and, for cosine, zero rows. If False, such a row spoils
            only its own entries, and a call on GPU arrays never waits, so a CUDA graph can capture it.
        return_info: Return a `CdistResult`, which waits for the GPU.

    Returns:
        Distances of shape (..., n, m), in the inputs' kind of array.
    """
    refuse_metric_as_y(Y)
    inputs = [take_points("X", X, stacks=True)]
    if Y is not None:
        inputs.append(take_points("Y", Y, stacks=True))
        check_paired_frames(X, Y)
    request = _request(inputs, metric, rtol, dtype, "SYMMETRIC" if Y is None else "FULL")
    distances, outcome = Call(request, inputs, out, check_finite, return_info).run()
    if not return_info:
        return distances
    count = outcome.rejected * (2 if Y is None else 1)
    fraction = count / max(math.prod(request.shape), 1)
    return CdistResult(distances, request.problem.accuracy.rtol, outcome.route, count, fraction)


def pdist(
    X: Any,
    metric: str = "euclidean",
    *,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    check_finite: bool = True,
) -> Any:
    """Distances between the rows of X, of shape (n, r), every one within `rtol` of the exact value.

    Returns the n (n - 1) / 2 pairs i < j in SciPy's condensed order. The other arguments are `cdist`'s.
    """
    inputs = [take_points("X", X, stacks=False)]
    return Call(_request(inputs, metric, rtol, dtype, "CONDENSED"), inputs, out, check_finite, False).run()[0]


def _request(inputs: list[Operand], metric: str, rtol: float | None, dtype: DTypeLike | None, layout: str) -> Request:
    metric = checked_metric(metric)
    x, y = inputs[0].array, inputs[-1].array
    exact_in_float32 = fits_float32(x.dtype) and fits_float32(y.dtype)
    result = ("float32" if exact_in_float32 else "float64") if dtype is None else _result_type(dtype)
    tolerance = None if rtol is None else _tolerance(rtol)
    return _request_for_shapes(x.shape, y.shape, metric, tolerance, result, layout, exact_in_float32)


def _result_type(dtype: DTypeLike) -> str:
    try:
        name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float32", "float64"):
        raise TypeError(f"dtype must be float32 or float64, not {name}")
    return name


def _tolerance(rtol: Any) -> float:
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
        Problem(accuracy, math.prod(stack), rows, columns, layout, exact_in_float32), shape, np.dtype(result)
    )

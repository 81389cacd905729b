"""`cdist` and `pdist`: validation, and the choice between the GPU and the NumPy twin."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of, to_device
from cupymix._arrays.points import check_values, fits_float32, take_points
from cupymix._arrays.stacks import as_one_stack, is_evenly_stacked
from cupymix._pairs.tolerance import METRICS, Accuracy, checked_accuracy
from cupymix.distances import _cuda, _twin
from cupymix.distances._plan import Problem

_DTYPES = {"float32": np.dtype(np.float32), "float64": np.dtype(np.float64)}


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
        metric: "euclidean", "sqeuclidean" or "cosine". Cosine adds 1e-15, absolute, to the tolerance.
        rtol: The relative tolerance. The default is 1e-5 for float32 results and 1e-11 for float64.
        dtype: float32 or float64. The default is float32 if that holds every value of the inputs' dtypes.
        out: An array of the result's shape and dtype to write to. An error leaves it as it was.
        check_finite: Refuse NaN, infinity and, for cosine, zero rows. If False, such a row spoils
            only its own entries, and a call on GPU arrays never waits, so a CUDA graph can capture it.
        return_info: Return a `CdistResult`, which waits for the GPU.

    Returns:
        Distances of shape (..., n, m), in the inputs' kind of array.
    """
    inputs = [take_points("X", X, stacks=True)]
    if Y is not None:
        inputs.append(take_points("Y", Y, stacks=True))
    x_shape, y_shape = inputs[0].array.shape, inputs[-1].array.shape
    if x_shape[-1] != y_shape[-1]:
        raise ValueError(f"X has {x_shape[-1]} features but Y has {y_shape[-1]}; give both the same columns")
    stack = _broadcast_stacks(x_shape[:-2], y_shape[:-2])
    shape = (*stack, x_shape[-2], y_shape[-2])
    problem = _problem(inputs, metric, rtol, dtype, stack, "SYMMETRIC" if Y is None else "FULL")
    distances, outcome = _Call(problem, inputs, stack, shape, out, check_finite, return_info).run()
    if not return_info:
        return distances
    count = outcome.rejected * (2 if Y is None else 1)
    return CdistResult(distances, problem.accuracy.rtol, outcome.route, count, count / max(math.prod(shape), 1))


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
    rows = inputs[0].array.shape[0]
    problem = _problem(inputs, metric, rtol, dtype, (), "CONDENSED")
    return _Call(problem, inputs, (), (rows * (rows - 1) // 2,), out, check_finite, False).run()[0]


def _broadcast_stacks(x_stack: results.Shape, y_stack: results.Shape) -> results.Shape:
    if x_stack == y_stack:
        return x_stack
    try:
        return np.broadcast_shapes(x_stack, y_stack)
    except ValueError:
        raise ValueError(
            f"X is a stack of shape {x_stack} and Y of shape {y_stack}; make each axis equal, or 1 in one of them"
        ) from None


def _result_type(dtype: DTypeLike | None, exact_in_float32: bool) -> str:
    if dtype is None:
        return "float32" if exact_in_float32 else "float64"
    try:
        name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in _DTYPES:
        raise TypeError(f"dtype must be float32 or float64, not {name}")
    return name


def _accuracy(metric: str, rtol: float | None, result: str, features: int) -> Accuracy:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(sorted(METRICS))}, not {metric!r}")
    if rtol is not None:
        if isinstance(rtol, bool) or not isinstance(rtol, numbers.Real):
            raise TypeError(f"rtol must be a number or None, not {rtol!r}")
        if not math.isfinite(rtol := float(rtol)) or rtol <= 0:
            raise ValueError(f"rtol must be positive and finite, not {rtol}; leave it out for the default")
    return checked_accuracy(metric, rtol, result, features)


def _problem(
    inputs: list[Operand], metric: str, rtol: float | None, dtype: DTypeLike | None, stack: results.Shape, layout: str
) -> Problem:
    x, y = inputs[0].array, inputs[-1].array
    exact_in_float32 = fits_float32(x.dtype) and fits_float32(y.dtype)
    accuracy = _accuracy(metric, rtol, _result_type(dtype, exact_in_float32), x.shape[-1])
    return Problem(accuracy, math.prod(stack), x.shape[-2], y.shape[-2], layout, exact_in_float32)


def _repays_copy(problem: Problem) -> bool:
    """Whether the twin would take longer than moving the points and the result, and starting CuPy."""
    entries = problem.matrices * problem.rows * problem.columns
    return min(problem.rows, problem.columns) >= 16 and entries * (problem.accuracy.features + 64) >= 2**30


class _Call:
    """One validated call, from the choice of device to the result in the caller's kind of array."""

    def __init__(
        self,
        problem: Problem,
        inputs: list[Operand],
        stack: results.Shape,
        shape: results.Shape,
        out: Any,
        check_finite: bool,
        report: bool,
    ) -> None:
        self.problem, self.inputs, self.stack, self.shape = problem, inputs, stack, shape
        self.check_finite, self.report = check_finite, report
        self.dtype = _DTYPES[problem.accuracy.result]
        self.out = None if out is None else results.take_destination(out, shape, self.dtype, inputs)
        self.operands = inputs if self.out is None else [*inputs, self.out]
        self.like = results.leading_operand(self.operands)

    def run(self) -> tuple[Any, _cuda.Outcome]:
        device = device_of(self.operands)
        if device is None:
            result, outcome = self._from_host()
        else:
            with OnDevice(device, self.operands) as stream:
                result, view = (None, self.out.array) if self.out else self._empty_on_device()
                self._check_values([operand for operand in self.inputs if operand.device is None])
                outcome = self._on_device(view, device, stream)
        return self.out.original if self.out else results.hand_back(result, self.like), outcome

    def _empty_on_device(self) -> tuple[Any, Any]:
        return results.empty_on_device(self.shape, self.dtype, self.like)

    def _check_values(self, operands: list[Operand]) -> None:
        nonzero_rows = self.check_finite and self.problem.accuracy.metric == "cosine"
        for operand in operands:
            check_values(operand, finite=self.check_finite, nonzero_rows=nonzero_rows)

    def _from_host(self) -> tuple[Any, _cuda.Outcome]:
        problem = self.problem
        result = self.out.array if self.out else results.empty_on_host(self.shape, self.dtype)
        point_bytes = 24 * problem.matrices * (problem.rows + problem.columns) * problem.accuracy.features
        device = device_for_host_data(repays_copy=_repays_copy(problem), bytes_needed=result.nbytes + point_bytes)
        self._check_values(self.inputs)
        if device is None:
            rejected = _twin.compute(problem, [operand.array for operand in self.inputs], result)
            return result, _cuda.Outcome(False, "numpy", rejected)
        with OnDevice(device, self.operands) as stream:
            _, view = self._empty_on_device()
            outcome = self._on_device(view, device, stream)
            if result.flags.c_contiguous:
                view.get(out=result)
            else:
                result[...] = view.get()
        return result, outcome

    def _on_device(self, out: Any, device: int, stream: Any) -> _cuda.Outcome:
        if not out.size:
            return _cuda.Outcome(False, "direct")
        arrays = [to_device(operand) for operand in self.inputs]
        if self.stack:
            if not is_evenly_stacked(out):
                raise ValueError("out's leading axes cannot be merged into one; pass a contiguous array")
            *arrays, out = (as_one_stack(array, self.stack) for array in (*arrays, out))
        elif out.ndim == 1:
            out = out[None]
        outcome = _cuda.compute(self.problem, arrays, out, device, stream, check=self.check_finite, report=self.report)
        if outcome.refused:
            self._check_values(self.inputs)
            raise ValueError("X or Y held a value that is not finite, and changed while it was being read")
        return outcome

"""One call of the paper's functions, from its arrays to results of the same kind."""

from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import position
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of, to_device, to_host
from cupymix._arrays.points import check_values, take_matrices
from cupymix._cuda.pipes import download
from cupymix.paper import _cpu, _cuda
from cupymix.paper._chunks import MAX_FEATURES
from cupymix.paper._cuda import Outputs
from cupymix.paper._method import Method


def _take(X: Any, Y: Any) -> list[Operand]:
    inputs = take_matrices(X, Y)
    features = inputs[0].array.shape[1]
    if features > MAX_FEATURES:
        raise ValueError(f"X has {features} features, and the paper's functions take {MAX_FEATURES}; use cdist")
    return inputs


def _as_float32(points: Operand) -> Operand:
    """On the host, and refused unless every value is finite and exactly a float32."""
    points = to_host(points)
    array = points.array
    check_values(points, finite=True, nonzero_rows=False)
    with np.errstate(all="ignore"):
        narrow = array.astype(np.float32, copy=False)
    if not np.can_cast(array.dtype, np.float32) and (changed := narrow != array.astype(np.float64)).any():
        index = tuple(np.argwhere(changed)[0])
        raise ValueError(
            f"{points.name} has {array[index]} at {position(index)}, which float32 cannot hold exactly. The paper's "
            "functions take float32: convert it yourself, or use cdist, which takes any real dtype"
        )
    return points._replace(array=narrow)


def _output_dtypes(method: Method, report: bool) -> list[np.dtype[Any]]:
    names = ["float64" if (method.path, method.precision) == ("direct", "fp64") else "float32"]
    return [np.dtype(name) for name in names + (["bool"] + ["float64"] * (method.path == "mask")) * report]


def run(method: Method, X: Any, Y: Any, report: bool) -> tuple[Outputs, int]:
    """The outputs in the inputs' kind of array, and the number of entries rejected."""
    inputs = _take(X, Y)
    like, device = results.leading_operand(inputs), device_of(inputs)
    shape, dtypes = (len(inputs[0].array), len(inputs[-1].array)), _output_dtypes(method, report)
    on_host = [results.empty_on_host(shape, dtype) for dtype in dtypes] if device is None else []
    inputs = [points if points.device is not None else _as_float32(points) for points in inputs]
    if device is None:
        device = device_for_host_data(repays_copy=True)
    if device is None:
        owners, rejected = on_host, _cpu.compute(method, inputs[0].array, inputs[-1].array, Outputs(*on_host))
    else:
        with OnDevice(device, inputs, "the paper's functions wait for their checks; use cdist") as stream:
            allocated = [results.empty_on_device(shape, dtype, like) for dtype in dtypes]
            rejected = _on_device(method, inputs, Outputs(*(view for _, view in allocated)), device, stream)
            for (_, view), array in zip(allocated, on_host, strict=False):
                download(view, array)
            owners = on_host or [owner for owner, _ in allocated]
    return Outputs(*(results.hand_back(owner, like) for owner in owners)), rejected


def _on_device(method: Method, inputs: list[Operand], outputs: Outputs, device: int, stream: Any) -> int:
    if not outputs.distances.size:
        return 0
    rejected = _cuda.compute(method, list(map(to_device, inputs)), outputs, device, stream)
    if rejected is None:
        for points in inputs:
            _as_float32(points)
        raise ValueError("X or Y held a value that is not finite, and changed while it was being read")
    return rejected

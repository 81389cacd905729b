"""One validated call, from the choice of device to a result in the caller's kind of array."""

from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of, to_device
from cupymix._arrays.points import check_values
from cupymix._arrays.stacks import as_one_stack, is_evenly_stacked
from cupymix._cuda import capacity
from cupymix._cuda.pipes import download
from cupymix._metrics import METRICS
from cupymix.distances import _cpu, _cuda
from cupymix.distances._plan import DistanceProblem
from cupymix.distances._streamed import Tiled, point_bytes

CHECK_WAITS = "it waits for the GPU; pass check_finite=False and leave return_info=False"


class Request(NamedTuple):
    problem: DistanceProblem
    shape: results.Shape  # of the result
    dtype: np.dtype[Any]


def _repays_copy(problem: DistanceProblem) -> bool:
    """Whether the CPU would take longer than moving the points and the result, and starting CuPy."""
    entries = problem.matrices * problem.rows * problem.columns
    return min(problem.rows, problem.columns) >= 16 and entries * (problem.accuracy.features + 64) >= 2**30


class Call:
    def __init__(self, request: Request, inputs: list[Operand], out: Any, check_finite: bool, report: bool) -> None:
        self._problem, self._shape, self._dtype = request
        self._inputs, self._check_finite, self._report = inputs, check_finite, report
        self._can_stream = len(request.shape) == 2 and 0 not in request.shape
        self._out = None
        if out is not None:
            self._out = results.take_destination(out, *request[1:], inputs, may_be_on_host=len(request.shape) == 2)
        self._operands = inputs if self._out is None else [*inputs, self._out]
        self._like = results.leading_operand(self._operands)

    def run(self) -> tuple[Any, _cuda.Outcome]:
        device, out = device_of(self._operands), self._out
        if device is None or (out and out.device is None):
            result, outcome = self._to_host(device)
        else:
            with OnDevice(
                device, self._operands, CHECK_WAITS if self._check_finite or self._report else None
            ) as stream:
                result, view = (
                    (None, out.array) if out else results.empty_on_device(self._shape, self._dtype, self._like)
                )
                for operand in self._inputs:
                    if operand.device is None:
                        self._check_values(operand)
                outcome = self._on_device(view, device, stream)
        return results.written(out) if out else results.hand_back(result, self._like), outcome

    def _check_values(self, *operands: Operand) -> None:
        for operand in operands:
            if self._check_finite:
                METRICS[self._problem.accuracy.metric].check(operand)
            else:
                check_values(operand, finite=False, nonzero_rows=False)

    def _to_host(self, device: int | None) -> tuple[Any, _cuda.Outcome]:
        """`device` holds an input, if any does."""
        problem, has_device_input = self._problem, device is not None
        result = self._out.array if self._out else results.empty_on_host(self._shape, self._dtype)
        for_points = problem.matrices * (problem.rows + problem.columns) * point_bytes(problem)
        if device is None:
            whole = 0 if self._can_stream else result.nbytes + for_points
            device = device_for_host_data(repays_copy=_repays_copy(problem), bytes_needed=whole)
        if device is None:
            self._check_values(*self._inputs)
            if self._can_stream and for_points > capacity.planned_bytes(None):
                return result, Tiled(problem, self._inputs, None, None, self._report).fill(result)
            rejected = _cpu.compute(problem, [operand.array for operand in self._inputs], result)
            return result, _cuda.Outcome(False, "numpy", rejected)
        with OnDevice(device, self._operands) as stream:
            self._check_values(*self._inputs)
            if self._can_stream and (has_device_input or for_points + result.nbytes > capacity.planned_bytes(device)):
                return result, Tiled(problem, self._inputs, device, stream, self._report).fill(result)
            return result, self._through_device(result, device, stream)

    def _through_device(self, result: Any, device: int, stream: Any) -> _cuda.Outcome:
        _, view = results.empty_on_device(self._shape, self._dtype, self._like)
        outcome = self._on_device(view, device, stream)
        download(view, result)
        return outcome

    def _on_device(self, out: Any, device: int, stream: Any) -> _cuda.Outcome:
        if not out.size:
            return _cuda.Outcome(False, "direct")
        arrays = [out, *map(to_device, self._inputs)]
        if stack := self._shape[:-2]:
            if not is_evenly_stacked(out):
                raise ValueError("out's leading axes cannot be merged into one; pass a contiguous array")
            arrays = [as_one_stack(array, stack) for array in arrays]
        outcome = _cuda.compute(self._problem, arrays, device, stream, self._check_finite, self._report)
        if outcome.refused:
            self._check_values(*self._inputs)
            raise ValueError("X or Y held a value that is not finite, and changed while it was being read")
        return outcome

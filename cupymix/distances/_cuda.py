"""Launches a planned distance computation on the GPU."""

import ctypes
import functools
from ctypes import Structure, c_int32, c_int64
from typing import Any, NamedTuple

from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all, load_kernel
from cupymix._cuda.streams import HostFlag, Layout, Scratch
from cupymix._pairs import structs
from cupymix._pairs.loops import TEAM_THREADS, plan_schedule
from cupymix._pairs.prepare import Preparer
from cupymix._pairs.rounding import ceil_div
from cupymix._pairs.rows import RowReader, View
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._pairs.structs import Pointer, fields
from cupymix._pairs.switches import Switches, current_switches
from cupymix._pairs.tolerance import METRICS
from cupymix.distances._plan import PARTS, Plan, Problem, plan_direct, plan_distances, sources_for_any_rows

_STATUS_BYTES = ctypes.sizeof(structs.Status)
_PAIRS_PER_BLOCK = 16


class Output(Structure):
    _fields_ = (
        fields(Pointer, "data")
        + fields(c_int64, "matrix_stride row_stride column_stride")
        + fields(c_int32, "metric aligned")
    )


class ExpandedArguments(Structure):
    _fields_ = fields(structs.RowPairs, "pairs") + fields(Pointer, "x_terms y_terms") + fields(Output, "output")


class DirectJob(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(Output, "output")
        + fields(Pointer, "status")
        + fields(c_int64, "matrices")
        + fields(structs.Schedule, "schedule")
    )


class Outcome(NamedTuple):
    refused: bool  # A value was not finite or not exact, and nothing was written.
    route: str = ""
    rejected: int = 0  # pairs


class Pipeline:
    """The kernels and scratch layout for one plan and one set of shapes and strides."""

    def __init__(self, plan: Plan, problem: Problem, inputs: tuple[View, ...], out: View, device: int) -> None:
        self.plan, self._problem = plan, problem
        accuracy, card, loop = problem.accuracy, card_of(device), plan.loop
        self.layout = layout = Layout()
        layout.reserve(_STATUS_BYTES)
        self._reader = RowReader(
            inputs, plan.real, layout, device, normalise=accuracy.metric == "cosine", inspect=loop is None
        )
        shape = problem.matrices, problem.rows, problem.columns
        self._schedule = plan_schedule(*shape, triangular=problem.layout != "FULL", band=loop.band if loop else 1)

        matrix_stride, row_stride, column_stride = (stride // out.dtype.itemsize for stride in out.strides)
        row_stride = problem.rows if problem.layout == "CONDENSED" else row_stride
        self._output = matrix_stride, row_stride, column_stride, METRICS.index(accuracy.metric), out.has_vector_rows
        source = plan.source(problem, unit_stride=out.has_unit_stride)

        self.preparer = None
        if loop and plan.weights:
            parts = PARTS[plan.route]
            self.preparer = Preparer(
                self._schedule, problem.matrices, accuracy.features, plan.real, parts, plan.weights, layout, device
            )
            name, blocks = "expanded", loop.blocks(self._schedule.tiles, card)
        elif plan.route == "direct_tiles":
            name, blocks = plan.route, self._schedule.tiles
        else:
            entries = problem.matrices * problem.rows * problem.columns
            name, blocks = plan.route, min(ceil_div(entries, _PAIRS_PER_BLOCK), 2**20)
        self._kernel = load_kernel(source, name, device, loop.shared_bytes if loop else 0)
        self._launch_shape = (blocks,), loop.threads if loop else TEAM_THREADS

    def launch(self, addresses: list[int], out_address: int, scratch: int, flag: HostFlag | None) -> None:
        reporter = structs.Reporter(scratch, flag.address if flag else 0)
        pairs = self._reader.launch(addresses, scratch, reporter)
        arguments: tuple[Structure, ...]
        if self.preparer:
            product, terms = self.preparer.launch(pairs, scratch, reporter)
            arguments = product, ExpandedArguments(pairs, *terms, Output(out_address, *self._output))
        else:
            output = Output(out_address, *self._output)
            arguments = (DirectJob(pairs, output, scratch, self._problem.matrices, self._schedule),)
        if flag:
            flag.writers_are_queued()
        self._kernel.launch(*self._launch_shape, *arguments)


@functools.lru_cache(maxsize=256)
def _pipeline(problem: Problem, inputs: tuple[View, ...], out: View, device: int, switches: Switches) -> Pipeline:
    card = card_of(device)
    compile_all(sources_for_any_rows(problem, card, switches, unit_stride=out.has_unit_stride), card.architecture)
    plan = plan_distances(problem, card, switches)
    if plan.loop and PARTS[plan.route] and not rounds_as_modelled(plan.loop, device):
        plan = plan_direct(problem)
    return Pipeline(plan, problem, inputs, out, device)


def compute(
    problem: Problem, inputs: list[Any], out: Any, device: int, stream: Any, *, check: bool, report: bool
) -> Outcome:
    """`inputs` holds X and Y, or X alone. They and `out` have two axes or three.

    The check waits only for the kernels that read the inputs; the distances are queued behind them
    first, and stand down by themselves if it fails.
    """
    import cupy

    capturing = stream.is_capturing()
    if capturing and (check or report):
        raise ValueError("a CUDA graph cannot wait for the GPU; pass check_finite=False and leave return_info=False")
    pipeline = _pipeline(problem, tuple(map(View.of, inputs)), View.of(out), device, current_switches())
    flag = HostFlag.cleared(device) if check else None
    with Scratch(pipeline.layout.size, stream.ptr, capturing) as scratch:
        runtime = cupy.cuda.runtime
        runtime.memsetAsync(scratch, 0, _STATUS_BYTES, stream.ptr)
        pipeline.launch([array.data.ptr for array in inputs], out.data.ptr, scratch, flag)
        refused = flag is not None and flag.wait(device)
        if refused or not report:
            return Outcome(refused)
        status = structs.Status()
        runtime.memcpyAsync(ctypes.addressof(status), scratch, _STATUS_BYTES, runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
    route = pipeline.plan.route
    if route == "three_products" and not status.has_low_parts:
        route = "one_product"
    return Outcome(False, route if route in PARTS else "direct", status.rejected)

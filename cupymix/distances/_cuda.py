"""Launches a planned distance computation on the GPU."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import Structure, c_int64
from typing import Any, NamedTuple

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all, load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.packed import PackedCall
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_back
from cupymix._metrics import METRICS
from cupymix._pairs import structs
from cupymix._pairs.bounds import run_length
from cupymix._pairs.local_centres import LocalPreparer
from cupymix._pairs.loops import TEAM_THREADS, Loop, TileOrder, plan_order, plan_schedule
from cupymix._pairs.prepare import Preparer, panel_steps
from cupymix._pairs.rows import RowReader, View
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._pairs.switches import Switches, current_switches
from cupymix.distances._plan import PARTS, DistanceProblem, Plan, plan_direct, plan_distances, sources_for_any_rows

_STATUS_BYTES = ctypes.sizeof(structs.Status)
_BLOCK_PAIRS = {"direct_pairs": 16, "angles": 4 * TEAM_THREADS}


class Output(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "matrix_stride row_stride column_stride aligned")


class ExpandedArguments(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(Pointer, "x_terms y_terms")
        + fields(Output, "output")
        + fields(Pointer, "x_offsets y_offsets")
    )


class RunArguments(Structure):
    _fields_ = fields(ExpandedArguments, "distances") + fields(c_int64, "is_first")


class Runs(Structure):
    _fields_ = fields(ExpandedArguments, "distances") + fields(c_int64, "count stride")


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
    """The launches and scratch layout for one plan and one set of shapes and strides."""

    more_bases = 0  # that a subclass's launches need, after the arrays' addresses

    def __init__(self, plan: Plan, problem: DistanceProblem, inputs: tuple[View, ...], out: View, device: int) -> None:
        self.plan, self._problem, self._out, self._device = plan, problem, out, device
        accuracy, loop = problem.accuracy, plan.loop
        layout = Layout()
        metric = METRICS[accuracy.metric]
        self._reader = RowReader(
            inputs,
            plan.compute_dtype,
            layout,
            device,
            normalise=metric.on_unit_rows,
            inspect=loop is None,
            to_sphere=metric.on_sphere,
        )
        shape = problem.matrices, problem.rows, problem.columns
        self._aligned = out.has_rows_on(32) and problem.layout != "CONDENSED"
        self._run_length = features = run_length(accuracy.features, plan.runs)
        order, triangular = TileOrder(), problem.layout != "FULL"
        if loop:
            # Integers seldom have low parts, though only the GPU will know.
            integers = all(view.dtype.kind in "biu" for view in inputs)
            steps = panel_steps(features, min(PARTS[plan.route], 1 if integers else 3))
            order = plan_order(loop, steps, ragged=not self._aligned, triangular=triangular)
        self._schedule = plan_schedule(*shape, triangular=triangular, order=order)
        self.preparers: list[Preparer] = []  # one for each run of features
        if plan.weights and plan.local:
            weights = plan.weights, plan.local
            self.preparers = [LocalPreparer(self._schedule, features, plan.compute_dtype, *weights, layout, device)]
        elif plan.weights:
            form = problem.matrices, features, plan.compute_dtype, PARTS[plan.route], plan.weights
            self.preparers = [Preparer(self._schedule, *form, layout, device) for _ in range(plan.runs)]
        self.status_offset = layout.reserve(_STATUS_BYTES)
        self.call = PackedCall(
            LaunchSequence(self._describe, bases=4 + len(inputs) + self.more_bases),
            scratch_bytes=layout.size,
            zeroed_bytes=0 if self.preparers else layout.size - self.status_offset,  # They clear the status themselves.
            after_inspection=1 if plan.runs == 1 else plan.runs + 1,
            device=device,
        )

    def _describe(self, bases: Sequence[int]) -> list[Launch]:
        scratch, _, host_flag, out, *inputs = bases
        problem, plan, schedule, status = self._problem, self.plan, self._schedule, scratch + self.status_offset
        reporter, pairs = structs.Reporter(status, host_flag), self._reader.pairs(inputs, scratch)
        launches = self._reader.launches(inputs, scratch, reporter)

        matrix_stride, row_stride, column_stride = (stride // self._out.dtype.itemsize for stride in self._out.strides)
        row_stride = problem.rows if problem.layout == "CONDENSED" else row_stride
        output = Output(out, matrix_stride, row_stride, column_stride, self._aligned)
        source = plan.source(problem, unit_stride=self._out.has_unit_stride)

        if plan.loop:
            launches += self._preparation(pairs, scratch, reporter)
            return launches + self._products(plan.loop, source, pairs, output, scratch)

        entries = problem.matrices * problem.rows * problem.columns
        blocks = (
            schedule.tiles if plan.route == "direct_tiles" else min(ceil_div(entries, _BLOCK_PAIRS[plan.route]), 2**20)
        )
        job = DirectJob(pairs, output, status, problem.matrices, schedule)
        return [*launches, Launch(load_kernel(source, plan.route, self._device), (blocks,), TEAM_THREADS, (job,))]

    def _preparation(self, pairs: structs.RowPairs, scratch: int, reporter: structs.Reporter) -> list[Launch]:
        of_runs, run_bytes = [], self._run_length * (4 if self.plan.compute_dtype == "float32" else 8)
        for run, preparer in enumerate(self.preparers):
            part = structs.RowPairs.from_buffer_copy(pairs)
            for side in part.x, part.y:
                side.data += run * run_bytes
            part.vectors = min(pairs.vectors - run * run_bytes // 16, ceil_div(run_bytes, 16))
            of_runs.append(preparer.launches(part, scratch, reporter))
        # Finding a centre clears the status, so all the runs' come first.
        return [launch for of_step in zip(*of_runs, strict=True) for launch in of_step]

    def _products(
        self, loop: Loop, source: Source, pairs: structs.RowPairs, output: Output, scratch: int
    ) -> list[Launch]:
        products = [preparer.product(scratch, scratch + self.status_offset) for preparer in self.preparers]
        arguments = [ExpandedArguments(pairs, *preparer.terms(scratch), output) for preparer in self.preparers]
        tiles, runs = self._schedule.tiles, self.plan.runs
        kernel = load_kernel(source, "expanded" if runs == 1 else "add_squares", self._device, loop.shared_bytes)
        grid = (loop.blocks(tiles, card_of(self._device)),)
        if isinstance(preparer := self.preparers[0], LocalPreparer):
            arguments[0].x_offsets, arguments[0].y_offsets = preparer.offsets(scratch)
        if runs == 1:
            return [Launch(kernel, grid, loop.threads, (products[0], arguments[0]))]
        adding = [
            Launch(kernel, grid, loop.threads, (products[run], RunArguments(arguments[run], run == 0)))
            for run in range(runs)
        ]
        sums = Runs(arguments[0], runs, arguments[1].x_terms - arguments[0].x_terms)
        return [
            *adding,
            Launch(load_kernel(source, "certify_sums", self._device), (tiles,), TEAM_THREADS, (products[0], sums)),
        ]


@functools.lru_cache(maxsize=256)
def _pipeline(
    kind: Callable[..., Pipeline], problem: DistanceProblem, forms: tuple[Any, ...], device: int, switches: Switches
) -> Pipeline:
    out, *inputs = (View.of(*form) for form in forms)
    card = card_of(device)
    compile_all(sources_for_any_rows(problem, card, switches, unit_stride=out.has_unit_stride), card.architecture)
    plan = plan_distances(problem, card, switches)
    if plan.loop and PARTS[plan.route] and not rounds_as_modelled(plan.loop, device):
        plan = plan_direct(problem)
    return kind(plan, problem, tuple(inputs), out, device)


def pipeline_for(
    problem: DistanceProblem, arrays: list[Any], device: int, kind: Callable[..., Pipeline] = Pipeline
) -> tuple[Pipeline, list[int]]:
    """Returns the pipeline and the arrays' addresses. Those are the result, X, and any Y, with up to three axes."""
    addresses, forms = [], []
    for array in arrays:
        addresses.append(address := array.data.ptr)
        forms.append((array.dtype, array.shape, array.strides, address % 32 == 0))
    return _pipeline(kind, problem, tuple(forms), device, current_switches()), addresses


def compute(
    problem: DistanceProblem, arrays: list[Any], device: int, stream: Any, check: bool, report: bool
) -> Outcome:
    return run(*pipeline_for(problem, arrays, device), stream, check, report)


def run(pipeline: Pipeline, addresses: list[int], stream: Any, check: bool, report: bool) -> Outcome:
    """Queues a pipeline's launches. A report waits for them all."""
    scratch = Memory(pipeline.call.scratch_bytes, "prepared points; pass the rows in blocks")
    if (refused := pipeline.call.run(scratch.address, addresses, stream, check)) or not report:
        return Outcome(refused)
    status = read_back(structs.Status(), scratch.address + pipeline.status_offset, stream)
    route = pipeline.plan.route
    if route == "three_products" and not status.has_low_parts:
        route = "one_product"
    return Outcome(False, route if route in PARTS else "direct", status.rejected)

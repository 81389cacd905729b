"""Kernel products on the current GPU and stream. Blocks of rows stay there if all fit, and are streamed if not."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._cuda import cublas
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.budget import Budget
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all
from cupymix._cuda.staging import Stager
from cupymix._pairs.resident import CheckedWork, DeviceRows, read_rows
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._pairs.switches import current_switches
from cupymix.falkon import _fused, _plan
from cupymix.falkon._formulas import Dot, Formula, Radial
from cupymix.falkon._local_frames import MOST_FRAMES, SAMPLED_ROWS, InLocalFrames, choose_origins
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._samples import Samples

Multiply = Callable[[Any], Any]

# Each frame has all of y to prepare, and looking for them waits for the GPU.
_LEAST_FRAME_ROWS, _LEAST_FRAMED_PAIRS = 2048, 2**29


def device_points(work: CheckedWork, formula: Formula, rows: Any, real: str, *, copy: bool = False) -> DeviceRows:
    """Dense rows from either side, in the formula's frame. `real` is float64 if it has one."""
    import cupy

    if isinstance(rows, np.ndarray):
        rows, copy = cupy.asarray(np.ascontiguousarray(rows, real)), False
    points = read_rows(work, rows, real, copy=copy or bool(formula.frame))
    if formula.frame:
        formula.frame.enter(points.values)
    return points


def dot_matrix(formula: Dot, x: DeviceRows, y: DeviceRows, out: Any) -> Any:
    # Rows may be repeated or reversed by their strides, which cuBLAS cannot follow.
    left, right = (rows.values if cublas.stored(rows.values) else rows.values.copy() for rows in (x, y))
    cublas.gemm(out, left, right.T)
    return formula.of_products(out)


def _times(matrix: Any, v: Any) -> Any:
    import cupy

    out = cupy.empty((len(matrix), v.shape[1]), matrix.dtype)
    cublas.gemm(out, matrix, cupy.ascontiguousarray(v, matrix.dtype))
    return out.astype("float64", copy=False)


class _Block:
    """Some rows against all the centres."""

    def __init__(
        self, work: CheckedWork, formula: Formula, route: _plan.Route, x: DeviceRows, y: DeviceRows, origins: Any
    ) -> None:
        self._formula, self._x, self._y = formula, x, y
        self._fused: tuple[Multiply, Multiply] | None = None
        if isinstance(formula, Radial) and origins is not None:
            local = InLocalFrames(work, route, formula.scale, x, y, origins)
            self._fused = local.times, local.transposed_times
        elif isinstance(formula, Radial):
            fused = functools.partial(_fused.Swept if route.loop else _fused.Direct, work, route, formula.scale)
            # Each way is prepared only when it is first used.
            forward, backward = (functools.cache(functools.partial(fused, *rows)) for rows in ((x, y), (y, x)))
            self._fused = lambda v: forward()(v), lambda v: backward()(v)

    def products(self) -> tuple[Multiply, Multiply]:
        """With K, and with its transpose."""
        if self._fused:
            return self._fused
        assert isinstance(self._formula, Dot)
        import cupy

        matrix = dot_matrix(
            self._formula, self._x, self._y, cupy.empty((len(self._x), len(self._y)), self._x.compute_dtype)
        )
        return functools.partial(_times, matrix), functools.partial(_times, matrix.T)


def _planned(
    formula: Formula, x: Samples, centres: int, real: str, targets: int, device: int
) -> tuple[_plan.ProductProblem, _plan.Route]:
    nu, card, switches = formula.nu if isinstance(formula, Radial) else None, card_of(device), current_switches()
    problem = _plan.ProductProblem(
        x.count, centres, x.features, targets, real, nu, bool(formula.frame), x.device is None
    )
    route = _plan.plan_route(problem, card, switches)
    compile_all(route.all_sources(), card.architecture)
    if route.tile_loop and not rounds_as_modelled(route.tile_loop, device):
        route = _plan.plan_route(problem, card, switches._replace(route="direct"))
    return problem, route


def least_product_bytes(formula: Formula, x: Samples, centres: int, real: str, targets: int, device: int) -> int:
    return _plan.least_bytes(*_planned(formula, x, centres, real, targets, device), card_of(device))


class DeviceProducts:
    def __init__(
        self, formula: Formula, x: Samples, y: Samples, real: str, targets: int, device: int, budget: Budget
    ) -> None:
        import cupy

        self._work = work = CheckedWork(device, cupy.cuda.get_current_stream())
        problem, route = _planned(formula, x, y.count, real, targets, device)
        least = _plan.least_bytes(problem, route, work.card)
        usable = budget.require(device, least, f"kernel products with {y.count} x {y.features} points")
        self._blocks = _plan.plan_blocks(problem, route, work.card, usable)
        self._formula, self._route, self._x, self._targets = formula, route, x, targets
        self._y = device_points(work, formula, y.rows(), route.real)
        self._origins = self._choose_origins(problem, usable)
        self._kept: dict[int, _Block] = {}
        self._open = contextlib.ExitStack()
        self._stager = None
        if x.device is None and self._blocks.rows < x.count:
            self._stager = self._open.enter_context(Stager(self._blocks.rows * x.features, np.dtype(route.real)))

    def _choose_origins(self, problem: _plan.ProductProblem, usable: int) -> Any:
        """Returns the origins of local frames, and plans the blocks for them, if the rows need them and there is room.

        Only pairs near a row of y can need them, so it goes by a sample of those.
        """
        route, card, y = self._route, self._work.card, self._y
        if not (route.loop and isinstance(self._formula, Radial)) or problem.rows * len(y) < _LEAST_FRAMED_PAIRS:
            return None
        sample = y.values[:: ceil_div(len(y), SAMPLED_ROWS)].get()
        most = min(MOST_FRAMES, self._blocks.rows // _LEAST_FRAME_ROWS)
        if (origins := choose_origins(sample, self._formula, route, most)) is None:
            return None
        problem = problem._replace(local_frames=len(origins))
        if _plan.least_bytes(problem, route, card) > usable / 2:
            return None
        self._blocks = _plan.plan_blocks(problem, route, card, usable)
        return origins

    def close(self) -> None:
        self._kept.clear()
        self._open.close()
        self._work.finish()

    def _visit(self, use: Callable[[slice, Multiply, Multiply], None]) -> None:
        for top in range(0, self._x.count, self._blocks.rows):
            self._visit_block(slice(top, top + self._blocks.rows), use)

    def _visit_block(self, some: slice, use: Callable[[slice, Multiply, Multiply], None]) -> None:
        """A block that is not kept is freed on return."""
        if kept := self._kept.get(some.start):
            return use(some, *kept.products())
        rows, keeps = self._x.rows(some), self._blocks.kept
        with self._stager.fetched(rows) if self._stager else contextlib.nullcontext(rows) as arrived:
            x = device_points(self._work, self._formula, arrived, self._route.real, copy=keeps and bool(self._stager))
            block = _Block(self._work, self._formula, self._route, x, self._y, self._origins)
            if keeps:
                self._kept[some.start] = block
            use(some, *block.products())

    def mmv(self, v: Any, out: Any) -> None:
        import cupy

        v = cupy.asarray(v)

        def use(rows: slice, times: Multiply, _: Multiply) -> None:
            out[rows] = times(v).astype(out.dtype, copy=False).get() if isinstance(out, np.ndarray) else times(v)

        self._visit(use)

    def dmmv(self, v: Any, between: RowMap) -> Any:
        import cupy

        v, size = None if v is None else cupy.asarray(v), len(self._y)
        total = cupy.zeros((size + 2 * between.sums, self._targets))

        def use(rows: slice, times: Multiply, transposed_times: Multiply) -> None:
            inner, sums = between.apply(rows, None if v is None else times(v), cupy)
            cupy.add(total[:size], transposed_times(inner), out=total[:size])
            if between.sums:
                cupy.add(total[size:], sums, out=total[size:])

        self._visit(use)
        return total

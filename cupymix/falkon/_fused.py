"""K v for a radial kernel and two sets of rows on the GPU, with K never stored. K^T is K with the sets exchanged."""

import ctypes
from ctypes import Structure, c_double, c_float, c_int64, c_uint32
from typing import Any, NamedTuple

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.work import Work
from cupymix._pairs import structs
from cupymix._pairs.bounds import STEP
from cupymix._pairs.loops import TEAM_THREADS, TILE
from cupymix._pairs.prepare import Preparer
from cupymix._pairs.resident import DeviceRows
from cupymix._pairs.sweeps import SweepPlan, teams_of
from cupymix.falkon._plan import PROFILE_ERROR, TOLERANCE, Route, cut_directly, cut_sweeps


class SpanSums(Structure):
    _fields_ = fields(Pointer, "sums") + fields(c_int64, "rows")


class DirectProduct(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(Pointer, "v")
        + fields(SpanSums, "out")
        + fields(c_double, "scale")
        + fields(c_uint32, "spans span_panels")
    )


class SweptArguments(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(Pointer, "x_terms")
        + fields(SpanSums, "out")
        + fields(c_double, "wide_scale")
        + fields(c_float, "scale")
    )


class Bounding(Structure):
    _fields_ = (
        fields(Pointer, "x_terms y_terms column_terms steepest")
        + fields(c_int64, "columns runs")
        + fields(c_float, "scale share_error relative_error tolerance")
    )


class _Fused:
    _spans: int
    _v: Any  # [panel][target][TILE], with zeros past the last column

    def __init__(self, work: Work, route: Route, scale: float, x: DeviceRows, y: DeviceRows) -> None:
        self._work, self._route, self._scale, self._x, self._y = work, route, scale, x, y
        self._panels = ceil_div(len(y), TILE)

    def _launch(self, out: SpanSums) -> None:
        raise NotImplementedError

    def _load(self, v: Any) -> None:
        (whole, left), targets = divmod(len(v), TILE), v.shape[1]
        if whole:
            self._v[:whole, :targets] = v[: whole * TILE].reshape(whole, TILE, targets).swapaxes(1, 2)
        if left:
            self._v[whole, :targets, :left] = v[whole * TILE :].T

    def __call__(self, v: Any) -> Any:
        """In float64."""
        import cupy

        rows, step = len(self._x), self._route.targets
        out, sums = cupy.empty((rows, v.shape[1])), cupy.empty((self._spans, rows, step))
        for first in range(0, v.shape[1], step):
            self._load(some := v[:, first : first + step])
            self._launch(SpanSums(sums.data.ptr, rows))
            out[:, first : first + step] = sums.sum(axis=0)[:, : some.shape[1]]
        return out


class Direct(_Fused):
    def __init__(self, work: Work, route: Route, scale: float, x: DeviceRows, y: DeviceRows) -> None:
        import cupy

        super().__init__(work, route, scale, x, y)
        self._cut = cut_directly(route, work.card, len(x), len(y))
        self._spans, self._v = self._cut.spans, cupy.zeros((self._panels, route.targets, TILE), route.real)

    def _launch(self, out: SpanSums) -> None:
        cut = self._cut
        job = DirectProduct(self._x.against(self._y), self._v.data.ptr, out, self._scale, cut.spans, cut.span_panels)
        self._work.launch(self._route.source(), "direct", cut.blocks, TEAM_THREADS, job)


class PanelFrames(NamedTuple):
    """For rows in whole panels: each panel's centre on either side, and the panels of Y that each one of X meets.

    These are addresses, of memory that the caller holds.
    """

    x_centres: int
    y_centres: int
    ranges: int  # as `PanelRange` in kernels/common/spans.cuh
    cut: SweepPlan


class Swept(_Fused):
    """Without `frames`, all rows share one centre, and every row meets every column."""

    def __init__(
        self, work: Work, route: Route, scale: float, x: DeviceRows, y: DeviceRows, frames: PanelFrames | None = None
    ) -> None:
        import cupy

        super().__init__(work, route, scale, x, y)
        assert route.loop
        assert route.errors
        teams, (weights, share_error, relative_error, _) = teams_of(route.loop), route.errors
        layout, row_panels = Layout(), teams * ceil_div(len(x), teams * TILE)
        layout.reserve(ctypes.sizeof(structs.Status))
        steepest = layout.reserve(4)

        def preparer(rows: int, columns: int, matrices: int) -> Preparer:
            panels = structs.Schedule(row_panels=rows, column_panels=columns)
            return Preparer(panels, matrices, x.features, route.real, 3, weights, layout, work.device)

        # With frames, each panel is a matrix of its own.
        for_x = preparer(1, 0, row_panels) if frames else preparer(row_panels, self._panels, 1)
        for_y = preparer(0, 1, self._panels) if frames else for_x
        self._memory = Memory(layout.size)
        self._column_terms = cupy.zeros((self._panels, 2 + route.targets, TILE), "float32")
        status = scratch = self._memory.address
        self._v, self._x_terms = self._column_terms[:, 2:], for_x.terms(scratch)[0]

        work.clear(scratch, steepest + 4)
        pairs, reporter = x.against(y), structs.Reporter(status, 0)
        if frames:
            for rows in pairs.x, pairs.y:
                rows.matrix_stride, rows.count = TILE * rows.row_stride, TILE
            sides = zip((for_x, for_y), frames[:2], strict=True)
            work.queue([side.launch_about(centres, pairs, scratch, reporter) for side, centres in sides])
        else:
            work.queue(for_x.launches(pairs, scratch, reporter))
        places = self._x_terms, for_y.terms(scratch)[1], self._column_terms.data.ptr, scratch + steepest
        job = Bounding(
            *places, len(y), 2 + route.targets, scale, share_error, relative_error, TOLERANCE - PROFILE_ERROR
        )
        work.launch(route.threshold_source(), "survey_columns", self._panels, TILE, job)
        work.launch(route.threshold_source(), "thresholds", row_panels, TILE, job)

        self._cut = cut = frames.cut if frames else cut_sweeps(route, work.card, x.features, len(x), len(y))
        operands = for_x.panels(scratch)[0], for_y.panels(scratch)[1], self._column_terms.data.ptr, status
        self._spans = cut.spans.count
        self._sweeps = structs.Sweeps(*operands, cut.order, cut.spans, ceil_div(x.features, STEP), share=1)
        self._sweeps.ranges = frames.ranges if frames else 0

    def _launch(self, out: SpanSums) -> None:
        loop = self._route.loop
        assert loop
        arguments = self._sweeps, SweptArguments(self._x.against(self._y), self._x_terms, out, self._scale, self._scale)
        self._work.launch(
            self._route.source(), "swept", self._cut.blocks, loop.threads, *arguments, shared_bytes=loop.shared_bytes
        )

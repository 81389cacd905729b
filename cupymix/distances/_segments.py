"""Sums of certified distances over segments of the columns, for the silhouette."""

import dataclasses
from collections.abc import Sequence
from ctypes import Structure, c_int64
from typing import Any

import numpy as np

from cupymix._arrays.library import module_of
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import InvalidValue
from cupymix._pairs.rows import C_TYPES
from cupymix.distances import _cuda
from cupymix.distances._api import cdist
from cupymix.distances._plan import Plan
from cupymix.distances._requests import request_for

_THREADS, _WARPS = 128, 4  # as in kernels/distances/segment_sums.cu
_LEAST_MEAN_LENGTH = 16  # of the segments. A tile is summed once for each that it holds.


class SegmentSumming(Structure):
    _fields_ = fields(Pointer, "values starts sums") + fields(c_int64, "rows columns segments")


class SummedArguments(Structure):
    _fields_ = (
        fields(_cuda.ExpandedArguments, "distances")
        + fields(Pointer, "starts first_pieces sums")
        + fields(c_int64, "pieces")
    )


def segment_sums_source(dtype: str) -> Source:
    return Source.of("distances/segment_sums.cu", REAL=C_TYPES[dtype])


def summed_source(expanded: Source) -> Source:
    return dataclasses.replace(expanded, path="distances/summed.cu")


def _has_epilogue(plan: Plan) -> bool:
    return plan.loop is not None and plan.runs == 1


class _Summing(_cuda.Pipeline):
    """Sums pieces of the rows in place of storing them, if the plan `_has_epilogue`."""

    more_bases = 4

    def _describe(self, bases: Sequence[int]) -> list[Launch]:
        *launches, last = super()._describe(bases[: -self.more_bases])
        if (loop := self.plan.loop) and _has_epilogue(self.plan):
            kernel = load_kernel(
                summed_source(self.plan.source(self._problem)), "summed", self._device, loop.shared_bytes
            )
            product, distances = last.arguments
            last = last._replace(
                kernel=kernel, arguments=(product, SummedArguments(distances, *bases[-self.more_bases :]))
            )
        return [*launches, last]


def _sum_columns(values: Any, starts: Any) -> Any:
    """Sums each row of a contiguous matrix on a GPU, in float64, over the segments that begin at `starts`."""
    sums = module_of(values).empty((len(values), len(starts)), np.float64)
    job = SegmentSumming(values.data.ptr, starts.data.ptr, sums.data.ptr, *values.shape, len(starts))
    kernel = load_kernel(segment_sums_source(values.dtype.name), "sum_segments", values.device.id)
    Launch(kernel, (ceil_div(len(values), _WARPS),), _THREADS, (job,)).queue()
    return sums


class SegmentSums:
    """The rows of Y, a NumPy matrix or one on the current GPU, cut into segments that begin at `starts`.

    Each sum is within `rtol` of the exact one, and 11 roundings of `dtype` more.
    """

    def __init__(self, y: Any, starts: Any, metric: str, rtol: float, dtype: str) -> None:
        self._y, self._starts, self._options = y, starts, (metric, rtol, dtype)
        self._placed_starts = module_of(y).asarray(starts)
        self._tables: dict[int, list[Any]] = {}

    def _pieces(self, width: int) -> list[Any]:
        """Cuts the segments at every multiple of the width, and returns three arrays on the GPU.

        They are the pieces' starts and then the end; the first piece from each multiple on; and each segment's first.
        """
        if width not in self._tables:
            edges = np.arange(0, TILE * ceil_div(count := len(self._y), TILE) + 1, width)
            cuts = np.union1d(self._starts, np.minimum(edges, count))
            tables = cuts, cuts.searchsorted(np.minimum(edges, count)), cuts.searchsorted(self._starts)
            self._tables[width] = [module_of(self._y).asarray(table, np.int64) for table in tables]
        return self._tables[width]

    def of(self, x: Any, *, checks: bool) -> Any:
        """Returns each row's sum of distances to each segment, in float64.

        If it `checks` the values of both sides, it waits for the GPU, and may raise `InvalidValue` or `ValueError`.
        """
        (metric, rtol, dtype), y = self._options, self._y
        if (xp := module_of(x)) is np:
            matrix = cdist(x, y, metric, rtol=rtol, dtype=dtype, check_finite=checks)
            return np.add.reduceat(matrix, self._starts, axis=1, dtype=np.float64)
        # The epilogue needs the matrix too, for the entries that it repairs.
        problem, matrix = request_for(x, y, metric, rtol, dtype)[0].problem, xp.empty((len(x), len(y)), dtype)
        kind = _Summing if len(y) >= _LEAST_MEAN_LENGTH * len(self._starts) else _cuda.Pipeline
        pipeline, addresses = _cuda.pipeline_for(problem, [matrix, x, y], x.device.id, kind)
        values, starts = matrix, self._placed_starts
        if kind is _Summing and (loop := pipeline.plan.loop) and _has_epilogue(pipeline.plan):
            cuts, first_pieces, starts = self._pieces(TILE // 2 if loop.name == "float64" else TILE)
            values = xp.empty((len(x), len(cuts) - 1))
            addresses += cuts.data.ptr, first_pieces.data.ptr, values.data.ptr, values.shape[1]
        if _cuda.run(pipeline, addresses, xp.cuda.get_current_stream(), checks, report=False).refused:
            raise InvalidValue
        return _sum_columns(values, starts)

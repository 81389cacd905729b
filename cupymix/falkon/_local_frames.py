"""Kernel products on clustered rows, in a frame for each cluster.

An estimate errs in proportion to its rows' squared lengths, so in one frame the near pairs of a far cluster would all
be recomputed. Here each row lies in the frame of its nearest origin, and the other side is repeated in every frame.
"""

import ctypes
import functools
import itertools
import math
from ctypes import Structure, c_int32, c_uint32
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_back
from cupymix._groups.sort import Sorter
from cupymix._pairs.bounds import padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.structs import PANEL_RANGE_BYTES, Rows
from cupymix.falkon._formulas import Radial
from cupymix.falkon._fused import PanelFrames, Swept
from cupymix.falkon._plan import FRAME_RUN, PROFILE_ERROR, TOLERANCE, Route, cut_frames

MOST_FRAMES, _THREADS = 64, 256  # as in kernels/falkon/local_frames.cu
SAMPLED_ROWS = 512

_COMPARED_ROWS = 128  # with the whole sample, to count near pairs
_LEAST_REPAIRED_SHARE = 0.002  # of the pairs, which take about as long to recompute as frames add


class Origins(Structure):
    _fields_ = fields(Pointer, "values") + fields(c_uint32, "count stride")


class OriginSearch(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Origins, "origins")
        + fields(Pointer, "members sizes")
        + fields(c_int32, "vectors")
    )


class FramePlacing(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Origins, "origins")
        + fields(Pointer, "members placed slots centres ranges")
        + fields(c_int32, "vectors")
        + fields(c_uint32 * (MOST_FRAMES + 1), "first_members first_panels first_met")
    )


class _Sizes(Structure):
    _fields_ = fields(c_uint32 * MOST_FRAMES, "of_frames")


def frames_source(compute_dtype: str) -> Source:
    return Source.of("falkon/local_frames.cu", REAL=C_TYPES[compute_dtype])


def choose_origins(sample: NDArray[Any], formula: Radial, route: Route, most: int) -> NDArray[Any] | None:
    """Picks up to so many rows of a sample, each the farthest from those before; or None if one frame will do."""
    assert route.errors
    # Up to this scaled norm, a Gaussian row has no threshold. Beyond `near`, kernels are too flat to need one.
    longest = (TOLERANCE - PROFILE_ERROR) / (4 * route.errors.usual)
    near = 8 if formula.nu == math.inf else 40
    rows = (sample - sample.mean(axis=0, dtype=np.float64)) * math.sqrt(formula.scale)
    norms = np.einsum("ij,ij->i", rows, rows)
    if not (norms > longest).any() or not np.isfinite(norms).all():
        return None
    some = slice(0, None, ceil_div(len(rows), _COMPARED_ROWS))
    near_counts = (norms[some, None] - 2 * rows[some] @ rows.T + norms < near).sum(axis=0)
    near_counts[some] -= 1  # for the row itself

    shares, has_near = near_counts / len(norms[some]) / len(norms), near_counts > 0
    in_one_frame, repaired = shares @ (norms > longest), math.inf
    if in_one_frame <= _LEAST_REPAIRED_SHARE:
        return None
    chosen, squares = list[int](), np.full(len(rows), np.inf)
    while len(chosen) < most and repaired > _LEAST_REPAIRED_SHARE / 8:
        chosen.append(row := int((np.minimum(squares, norms.max()) * has_near).argmax()))
        squares = np.minimum(squares, norms + (norms[row] - rows @ (2 * rows[row])))
        repaired = shares @ (squares > longest)
    return sample[chosen] if repaired < in_one_frame / 2 else None


class _Side(NamedTuple):
    """Rows in their frames, with each panel's centre and the other side's panels that it meets."""

    rows: DeviceRows
    centres: Memory
    ranges: Memory


def _firsts(counts: list[int]) -> tuple[int, ...]:
    """Returns where each run of those lengths begins, and then where the last ends."""
    return 0, *itertools.accumulate(counts)


class InLocalFrames:
    """K v and its transpose, for rows x that are sorted by their nearest origin, and rows y that meet them all."""

    def __init__(
        self, work: CheckedWork, route: Route, scale: float, x: DeviceRows, y: DeviceRows, origins: NDArray[Any]
    ) -> None:
        import cupy

        self._work, self._route, self._scale = work, route, scale
        self._frames, self._y_count, self._y_rows = len(origins), len(y), FRAME_RUN * ceil_div(len(y), FRAME_RUN)
        padded = np.zeros((self._frames, padded_features(x.features, 3)), route.real)
        padded[:, : x.features] = origins
        placed_origins, sorter = cupy.asarray(padded), Sorter(layout := Layout(), len(x), self._frames)
        scratch, counts = work.memory(layout.size), work.memory(ctypes.sizeof(_Sizes), zeroed=True)
        search = OriginSearch(x.struct, Origins(placed_origins.data.ptr, self._frames, padded.strides[0] // 16))
        search.members, search.sizes, search.vectors = scratch.address + sorter.unsorted, counts.address, x.vectors
        work.launch(frames_source(route.real), "find_origins", ceil_div(len(x), _THREADS), _THREADS, search)
        work.queue(sorter.launches(scratch.address, work.device))
        sizes = read_back(_Sizes(), counts.address, work.stream).of_frames[: self._frames]

        x_panels = _firsts([FRAME_RUN * ceil_div(size, FRAME_RUN) // TILE for size in sizes])
        y_panels, self._slots = _firsts([self._y_rows // TILE] * self._frames), cupy.empty(len(x), np.int64)
        of_x = FramePlacing(x.struct, search.origins, scratch.address + sorter.sorted, slots=self._slots.data.ptr)
        of_x.first_members, of_x.first_panels, of_x.first_met = _firsts(sizes), x_panels, y_panels
        of_y = FramePlacing(y.struct, search.origins, first_panels=y_panels, first_met=x_panels)
        self._sides = self._placed(of_x, x), self._placed(of_y, y)

    def _placed(self, job: FramePlacing, rows: DeviceRows) -> _Side:
        work, panels = self._work, job.first_panels[self._frames]
        placed = DeviceRows.empty(work, TILE * panels, rows.features, rows.compute_dtype)
        side = _Side(placed, work.memory(16 * job.origins.stride * panels), work.memory(PANEL_RANGE_BYTES * panels))
        job.placed, job.centres, job.ranges = placed.struct.data, side.centres.address, side.ranges.address
        job.vectors = rows.vectors
        work.launch(frames_source(rows.compute_dtype), "place_in_frames", panels, _THREADS, job)
        return side

    def _swept(self, own: _Side, other: _Side) -> Swept:
        cut = cut_frames(self._route, self._work.card, len(own.rows), self._frames)
        frames = PanelFrames(own.centres.address, other.centres.address, own.ranges.address, cut)
        return Swept(self._work, self._route, self._scale, own.rows, other.rows, frames)

    @functools.cached_property
    def _forward(self) -> Swept:
        return self._swept(*self._sides)

    @functools.cached_property
    def _backward(self) -> Swept:
        return self._swept(*self._sides[::-1])

    def times(self, v: Any) -> Any:
        import cupy

        repeated = cupy.zeros((self._frames, self._y_rows, v.shape[1]), self._route.real)
        repeated[:, : len(v)] = v
        return self._forward(repeated.reshape(-1, v.shape[1]))[self._slots]

    def transposed_times(self, v: Any) -> Any:
        import cupy

        placed = cupy.zeros((len(self._sides[0].rows), v.shape[1]), v.dtype)
        placed[self._slots] = v
        return self._backward(placed).reshape(-1, self._y_rows, v.shape[1]).sum(axis=0)[: self._y_count]

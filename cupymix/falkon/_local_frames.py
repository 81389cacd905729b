"""Kernel products on clustered rows, in a frame for each cluster.

An estimate errs in proportion to its rows' squared lengths, so in one frame the near pairs of a far cluster would all
be recomputed. Here each row lies in the frame of its nearest origin, and the other side is repeated in every frame.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.arguments import ceil_div
from cupymix._pairs.bounds import padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._search.labelling import DeviceLabeller
from cupymix.falkon._formulas import Radial
from cupymix.falkon._fused import PanelFrames, Swept
from cupymix.falkon._plan import FRAME_RUN, PROFILE_ERROR, TOLERANCE, Route, cut_frames

SAMPLED_ROWS = 512

_COMPARED_ROWS = 128  # with the whole sample, to count near pairs
_LEAST_REPAIRED_SHARE = 0.002  # of the pairs, which take about as long to recompute as frames add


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

    def repaired(squares: NDArray[Any]) -> float:
        return float(near_counts[squares > longest].sum()) / len(norms[some]) / len(norms)

    chosen, squares = list[int](), np.full(len(rows), np.inf)
    while (
        len(chosen) < most and repaired(squares) > _LEAST_REPAIRED_SHARE / 8 and repaired(norms) > _LEAST_REPAIRED_SHARE
    ):
        chosen.append(row := int((np.minimum(squares, norms.max()) * (near_counts > 0)).argmax()))
        squares = np.minimum(squares, norms - 2 * rows @ rows[row] + norms[row])
    return sample[chosen] if repaired(squares) < repaired(norms) / 2 else None


class InLocalFrames:
    """K v and its transpose, for rows x that are sorted by their nearest origin, and rows y that meet them all."""

    def __init__(
        self, work: CheckedWork, route: Route, scale: float, x: DeviceRows, y: DeviceRows, origins: NDArray[Any]
    ) -> None:
        import cupy

        self._work, self._route, self._scale = work, route, scale
        frames, width, self._y_count = len(origins), x.array.shape[1], len(y)
        padded = np.zeros((frames, padded_features(x.features, 3)), route.real)
        padded[:, : x.features] = origins
        centres, labels = cupy.asarray(padded), cupy.empty(len(x), np.int64)
        DeviceLabeller(work, x, "sqeuclidean").label(centres[:, :width], labels)
        order, sizes = labels.astype(np.uint8).argsort(), cupy.bincount(labels, minlength=frames).get()

        # Each frame's rows are padded with its origin.
        self._y_rows = FRAME_RUN * ceil_div(len(y), FRAME_RUN)
        self._panels = -(-sizes // FRAME_RUN) * FRAME_RUN // TILE, np.full(frames, self._y_rows // TILE)
        self._centres = [centres[cupy.asarray(np.arange(frames).repeat(panels))] for panels in self._panels]
        x_rows, y_rows = (cupy.repeat(each[:, :width], TILE, axis=0) for each in self._centres)
        gaps = TILE * self._panels[0] - sizes
        self._places = cupy.empty(len(x), np.int64)
        self._places[order] = cupy.arange(len(x))
        self._places += cupy.asarray(gaps.cumsum() - gaps)[labels]
        x_rows[self._places], y_rows.reshape(frames, -1, width)[:, : len(y)] = x.array, y.array
        self._rows = DeviceRows(x_rows, x.features), DeviceRows(y_rows, x.features)

    def _swept(self, own: int, other: int) -> Swept:
        import cupy

        panels, met = self._panels[own], self._panels[other]
        ranges = np.zeros((panels.sum(), 5), np.uint32)
        ranges[:, 2], ranges[:, 3] = (met.cumsum() - met).repeat(panels), met.repeat(panels)
        cut = cut_frames(self._route, self._work.card, len(self._rows[own]), len(panels))
        frames = PanelFrames(self._centres[own], self._centres[other], cupy.asarray(ranges), cut)
        return Swept(self._work, self._route, self._scale, self._rows[own], self._rows[other], frames)

    @functools.cached_property
    def _forward(self) -> Swept:
        return self._swept(0, 1)

    @functools.cached_property
    def _backward(self) -> Swept:
        return self._swept(1, 0)

    def times(self, v: Any) -> Any:
        import cupy

        repeated = cupy.zeros((len(self._panels[1]), self._y_rows, v.shape[1]), self._route.real)
        repeated[:, : len(v)] = v
        return self._forward(repeated.reshape(-1, v.shape[1]))[self._places]

    def transposed_times(self, v: Any) -> Any:
        import cupy

        placed = cupy.zeros((len(self._rows[0]), v.shape[1]), v.dtype)
        placed[self._places] = v
        return self._backward(placed).reshape(-1, self._y_rows, v.shape[1]).sum(axis=0)[: self._y_count]

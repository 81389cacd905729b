"""A matrix of distances in host memory, computed a tile at a time, where it or its points do not fit on the device."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from cupymix._arrays.operand import Operand
from cupymix._cuda import capacity
from cupymix._cuda.pipes import Downloads
from cupymix._cuda.staging import SLOTS
from cupymix._pairs import blocks
from cupymix.distances import _cpu, _cuda
from cupymix.distances._plan import DistanceProblem

_SHARES = 4  # of the device's capacity: for X, for Y, for tiles, and for what a pool cannot reuse


def point_bytes(problem: DistanceProblem) -> int:
    """For a row's copies and its prepared parts."""
    return 24 * problem.accuracy.features


def tile_shape(problem: DistanceProblem, inputs: list[Operand], itemsize: int, room: float) -> tuple[int, int]:
    """As square as the matrix allows, since that moves the fewest points for each distance."""
    entries = max(1, int(min(room / SLOTS, blocks.MOST_STAGED_BYTES) / itemsize))
    # Rows are padded to whole steps of the tensor cores, which is much for few features.
    height, width = (blocks.rows_in_block(each, room, point_bytes(problem) + 128) for each in (inputs[0], inputs[-1]))
    side = math.isqrt(entries)
    if problem.layout == "SYMMETRIC":
        return min(height, side), min(height, side)
    height = min(height, max(side, entries // width))
    return height, min(width, entries // height)


class _HostTiles:
    """See `Downloads`. The host computes a tile where it belongs."""

    @contextlib.contextmanager
    def filled(self, to: Any, mirror: Any = None) -> Iterator[Any]:
        yield to
        if mirror is not None:
            mirror[...] = to.T

    def finish(self) -> None:
        """Nothing is on its way."""


class Tiled:
    """The inputs' values must have been checked. A GPU and `stream` must be the current ones."""

    def __init__(
        self, problem: DistanceProblem, inputs: list[Operand], device: int | None, stream: Any, report: bool
    ) -> None:
        self._problem, self._inputs = problem, inputs
        self._device, self._stream, self._report = device, stream, report
        self._outcomes: list[_cuda.Outcome] = []

    def _compute(self, points: list[Any], tile: Any) -> None:
        rows, columns = tile.shape
        problem = self._problem._replace(rows=rows, columns=columns, layout="FULL" if points[1:] else "SYMMETRIC")
        if self._device is None:
            outcome = _cuda.Outcome(False, "numpy", _cpu.compute(problem, points, tile))
        else:
            outcome = _cuda.compute(problem, [tile, *points], self._device, self._stream, False, self._report)
        self._outcomes.append(outcome)

    def fill(self, out: Any) -> _cuda.Outcome:
        """The route is the first tile's."""
        x, y, device, symmetric = self._inputs[0], self._inputs[-1], self._device, len(self._inputs) == 1
        height, width = tile_shape(self._problem, self._inputs, out.itemsize, capacity.planned_bytes(device) / _SHARES)

        def fill_strip(top: int, some_x: Operand) -> None:
            rows = slice(top, top + height)
            # Tiles under the diagonal are copies, which makes the result symmetric bit for bit.
            start = rows.stop if symmetric else 0

            def fill_tile(offset: int, some_y: Operand) -> None:
                columns = slice(start + offset, start + offset + width)
                with tiles.filled(out[rows, columns], out[columns, rows] if symmetric else None) as tile:
                    self._compute([some_x.array, some_y.array], tile)

            if symmetric:
                with tiles.filled(out[rows, rows]) as tile:
                    self._compute([some_x.array], tile)
            blocks.visit_blocks(y._replace(array=y.array[start:]), width, device, fill_tile)

        with contextlib.ExitStack() as stack:
            tiles = _HostTiles() if device is None else stack.enter_context(Downloads(height * width, out.dtype))
            blocks.visit_blocks(x, height, device, fill_strip)
            tiles.finish()
        return self._outcomes[0]._replace(rejected=sum(outcome.rejected for outcome in self._outcomes))

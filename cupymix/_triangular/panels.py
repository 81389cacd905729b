"""Cholesky and LAUUM on a panel: some columns of a lower triangle, from their diagonal down.

A whole matrix is one panel. A larger one has its other columns streamed past, in narrow strips.
"""

from typing import Any, Protocol


class Tiles(Protocol):
    """Operations on matrices in one device's memory. Each reads and writes only the lower triangle of a `lower`."""

    strip: int  # the most columns in a strip

    def scratch_like(self, matrix: Any) -> Any:
        """Up to a strip's worth of memory, which the next call lends again."""

    def gemm(self, out: Any, a: Any, b: Any, alpha: float = 1.0, beta: float = 0.0) -> None: ...
    def subtract_gram(self, lower: Any, a: Any) -> None: ...
    def solve(self, lower: Any, b: Any) -> None: ...
    def clear(self, lower: Any) -> None: ...
    def move(self, to: Any, source: Any) -> None: ...
    def widest_cholesky(self, lower: Any) -> int: ...
    def cholesky(self, lower: Any, first_pivot: int) -> None: ...


def subtract_strip(tiles: Tiles, panel: Any, strip: Any) -> None:
    """Takes from a panel what finished columns of the factor, with the same rows, add to it."""
    width = panel.shape[1]
    tiles.subtract_gram(panel[:width], strip[:width])
    tiles.gemm(panel[width:], strip[width:], strip[:width].T, -1.0, 1.0)


def factor(tiles: Tiles, panel: Any, first_pivot: int) -> None:
    """Finishes a panel from which all earlier columns have been subtracted."""
    step = tiles.widest_cholesky(panel[: panel.shape[1]])
    for first in range(0, panel.shape[1], step):
        block = panel[first:, first : first + step]
        width = block.shape[1]
        tiles.cholesky(block[:width], first_pivot + first)
        tiles.solve(block[:width], block[width:].T)
        if first + width < panel.shape[1]:
            subtract_strip(tiles, panel[first + width :, first + width :], block[width:])


def multiply_own_rows(tiles: Tiles, panel: Any, *, opposite: bool = False) -> None:
    """Puts L^T L in a panel's top square, or in the upper triangle of that. Rows of L serve only rows above them."""
    out = panel[: panel.shape[1]].T if opposite else panel
    for first in range(0, panel.shape[1], tiles.strip):
        end = min(first + tiles.strip, panel.shape[1])
        corner = panel[first:end, first:end]
        kept = corner.copy()
        tiles.clear(corner.T)
        rows = tiles.scratch_like(panel[first:end, :end])
        tiles.gemm(rows, panel[first:, first:end].T, panel[first:, :end])
        corner[...] = kept
        out[first:end, :first] = rows[:, :first]
        tiles.move(out[first:end, first:end], rows[:, first:])


def multiply_later_rows(tiles: Tiles, rest: Any, strip: Any) -> None:
    """Puts L^T L in the top rows of the `rest` of a panel, given a copy of the columns of L that have those numbers."""
    width = strip.shape[1]
    tiles.clear(strip[:width].T)
    rows = tiles.scratch_like(rest[:width])
    tiles.gemm(rows, strip.T, rest)
    rest[:width] = rows

"""Kernel values and products without a GPU, in float64, a block of rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.placement import use_device
from cupymix._cuda import capacity
from cupymix._pairs.threads import for_each_block
from cupymix.distances import cdist
from cupymix.falkon._formulas import Dot, Formula
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._samples import Samples

Floats = NDArray[np.float64]

_BLOCK_ENTRIES = 2**19  # which stay in cache
_LEAST_BLOCK_ROWS = 128  # over which to spread the preparation of the centres
_MOST_KEPT_BYTES = 2**31
_SHARES = 64  # of the blocks, each summed by one thread; so the result does not depend on the number of threads


def host_points(formula: Formula, samples: Samples, some: slice = slice(None)) -> Floats:
    rows = samples.host_rows(some, "float64")
    return formula.frame.enter(rows) if formula.frame else rows


def host_matrix(formula: Formula, x: Floats, y: Floats | None) -> Floats:
    with np.errstate(all="ignore"), use_device("cpu"):
        if isinstance(formula, Dot):
            return np.asarray(formula.of_products(x @ (x if y is None else y).T))
        return formula.of_squares(cdist(x, y, "sqeuclidean", check_finite=False))


class HostProducts:
    def __init__(self, formula: Formula, x: Samples, y: Samples, targets: int, repeated: bool) -> None:
        self._formula, self._x, self._y, self._targets = formula, x, host_points(formula, y), targets
        step = max(_LEAST_BLOCK_ROWS, _BLOCK_ENTRIES // max(y.count, x.features))
        self._blocks = [slice(top, top + step) for top in range(0, x.count, step)]
        self._shares = min(_SHARES, len(self._blocks))
        # Reading a block of K again is several times as fast as computing it, so a fit keeps those that fit.
        room = min(_MOST_KEPT_BYTES, capacity.planned_bytes(None) / 4) if repeated else 0
        self._kept_rows, self._kept = room // (8 * y.count), dict[int, Floats]()

    def _block(self, rows: slice) -> Floats:
        if (block := self._kept.get(rows.start)) is None:
            block = host_matrix(self._formula, host_points(self._formula, self._x, rows), self._y)
            if rows.start + len(block) <= self._kept_rows:
                self._kept[rows.start] = block
        return block

    def _visit(self, use: Callable[[int, slice, Floats], None]) -> None:
        def do_share(share: int) -> None:
            for rows in self._blocks[share :: self._shares]:
                use(share, rows, self._block(rows))

        for_each_block(do_share, range(self._shares))

    def mmv(self, v: Any, out: Any) -> None:
        def use(_: int, rows: slice, block: Floats) -> None:
            out[rows] = block @ v

        self._visit(use)

    def dmmv(self, v: Any, between: RowMap) -> Any:
        size = len(self._y)
        totals = np.zeros((self._shares, size + 2 * between.sums, self._targets))

        def use(share: int, rows: slice, block: Floats) -> None:
            inner, sums = between.apply(rows, None if v is None else block @ v, np)
            totals[share, :size] += block.T @ inner
            if between.sums:
                totals[share, size:] += sums

        self._visit(use)
        with np.errstate(all="ignore"):
            return totals.sum(axis=0)

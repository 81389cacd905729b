"""Which points each query may find."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import to_host
from cupymix._search.progress import Advance


@dataclass(frozen=True)
class Clouds:
    """A batch. Each side's rows are cut into `count` runs, and a query meets only the points of its own run."""

    count: int
    # Of the queries and the points. A stack has none: its clouds are of one size, and its indices count within each.
    offsets: tuple[Operand, Operand] | None = None

    def offsets_on_host(self, *rows: int) -> list[Any]:
        """Returns the offsets into so many queries and points.

        Unchecked ones are mended as kernels/neighbors/groups.cu does.
        """
        if self.offsets is None:
            return [np.arange(self.count + 1) * (total // max(self.count, 1)) for total in rows]
        inner = (to_host(side).array[1:-1].astype(np.int64) for side in self.offsets)
        return [
            np.r_[0, np.maximum.accumulate(each.clip(0, total)), total] for each, total in zip(inner, rows, strict=True)
        ]


class Scope(NamedTuple):
    radius: float | Operand = math.inf  # of all the queries, or a column with a row for each
    clouds: Clouds | None = None
    checks: bool = True  # Values that are not finite are refused. Otherwise their rows neither find nor are found.
    shape: tuple[int, ...] | None = None  # of the queries in the results, if they are a stack
    advance: Advance | None = None  # of a progress bar

    @property
    def operands(self) -> list[Operand]:
        offsets = list(self.clouds.offsets or ()) if self.clouds else []
        return [*offsets, self.radius] if isinstance(self.radius, Operand) else offsets

    def on_host(self) -> "Scope":
        return self._replace(radius=to_host(self.radius)) if isinstance(self.radius, Operand) else self

    def of_queries(self, rows: slice) -> "Scope":
        """Returns the scope of some of the queries of one cloud."""
        radius = (
            self.radius._replace(array=self.radius.array[rows]) if isinstance(self.radius, Operand) else self.radius
        )
        return Scope(radius, None, self.checks, advance=self.advance)

    def cloud_points(self, points: int) -> int:
        """The points in each cloud of a stack, within which indices count; else 0."""
        return points // max(self.clouds.count, 1) if self.clouds and self.clouds.offsets is None else 0


EVERYTHING = Scope()

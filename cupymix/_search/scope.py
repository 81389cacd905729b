"""Which points each query may find."""

import math
from collections.abc import Callable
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
    mask: Operand | None = None  # a column of bools, with a row for each point. Only true ones can be found.
    labels: tuple[Operand, Operand] | None = None  # columns of integers. A point with its query's label is not found.

    @property
    def operands(self) -> list[Operand]:
        offsets = (self.clouds and self.clouds.offsets) or ()
        return [each for each in (*offsets, self.radius, self.mask, *(self.labels or ())) if isinstance(each, Operand)]

    def with_columns(
        self, of_queries: Callable[[Operand], Operand], of_points: Callable[[Operand], Operand]
    ) -> "Scope":
        """Applies a function to each column that has a row for every query, and another to those for the points."""
        return self._replace(
            radius=of_queries(self.radius) if isinstance(self.radius, Operand) else self.radius,
            mask=self.mask and of_points(self.mask),
            labels=self.labels and (of_queries(self.labels[0]), of_points(self.labels[1])),
        )

    def on_host(self) -> "Scope":
        return self.with_columns(to_host, to_host)

    def of_rows(self, queries: slice, points: slice) -> "Scope":
        """Returns the scope of some of the queries and points, as one cloud."""
        some = self.with_columns(
            lambda column: column._replace(array=column.array[queries]),
            lambda column: column._replace(array=column.array[points]),
        )
        return some._replace(clouds=None, shape=None)

    def allows_self(self) -> Any:
        """Whether each point may find itself, in a scope on the host whose queries are the points."""
        allowed = self.mask.array[:, 0] if self.mask else True
        return allowed & (self.labels[0].array != self.labels[1].array)[:, 0] if self.labels else allowed

    def cloud_points(self, points: int) -> int:
        """The points in each cloud of a stack, within which indices count; else 0."""
        return points // max(self.clouds.count, 1) if self.clouds and self.clouds.offsets is None else 0


EVERYTHING = Scope()

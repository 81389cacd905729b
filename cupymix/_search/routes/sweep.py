"""What the routes on the tensor cores share: a sweep scores every pair by one fp16 product."""

from ctypes import Structure
from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.structs import Sweeps
from cupymix._pairs.sweeps import SweepPlan, plan_sweeps, queue_sweep
from cupymix._search.batch import Batch, GroupLayout, SearchShape
from cupymix._search.bounds import MOST_SCORED_FEATURES
from cupymix._search.hiding import column_terms
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.scan import Scan

BUNDLES = 4  # in a panel; see kernels/neighbors/findings.cuh
MINIMA = 16  # that the sample leaves for a query and a span

# Measured on an H100.
_FEW_FEATURES = 4  # up to which the scan is nearly as fast as a sweep, and leaves far fewer candidates
_FEW_CENTRES = 4096  # among which one product tells the nearest even with few features
_FEW_QUERIES = 16  # for which rounding the points would take longer than scanning them
_SMALL_WORK = 2**22  # pairs times features


def pair_time(shape: SearchShape) -> float:
    """Estimates the nanoseconds that a sweep takes for a pair."""
    return max(0.28e-3, 0.07e-3 + 0.055e-3 * shape.steps)


def _is_faster_than_scan(shape: SearchShape) -> bool:
    queries, points = shape.largest
    if shape.features <= _FEW_FEATURES and (shape.rank != 1 or points > _FEW_CENTRES or shape.is_ragged):
        return False
    return queries > _FEW_QUERIES and shape.queries * points * shape.features > _SMALL_WORK


def _least_points(shape: SearchShape) -> int:
    """The fewest points worth sweeping.

    A limit needs `rank` of the sample's minima, and is of little use unless there are more.
    """
    return 1 if shape.rank <= 1 else TILE * ceil_div(2 * shape.rank, MINIMA)


class Sweep(Scan):
    uses_panels = rounds_queries = leaves_few = hides_copies = True

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        is_wanted = forced in ("sweep", "cells", "half", "query_cells") or (
            forced != "scan" and _is_faster_than_scan(shape)
        )
        # Small clouds of a stack would be mostly padding.
        is_padding = shape.clouds > 1 and not shape.is_ragged and shape.largest[0] <= _FEW_QUERIES
        return (
            is_wanted
            and not is_padding
            and shape.largest[1] >= _least_points(shape)
            and shape.features <= MOST_SCORED_FEATURES
        )

    def least_framed(self) -> tuple[int, int]:
        # At least a panel of points, so that padding takes no more memory than a few times the rows.
        shape = self.shape
        return (_FEW_QUERIES + 1, max(TILE, _least_points(shape))) if shape.is_ragged else shape.largest

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        points.rounded(work, layout, frames, by_product=self.shape.by_product)

    def sweeps(self, slots: int, panels: int, least_spans: int = 1) -> SweepPlan:
        """How blocks share out the first so many panels of a cloud's points."""
        return plan_sweeps(self.loop, self.card, self.shape.steps, slots, panels, least_spans)

    def _operands(self, batch: Batch) -> Sweeps:
        assert batch.rounded
        x_panels, ranges, points, _ = batch.rounded
        terms = column_terms(batch, points.norms, points.ids, batch.layout.panels, self.shape.rank)
        return Sweeps(x_panels, points.panels, terms, steps=self.shape.steps, ranges=ranges, share=1)

    def _sweep(
        self, batch: Batch, kernel: tuple[Source, str], cut: SweepPlan, operands: Sweeps, arguments: Structure
    ) -> None:
        sweeps = Sweeps.from_buffer_copy(operands)
        sweeps.least_panels = max(self.shape.rank, cut.spans.count)
        queue_sweep(batch.work, self.loop, kernel, cut, sweeps, arguments)

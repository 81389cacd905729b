"""What the routes on the tensor cores share: a sweep scores every pair by one fp16 product."""

from ctypes import Structure

from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE
from cupymix._pairs.structs import Sweeps
from cupymix._pairs.sweeps import SweepPlan, plan_sweeps
from cupymix._search import structs
from cupymix._search.batch import Batch, Rounded, SearchShape
from cupymix._search.bounds import MOST_SCORED_FEATURES
from cupymix._search.routes.scan import Scan

BUNDLES = 4  # in a panel; see kernels/neighbors/findings.cuh

# Measured on an H100.
_FEW_FEATURES = 4  # up to which the scan is nearly as fast as a sweep, and leaves far fewer candidates
_FEW_CENTRES = 4096  # among which one product tells the nearest even with few features
_FEW_QUERIES = 16  # for which rounding the points would take longer than scanning them
_SMALL_WORK = 2**22  # pairs times features


def _is_faster_than_scan(shape: SearchShape) -> bool:
    if shape.features <= _FEW_FEATURES and (shape.rank != 1 or shape.points > _FEW_CENTRES):
        return False
    return shape.queries > _FEW_QUERIES and shape.queries * shape.points * shape.features > _SMALL_WORK


class Sweep(Scan):
    uses_panels = True

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        # A limit needs a point from each of `rank` bundles, and is of little use unless there are more.
        has_bundles = shape.rank <= 1 or BUNDLES * (shape.points // TILE) >= 2 * shape.rank
        is_wanted = forced == "sweep" or (forced != "scan" and _is_faster_than_scan(shape))
        return is_wanted and has_bundles and shape.features <= MOST_SCORED_FEATURES

    def sweeps(self, queries: int, panels: int, least_spans: int = 1) -> SweepPlan:
        """How blocks share out the first so many panels of points."""
        return plan_sweeps(self.loop, self.card, self.shape.steps, queries, panels, least_spans)

    def _start(self, batch: Batch) -> tuple[Rounded, structs.ScoreErrorBounds]:
        rounded = batch.rounded
        assert rounded
        frame, terms = rounded.points.frame, rounded.queries.terms(rounded.first_query)
        return rounded, structs.ScoreErrorBounds(terms, rounded.points.extent, frame.scale, *frame.errors)

    def _sweep(self, batch: Batch, source: Source, name: str, cut: SweepPlan, arguments: Structure) -> None:
        assert batch.rounded
        queries, first_query, points = batch.rounded
        operands = queries.halves(first_query), points.halves(), points.terms()
        sweeps = Sweeps(*operands, batch.work.status, cut.order, cut.spans, self.shape.steps)
        batch.work.launch(
            source, name, cut.blocks, self.loop.threads, sweeps, arguments, shared_bytes=self.loop.shared_bytes
        )

    @staticmethod
    def _empty_fallback(batch: Batch) -> structs.FallbackQueries:
        count = batch.work.scratch(structs.FALLBACK_BYTES * (len(batch) + 1))
        batch.work.clear(count, 4)
        return structs.FallbackQueries(queries=count + structs.FALLBACK_BYTES, count=count)

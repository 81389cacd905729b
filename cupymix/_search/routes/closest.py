"""One neighbour, by one sweep that keeps each query's two best scores in every span of the points."""

from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._pairs.structs import Sweeps
from cupymix._pairs.sweeps import SweepPlan
from cupymix._search import structs
from cupymix._search.batch import Batch, Outputs, SearchShape
from cupymix._search.bounds import tie_margins
from cupymix._search.routes.scan import THREADS, WARPS
from cupymix._search.routes.sweep import Sweep

SPAN_PANELS = 32  # that `Contenders` can name

# Measured on an H100.
_MOST_POINTS = 2**17  # above which a limit from a sample is the cheaper way to one neighbour
_SETTLING_WARPS = 32  # on a multiprocessor


class Closest(Sweep):
    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        # Spans are of bounded length, so the clouds' size must be known.
        is_small = shape.largest[1] <= _MOST_POINTS and not shape.is_ragged
        is_plain = not (shape.is_self or shape.excludes or shape.by_product)
        return shape.rank == 1 and is_plain and is_small and Sweep.suits(shape, forced)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return () if shape.by_product else (loop.source("neighbors/closest.cu"), shape.source("settle", IN_CELLS=0))

    def cut(self, slots: int) -> SweepPlan:
        return self.sweeps(slots, self.shape.panels, ceil_div(self.shape.panels, SPAN_PANELS))

    def _plan_lists(self) -> int:
        self._closest, self._settle, *_ = self.sources(self.shape, self.loop)
        return int((structs.SPAN_BEST_BYTES + structs.CONTENDERS_BYTES) * self.cut(self.shape.queries).spans.count)

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        assert batch.rounded
        job = structs.Settlement(errors=batch.rounded.errors, ids=batch.rounded.points.ids)
        return self._sweep_and_settle(batch, goal, job, self._operands(batch), batch.layout.slots)

    def _sweep_and_settle(
        self, batch: Batch, goal: Any, job: structs.Settlement, operands: Sweeps, slots: int
    ) -> structs.FallbackQueries:
        """Queues the sweep and its settling. `job` already has the panels' errors, and where the rows lie in them."""
        work, cut = batch.work, self.cut(slots)
        job.search, job.fallback, job.spans = batch.search, (fallback := self._empty_fallback(batch)), cut.spans
        sizes = structs.SPAN_BEST_BYTES, structs.CONTENDERS_BYTES
        job.found = structs.SpanBests(*(work.scratch(size * slots * cut.spans.count) for size in sizes), slots)
        self._sweep(batch, (self._closest, "closest"), cut, operands, structs.ClosestArguments(job.errors, job.found))
        job.indices, job.row_stride = goal.results.indices, goal.results.row_stride
        job.tie_ratio, job.tie_floor = tie_margins(self.shape.features, self.shape.compute_dtype)
        # Enough that a warp finds a query in doubt for most lanes, if that still fills the card.
        job.warp_queries = 32 * min(ceil_div(len(batch), 32 * _SETTLING_WARPS * self.card.multiprocessors), 16)
        work.launch(self._settle, "settle", ceil_div(len(batch), WARPS * job.warp_queries), THREADS, job)
        return fallback

    def fill_nearest(self, batch: Batch, outputs: Outputs) -> None:
        """Writes the indices, and then works out all else from them. Most queries are decided with no distance."""
        super().fill_nearest(batch, Outputs((None, outputs.arrays[1]), outputs.row_length))
        if outputs.arrays[0] is not None:
            job = structs.Reporting(batch.search, outputs.from_row(batch.rows.start))
            batch.work.launch(self.report, "report_nearest", ceil_div(len(batch), 256), 256, job)

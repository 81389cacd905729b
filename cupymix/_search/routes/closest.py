"""One neighbour, by one sweep that keeps each query's two best scores in every span of the points."""

from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._pairs.sweeps import SweepPlan
from cupymix._search import structs
from cupymix._search.batch import Batch, SearchShape, results_from
from cupymix._search.bounds import tie_margins
from cupymix._search.prepared import padded_queries, rows_source
from cupymix._search.routes.scan import THREADS, WARPS
from cupymix._search.routes.sweep import Sweep

_SPAN_PANELS = 32  # that `Contenders` can name

# Measured on an H100.
_MOST_POINTS = 2**17  # above which a limit from a sample is the cheaper way to one neighbour
_SETTLING_WARPS = 32  # on a multiprocessor


class Closest(Sweep):
    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        return shape.rank == 1 and shape.points <= _MOST_POINTS and Sweep.suits(shape, forced)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return loop.source("neighbors/closest.cu"), rows_source("settle", shape.compute_dtype)

    def cut(self, queries: int) -> SweepPlan:
        return self.sweeps(queries, self.shape.panels, ceil_div(self.shape.panels, _SPAN_PANELS))

    def _plan_lists(self) -> int:
        self._closest, self._settle = self.sources(self.shape, self.loop)
        return int((structs.SPAN_BEST_BYTES + structs.CONTENDERS_BYTES) * self.cut(self.shape.queries).spans.count)

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        (rounded, errors), fallback = self._start(batch), self._empty_fallback(batch)
        cut, slots, sizes = (
            self.cut(len(batch)),
            padded_queries(len(batch)),
            (structs.SPAN_BEST_BYTES, structs.CONTENDERS_BYTES),
        )
        found = structs.SpanBests(*(batch.work.scratch(size * cut.spans.count * slots) for size in sizes), slots)
        self._sweep(batch, self._closest, "closest", cut, structs.ClosestArguments(errors, found))
        # Enough that a warp finds a query in doubt for most lanes, if that still fills the card.
        warp_queries = 32 * min(ceil_div(len(batch), 32 * _SETTLING_WARPS * self.card.multiprocessors), 16)
        tie_ratio, tie_floor = tie_margins(self.shape.features, self.shape.compute_dtype)
        job = structs.Settlement(
            *(batch.search, errors, found, fallback, rounded.points.order),
            indices=goal.results.indices,
            tie_ratio=tie_ratio,
            tie_floor=tie_floor,
            spans=cut.spans,
            warp_queries=warp_queries,
        )
        batch.work.launch(self._settle, "settle", ceil_div(len(batch), WARPS * warp_queries), THREADS, job)
        return fallback

    def fill_nearest(self, batch: Batch, distances: Any, indices: Any) -> None:
        """Most queries are decided with no distance, so those are computed afterwards."""
        super().fill_nearest(batch, None, indices)
        if distances is not None:
            job = structs.Reporting(batch.search, results_from(batch.rows.start, distances, indices))
            batch.work.launch(self.report, "report_nearest", ceil_div(len(batch), 256), 256, job)

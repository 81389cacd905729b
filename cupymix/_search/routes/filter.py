"""A sweep over a sample sets each query's limit, and a sweep over all points lists those under it."""

import math
from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._pairs.sweeps import SweepPlan
from cupymix._search import structs
from cupymix._search.batch import Batch, SearchShape
from cupymix._search.prepared import padded_queries, rows_source
from cupymix._search.routes.scan import THREADS, WARPS
from cupymix._search.routes.sweep import BUNDLES, Sweep

_RADIUS_CAPACITY = 2048
_HIT_COST = 2000  # of listing a bundle, over that of one MMA step for one pair; measured on an H100


class Filter(Sweep):
    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return loop.source("neighbors/filter.cu"), rows_source("refine", shape.compute_dtype, GOAL=shape.goal.struct)

    def _plan_lists(self) -> int:
        shape, rank, hits = self.shape, self.shape.rank, _RADIUS_CAPACITY
        self._filter, self._refine = self.sources(shape, self.loop)
        if rank:
            # A sample of share s costs s of a sweep, and leaves about rank / s hits for each query.
            share = math.sqrt(_HIT_COST * rank / (max(shape.steps, 4) * shape.points))
            self._sample_panels = min(shape.panels, max(math.ceil(max(share, 1 / 32) * shape.panels), rank))
            # The hits follow a gamma distribution. This is six deviations above its mean, and a half more for ties.
            hits = 128 + math.ceil(1.5 * (rank + 6 * math.sqrt(rank)) * shape.panels / self._sample_panels)
        self.capacity = min(BUNDLES * shape.panels, hits)
        return structs.HIT_BYTES * self.capacity + 4 * BUNDLES * rank

    def sample_cut(self, queries: int) -> SweepPlan:
        # With four minima for each neighbour, few of the nearest hide behind one another.
        return self.sweeps(queries, self._sample_panels, min(self._sample_panels, self.shape.rank))

    def _list_hits(self, batch: Batch, goal: Any) -> structs.Refinement:
        (rounded, errors), work, slots = self._start(batch), batch.work, padded_queries(len(batch))
        sample = structs.SampleArguments()
        if self.shape.rank:
            per_query = BUNDLES * (cut := self.sample_cut(len(batch))).spans.count
            sample = structs.SampleArguments(minima=work.scratch(4 * per_query * slots), per_query=per_query)
            self._sweep(batch, self._filter, "sample_minima", cut, sample)
        sizes = 4 * slots, 4 * slots, structs.HIT_BYTES * self.capacity * len(batch)
        lists = structs.Shortlists(*map(work.scratch, sizes), self.capacity)
        job = structs.Refinement(batch.search, errors, lists, order=rounded.points.order, rank=self.shape.rank)
        job.minima, job.minima_per_query = sample.minima, sample.per_query
        work.launch(self._refine, "set_limits", slots // WARPS, THREADS, job, goal)
        self._sweep(batch, self._filter, "list_hits", self.sweeps(len(batch), self.shape.panels), lists)
        return job

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        job = batch.refinement = batch.refinement or self._list_hits(batch, goal)
        job.fallback = fallback = self._empty_fallback(batch)
        batch.work.launch(self._refine, "refine", ceil_div(len(batch), WARPS), THREADS, job, goal)
        return fallback

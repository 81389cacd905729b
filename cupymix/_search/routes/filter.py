"""A sweep over a sample sets each query's limit, and a sweep over all points lists those under it."""

import math
from typing import Any

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.sweeps import SweepPlan, with_column_terms
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, SearchShape
from cupymix._search.routes.scan import THREADS, WARPS
from cupymix._search.routes.sweep import BUNDLES, MINIMA, Sweep

_RADIUS_CAPACITY = 2048
_HIT_COST = 2000  # of listing a bundle, over that of one MMA step for one pair; measured on an H100


class Filter(Sweep):
    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        sweeps = with_column_terms(loop, shape.column_terms).source("neighbors/filter.cu")
        return sweeps, shape.source("refine", GOAL=shape.goal.struct)

    def _plan_lists(self) -> int:
        shape, rank, hits = self.shape, self.shape.rank, _RADIUS_CAPACITY
        self._filter, self._refine = self.sources(shape, self.loop)
        # Some cloud of a ragged batch may be far larger than the average, and then needs spans enough for its minima.
        self._panels = panels = max(shape.panels, rank if shape.is_ragged else 1)
        if rank:
            # A sample of share s costs s of a sweep, and leaves about rank / s hits for each query.
            share = math.sqrt(_HIT_COST * rank / (max(shape.steps, 4) * panels * TILE))
            self._sample_panels = min(panels, max(math.ceil(max(share, 1 / 32) * panels), rank))
            # The hits follow a gamma distribution. This is six deviations above its mean, and a half more for ties.
            hits = 128 + math.ceil(1.5 * (rank + 6 * math.sqrt(rank)) * panels / self._sample_panels)
        self.capacity = min(BUNDLES * ceil_div(shape.largest[1], TILE), hits)
        return structs.HIT_BYTES * self.capacity + 4 * max(MINIMA, 4 * rank)

    def list_count(self, queries: int) -> int:
        return max(queries, super().list_count(queries))

    def sample_cut(self, slots: int) -> SweepPlan:
        # With four minima for each neighbour, few of the nearest hide behind one another.
        return self.sweeps(slots, self._sample_panels, min(self._sample_panels, ceil_div(4 * self.shape.rank, MINIMA)))

    def _list_hits(self, batch: Batch) -> structs.Refinement:
        assert batch.rounded
        work, slots, rank = batch.work, batch.layout.slots, self.shape.rank
        points = batch.rounded.points
        job = structs.Refinement(batch.search, batch.rounded.errors, ids=points.ids, norms=points.norms, rank=rank)
        operands, labels = self._operands(batch), structs.RowLabels(batch.search.x_labels)
        if rank:
            job.minima_per_query = MINIMA * (cut := self.sample_cut(slots)).spans.count
            job.minima = work.scratch(4 * job.minima_per_query * SLOT_RUN * ceil_div(len(batch), SLOT_RUN))
            sample = structs.SampleArguments(job.minima, job.minima_per_query, labels)
            operands.share = self._sample_panels / self._panels  # of each group's points
            self._sweep(batch, (self._filter, "sample_minima"), cut, operands, sample)
            operands.share = 1
        sizes = {"limits": 4 * slots, "lengths": 4 * len(batch), "hits": structs.HIT_BYTES * self.capacity * len(batch)}
        job.lists = structs.Shortlists(
            capacity=self.capacity, labels=labels, **{name: work.scratch(size) for name, size in sizes.items()}
        )
        work.launch(self._refine, "set_limits", slots // WARPS, THREADS, job)
        self._sweep(batch, (self._filter, "list_hits"), self.sweeps(slots, self.shape.panels), operands, job.lists)
        return job

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        job = batch.refinement = batch.refinement or self._list_hits(batch)
        job.fallback = fallback = self._empty_fallback(batch)
        batch.work.launch(self._refine, "refine", ceil_div(len(batch), WARPS), THREADS, job, goal)
        return fallback

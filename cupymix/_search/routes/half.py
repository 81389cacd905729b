"""For points searched in themselves: the filter, with each pair multiplied once and listed for both its points.

Every list must last to the end, so they are kept short. Blocks of points first meet themselves, and then their siblings
in rounds. Each round doubles what a query has seen, and is followed by a lower limit.
"""

import math
from ctypes import Structure, c_int32, c_uint32

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.structs import PANEL_RANGE_BYTES, Sweeps
from cupymix._pairs.sweeps import cut_ranges, queue_sweep, with_column_terms
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, SearchShape
from cupymix._search.hiding import column_terms
from cupymix._search.routes.filter import Filter
from cupymix._search.routes.scan import THREADS, WARPS
from cupymix._search.routes.sweep import MINIMA

RADIUS_CAPACITY = 256

_LAUNCH_PAIRS = 2**38  # a fraction of a second


class Round(Structure):
    _fields_ = fields(Pointer, "ranges") + fields(c_uint32, "points runs level is_diagonal")


class HalfSweepTerms(Structure):
    _fields_ = fields(Pointer, "norms terms")


class BothWays(Structure):
    _fields_ = fields(structs.Shortlists, "lists") + fields(Pointer, "terms") + fields(c_int32, "is_diagonal")


class HalfSweep(Filter):
    """The plan of a search of points in themselves. Its first blocks have at least `block_points` points."""

    queries_like_points = True

    def __init__(self, shape: SearchShape, card: Card, loop: Loop, block_points: int) -> None:
        self._spans = ceil_div(4 * shape.rank, MINIMA)
        self._levels = max(shape.points // max(block_points, TILE * self._spans), 1).bit_length() - 1
        super().__init__(shape, card, loop)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return *Filter.sources(shape, loop), with_column_terms(loop, 2).source("neighbors/half_sweep.cu")

    def _plan_lists(self) -> int:
        self._filter, self._refine, self._half = self.sources(self.shape, self.loop)
        # A list holds the nearest so far, and as many again from a round, with room for chance and for ties.
        rank = self.shape.rank
        self.capacity = 64 + 3 * rank + math.ceil(12 * math.sqrt(rank)) if rank else RADIUS_CAPACITY
        return int(max(structs.HIT_BYTES * self.capacity, 4 * MINIMA * self._spans) + 32 * self.shape.steps)

    def _batch_size(self) -> int:
        return self.shape.queries

    def _pair_blocks(self, batch: Batch, ranges: int, level: int, *, is_diagonal: bool) -> None:
        job = Round(ranges, len(batch), batch.layout.slots // SLOT_RUN, level, is_diagonal)
        batch.work.launch(self._half, "pair_blocks", ceil_div(2 * job.runs, TILE), TILE, job)

    def _queue_round(self, batch: Batch, ranges: int, level: int, arguments: BothWays) -> None:
        assert batch.rounded
        x_panels, _, points, _ = batch.rounded
        slots, panels, steps = batch.layout.slots, ceil_div(self.shape.panels, 2**level), self.shape.steps
        step = SLOT_RUN * ceil_div(slots, SLOT_RUN * ceil_div(slots * panels * TILE, _LAUNCH_PAIRS))
        for first in range(0, slots, step):
            sweeps = Sweeps(x_panels + 32 * steps * first, points.panels, arguments.terms, steps=steps, share=1)
            sweeps.ranges, some = ranges + PANEL_RANGE_BYTES * (first // TILE), min(step, slots - first)
            queue_sweep(
                batch.work, self.loop, (self._half, "list_both_ways"), self.sweeps(some, panels), sweeps, arguments
            )
            batch.advance(some / slots / 2 ** (level - 1 + arguments.is_diagonal))

    def _list_hits(self, batch: Batch) -> structs.Refinement:
        assert batch.rounded
        work, slots, rank, levels = batch.work, batch.layout.slots, self.shape.rank, self._levels
        x_panels, _, points, errors = batch.rounded
        norms = column_terms(batch, points.norms, points.ids, batch.layout.panels, rank)
        job = structs.Refinement(batch.search, errors, ids=points.ids, rank=rank, in_order_of_points=True)
        hit_bytes, job.minima_per_query = structs.HIT_BYTES * self.capacity, MINIMA * self._spans
        job.lists = structs.Shortlists(work.scratch(4 * slots), work.scratch(4 * slots), capacity=self.capacity)
        # The minima are read before the first hit is written.
        job.minima = job.lists.hits = work.scratch(max(hit_bytes, 4 * job.minima_per_query) * slots)
        ranges, terms = (
            work.scratch(PANEL_RANGE_BYTES * slots // TILE),
            HalfSweepTerms(norms, work.scratch(8 * slots)),
        )
        self._pair_blocks(batch, ranges, levels, is_diagonal=True)
        if rank:
            sweeps = Sweeps(x_panels, points.panels, norms, steps=self.shape.steps, ranges=ranges, share=1)
            cut, sample = (
                cut_ranges(self.loop, self.card, slots, self._spans),
                structs.SampleArguments(job.minima, job.minima_per_query),
            )
            queue_sweep(work, self.loop, (self._filter, "sample_minima"), cut, sweeps, sample)
        work.launch(self._refine, "set_limits", slots // WARPS, THREADS, job)
        work.launch(self._refine, "tighten", slots // WARPS, THREADS, job, terms)
        self._queue_round(batch, ranges, levels, BothWays(job.lists, terms.terms, is_diagonal=True))
        for level in range(levels + 1, 1, -1):
            if rank:
                work.launch(self._refine, "tighten", slots // WARPS, THREADS, job, terms)
            self._pair_blocks(batch, ranges, level, is_diagonal=False)
            self._queue_round(batch, ranges, level, BothWays(job.lists, terms.terms))
        return job

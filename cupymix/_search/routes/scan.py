"""The direct formula in float32 on every pair. Other routes extend it, and hand it the queries that they leave."""

from ctypes import Structure
from typing import Any, ClassVar

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._pairs.resident import CheckedWork
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, GroupLayout, Outputs, SearchShape
from cupymix._search.bounds import scan_growth
from cupymix._search.goals import Nearest
from cupymix._search.hiding import put_own_first
from cupymix._search.prepared import PreparedPoints

THREADS, WARPS = 128, 4
BLOCK_QUERIES = 32

_SCRATCH_BYTES = 2**28  # for the lists of one batch of queries
_COUNTED_LENGTH = 1024  # the mean length of lists up to which counting each pair's rank is faster than a sort
_BLOCKS = 4  # on a multiprocessor; measured on an H100


def _chunk_features(features: int) -> int:
    return features if features <= 4 else min(1 << (features - 1).bit_length(), 32)


class Scan:
    """The scan's plan for one shape and card, and the base of every route. Making one needs no GPU."""

    uses_panels: ClassVar[bool] = False
    rounds_queries: ClassVar[bool] = False  # and the points too, unless a fit has
    leaves_few: ClassVar[bool] = False  # of the queries to the scan
    hides_copies: ClassVar[bool] = False  # of a repeated row, which no query can find, if they have been numbered
    queries_like_points: ClassVar[bool] = False  # All the queries go in one batch, in the order of the points.

    def __init__(self, shape: SearchShape, card: Card, loop: Loop) -> None:
        self.shape, self.card, self.loop = shape, card, loop
        self._scan, self.report = Scan.sources(shape, loop)
        self.own_is_first = isinstance(shape.goal, Nearest) and shape.goal.self_first
        # Rounding reads every value, but the small clouds of a ragged batch are not rounded, nor are masked points.
        self.inspects_values = self.rounds_queries and not (shape.is_ragged or shape.is_masked)
        self.stage_tiles = 8 // ceil_div(_chunk_features(shape.features), 4)
        self._list_bytes = structs.NEIGHBOUR_BYTES * shape.goal.k
        # Few queries cut up the points among so many blocks, each of which keeps its own lists.
        fitting = max(1, _SCRATCH_BYTES // (4 * BLOCK_QUERIES * self._list_bytes))
        self.most_parts = min(_BLOCKS * card.multiprocessors, fitting)
        # Other routes usually leave no query, and blocks that find nothing to do should be few.
        self._most_blocks = self.most_parts if self.leaves_few else 2 * fitting
        self.query_bytes = self._list_bytes + self._plan_lists()
        self.batch_size = self._batch_size()

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        """Whether to take this route.

        `forced` is a private switch: "scan", "sweep", "tree", "codes", "dense" for any that meets every pair, or
        None. It may also name "cells", "query_cells" or "half", which `choice` takes where it can.
        """
        return True

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        """The route's own kernels. They do not depend on the numbers of rows."""
        chunk = _chunk_features(shape.features)
        return shape.source("scan", GOAL=shape.goal.struct, CHUNK_FEATURES=chunk), shape.source("report")

    def least_framed(self) -> tuple[int, int]:
        """The fewest queries and points in a cloud that gets panels or a tree."""
        return 2**32 - 1, 2**32 - 1

    def _plan_lists(self) -> int:
        """Sizes the route's own lists, and returns their bytes for each query."""
        return 0

    def _batch_size(self) -> int:
        batches = ceil_div(self.shape.queries, max(_SCRATCH_BYTES // self.query_bytes, SLOT_RUN))
        return SLOT_RUN * ceil_div(self.shape.queries, batches * SLOT_RUN)

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        """Gives the points what the route needs of them, unless they have it. `frames` are those of rounded queries."""

    def _lists(self, batch: Batch) -> int:
        return batch.work.scratch(self._list_bytes * self.list_count(len(batch)))

    def _empty_fallback(self, batch: Batch) -> structs.FallbackQueries:
        queries = batch.work.scratch(structs.FALLBACK_BYTES * len(batch))
        return structs.FallbackQueries(queries, counts=batch.work.scratch(4 * self.shape.clouds, zeroed=True))

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries | None:
        """Queues the route's own kernels, and returns the list of queries that they leave. None means all."""
        return None

    def list_count(self, queries: int) -> int:
        """The most lists of k neighbours: for each query and part that is merged, and then for each block's queries."""
        return BLOCK_QUERIES * (self.most_parts + self._scan_blocks(queries))

    def _scan_blocks(self, queries: int) -> int:
        return max(self.most_parts, min(ceil_div(queries, BLOCK_QUERIES) + self.shape.clouds - 1, self._most_blocks))

    def queue(self, batch: Batch, goal: Structure) -> structs.Scan:
        """Queues all that hands the batch's candidates to the goal."""
        job = structs.Scan(batch.search, growth=scan_growth(self.shape.features), most_parts=self.most_parts)
        if fallback := self._decide(batch, goal):
            job.fallback = fallback
            if batch.plan_scan:
                batch.plan_scan(fallback.counts)
        batch.work.launch(self._scan, "scan", self._scan_blocks(len(batch)), THREADS, job, goal)
        return job

    def fill_nearest(self, batch: Batch, outputs: Outputs) -> None:
        """Writes the batch's rows of the results."""
        goal = structs.KeepNearest(
            lists=self._lists(batch), results=outputs.from_row(batch.rows.start), k=self.shape.goal.k
        )
        job, blocks = self.queue(batch, goal), min(ceil_div(len(batch), WARPS), 16 * self.card.multiprocessors)
        if ceil_div(self.shape.largest[1], TILE) >= 2 * self.stage_tiles:  # or no points are cut into parts
            batch.work.launch(self._scan, "merge", blocks, THREADS, job, goal)
        if self.own_is_first and self.hides_copies:
            put_own_first(batch, goal.results, goal.k)

    def count(self, batch: Batch) -> Any:
        """Returns the number of points within each query's radius, on the GPU."""
        import cupy

        self.queue(batch, structs.KeepWithin(cursors=(counts := cupy.zeros(len(batch), np.int64)).data.ptr))
        return counts

    def write_sorted(self, batch: Batch, counts: Any, pairs: int, results: structs.Results, **rows: int) -> None:
        """Writes pairs that have been counted, by query and then nearest first. `rows` is for `Reporting`."""
        import cupy

        keys, cursors = cupy.empty((3, pairs), np.int64), counts.cumsum() - counts
        are_long = float((counts * (1.0 * counts)).sum()) > _COUNTED_LENGTH * pairs
        self.queue(batch, structs.KeepWithin(cursors=cursors.data.ptr, keys=keys.data.ptr, pairs=pairs))
        job = structs.Reporting(batch.search, results, keys=keys.data.ptr, ends=cursors.data.ptr, pairs=pairs, **rows)
        order = cupy.lexsort(keys) if are_long else None
        job.order = 0 if order is None else order.data.ptr
        batch.work.launch(self.report, "report_sorted", ceil_div(pairs, 256), 256, job)

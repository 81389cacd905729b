"""The direct formula in float32 on every pair. Other routes extend it, and hand it the queries that they leave."""

from ctypes import Structure
from typing import Any, ClassVar

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, Batch, Outputs, SearchShape
from cupymix._search.bounds import scan_growth
from cupymix._search.prepared import rows_source

THREADS, WARPS = 128, 4
BLOCK_QUERIES = 32

_SCRATCH_BYTES = 2**28  # for the lists of one batch of queries
_BLOCKS = 4  # on a multiprocessor; measured on an H100


def _chunk_features(features: int) -> int:
    return features if features <= 4 else min(1 << (features - 1).bit_length(), 32)


class Scan:
    """An instance is the route's plan for one shape and card. Making it needs no GPU."""

    uses_panels: ClassVar[bool] = False

    def __init__(self, shape: SearchShape, card: Card, loop: Loop) -> None:
        self.shape, self.card, self.loop = shape, card, loop
        self._scan, self.report = Scan.sources(shape, loop)
        # Rounding reads every value, but the small clouds of a ragged batch are not rounded.
        self.inspects_values = self.uses_panels and not shape.is_ragged
        self.stage_tiles = 8 // ceil_div(_chunk_features(shape.features), 4)
        self._list_bytes = structs.NEIGHBOUR_BYTES * shape.goal.k
        # Few queries cut up the points among so many blocks, each of which keeps its own lists.
        fitting = max(1, _SCRATCH_BYTES // (4 * BLOCK_QUERIES * self._list_bytes))
        self.most_parts = min(_BLOCKS * card.multiprocessors, fitting)
        self.query_bytes = self._list_bytes + self._plan_lists()
        batches = ceil_div(shape.queries, max(_SCRATCH_BYTES // self.query_bytes, SLOT_RUN))
        self.batch_size = SLOT_RUN * ceil_div(shape.queries, batches * SLOT_RUN)

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        """`forced` is "scan", "sweep" or None."""
        return True

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        """The route's own kernels. They do not depend on the numbers of rows."""
        dtype, chunk = shape.compute_dtype, _chunk_features(shape.features)
        return rows_source("scan", dtype, GOAL=shape.goal.struct, CHUNK_FEATURES=chunk), rows_source("report", dtype)

    def least_swept(self) -> tuple[int, int]:
        """The fewest queries and points in a cloud that gets panels."""
        return 2**32 - 1, 2**32 - 1

    def _plan_lists(self) -> int:
        """Sizes the route's own lists, and returns their bytes for each query."""
        return 0

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries | None:
        """Queues the route's own kernels, and returns the list of queries that they leave. None means all."""
        return None

    def list_count(self, queries: int) -> int:
        """The most lists of k neighbours that the scan keeps: one for each query and part."""
        return queries + self.most_parts * min(queries, BLOCK_QUERIES)

    def queue(self, batch: Batch, goal: Structure) -> structs.Scan:
        """Queues all that hands the batch's candidates to the goal."""
        job = structs.Scan(batch.search, growth=scan_growth(self.shape.features), most_parts=self.most_parts)
        runs = ceil_div(len(batch), BLOCK_QUERIES) + min(self.shape.clouds - 1, len(batch))
        if fallback := self._decide(batch, goal):
            # Other routes usually leave no query, and blocks that find nothing to do should be few.
            job.fallback, runs = fallback, min(runs, _BLOCKS * self.card.multiprocessors)
            if batch.plan_scan:
                batch.plan_scan(fallback.counts)
        batch.work.launch(self._scan, "scan", max(self.most_parts, runs), THREADS, job, goal)
        return job

    def fill_nearest(self, batch: Batch, outputs: Outputs) -> None:
        """Writes the batch's rows of the results."""
        lists = batch.work.scratch(self._list_bytes * self.list_count(len(batch)))
        goal = structs.KeepNearest(lists=lists, results=outputs.from_row(batch.rows.start), k=self.shape.goal.k)
        job, blocks = self.queue(batch, goal), min(ceil_div(len(batch), WARPS), 16 * self.card.multiprocessors)
        if ceil_div(self.shape.largest[1], TILE) >= 2 * self.stage_tiles:  # or no points are cut into parts
            batch.work.launch(self._scan, "merge", blocks, THREADS, job, goal)

    def write_sorted(self, batch: Batch, starts: Any, pairs: int, results: structs.Results, **rows: int) -> None:
        """Writes pairs that have been counted, by query and then nearest first. `rows` is for `Reporting`."""
        import cupy

        keys = cupy.empty((3, pairs), np.int64)
        self.queue(batch, structs.KeepWithin(cursors=starts.data.ptr, keys=keys.data.ptr, pairs=pairs))
        order = cupy.lexsort(keys)
        job = structs.Reporting(batch.search, results, keys=keys.data.ptr, order=order.data.ptr, pairs=pairs, **rows)
        batch.work.launch(self.report, "report_sorted", ceil_div(pairs, 256), 256, job)

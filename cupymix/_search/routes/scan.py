"""The direct formula in float32 on every pair. Other routes extend it, and hand it the queries that they leave."""

from ctypes import Structure
from typing import Any, ClassVar

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._metrics import METRICS
from cupymix._pairs.loops import TILE, Loop
from cupymix._search import structs
from cupymix._search.batch import Batch, SearchShape, results_from
from cupymix._search.bounds import scan_growth
from cupymix._search.prepared import rows_source

THREADS, WARPS = 128, 4
BLOCK_QUERIES = 32

_SCRATCH_BYTES = 2**28  # for the lists of one batch of queries
_BLOCKS = 4  # on a multiprocessor; measured on an H100


class Scan:
    """An instance is the route's plan for one shape and card. Making it needs no GPU."""

    uses_panels: ClassVar[bool] = False

    def __init__(self, shape: SearchShape, card: Card, loop: Loop) -> None:
        self.shape, self.card, self.loop = shape, card, loop
        self._scan, self.report = Scan.sources(shape, loop)
        self._list_bytes = structs.NEIGHBOUR_BYTES * shape.goal.k
        # Few queries share the points out among so many blocks, each of which keeps its own lists.
        most_shares = max(1, _SCRATCH_BYTES // (4 * BLOCK_QUERIES * self._list_bytes))
        self._shares = min(_BLOCKS * card.multiprocessors, most_shares)
        self.query_bytes = self._list_bytes + self._plan_lists()
        # Equal batches, of whole pairs of panels.
        batches = ceil_div(shape.queries, max(_SCRATCH_BYTES // self.query_bytes, 2 * TILE))
        self.batch_size = 2 * TILE * ceil_div(shape.queries, batches * 2 * TILE)

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        """`forced` is "scan", "sweep" or None."""
        return True

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        """The route's own kernels. They do not depend on the numbers of rows."""
        features, dtype = shape.features, shape.compute_dtype
        chunk = features if features <= 4 else min(1 << (features - 1).bit_length(), 32)
        return rows_source("scan", dtype, GOAL=shape.goal.struct, CHUNK_FEATURES=chunk), rows_source("report", dtype)

    def _plan_lists(self) -> int:
        """Sizes the route's own lists, and returns their bytes for each query."""
        return 0

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        """Queues the route's own kernels, and returns the list of queries that they leave. A null one means all."""
        return structs.FallbackQueries()

    def list_count(self, queries: int) -> int:
        """The lists of k neighbours that the scan keeps: one for each query and share."""
        return max(queries, self._shares * min(queries, BLOCK_QUERIES))

    def queue(self, batch: Batch, goal: Structure) -> structs.Scan:
        """Queues all that hands the batch's candidates to the goal."""
        job = structs.Scan(
            search=batch.search,
            fallback=self._decide(batch, goal),
            tile_order=structs.StridePermutation.of(self.shape.panels),
            growth=scan_growth(self.shape.features),
            most_shares=self._shares,
        )
        # Other routes usually leave no query, and blocks that find nothing to do should be few.
        groups = ceil_div(len(batch), BLOCK_QUERIES)
        blocks = max(self._shares, min(groups, _BLOCKS * self.card.multiprocessors) if self.uses_panels else groups)
        batch.work.launch(self._scan, "scan", blocks, THREADS, job, goal)
        return job

    def fill_nearest(self, batch: Batch, distances: Any, indices: Any) -> None:
        """Writes the batch's rows of two n x k arrays. `distances` may be None."""
        lists = batch.work.scratch(self._list_bytes * self.list_count(len(batch)))
        results = results_from(batch.rows.start, distances, indices)
        job = self.queue(batch, goal := structs.KeepNearest(lists=lists, results=results, k=self.shape.goal.k))
        blocks = min(ceil_div(len(batch), WARPS), 16 * self.card.multiprocessors)
        batch.work.launch(self._scan, "merge", blocks, THREADS, job, goal)

    def count_within(self, batch: Batch, radius: float, cursors: Any, keys: Any = None) -> None:
        """Advances each query's cursor by its pairs within the radius. With `keys`, it writes the pairs there too."""
        square, where = (
            METRICS[batch.metric].square_of_radius(radius),
            (0, 0) if keys is None else (keys.data.ptr, keys.shape[1]),
        )
        self.queue(batch, structs.KeepWithin(radius, square, cursors.data.ptr, *where))

    def sorted_pairs(self, batch: Batch, radius: float, starts: Any, pairs: int, dtype: Any) -> tuple[Any, Any]:
        """The distances and indices of pairs that have been counted, by query and then nearest first."""
        import cupy

        keys, distances, indices = (
            cupy.empty((3, pairs), np.int64),
            cupy.empty(pairs, dtype),
            cupy.empty(pairs, np.int64),
        )
        if pairs:
            self.count_within(batch, radius, starts, keys)
            order = cupy.lexsort(keys)
            results = results_from(0, distances, indices)
            job = structs.Reporting(batch.search, results, keys=keys.data.ptr, order=order.data.ptr, pairs=pairs)
            batch.work.launch(self.report, "report_sorted", ceil_div(pairs, 256), 256, job)
        return distances, indices

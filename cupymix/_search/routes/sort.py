"""The reference distance of every pair, and a sort: for more neighbours than a list can hold."""

import math
from typing import Any

from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._search.batch import Batch, SearchShape
from cupymix._search.goals import Within
from cupymix._search.routes.scan import Scan

MOST_LISTED = 4096

_SORTED_PAIRS = 2**25  # at a time


class Sort(Scan):
    def __init__(self, shape: SearchShape, card: Card, loop: Loop) -> None:
        super().__init__(shape._replace(goal=Within()), card, loop)
        self._others = shape.points - shape.skips_self
        self.batch_size = max(1, _SORTED_PAIRS // self._others)

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        return shape.goal.k > MOST_LISTED

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return ()

    def fill_nearest(self, batch: Batch, distances: Any, indices: Any) -> None:
        import cupy

        batch.work.check()
        starts = cupy.arange(len(batch)) * self._others
        found = self.sorted_pairs(batch, math.inf, starts, len(batch) * self._others, distances.dtype)
        for result, everything in zip((distances, indices), found, strict=True):
            result[batch.rows] = everything.reshape(-1, self._others)[:, : result.shape[1]]

"""The reference distance of every pair, and a sort: for more neighbours than a list can hold."""

import numpy as np

from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._search.batch import Batch, Outputs, SearchShape
from cupymix._search.goals import Nearest, Within
from cupymix._search.routes.scan import Scan

MOST_LISTED = 4096

_SORTED_PAIRS = 2**25  # at a time


class Sort(Scan):
    def __init__(self, shape: SearchShape, card: Card, loop: Loop) -> None:
        super().__init__(shape._replace(goal=Within()), card, loop)
        self._others, self._k = shape.points - (shape.rank - shape.goal.k), shape.goal.k
        self.own_is_first = isinstance(shape.goal, Nearest) and shape.goal.self_first
        self.batch_size = max(1, _SORTED_PAIRS // self._others)

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        # It counts on every query having every point, and it waits.
        return shape.goal.k > MOST_LISTED and shape.is_plain and shape.clouds == 1

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        return ()

    def fill_nearest(self, batch: Batch, outputs: Outputs) -> None:
        import cupy

        batch.work.check()
        counts, results = cupy.full(len(batch), self._others, np.int64), outputs.from_row(batch.rows.start)
        self.write_sorted(batch, counts, len(batch) * self._others, results, listed=self._others, kept=self._k)

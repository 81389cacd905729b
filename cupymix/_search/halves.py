"""A batch of clouds that is too large for its device. It is halved until a half fits, or is one cloud."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand, take
from cupymix._search.goals import Nearest, Within
from cupymix._search.index import Index
from cupymix._search.inputs import LocatedErrors
from cupymix._search.placed import INDEX, Placed
from cupymix._search.scope import Clouds, Scope


def _rows(operand: Operand, rows: slice) -> Operand:
    return operand._replace(array=operand.array[rows])


class InHalves(Placed):
    """A search of each half of the clouds in turn, by `find`."""

    def __init__(
        self,
        index: Index,
        queries: Operand | None,
        like: Operand | None,
        device: int | None,
        scope: Scope,
        find: Callable[..., tuple[Any, ...]],
    ) -> None:
        super().__init__(index, queries, like, device, scope.on_host())
        self._find_half = find

    def _halves(self, goal: Nearest | Within) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        """Yields each half's queries, and its results on the host."""
        clouds = self.scope.clouds
        assert clouds
        points, metric = self.index.points, self.index.metric
        x_offsets, y_offsets = clouds.offsets_on_host(self.count, len(points.array))
        for first, end in (0, clouds.count // 2), (clouds.count // 2, clouds.count):
            x, y = (offsets[first : end + 1] for offsets in (x_offsets, y_offsets))
            rows, scope = slice(x[0], x[-1]), self.scope.of_rows(slice(x[0], x[-1]), slice(y[0], y[-1]))
            if end - first > 1:
                offsets = clouds.offsets and (take("x_offsets", x - x[0]), take("y_offsets", y - y[0]))
                scope = scope._replace(clouds=Clouds(end - first, offsets))
            index = Index(_rows(points, slice(y[0], y[-1])), metric, is_reused=False)
            with LocatedErrors(self.inputs if self.scope.checks else [], metric):
                found = self._find_half(goal, index, self.queries and _rows(self.queries, rows), None, scope)
            if clouds.offsets:
                found[1][found[1] >= 0] += y[0]
            yield rows, found

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        found, lists = self._blank_lists(goal)
        for rows, parts in self._halves(goal):
            for whole, part in zip(lists, parts, strict=True):
                whole[rows] = part.reshape(-1, goal.k)
        return found

    def _within(self, goal: Within) -> tuple[Any, ...]:
        (_, first), (_, second) = self._halves(goal)
        offsets = np.concatenate([first[-1], first[-1][-1] + second[-1][1:]], dtype=INDEX)
        return *map(np.concatenate, zip(first[:-1], second[:-1], strict=True)), offsets

"""Searches whose host arrays do not fit on the device: each block of queries meets each block of points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import on_device_or_host
from cupymix._cuda import capacity
from cupymix._metrics import METRICS
from cupymix._pairs import blocks
from cupymix._search.batch import SearchShape
from cupymix._search.goals import Nearest, Within
from cupymix._search.index import Index
from cupymix._search.inputs import LocatedErrors, block_row_bytes, row_bytes
from cupymix._search.merging import Candidates, merge
from cupymix._search.on_gpu import whole_search
from cupymix._search.placed import Placed
from cupymix._search.plan import usable_plan
from cupymix._search.progress import scaled
from cupymix._search.scope import Scope

_POINTS_SHARE, _QUERIES_SHARE = 1 / 2, 1 / 3  # of the device's capacity. The rest is for what a pool cannot reuse.
_NEIGHBOUR_BYTES = 200  # for each that a query keeps: old, new, joined and sorted
_PAIR_BYTES = 96  # on the host, for a pair within a radius, while its block's pairs are sorted and joined

Pairs = tuple[Any, ...]  # each one's query, point, distance, and reference square and band


def _without_own(distances: Any, indices: Any, first_query: int) -> tuple[Any, Any]:
    """Drops each query from its own list; or the list's last, if the query is not in it."""
    kept = indices != np.arange(first_query, first_query + len(indices))[:, None]
    kept[:, -1] &= ~kept.all(axis=1)
    return distances[kept].reshape(len(kept), -1), indices[kept].reshape(len(kept), -1)


class _TooManyPairs(MemoryError):
    """The host has no room for all the pairs, which smaller blocks would not mend."""


def _require_room(earlier_pairs: int, its_pairs: int, dtype: np.dtype[Any]) -> None:
    """Raises unless the host can hold all the pairs twice, to join them, and can sort those of one block."""
    words = "the pairs within this radius", "lower the radius"
    try:
        results.require_host_memory(2 * (earlier_pairs + its_pairs) * (8 + dtype.itemsize), *words)
    except MemoryError as error:
        raise _TooManyPairs(*error.args) from None
    results.require_host_memory(its_pairs * _PAIR_BYTES, *words)


def _in_halves_if_need_be(use: Callable[[int, Operand], None], first: int, queries: Operand) -> None:
    """Pairs within a radius, or a ranking of all the points, take memory that shapes alone do not tell."""
    try:
        return use(first, queries)
    except MemoryError as error:
        if len(queries.array) == 1 or isinstance(error, _TooManyPairs):
            raise
    # Outside the handler, whose traceback holds the memory of the first try.
    half = len(queries.array) // 2
    for top, some in (first, queries.array[:half]), (first + half, queries.array[half:]):
        _in_halves_if_need_be(use, top, blocks.as_block(queries.name, some, queries.device))


class InBlocks(Placed):
    """A search in blocks. Its results are the same as if all had fitted."""

    def __init__(
        self, index: Index, queries: Operand | None, like: Operand | None, device: int | None, scope: Scope
    ) -> None:
        super().__init__(index, queries, like, device, scope.on_host())
        index.is_reused = True
        self._skips_self, self._capacity = queries is None, capacity.planned_bytes(device)
        points, room = index.points, _POINTS_SHARE * self._capacity
        self._form = index.metric, self.compute_dtype, device
        self._points_stay = index.is_on(device) or len(points.array) * row_bytes(points, *self._form) <= room
        self._point_rows = blocks.rows_in_block(points, room, block_row_bytes(points, *self._form))

    def _query_rows(self, goal: Nearest | Within) -> int:
        """The queries in a block, which takes one pass over the points."""
        queries, room = self.inputs[0], _QUERIES_SHARE * self._capacity
        each = block_row_bytes(queries, *self._form) + _NEIGHBOUR_BYTES * goal.k
        if self.device is None:
            return blocks.rows_in_block(queries, room, each)
        points, features = len(self.index.points.array) if self._points_stay else self._point_rows, self.index.features
        goal = Nearest(min(goal.k, points)) if isinstance(goal, Nearest) else Within()
        shape = SearchShape(self.count or 1, points, features, self.compute_dtype, goal)
        plan = usable_plan(shape._replace(by_product=METRICS[self.index.metric].is_product), self.device)
        # Only one batch of a block has lists at a time.
        return max(
            blocks.rows_in_block(queries, room, each + plan.query_bytes),
            blocks.rows_in_block(queries, room - plan.batch_size * plan.query_bytes, each),
        )

    def _visit_queries(self, goal: Nearest | Within, use: Callable[[int, Operand], None]) -> None:
        with on_device_or_host(self.device, self.inputs), LocatedErrors(self.inputs, self.index.metric):
            rows = self._query_rows(goal)
            if not self.count and self.scope.checks:
                self.index.check()
            blocks.visit_blocks(
                self.inputs[0], rows, self.device, lambda top, some: _in_halves_if_need_be(use, top, some)
            )

    def _visit_points(self, use: Callable[[int, Index], None]) -> None:
        if self._points_stay:
            return use(0, self.index)
        points, metric = self.index.points, self.index.metric
        blocks.visit_blocks(
            points, self._point_rows, self.device, lambda top, some: use(top, Index(some, metric, is_reused=False))
        )
        return None

    def _search(
        self, goal: Nearest | Within, index: Index, first_point: int, first: int, queries: Operand
    ) -> tuple[Any, ...]:
        scope = self.scope.of_rows(
            slice(first, first + len(queries.array)), slice(first_point, first_point + len(index.points.array))
        )
        scope = scope._replace(advance=scaled(scope.advance, len(index.points.array) / len(self.index.points.array)))
        return whole_search(index, queries, queries, self.device, scope).find(goal)

    def _nearest_to(self, first: int, queries: Operand, k: int) -> list[Any]:
        if self._points_stay:
            return list(map(as_numpy, self._search(Nearest(k), self.index, 0, first, queries)))
        best: list[Candidates] = []

        def search(first_point: int, index: Index) -> None:
            found = self._search(
                Nearest(min(k, len(index.points.array)), with_squares=True), index, first_point, first, queries
            )
            best[:] = [merge(k, [*best, Candidates.of(found, first_point)])]

        self._visit_points(search)
        return list(map(as_numpy, best[0][:2]))

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        found, lists = self._blank_lists(goal)
        k = min(goal.k - goal.self_first + self._skips_self, len(self.index.points.array))

        def fill(first: int, queries: Operand) -> None:
            rows, parts = slice(first, first + len(queries.array)), self._nearest_to(first, queries, k)
            others = _without_own(parts[0], parts[1], first) if self._skips_self else parts
            for whole, part in zip(lists, others, strict=True):
                whole[rows, goal.self_first : goal.self_first + part.shape[1]] = part
            if goal.self_first:  # A query that is not finite finds nothing, not even itself.
                has_self = (parts[1][:, 0] >= 0) & self.scope.of_rows(rows, rows).allows_self()
                for whole, part, own in zip(lists, parts, (0, np.arange(rows.start, rows.stop)), strict=True):
                    whole[rows, 0] = own
                    whole[rows, :k][~has_self] = part[~has_self]

        self._visit_queries(goal, fill)
        return found

    def _pairs_in(self, index: Index, first_point: int, first: int, queries: Operand) -> Pairs:
        distances, points, *keys, offsets = self._search(Within(with_squares=True), index, first_point, first, queries)
        rows = (xp := module_of(points)).searchsorted(offsets, xp.arange(len(points)), side="right") - 1
        return tuple(map(as_numpy, (rows, points + first_point, distances, *keys)))

    def _within(self, goal: Within) -> tuple[Any, ...]:
        distances, indices, counts = [np.empty(0, self.dtype)], [np.empty(0, np.int64)], [np.zeros(1, np.int64)]

        def fill(first: int, queries: Operand) -> None:
            parts: list[Pairs] = []
            earlier = sum(map(len, indices))

            def search(first_point: int, index: Index) -> None:
                parts.append(self._pairs_in(index, first_point, first, queries))
                _require_room(earlier, sum(len(part[0]) for part in parts), self.dtype)

            self._visit_points(search)
            rows, points, its_distances, squares, bands = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((squares, bands, rows))  # It is stable, so ties stay in the order of the points.
            if self._skips_self:
                order = order[(rows + first != points)[order]]
            found = its_distances[order], points[order], np.bincount(rows[order], minlength=len(queries.array))
            for pieces, piece in zip((distances, indices, counts), found, strict=True):
                pieces.append(piece)

        self._visit_queries(goal, fill)
        return np.concatenate(distances), np.concatenate(indices), np.concatenate(counts).cumsum()

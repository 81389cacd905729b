"""Searches whose host arrays do not fit on the device: each block of queries meets each block of points."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, on_device_or_host, use_device
from cupymix._cuda import capacity
from cupymix._pairs import blocks
from cupymix.neighbors._cuda import usable_plan
from cupymix.neighbors._index import Index, block_row_bytes, compared_real, located_errors, row_bytes
from cupymix.neighbors._merging import Candidates, merge, references
from cupymix.neighbors._plan import Problem
from cupymix.neighbors._queries import Query

_POINTS_SHARE, _QUERIES_SHARE = 1 / 2, 1 / 3  # of the device's capacity. The rest is for what a pool cannot reuse.
_NEIGHBOUR_BYTES = 200  # for each that a query keeps: old, new, joined and sorted
_PAIR_BYTES = 96  # on the host, for a pair within a radius, while its block's pairs are sorted and joined

Pairs = tuple[Any, ...]  # each one's query, point, distance, and reference square and band


class StreamingQuery(Query):
    """A `Query` of any size. Results are the same as if all had fitted."""

    def _streamer(self, k: int) -> "_Streamer | None":
        index, device = self._index, self._index.wanted_device(self._queries)
        if index.fits(self._queries, k, device):
            return None
        return _Streamer(index, self._queries, device, self._dtype)

    def nearest(self, k: int, *, self_first: bool = False, flat: bool = False) -> tuple[Any, ...]:
        if (streamer := self._streamer(k)) is None:
            return super().nearest(k, self_first=self_first, flat=flat)
        return self._as_results(array[:, 0] if flat else array for array in streamer.nearest(k, self_first))

    def labels(self) -> Any:
        if (streamer := self._streamer(1)) is None:
            return super().labels()
        return self._as_results([streamer.nearest(1, False)[1][:, 0].astype(np.int32)])[0]

    def within(self, radius: float) -> tuple[Any, ...]:
        if (streamer := self._streamer(1)) is None:
            return super().within(radius)
        return self._as_results(streamer.within(radius))

    def _as_results(self, on_host: Any) -> tuple[Any, ...]:
        if (like := self._like) is None or like.device is None:
            return self._handed_back(on_host)
        with OnDevice(like.device, [like]):
            return tuple(results.copy_as_kind(array, like) for array in on_host)


def _without_own(distances: Any, indices: Any, first_query: int) -> tuple[Any, Any]:
    """Drops each query from its own list; or the list's last, if earlier duplicates have crowded the query out."""
    kept = indices != np.arange(first_query, first_query + len(indices))[:, None]
    kept[:, -1] &= ~kept.all(axis=1)
    return distances[kept].reshape(len(kept), -1), indices[kept].reshape(len(kept), -1)


class _TooManyPairs(MemoryError):
    """For the host, which smaller blocks would not mend."""


def _require_room(earlier_pairs: int, its_pairs: int, dtype: np.dtype[Any]) -> None:
    """On the host: for all the pairs twice over, as when they are joined; and to sort those of one block."""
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


class _Streamer:
    """Its results are on the host. No queries means the points themselves, each left out of its own list."""

    def __init__(self, index: Index, queries: Operand | None, device: int | None, dtype: np.dtype[Any]) -> None:
        self._index, self._device, self._dtype = index, device, dtype
        self._queries, self._skips_self = queries or index.points, queries is None
        self._inputs = [self._queries, index.points]
        self._capacity = capacity.planned_bytes(device)
        self._real = compared_real(index.metric, *(operand.array.dtype for operand in self._inputs))
        points, room = index.points, _POINTS_SHARE * self._capacity
        form = index.metric, self._real, device
        self._points_stay = index.is_on(device) or len(points.array) * row_bytes(points, *form) <= room
        self._point_rows = blocks.rows_in_block(points, room, block_row_bytes(points, *form))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        # On the host, no block may choose a GPU for itself.
        chosen = use_device("cpu") if self._device is None else contextlib.nullcontext()
        with chosen, on_device_or_host(self._device, self._inputs), located_errors(self._inputs, self._index.metric):
            yield

    def _query_rows(self, k: int) -> int:
        """In a block, which takes a pass over the points. k is 0 for a radius."""
        queries, room = self._queries, _QUERIES_SHARE * self._capacity
        each = block_row_bytes(queries, self._index.metric, self._real, self._device) + _NEIGHBOUR_BYTES * max(k, 1)
        if self._device is None:
            return blocks.rows_in_block(queries, room, each)
        points, features = self._index.points.array.shape
        points = points if self._points_stay else self._point_rows
        plan = usable_plan(Problem(len(queries.array) or 1, points, features, self._real, min(k, points)), self._device)
        # Only one batch of a block has lists at a time.
        return max(
            blocks.rows_in_block(queries, room, each + plan.query_bytes),
            blocks.rows_in_block(queries, room - plan.batch * plan.query_bytes, each),
        )

    def _visit_queries(self, k: int, use: Callable[[int, Operand], None]) -> None:
        queries = self._queries
        with self._running():
            rows = self._query_rows(k)
            if not len(queries.array):
                self._index.check()
            blocks.visit_blocks(queries, rows, self._device, lambda top, some: _in_halves_if_need_be(use, top, some))

    def _visit_points(self, use: Callable[[int, Index], None]) -> None:
        if self._points_stay:
            return use(0, self._index)
        points, metric = self._index.points, self._index.metric
        blocks.visit_blocks(points, self._point_rows, self._device, lambda top, some: use(top, Index(some, metric)))
        return None

    def _nearest_to(self, queries: Operand, k: int) -> tuple[Any, Any]:
        if self._points_stay:
            distances, indices = Query(self._index, queries, queries).nearest(k)
            return as_numpy(distances), as_numpy(indices)
        best: list[Candidates] = []

        def search(first_point: int, index: Index) -> None:
            distances, indices = Query(index, queries, queries).nearest(min(k, len(index.points.array)))
            best[:] = [merge(k, [*best, Candidates.of(index, queries, distances, indices, first_point)])]

        self._visit_points(search)
        return as_numpy(best[0].distances), as_numpy(best[0].indices)

    def nearest(self, k: int, self_first: bool) -> list[Any]:
        count, others = len(self._queries.array), k - self_first
        found = [results.empty_on_host((count, k), dtype) for dtype in (self._dtype, np.dtype(np.int64))]
        if self_first:
            found[0][:, 0], found[1][:, 0] = 0, np.arange(count)

        def fill(first: int, queries: Operand) -> None:
            lists = self._nearest_to(queries, others + self._skips_self)
            for whole, part in zip(found, _without_own(*lists, first) if self._skips_self else lists, strict=True):
                whole[first : first + len(part), k - others :] = part

        if others:
            self._visit_queries(k, fill)
        else:
            self._index.check()
        return found

    def _pairs_in(self, index: Index, first_point: int, queries: Operand, radius: float) -> Pairs:
        distances, points, offsets = Query(index, queries, queries).within(radius)
        xp = module_of(points)
        rows = xp.searchsorted(offsets, xp.arange(len(points)), side="right") - 1
        # The pairs of a lone block are in order already.
        keys = [np.zeros(len(points), np.int8)] * 2 if self._points_stay else references(index, queries, rows, points)
        return tuple(map(as_numpy, (rows, points + first_point, distances, *keys)))

    def within(self, radius: float) -> list[Any]:
        """Distances, indices and offsets."""
        distances, indices, counts = [np.empty(0, self._dtype)], [np.empty(0, np.int64)], [np.zeros(1, np.int64)]

        def fill(first: int, queries: Operand) -> None:
            parts: list[Pairs] = []
            earlier = sum(map(len, indices))

            def search(first_point: int, index: Index) -> None:
                parts.append(self._pairs_in(index, first_point, queries, radius))
                _require_room(earlier, sum(len(part[0]) for part in parts), self._dtype)

            self._visit_points(search)
            rows, points, its_distances, squares, bands = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((squares, bands, rows))  # It is stable, so ties stay in the order of the points.
            if self._skips_self:
                order = order[(rows + first != points)[order]]
            found = its_distances[order], points[order], np.bincount(rows[order], minlength=len(queries.array))
            for pieces, piece in zip((distances, indices, counts), found, strict=True):
                pieces.append(piece)

        self._visit_queries(0, fill)
        return [np.concatenate(distances), np.concatenate(indices), np.concatenate(counts).cumsum()]

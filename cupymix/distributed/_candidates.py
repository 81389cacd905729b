"""On a worker: each query's nearest points in some chunks, and the last merging of such lists."""

from collections.abc import Iterable
from typing import Any

from cupymix._arrays.library import module_of
from cupymix._arrays.results import leading_operand
from cupymix._search import Index, Nearest, find_whole
from cupymix._search.merging import Candidates, merge
from cupymix.distributed._chunks import Place, explained_by


class Searched:
    """A chunk, which is prepared at its first search. It moves or spills as its rows alone."""

    def __init__(self, place: Place, block: Any, metric: str) -> None:
        self.place, self.block, self.index = place, block, Index(place.take(block), metric)

    def __reduce__(self) -> tuple[Any, ...]:
        return Searched, (self.place, self.block, self.index.metric)

    def __sizeof__(self) -> int:
        """Of the host's prepared rows, for Dask's account of a worker's memory."""
        return 8 * self.index.points.array.size if self.index.points.device is None else 0


def _search_chunk(k: int, searched: Searched, place: Place, block: Any) -> Candidates:
    """Queries from the searched chunk itself are left out of their own lists. Lists may be shorter than k."""
    index, queries, is_own = searched.index, place.take(block), place == searched.place
    others, k = None if is_own else queries, min(k, searched.place.shape[0] - is_own)
    like = leading_operand([queries, index.points])
    with explained_by(index.metric, (place, block), (searched.place, searched.block)):
        # With nothing to find, values are still checked.
        return Candidates.of(find_whole(Nearest(k, with_squares=True), index, others, like), searched.place.first_row)


def search(k: int, chunks: Iterable[Searched], place: Place, block: Any) -> Candidates:
    return merge(k, [_search_chunk(k, searched, place, block) for searched in chunks])


def search_once(k: int, metric: str, at_points: list[Place], points: list[Any], place: Place, block: Any) -> Candidates:
    return search(k, (Searched(*chunk, metric) for chunk in zip(at_points, points, strict=True)), place, block)


def finish(k: int, self_first: bool, parts: list[Candidates], place: Place) -> tuple[Any, Any]:
    """Distances and indices. k does not count a query that comes first in its own list."""
    distances, indices, *_ = merge(k, parts)
    if self_first:
        xp, count = module_of(indices), place.shape[0]
        own = xp.zeros((count, 1), distances.dtype), xp.arange(place.first_row, place.first_row + count)[:, None]
        distances, indices = (xp.concatenate(pair, axis=1) for pair in zip(own, (distances, indices), strict=True))
    return distances, indices

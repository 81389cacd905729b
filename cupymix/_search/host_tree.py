"""Exact neighbours in few features on the host: SciPy's tree proposes candidates, and the reference ranks them."""

from collections.abc import Callable

import numpy as np

from cupymix._metrics import METRICS
from cupymix._pairs.switches import current_switches
from cupymix._pairs.threads import for_each_block, thread_count
from cupymix._search import host
from cupymix._search.goals import Nearest, Within
from cupymix._search.reference import Array

_MOST_FEATURES = 16
_BLOCK_QUERIES, _ENTRIES_AT_ONCE = 4096, 2**20
_FIRST_WITHIN = 32  # candidates that a query with a radius asks for at first
# SciPy's squares must not overflow. Its distances are within these margins of the reference's, underflow included.
_GREATEST_VALUE, _RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e150, 1e-12, 1e-150


def _widened(distances: Array) -> Array:
    return distances * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN


def _suits(goal: Nearest | Within, index: host.Index, x: Array) -> bool:
    (points, features), forced = index.rows.shape, current_switches().route
    # Measured on points that fill all their dimensions. Building the tree costs as much as about 64 dense queries.
    is_faster = points >= max(2 ** (features + 7), 16 * goal.k) and (len(x) >= 64 or index.tree is not None)
    if features > _MOST_FEATURES or not (len(x) and (forced == "tree" if forced else is_faster)):
        return False
    return all(float(rows.min()) > -_GREATEST_VALUE and float(rows.max()) < _GREATEST_VALUE for rows in (x, index.rows))


class _TreeSearch:
    def __init__(self, goal: Nearest | Within, index: host.Index, x: Array | None, radii: Array) -> None:
        from scipy.spatial import cKDTree

        if index.tree is None:
            index.tree = cKDTree(index.rows.astype(np.float64), balanced_tree=False)
        self._goal, self._index, self._radii, self._skips_self = goal, index, radii, x is None
        self._x = index.rows if x is None else x
        self._rank = min(goal.k + self._skips_self, len(index.rows)) if isinstance(goal, Nearest) else 0
        self._reaches = _widened(np.sqrt(METRICS[index.metric].square_of_radius(radii)))

    def _kept(self, found: host.Pairs) -> host.Pairs:
        return found.nearest(self._goal.k) if self._rank else found.sorted()

    def _ask(self, queries: Array, count: int, workers: int) -> tuple[host.Pairs, Array]:
        """The neighbours of the queries for which so many candidates are enough; and the other queries."""
        index, limits = self._index, self._reaches[queries]
        options = {"distance_upper_bound": _widened(limits.max()), "workers": workers}
        distances, points = index.tree.query(self._x[queries].astype(np.float64), range(1, count + 1), **options)
        if self._rank:
            limits = np.minimum(limits, _widened(distances[:, self._rank - 1]))
        is_settled = (distances[:, -1] > limits) | (count == len(index.rows))
        is_candidate = (distances <= limits[:, None]) & is_settled[:, None] & (points < len(index.rows))
        pairs = self._x, index.rows, queries.repeat(is_candidate.sum(axis=1)), points[is_candidate]
        return self._kept(
            host.Pairs.referenced(*pairs, self._radii, index.metric, skips_self=self._skips_self)
        ), queries[~is_settled]

    def _without_tree(self, queries: Array) -> list[host.Pairs]:
        index, parts = self._index, list[host.Pairs]()
        search = host.Search(index, host.Queries.of(self._x[queries], index.centre), self._radii[queries])
        search.visit(Nearest(self._rank) if self._rank else self._goal, parts.append)
        parts = [found._replace(queries=queries[found.queries]) for found in parts]
        return [self._kept(found.where((found.queries != found.points) | (not self._skips_self))) for found in parts]

    def lists_of(self, queries: Array, workers: int = 1) -> list[host.Pairs]:
        """Each query is in one part. Ties or a radius may need more candidates, and very many need no tree."""
        parts, count, points = [], self._rank + 1 if self._rank else _FIRST_WITHIN, len(self._index.rows)
        most = max(256, 8 * count if self._rank else points // 16)
        while len(queries) and count <= most:
            step, count = max(1, _ENTRIES_AT_ONCE // count), min(count, points)
            asked = [self._ask(queries[top : top + step], count, workers) for top in range(0, len(queries), step)]
            parts += [found for found, _ in asked]
            host.require_room(sum(len(found.points) for found in parts))
            queries, count = np.concatenate([left for _, left in asked]), 4 * count
        return parts + self._without_tree(queries) if len(queries) else parts


def visit(
    goal: Nearest | Within, index: host.Index, x: Array | None, radii: Array, take: Callable[[host.Pairs], None]
) -> None:
    """As `host.Search.visit`, through the tree where that is faster. `x` has the compared rows of any queries."""
    if not (goal.k and _suits(goal, index, index.rows if x is None else x)):
        return host.Search(index, None if x is None else host.Queries.of(x, index.centre), radii).visit(goal, take)
    search = _TreeSearch(goal, index, x, radii)
    # In the tree's own order, a block's queries meet the same few leaves.
    order = index.tree.indices if x is None and isinstance(goal, Nearest) else np.arange(len(radii))
    blocks = [np.sort(order[top : top + _BLOCK_QUERIES]) for top in range(0, len(order), _BLOCK_QUERIES)]

    def take_lists(queries: Array) -> None:
        for found in search.lists_of(queries):
            take(found)

    if isinstance(goal, Nearest):
        return for_each_block(take_lists, blocks)
    for queries in blocks:
        found = host.Pairs.joined(search.lists_of(queries, thread_count()))
        take(found.where(found.queries.argsort(kind="stable")))
    return None

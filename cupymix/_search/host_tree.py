"""Exact neighbours in few features on the host: SciPy's tree proposes candidates, and the reference ranks them."""

from collections.abc import Callable

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.switches import current_switches
from cupymix._pairs.threads import for_each_block, thread_count
from cupymix._search import host
from cupymix._search.goals import Nearest, Within
from cupymix._search.reference import Array

_MOST_FEATURES = 16
_LEAST_QUERIES, _MOST_QUERIES = 2048, 16384  # in a block. Threads wait for each other between NumPy's calls.
_ENTRIES_AT_ONCE = 2**20
_TRIED_QUERIES, _TRIED_POINTS, _LEAST_FOR_TRIAL = 16, 4096, 2048  # The last is in queries.
_MOST_SHARE_VISITED = 0.005  # at which the tree is as fast as BLAS, on real and normal rows of 8 to 16 features
_FIRST_WITHIN = 32  # candidates that a query with a radius asks for at first
# SciPy's squares must not overflow. Its distances are within these margins of the reference's, underflow included.
_GREATEST_VALUE, _RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e150, 1e-12, 1e-150


def _widened(distances: Array) -> Array:
    return distances * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN


def _share_visited(goal: Nearest | Within, index: host.Index, x: Array, rules: host.Rules) -> float:
    """Estimates the share of the points that a walk meets: those in the cube around a query's neighbours."""
    tried = np.linspace(0, len(x) - 1, _TRIED_QUERIES).astype(int)
    reaches, lists = np.sqrt(rules.of(tried).greatest_squares(index.metric, len(tried))), list[host.Pairs]()
    if isinstance(goal, Nearest):
        host.Search(index, index.queries(x[tried])).visit(Nearest(goal.k + 1), lists.append)
        found, squares = host.Pairs.joined(lists), np.zeros(len(tried))
        np.maximum.at(squares, found.queries, np.where(found.bands < 0, 0, found.squares))
        reaches = np.minimum(reaches, np.sqrt(squares))
    columns = index.rows[:: len(index.rows) // _TRIED_POINTS].T.astype(np.float64, order="C")
    counts = [
        (abs(columns - x[query, :, None]) <= reach).all(axis=0).mean()
        for query, reach in zip(tried, reaches, strict=True)
    ]
    return float(np.mean(counts))


def suits(goal: Nearest | Within, index: host.Index, x: Array, rules: host.Rules) -> bool:
    """Whether to search through the tree: by the shapes if they settle it, or else by a sample of the queries."""
    (points, features), forced = index.rows.shape, current_switches().route
    is_wanted = forced == "tree" if forced else points >= 16 * goal.k
    if not is_wanted or features > _MOST_FEATURES or not len(x) or METRICS[index.metric].is_product:
        return False
    # Measured on points that fill all their dimensions. Building the tree costs as much as about 64 dense queries.
    is_sure = forced or index.tree is not None or (points >= 2 ** (features + 7) and len(x) >= 64)
    if not (is_sure or (points >= _TRIED_POINTS and len(x) >= _LEAST_FOR_TRIAL)):
        return False
    if not all(max(-float(rows.min()), float(rows.max())) < _GREATEST_VALUE for rows in (x, index.rows)):
        return False
    return bool(is_sure) or _share_visited(goal, index, x, rules) < _MOST_SHARE_VISITED


def _build_tree(index: host.Index) -> None:
    from scipy.spatial import cKDTree

    if index.tree is None:
        index.tree = cKDTree(index.rows.astype(np.float64), balanced_tree=False)


def nearest_with_margins(index: host.Index, x: Array) -> tuple[Array, Array]:
    """Returns a likely nearest point for each row, and a lower bound on how much farther every other point is."""
    _build_tree(index)
    distances, points = index.tree.query(x, 2, workers=min(thread_count(), ceil_div(len(x), _LEAST_QUERIES)))
    return points[:, 0], distances[:, 1] * (1 - _RELATIVE_MARGIN) - _widened(distances[:, 0])


class _TreeSearch:
    def __init__(self, goal: Nearest | Within, index: host.Index, x: Array | None, rules: host.Rules) -> None:
        _build_tree(index)
        self._goal, self._index, self._rules, self._skips_self = goal, index, rules, x is None
        self._x = index.rows if x is None else x
        self._rank = min(goal.k + self._skips_self, len(index.rows)) if isinstance(goal, Nearest) else 0
        self._reaches = _widened(np.sqrt(rules.greatest_squares(index.metric, len(self._x))))

    def _kept(self, found: host.Pairs) -> host.Pairs:
        return found.nearest(self._goal.k) if self._rank else found.sorted()

    def _ask(self, queries: Array, count: int, workers: int) -> tuple[host.Pairs, Array]:
        """The neighbours of the queries for which so many candidates are enough; and the other queries."""
        index, limits = self._index, self._reaches[queries]
        options = {"distance_upper_bound": _widened(limits.max()), "workers": workers}
        distances, points = index.tree.query(self._x[queries].astype(np.float64), range(1, count + 1), **options)
        allowed = distances
        if labels := self._rules.labels:
            is_excluded = labels[0][queries, None] == labels[1].take(points, mode="clip")
            allowed = np.sort(np.where(is_excluded, np.inf, distances))
        if self._rank:
            limits = np.minimum(limits, _widened(allowed[:, self._rank - 1]))
        is_settled = (distances[:, -1] > limits) | (count == len(index.rows))
        is_candidate = (distances <= limits[:, None]) & is_settled[:, None] & (points < len(index.rows))
        pairs = self._x, index.rows, queries.repeat(is_candidate.sum(axis=1)), points[is_candidate]
        return self._kept(
            host.Pairs.referenced(*pairs, self._rules, index.metric, skips_self=self._skips_self)
        ), queries[~is_settled]

    def _without_tree(self, queries: Array) -> list[host.Pairs]:
        index, parts = self._index, list[host.Pairs]()
        search = host.Search(index, index.queries(self._x[queries]), self._rules.of(queries))
        search.visit(Nearest(self._rank) if self._rank else self._goal, parts.append)
        parts = [found._replace(queries=queries[found.queries]) for found in parts]
        return [self._kept(found.where((found.queries != found.points) | (not self._skips_self))) for found in parts]

    def lists_of(self, queries: Array, workers: int = 1) -> list[host.Pairs]:
        """Finds the queries' neighbours, in parts that each have whole lists.

        Ties or a radius may need more candidates, and very many need no tree.
        """
        parts, total, points = [], 0, len(self._index.rows)
        count = self._rank + 1 if self._rank else _FIRST_WITHIN
        # A query with labels may have to pass over all that are within its radius.
        meets_radius = not self._rank or (self._rules.labels and self._rules.radii is not None)
        most = max(256, 8 * count * bool(self._rank), points // 16 if meets_radius else 0)
        while len(queries) and count <= most:
            step, count, unsettled = max(1, _ENTRIES_AT_ONCE // count), min(count, points), []
            for top in range(0, len(queries), step):
                found, left = self._ask(queries[top : top + step], count, workers)
                host.require_room(total := total + len(found.points))
                parts.append(found)
                unsettled.append(left)
            queries, count = np.concatenate(unsettled), 4 * count
        return parts + self._without_tree(queries) if len(queries) else parts


def visit(
    goal: Nearest | Within,
    index: host.Index,
    x: Array | None,
    rules: host.Rules,
    take: Callable[[host.Pairs], None],
) -> None:
    """Searches through the tree where that is faster, and calls `take` as `host.Search.visit` does.

    `x` has the compared rows of any queries.
    """
    queries = index.rows if x is None else x
    if not (goal.k and suits(goal, index, queries, rules)):
        prepared = None if x is None else index.queries(x)
        return host.Search(index, prepared, rules).visit(goal, take)
    search = _TreeSearch(goal, index, x, rules)
    # In the tree's own order, a block's queries meet the same few leaves.
    order = index.tree.indices if x is None and isinstance(goal, Nearest) else np.arange(len(queries))
    count = (threads := thread_count()) * ceil_div(len(order), threads * _MOST_QUERIES)
    blocks = np.array_split(order, min(count, ceil_div(len(order), _LEAST_QUERIES)))

    def search_block(queries: Array) -> None:
        if isinstance(goal, Nearest):
            for found in search.lists_of(np.sort(queries)):
                take(found)
        else:
            found = host.Pairs.joined(search.lists_of(queries, threads))
            take(found.where(found.queries.argsort(kind="stable")))
        if rules.advance:
            rules.advance(len(queries))

    return for_each_block(search_block, blocks, most_threads=1 if isinstance(goal, Within) else np.inf)

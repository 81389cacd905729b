"""Batches of clouds on the host, masks, and rows that may not be finite. Callers silence floating-point warnings."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from cupymix._search import host, host_repeats
from cupymix._search.goals import Nearest, Within
from cupymix._search.reference import Array
from cupymix._search.scope import Clouds

# Clouds of so few pairs would spend longer in NumPy's calls than on the reference of every pair. They go together.
_SMALL_PAIRS, _PAIRS_AT_ONCE = 1024, 2**18


def _runs(pairs: Array) -> Iterator[tuple[int, int]]:
    """Cuts the clouds into runs: each large one alone, and the small ones between them together."""
    is_large, round_of = pairs > _SMALL_PAIRS, pairs.cumsum() // _PAIRS_AT_ONCE
    starts = 1 + np.flatnonzero(is_large[1:] | is_large[:-1] | (round_of[1:] != round_of[:-1]))
    return itertools.pairwise([0, *starts.tolist(), len(pairs)] if len(pairs) else [])


def _all_pairs(x_offsets: Array, y_offsets: Array) -> tuple[Array, Array]:
    """The rows of each query and point that share a cloud."""
    widths = np.diff(y_offsets)
    pairs = np.diff(x_offsets) * widths
    clouds = np.arange(len(pairs)).repeat(pairs)
    rows, columns = np.divmod(np.arange(len(clouds)) - (pairs.cumsum() - pairs)[clouds], widths[clouds])
    return x_offsets[clouds] + rows, y_offsets[clouds] + columns


def visit(
    goal: Nearest | Within,
    sides: list[Array],
    clouds: Clouds | None,
    mask: Array | None,
    rules: host.Rules,
    metric: str,
    take: Callable[[host.Pairs], None],
) -> None:
    """Searches cloud by cloud, and calls `take` as `host.Search.visit` does.

    `sides` has the queries and points, or only points that are both.
    """
    x, y, skips_self = sides[0], sides[-1], len(sides) == 1
    x_ids, y_ids = (np.flatnonzero(np.isfinite(rows).all(axis=1)) for rows in (x, y))
    y_ids = y_ids if mask is None else y_ids[mask[y_ids]]
    given = (clouds or Clouds(1)).offsets_on_host(len(x), len(y))
    x_offsets, y_offsets = x_ids.searchsorted(given[0]), y_ids.searchsorted(given[1])
    pairs = np.diff(x_offsets) * np.diff(y_offsets)

    def search(queries: Array, points: Array) -> None:
        # A mask parts the queries from the points, and then one spare place allows for the query itself.
        finds_self = skips_self and mask is not None

        def take_by_row(found: host.Pairs) -> None:
            found = found._replace(queries=queries[found.queries], points=points[found.points])
            found = found.where(found.queries != found.points) if finds_self else found
            take(found.nearest(goal.k) if finds_self and isinstance(goal, Nearest) else found)

        its_goal = Nearest(goal.k + finds_self) if isinstance(goal, Nearest) else goal
        its_queries, its_rules = None if skips_self and not finds_self else x[queries], rules.of(queries, points)
        host_repeats.visit(
            its_goal, host.Index(y[points], metric), its_queries, its_rules._replace(advance=rules.advance), take_by_row
        )

    for first, end in _runs(pairs):
        if pairs[first] > _SMALL_PAIRS:
            search(x_ids[x_offsets[first] : x_offsets[end]], y_ids[y_offsets[first] : y_offsets[end]])
            continue
        i, j = _all_pairs(x_offsets[first : end + 1], y_offsets[first : end + 1])
        found = host.Pairs.referenced(x, y, x_ids[i], y_ids[j], rules, metric, skips_self=skips_self)
        take(found.nearest(goal.k) if isinstance(goal, Nearest) else found.sorted())

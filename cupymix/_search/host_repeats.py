"""Repeated rows on the host. They all tie, so a search would otherwise take the reference of every pair of them.

Of equal points only the first k can be found, and equal queries need one search.
"""

from collections.abc import Callable

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._search import host, host_tree
from cupymix._search.goals import Nearest, Within
from cupymix._search.progress import scaled
from cupymix._search.reference import Array, taken

_VALUES_AT_ONCE = 2**18
_FIRST_FEATURES, _FEW_ROWS = 4, 8
_SAMPLED_POINTS, _LEAST_STEP = 256, 32  # for each query; and between them
_LEAST_TIED_SHARE = 1 / 8  # of the points. Fewer references take less time than finding the repeats would.
_MOST_HIDDEN_SHARE = 1 / 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # The leading bits of a product with it depend on all of the other factor.


def _ranges(starts: Array, lengths: Array) -> Array:
    """The integers of each range, one range after another."""
    return np.asarray(np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths))


def _by_hash(rows: Array) -> tuple[Array, Array]:
    """The rows' numbers, ordered by a hash of their values and then by themselves; and where each hash begins."""
    weights, bits = np.random.default_rng(0).uniform(1, 2, rows.shape[1]), len(rows).bit_length()
    sums = np.einsum("ij,j->i", rows, weights, dtype=np.float64, casting="unsafe") + 0.0  # which has one zero
    keys = np.sort((sums.view(np.uint64) * _MIXER) >> bits << bits | np.arange(len(rows), dtype=np.uint64))
    return (keys % 2**bits).astype(np.int64), np.r_[True, (keys[1:] ^ keys[:-1]) >= 2**bits]


class Repeats:
    """Runs of equal rows, each in the order of its indices. Equal rows may by chance be in several runs."""

    def __init__(self, rows: Array, order: Array, is_first: Array) -> None:
        self._rows, self.order, self.starts = rows, order, np.flatnonzero(is_first)
        self.sizes = np.diff(self.starts, append=len(order))
        self._trimmed: dict[int, tuple[Array, host.Index]] = {}

    @classmethod
    def among(cls, rows: Array, *, compares: bool = True) -> "Repeats | None":
        """Finds the repeated rows, or returns None if there are too few to matter. Unless it `compares`, it may err."""
        # A few features usually show that the rows differ.
        for step in dict.fromkeys([ceil_div(rows.shape[1], _FIRST_FEATURES), 1]):
            order, is_first = _by_hash(rows[:, ::step])
            if np.square(np.diff(np.flatnonzero(is_first), append=len(rows))).sum() < 1.25 * len(rows):
                return None
        alike = np.flatnonzero(~is_first)
        for some in np.array_split(alike, 1 + rows.size // _VALUES_AT_ONCE) if compares else ():
            is_first[some] = (taken(rows, order[some]) != taken(rows, order[some - 1])).any(axis=1)
        return cls(rows, order, is_first)

    def common(self) -> Array:
        """The first row of each run that has others."""
        return np.asarray(self.order[self.starts[self.sizes > 1]])

    def trimmed(self, copies: int, metric: str) -> tuple[Array, host.Index]:
        """The numbers of each run's first so many rows, and their index. The last one made is kept."""
        if not (made := self._trimmed.get(copies)):
            kept = np.sort(self.order[_ranges(self.starts, np.minimum(self.sizes, copies))])
            self._trimmed = {copies: (made := (kept, host.Index(taken(self._rows, kept), metric)))}
        return made

    def spread(self, found: host.Pairs) -> host.Pairs:
        """Copies the sorted lists of some runs to all the rows of those runs."""
        runs, starts, lengths = np.unique(found.queries, return_index=True, return_counts=True)
        queries = self.order[_ranges(self.starts[runs], self.sizes[runs])]
        lists = np.arange(len(runs)).repeat(self.sizes[runs])[order := queries.argsort()]
        pairs = found.where(_ranges(starts[lists], lengths[lists]))
        return pairs._replace(queries=queries[order].repeat(lengths[lists]))


def _later_copies(rows: Array, repeated: Array, copies: int) -> Array:
    """The numbers of all but the first so many copies of each of the repeated rows. It needs no sort."""
    later = []
    for row in rows[repeated]:
        feature, equal = abs(row).argmax(), []
        alike = np.flatnonzero(rows[:, feature] == row[feature])
        for some in np.array_split(alike, 1 + len(alike) * len(row) // _VALUES_AT_ONCE):
            is_same = taken(rows, some) == row
            equal.append(some if is_same.all() else some[is_same.all(axis=1)])
        later.append(np.concatenate(equal)[copies:])
    return np.concatenate(later)


def _visit_without(
    unwanted: Array, goal: Nearest, index: host.Index, x: Array, rules: host.Rules, take: Callable[[host.Pairs], None]
) -> None:
    """Hides a few points from BLAS; or, if they are many or the tree is wanted, searches a copy of the others."""
    if len(unwanted) < _MOST_HIDDEN_SHARE * len(index.rows) and not host_tree.suits(goal, index, x, rules):
        index = host.Index(index.rows, index.metric, index.centre)
        index.prepared.operand[unwanted, -1] = np.inf  # in place of their norms
        return host.Search(index, index.queries(x), rules).visit(goal, take)
    kept = np.delete(np.arange(len(index.rows)), unwanted)
    index = host.Index(taken(index.rows, kept), index.metric)
    return host_tree.visit(goal, index, x, rules, lambda found: take(found._replace(points=kept[found.points])))


def visit(
    goal: Nearest | Within,
    index: host.Index,
    x: Array | None,
    rules: host.Rules,
    take: Callable[[host.Pairs], None],
) -> None:
    """Searches without the rows that only repeat others, and calls `take` as `host.Search.visit` does."""
    queries, radii = index.rows if x is None else x, rules.radii
    # With labels, the first copies of a row may be excluded ones.
    if isinstance(goal, Within) or rules.labels or not (goal.k and len(queries)):
        return host_tree.visit(goal, index, x, rules, take)
    is_new, index.is_new = index.is_new, False
    if index.repeats is host.UNKNOWN and len(index.rows) >= _LEAST_STEP * len(queries):
        # Few queries suffer only from runs so long that a sample shows them.
        step = max(_LEAST_STEP, len(index.rows) // (_SAMPLED_POINTS * len(queries)))
        sampled = Repeats.among(index.rows[::step], compares=False)
        if not sampled or step * sampled.sizes.max() * len(queries) < _LEAST_TIED_SHARE * len(index.rows):
            return host_tree.visit(goal, index, x, rules, take)
        if is_new and len(common := sampled.common()) <= _FEW_ROWS:
            return _visit_without(_later_copies(index.rows, step * common, goal.k), goal, index, queries, rules, take)
    if index.repeats is host.UNKNOWN:
        index.repeats = Repeats.among(index.rows)
    if not isinstance(index.repeats, Repeats):
        return host_tree.visit(goal, index, x, rules, take)
    # One spare place allows for the query itself.
    rank = goal.k + (x is None)
    kept, trimmed = index.repeats.trimmed(rank, index.metric)
    equal = (index.repeats if x is None else Repeats.among(x)) if radii is None or (radii == radii[0]).all() else None

    def take_by_row(found: host.Pairs) -> None:
        found = found._replace(points=kept[found.points])
        found = equal.spread(found) if equal else found
        if x is None:
            found = found.where(found.queries != found.points)
            found = found.where(found.ranks() < goal.k)
        take(found)

    searched = equal.order[equal.starts] if equal else slice(None)
    distinct = queries[searched]
    rules = rules.of(searched)._replace(advance=scaled(rules.advance, len(queries) / len(distinct)))
    return host_tree.visit(Nearest(rank), trimmed, distinct, rules, take_by_row)

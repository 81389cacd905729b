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
_SAMPLED_POINTS = 256  # for each query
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


def _with_copies_hidden(index: host.Index, rows: Array, copies: int) -> host.Index:
    """Returns an index in which BLAS finds only the first so many copies of each of those rows. It needs no sort."""
    index = host.Index(index.rows, index.metric, index.centre)
    shares = index.prepared.shares
    for row in rows:
        alike, equal = np.flatnonzero(shares == shares[row]), []
        for some in np.array_split(alike, 1 + len(alike) * index.rows.shape[1] // _VALUES_AT_ONCE):
            is_same = taken(index.rows, some) == index.rows[row]
            equal.append(some if is_same.all() else some[is_same.all(axis=1)])
        index.prepared.operand[np.concatenate(equal)[copies:], -1] = np.inf  # in place of their norms
    return index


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
    # Few queries suffer only from repeats so many that a sample shows them.
    step = len(index.rows) // (_SAMPLED_POINTS * len(queries))
    is_new, index.is_new = index.is_new, False
    sampled = index.repeats is host.UNKNOWN and step >= 2 and Repeats.among(index.rows[::step], compares=False)
    if (
        sampled
        and is_new
        and not host_tree.suits(goal, index, queries, rules)
        and len(common := sampled.common()) <= _FEW_ROWS
    ):
        index = _with_copies_hidden(index, step * common, goal.k)
        return host.Search(index, index.queries(queries), rules).visit(goal, take)
    if sampled or (index.repeats is host.UNKNOWN and step < 2):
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

"""Exact neighbours on the host: float64 BLAS rules most points out, and the reference ranks the rest."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.results import require_host_memory
from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs import cpu, sphere
from cupymix._pairs.bounds import reference_gap_weights
from cupymix._pairs.threads import for_each_block, thread_count
from cupymix._search.goals import Nearest, Within
from cupymix._search.progress import Advance
from cupymix._search.reference import Array, compared_rows, metric_values, references

UNKNOWN = object()

_BLOCK_POINTS = 8192
_BLOCK_ENTRIES = 2**21
_LEAST_ROWS = 64  # in a block, for BLAS to run at speed
_BUNDLE = 32  # points whose least estimate is looked at first


class Rules(NamedTuple):
    """Which points each query may find, and who is told of the search's progress."""

    radii: Array | None = None
    labels: tuple[Array, Array] | None = None  # of the queries and the points. Equal ones exclude.
    advance: Advance | None = None

    def of(self, queries: Array | slice, points: Array | slice = slice(None)) -> "Rules":
        """The rules for some of the rows, whose progress is not told."""
        radii = None if self.radii is None else self.radii[queries]
        return Rules(radii, self.labels and (self.labels[0][queries], self.labels[1][points]))

    def greatest_squares(self, metric: str, count: int) -> Array:
        """For each of so many queries, at least the reference square of any point within its radius."""
        return np.broadcast_to(np.inf if self.radii is None else METRICS[metric].square_of_radius(self.radii), count)


class Pairs(NamedTuple):
    queries: Array
    points: Array
    squares: Array  # references, or else the least that those can be
    bands: Array  # of references
    values: Array  # of the metric, from those

    @classmethod
    def referenced(
        cls, x: Array, y: Array, i: Array, j: Array, rules: Rules, metric: str, *, skips_self: bool = False
    ) -> "Pairs":
        """Computes the references of the pairs (x[i], y[j]), and keeps the finite ones that the rules allow."""
        values = metric_values(*(keys := references(x, y, i, j, metric)), metric)
        found = cls(i, j, *keys, sphere.angles_between(x[i], y[j], values) if METRICS[metric].on_sphere else values)
        counts = np.isfinite(found.squares) & ((i != j) | (not skips_self))
        if rules.radii is not None:
            counts &= found.values <= rules.radii[i]
        if rules.labels:
            counts &= rules.labels[0][i] != rules.labels[1][j]
        return found if counts.all() else found.where(counts)

    @classmethod
    def joined(cls, parts: list["Pairs"]) -> "Pairs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, chosen: Array) -> "Pairs":
        return Pairs(*(values[chosen] for values in self))

    def sorted(self) -> "Pairs":
        """Sorts by query, reference and point.

        Only the lists that are out of order are touched, since a tree's seldom are.
        """
        queries, points, squares, bands, _ = self
        order, steps = np.arange(len(queries)), np.diff(queries)
        is_nearer = (squares[:-1] < squares[1:]) | ((squares[:-1] == squares[1:]) & (points[:-1] < points[1:]))
        is_before = (steps > 0) | (bands[:-1] < bands[1:]) | ((bands[:-1] == bands[1:]) & is_nearer)
        some = order if (steps < 0).any() else np.flatnonzero(np.isin(queries, queries[1:][~is_before]))
        order[some] = some[np.lexsort((points[some], squares[some], bands[some], queries[some]))]
        return self.where(order) if len(some) else self

    def ranks(self) -> Array:
        """Each sorted pair's place in its query's list."""
        places = np.arange(len(self.queries))
        return np.asarray(places - np.maximum.accumulate(places * (np.diff(self.queries, prepend=-1) > 0)))

    def nearest(self, k: int) -> "Pairs":
        """Keeps the k nearest for each query, sorted."""
        found = self.sorted()
        has_longer_list = (found.queries[k:] == found.queries[: -k or None]).any()  # A tree's seldom has.
        return found.where(found.ranks() < k) if has_longer_list else found


def require_room(pairs: int) -> None:
    """Raises unless the host can hold the pairs' distances and indices twice, since pieces are joined at the end."""
    require_host_memory(2 * 12 * pairs, "the pairs within this radius", "lower the radius")


def _up(values: Array) -> Array:
    return np.asarray(np.nextafter(values, np.inf))


def prepare(rows: Array, centre: Array, *, is_y: bool) -> cpu.Prepared:
    return cpu.Prepared.of(rows, centre, reference_gap_weights(rows.shape[1]), is_y=is_y)


def _prepare_for_products(rows: Array, *, is_y: bool) -> cpu.Prepared:
    """Rows [x / 2^e, 1] and [-y, 0], whose inner products estimate minus the reference over 2^e.

    No entry of a scaled query is above 1, so the rounding of BLAS and of the reference is the point's share alone.
    What underflow loses is the query's.
    """
    operand, features = np.empty((len(rows), rows.shape[1] + 1)), rows.shape[1]
    values = operand[:, :-1]
    values[...], operand[:, -1] = rows, not is_y
    if is_y:
        np.negative(values, out=values)
        return cpu.Prepared(
            operand, (2 * features + 8) * 2.0**-53 * (1 + features * 2.0**-50) * abs(values).sum(axis=1)
        )
    exponents = np.frexp(abs(values).max(axis=1, initial=0))[1]
    np.ldexp(values, -exponents[:, None], out=values)
    return cpu.Prepared(operand, np.ldexp(float(features), np.maximum(-exponents, 0) - 1072))


class Index:
    """Compared rows, prepared once for any number of searches. Callers silence floating-point warnings."""

    def __init__(self, rows: Array, metric: str, centre: Array | None = None) -> None:
        self.rows, self.metric = rows, metric
        self.centre = cpu.find_centre(self.rows, self.rows) if centre is None else centre
        self.tree: Any = None  # SciPy's, once a search has built it
        self.repeats: Any = UNKNOWN  # until `host_repeats` has looked for them
        self.is_new = True  # until its first search
        self._room: dict[str, Array] = {}  # for more rows, which `extended` indexes share

    @functools.cached_property
    def prepared(self) -> cpu.Prepared:
        return self._prepare(self.rows, is_y=True)

    def _prepare(self, rows: Array, *, is_y: bool) -> cpu.Prepared:
        if METRICS[self.metric].is_product:
            return _prepare_for_products(rows, is_y=is_y)
        return prepare(rows, self.centre, is_y=is_y)

    def extended(self, given: Array, capacity: int) -> "Index":
        """Returns the index of the given rows, of which this one has the first. Only the others are prepared.

        The two share memory for `capacity` rows, so only the longest of them may be extended again.
        """
        count, longer = len(self.rows), Index(given, self.metric, self.centre)
        longer._room = room = self._room

        def joined(name: str, own: Array, added: Array) -> Array:
            if name not in room:
                room[name] = np.empty((capacity, *own.shape[1:]))
            if own.base is not room[name]:
                room[name][:count] = own
            room[name][count : len(given)] = added
            return room[name][: len(given)]

        if (added := compared_rows(others := given[count:], self.metric)) is not others:
            longer.rows = joined("rows", self.rows, added)
        if own := vars(self).get("prepared"):
            new = self._prepare(added, is_y=True)
            longer.prepared = cpu.Prepared(
                joined("operand", own.operand, new.operand), joined("shares", own.shares, new.shares)
            )
        return longer

    def queries(self, rows: Array) -> "Queries":
        return Queries(rows, self._prepare(rows, is_y=False))


class Queries(NamedTuple):
    """Queries, prepared once for any index with the same centre."""

    rows: Array
    prepared: cpu.Prepared


class _Block:
    """Estimates, each within its two rows' shares of the reference. A bundle is every so-manyth of the points."""

    def __init__(self, estimates: Array, query_shares: Array, shares: Array, first_point: int, bundle: int) -> None:
        self._first_point, self._query_shares = first_point, query_shares
        self._shares = shares.reshape(1 if len(shares) % bundle else bundle, -1)
        self._estimates = estimates.reshape(-1, *self._shares.shape)
        self._minima = self._estimates.min(axis=1) if len(self._shares) > 1 else self._estimates[:, 0]
        self._bundle_shares = self._shares.max(axis=0)

    def upper_ends(self) -> Array:
        """Returns a value for each query and bundle. One of that bundle's references is at most `limit_of` it."""
        return np.asarray(self._minima + self._bundle_shares)

    def limit_of(self, upper_ends: Array) -> Array:
        return _up(_up(upper_ends) + self._query_shares)

    def candidates(self, limits: Array) -> Pairs:
        """Every pair whose reference may be at or under its query's limit. The list is never cut short."""
        # Rounding to nearest keeps the order of a difference and any float64 that it is at or under.
        # Only an excluded pair has an infinite estimate, and no limit admits that.
        thresholds = np.minimum(_up(limits + self._query_shares), np.finfo(np.float64).max)
        hits = np.flatnonzero(self._minima - self._bundle_shares <= thresholds[:, None])
        queries, bundles = np.divmod(hits, len(self._bundle_shares))
        lower_ends = self._estimates[queries, :, bundles] - self._shares.T[bundles]
        hits, members = np.nonzero(lower_ends <= thresholds[queries, None])
        points = self._first_point + members * len(self._bundle_shares) + bundles[hits]
        least = -_up(self._query_shares[queries[hits]] + _up(-lower_ends[hits, members]))
        return Pairs(queries[hits], points, least, np.zeros(len(points), np.int8), least)


class Search:
    """A search by BLAS. With no queries, the points search for each other, and each is left out of its own list."""

    def __init__(self, index: Index, queries: Queries | None, rules: Rules | None = None) -> None:
        self._index, self._skips_self, self._rules = index, queries is None, rules or Rules()
        self._queries = queries or index.queries(index.rows)
        self._points, self._of_thread = index.prepared, threading.local()

    def _cut(self, least_points: int) -> tuple[list[slice], list[slice]]:
        n, m = len(self._queries.rows), len(self._index.rows)
        width = min(m, max(least_points, _BLOCK_POINTS, _BLOCK_ENTRIES // max(n, _LEAST_ROWS) // _BUNDLE * _BUNDLE))
        height = max(1, _BLOCK_ENTRIES // width)
        if n * m > _BLOCK_ENTRIES and height > _LEAST_ROWS:
            threads = thread_count()
            height = max(ceil_div(n, threads * ceil_div(n, threads * height)), _LEAST_ROWS)
            # Threads take turns with the interpreter at each of NumPy's calls, so blocks stay large.
            width = min(m, max(width, _BLOCK_ENTRIES // height // _BUNDLE * _BUNDLE))
        rows = [slice(top, min(top + height, n)) for top in range(0, n, height)]
        # Points that do not fill a bundle get a block of their own, or a whole block would have no bundles.
        cuts = sorted({*range(0, m, width), m - m % _BUNDLE if m > _BLOCK_POINTS else m, m})
        return rows, [slice(*ends) for ends in itertools.pairwise(cuts)]

    def _block(self, rows: slice, columns: slice, bundle: int) -> _Block:
        queries, points = self._queries.prepared, self._points
        x, y = queries.operand[rows], points.operand[columns]
        # A thread keeps its memory from block to block, since threads wait for each other over new pages.
        if len(getattr(self._of_thread, "memory", ())) < len(x) * len(y):
            self._of_thread.memory = np.empty(len(x) * len(y))
        estimates = np.matmul(x, y.T, out=self._of_thread.memory[: len(x) * len(y)].reshape(len(x), len(y)))
        if labels := self._rules.labels:
            np.copyto(estimates, np.inf, where=labels[0][rows, None] == labels[1][columns])
        return _Block(estimates, queries.shares[rows], points.shares[columns], columns.start, bundle)

    def _referenced(self, found: Pairs, rows: slice) -> Pairs:
        """Computes the references of candidates, whose queries count from the start of their block."""
        pairs = self._queries.rows, self._index.rows, found.queries + rows.start, found.points
        return Pairs.referenced(*pairs, self._rules, self._index.metric, skips_self=self._skips_self)

    def _nearest(self, rows: slice, blocks: list[slice], k: int) -> Pairs:
        # One spare place allows for the query itself.
        rank, best, waiting = k + self._skips_self, list[Pairs](), []
        least_uppers = np.full((rows.stop - rows.start, rank), np.inf)
        within = self._rules.of(rows).greatest_squares(self._index.metric, len(least_uppers))
        for columns in blocks:
            block = self._block(rows, columns, _BUNDLE if columns.stop - columns.start >= 2 * _BUNDLE * rank else 1)
            least_uppers = np.partition(np.hstack([least_uppers, block.upper_ends()]), rank - 1)[:, :rank]
            limits = np.minimum(block.limit_of(least_uppers[:, -1]), within)
            waiting.append(block.candidates(limits))
            # References wait for the last limits, unless ties would fill the memory.
            if columns is blocks[-1] or sum(len(found.points) for found in waiting) > _BLOCK_ENTRIES:
                found, waiting = Pairs.joined(waiting), []
                found = self._referenced(found.where(found.squares <= limits[found.queries]), rows)
                best = [Pairs.joined([*best, found]).nearest(k)]
        return best[0]

    def visit(self, goal: Nearest | Within, take: Callable[[Pairs], None]) -> None:
        """Calls `take` with the sorted pairs of each block of queries: in order, or for `Nearest` from any thread."""
        is_within = isinstance(goal, Within)
        if not ((k := min(goal.k, len(self._index.rows) - self._skips_self)) or is_within):
            return
        all_rows, blocks = self._cut(least_points=k + 1)

        def search_block(rows: slice) -> None:
            take(self._within(rows, blocks) if is_within else self._nearest(rows, blocks, k))
            if self._rules.advance:
                self._rules.advance(rows.stop - rows.start)

        for_each_block(search_block, all_rows, most_threads=1 if is_within else np.inf)

    def _within(self, rows: slice, blocks: list[slice]) -> Pairs:
        parts, total, limits = [], 0, self._rules.of(rows).greatest_squares(self._index.metric, rows.stop - rows.start)
        for columns in blocks:
            parts.append(self._referenced(self._block(rows, columns, _BUNDLE).candidates(limits), rows))
            require_room(total := total + len(parts[-1].points))
        return Pairs.joined(parts).sorted()

"""Each row's nearest centre on the host, with a margin that says how far the centres may move before it can change.

A row's margin is at most (1 - e) times its true distance from any other centre, less (1 + e) times that from its own.
Here e is the reference's relative error, so a positive margin proves the label. By the triangle inequality, a margin
shrinks by no more than two centres move (Hamerly, 2010).
"""

import threading
from typing import NamedTuple

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._pairs import cpu
from cupymix._pairs.threads import for_each_block, thread_count
from cupymix._search import host, host_tree
from cupymix._search.goals import Nearest
from cupymix._search.reference import Array, taken

# A block of estimates is read twice, so it should stay in the cache. But BLAS needs some hundred rows to run at speed.
_CACHED_ENTRIES, _MOST_ENTRIES, _BLAS_ROWS = 2**19, 2**21, 256
_LEAST_ROWS, _MOST_ROWS = 2**12, 2**14  # whose margins are found together: so few that temporaries stay in the cache
_FEW_CENTRES = 24
# In products, what ranking an entry costs, and the least for a thread: threads take turns between NumPy's calls.
_ENTRY_WORK, _THREAD_WORK = 16, 2**25
_LEAST_MOVE = 1e-150  # More than a move can lose to underflow.


def _slack(features: int) -> float:
    """Outweighs twice the reference's relative error, with the roundings of a margin's own formula."""
    return (features + 8) * 2.0**-50


class Closest(NamedTuple):
    """Each row's nearest centre, and its margin."""

    labels: Array
    margins: Array

    def margins_after(self, before: Array, after: Array) -> Array:
        """The margins once the centres have moved, as a new array."""
        steps = np.subtract(after, before, dtype=np.float64)
        moves = np.sqrt(np.square(steps).sum(axis=1)) * (1 + _slack(steps.shape[1])) + _LEAST_MOVE
        margins = self.margins - (moves + moves.max()).take(self.labels)
        margins *= 1 - 2.0**-51  # for the rounding of that difference
        return np.asarray(margins)


def _two_least(x: Array, y: Array, memory: Array) -> tuple[Array, Array, Array]:
    """Returns the place of the least entry in each row of x y^T, that entry, and the least of the others."""
    entries = memory[: len(x) * len(y)]
    if len(y) <= _FEW_CENTRES:  # NumPy is slow along short rows, so these are laid out a centre at a time.
        block = np.matmul(y, x.T, out=entries.reshape(len(y), len(x)))
        least = block.min(axis=0)
        labels = ((block == least) * np.arange(len(y), dtype=np.uint8)[:, None]).max(axis=0).astype(np.int64)
        entries[labels * len(x) + np.arange(len(x))] = np.inf
        return labels, least, block.min(axis=0)
    block, firsts = np.matmul(x, y.T, out=entries.reshape(len(x), len(y))), np.arange(0, len(entries), len(y))
    places = firsts + (labels := block.argmin(axis=1))
    least, entries[places] = entries[places], np.inf
    return labels, least, entries[firsts + block.argmin(axis=1)]  # which is faster than `min` on short rows


def _prepared(queries: host.Queries, rows: Array | slice) -> cpu.Prepared:
    operand, shares = queries.prepared.operand, queries.prepared.shares
    return cpu.Prepared(operand[rows] if isinstance(rows, slice) else taken(operand, rows), shares[rows])


def _by_products(index: host.Index, queries: host.Queries, chosen: Array | None) -> Closest:
    """Labels and margins from BLAS's estimates. A label holds only if its margin is positive."""
    y, count, (centres, features) = index.prepared, len(queries.rows if chosen is None else chosen), index.rows.shape
    labels, margins, of_thread = np.empty(count, np.int64), np.empty(count), threading.local()
    height = min(max(_CACHED_ENTRIES // centres, _BLAS_ROWS), _MOST_ENTRIES // centres, _MOST_ROWS) or 1
    greatest_share, slack = y.shares.max(), _slack(features)

    def fill(rows: slice) -> None:
        if not hasattr(of_thread, "memory"):
            of_thread.memory = np.empty(min(height, count) * centres)
        x = _prepared(queries, rows if chosen is None else chosen[rows])
        tops = range(0, len(x.shares), height)
        found = [_two_least(x.operand[top : top + height], y.operand, of_thread.memory) for top in tops]
        labels[rows], least, second = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        errors = x.shares + greatest_share
        margins[rows] = np.sqrt(second - errors) * (1 - slack) - np.sqrt(least + errors) * (1 + slack)

    threads = max(min(count * centres * (features + _ENTRY_WORK) // _THREAD_WORK, thread_count()), 1)
    step = height * ceil_div(min(ceil_div(count, 2 * threads), _LEAST_ROWS) or 1, height)
    for_each_block(fill, [slice(top, top + step) for top in range(0, count, step)], most_threads=threads)
    return Closest(labels, margins)


def closest(index: host.Index, queries: host.Queries, chosen: Array | None = None) -> Closest:
    """Labels the chosen queries, or all of them. Callers silence floating-point warnings."""
    if host_tree.suits(Nearest(1), index, queries.rows, host.Rules()) and (chosen is None or len(chosen)):
        rows = queries.rows if chosen is None else taken(queries.rows, chosen)
        labels, margins = host_tree.nearest_with_margins(index, rows)
    else:
        labels, margins = _by_products(index, queries, chosen)
    if len(in_doubt := np.flatnonzero(~(margins > 0))):
        numbers = in_doubt if chosen is None else chosen[in_doubt]
        search = host.Search(index, host.Queries(queries.rows[numbers], _prepared(queries, numbers)))
        search.visit(Nearest(1), lambda found: labels.put(in_doubt[found.queries], found.points))
    return Closest(labels, margins)

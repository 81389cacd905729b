"""Each row's nearest centre on the host, with a margin that says how far the centres may move before it can change.

A row's margin is at most (1 - e) times its true distance from any other centre, less (1 + e) times that from its own.
Here e is the reference's relative error, so a positive margin proves the label. By the triangle inequality, a margin
shrinks by no more than two centres move (Hamerly, 2010).
"""

import threading
from typing import NamedTuple

import numpy as np

from cupymix._pairs import cpu
from cupymix._pairs.threads import for_each_block
from cupymix._search import host, host_tree
from cupymix._search.goals import Nearest
from cupymix._search.reference import Array, taken

# A block of estimates is read twice, so it should stay in the cache. But BLAS needs some hundred rows to run at speed.
_CACHED_ENTRIES, _MOST_ENTRIES, _BLAS_ROWS = 2**19, 2**21, 256
_MOST_ROWS, _FEW_CENTRES = 2**14, 24  # The first keeps a block's temporaries in the cache too.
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


def _prepared_rows(queries: host.Queries, rows: Array | slice) -> cpu.Prepared:
    """Returns some of the queries, as BLAS takes them."""
    operand, shares = queries.prepared.operand, queries.prepared.shares
    return cpu.Prepared(operand[rows] if isinstance(rows, slice) else taken(operand, rows), shares[rows])


def _closest_by_blas(index: host.Index, queries: host.Queries, chosen: Array | None) -> Closest:
    """Labels and margins from BLAS's estimates. A label holds only if its margin is positive."""
    y, count, (centres, features) = index.prepared, len(queries.rows if chosen is None else chosen), index.rows.shape
    labels, margins, of_thread = np.empty(count, np.int64), np.empty(count), threading.local()
    height = min(max(_CACHED_ENTRIES // centres, _BLAS_ROWS), _MOST_ENTRIES // centres, _MOST_ROWS) or 1
    greatest_share, slack = y.shares.max(), _slack(features)

    def fill(rows: slice) -> None:
        if not hasattr(of_thread, "memory"):
            of_thread.memory = np.empty(min(height, count) * centres)
        x = _prepared_rows(queries, rows if chosen is None else chosen[rows])
        labels[rows], least, second = _two_least(x.operand, y.operand, of_thread.memory)
        errors = x.shares + greatest_share
        margins[rows] = np.sqrt(second - errors) * (1 - slack) - np.sqrt(least + errors) * (1 + slack)

    threads = count * centres * (features + _ENTRY_WORK) // _THREAD_WORK
    for_each_block(fill, [slice(top, top + height) for top in range(0, count, height)], most_threads=threads)
    return Closest(labels, margins)


def closest(index: host.Index, queries: host.Queries, chosen: Array | None = None) -> Closest:
    """Labels the chosen queries, or all of them. Callers silence floating-point warnings."""
    if host_tree.suits(Nearest(1), index, queries.rows, host.Rules()) and (chosen is None or len(chosen)):
        rows = queries.rows if chosen is None else taken(queries.rows, chosen)
        labels, margins = host_tree.nearest_with_margins(index, rows)
    else:
        labels, margins = _closest_by_blas(index, queries, chosen)
    if len(in_doubt := np.flatnonzero(~(margins > 0))):
        numbers = in_doubt if chosen is None else chosen[in_doubt]
        search = host.Search(index, host.Queries(queries.rows[numbers], _prepared_rows(queries, numbers)))
        search.visit(Nearest(1), lambda found: labels.put(in_doubt[found.queries], found.points))
    return Closest(labels, margins)

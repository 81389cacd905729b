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
from cupymix._search import host
from cupymix._search.goals import Nearest
from cupymix._search.reference import Array, taken

# A block of estimates is read twice, so it should stay in the cache. But BLAS needs some hundred rows to run at speed.
_CACHED_ENTRIES, _MOST_ENTRIES, _BLAS_ROWS = 2**19, 2**21, 256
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


def _two_least(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Returns the place of the least entry in each row of x y^T, that entry, and the least of the others."""
    labels, least, second = np.empty(len(x), np.int64), np.empty(len(x)), np.empty(len(x))
    height = max(1, min(len(x), max(_CACHED_ENTRIES // len(y), _BLAS_ROWS), _MOST_ENTRIES // len(y)))
    starts, of_thread = np.arange(height) * len(y), threading.local()

    def fill(rows: slice) -> None:
        if not hasattr(of_thread, "memory"):
            of_thread.memory = np.empty((height, len(y)))
        block = np.matmul(x[rows], y.T, out=of_thread.memory[: len(labels[rows])])
        entries, firsts = block.ravel(), starts[: len(block)]
        places = firsts + block.argmin(axis=1, out=labels[rows])
        least[rows], entries[places] = entries[places], np.inf
        second[rows] = entries[firsts + block.argmin(axis=1)]  # which is faster than `min` on short rows

    for_each_block(fill, [slice(top, top + height) for top in range(0, len(x), height)])
    return labels, least, second


def closest(index: host.Index, queries: host.Queries, chosen: Array | None = None) -> Closest:
    """Labels the chosen queries, or all of them. Callers silence floating-point warnings."""
    operand, shares = queries.prepared.operand, queries.prepared.shares
    if chosen is not None:
        operand, shares = taken(operand, chosen), shares.take(chosen)
    labels, least, second = _two_least(operand, index.prepared.operand)
    errors, slack = shares + index.prepared.shares.max(), _slack(index.rows.shape[1])
    margins = np.sqrt(second - errors) * (1 - slack) - np.sqrt(least + errors) * (1 + slack)
    if len(in_doubt := np.flatnonzero(~(margins > 0))):
        rows = queries.rows[in_doubt if chosen is None else chosen[in_doubt]]
        search = host.Search(index, host.Queries(rows, cpu.Prepared(operand[in_doubt], shares[in_doubt])))
        search.visit(Nearest(1), lambda found: labels.put(in_doubt[found.queries], found.points))
    return Closest(labels, margins)

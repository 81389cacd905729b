"""Greedy k-means++ over NumPy's or CuPy's arrays, from matrices of estimated squared distances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix.cluster._points import Array

LEAST_BATCHED_CENTRES = 512

_BATCH_SHARE = 1 / 3  # of the centres that are chosen, or of those still to choose if they are fewer
_MOST_SQUARES = {False: 2**24, True: 2**28}  # in a round, on the host and on a GPU


def _drawn(costs: Any, uniforms: Any) -> Any:
    """Rows with chances in proportion to their costs, or with equal chances if those say nothing."""
    running = costs.cumsum(dtype=np.float64)
    is_informed = 0 < running[-1] < math.inf
    rows = running.searchsorted(uniforms * running[-1], "right") if is_informed else uniforms * len(costs)
    return np.minimum(rows.astype(np.int64), len(costs) - 1)


def greedy_rows(
    squares_to: Callable[[Any], Array], weights: Any, first: int, uniforms: Any, most_squares: float = math.inf
) -> Any:
    """Returns the rows that are picked, with one row of `uniforms` for each one's trials. All else is on the host too.

    `squares_to` estimates the squared distances from some rows to all, on either side. Of many centres, a round picks
    several at once, each the best of its own trials. It drops any that an earlier one of them has brought nearer.
    """
    squares = squares_to(np.array([first]))[0].clip(0)
    xp, count, (clusters, trials) = module_of(squares), len(squares), uniforms.shape
    weights = np.ones(count) if weights is None else weights
    placed_weights, chosen, unused = xp.asarray((weights / weights.sum()).astype(squares.dtype)), [first], uniforms[:-1]
    fitting = min(most_squares, _MOST_SQUARES[xp is not np]) // (count * trials)
    while len(unused):
        wanted = _BATCH_SHARE * min(len(chosen), len(unused)) if clusters >= LEAST_BATCHED_CENTRES else 1
        batch, costs = max(1, int(min(math.ceil(wanted), fitting))), as_numpy(squares)
        rows = _drawn(np.where(weights > 0, costs, 0) * weights, unused[:batch]).ravel()
        tried = squares_to(rows)
        potentials = as_numpy(xp.clip(tried, 0, squares, out=tried) @ placed_weights)
        winners = potentials.reshape(batch, trials).argmin(axis=1) + trials * np.arange(batch)
        tried, rows, is_kept = tried[xp.asarray(winners)], rows[winners], np.ones(1, bool)
        if batch > 1:
            is_kept = ~np.triu(as_numpy(tried[:, xp.asarray(rows)]) < costs[rows], 1).any(axis=0)
            tried = tried[xp.asarray(is_kept.nonzero()[0])]
        squares, unused = tried.min(axis=0), np.concatenate([unused[:batch][~is_kept], unused[batch:]])
        chosen += rows[is_kept].tolist()
    return np.array(chosen)

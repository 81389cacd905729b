"""Greedy k-means++ on the host, from matrices of estimated squared distances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix.cluster._points import Array

_LEAST_BATCHED_CENTRES = 512
_BATCH_SHARE = 1 / 2  # of the centres that are chosen, or of those still to choose if they are fewer
_MOST_SQUARES = 2**24  # in a round


def _drawn(costs: Any, uniforms: Any) -> Any:
    """Rows with chances in proportion to their costs, or with equal chances if those say nothing."""
    running = costs.cumsum(dtype=np.float64)
    is_informed = 0 < running[-1] < math.inf
    rows = running.searchsorted(uniforms * running[-1], "right") if is_informed else uniforms * len(costs)
    return np.minimum(rows.astype(np.int64), len(costs) - 1)


def picks_in_round(chosen: int, clusters: int, most: float) -> int:
    """Returns how many centres the next round tries to pick, once so many are chosen."""
    wanted = _BATCH_SHARE * min(chosen, clusters - chosen) if clusters >= _LEAST_BATCHED_CENTRES else 1
    return max(1, int(min(math.ceil(wanted), most)))


def greedy_rows(squares_to: Callable[[Array], Array], weights: Array | None, first: int, uniforms: Array) -> Array:
    """Returns the rows that are picked, with one row of `uniforms` for each one's trials.

    `squares_to` estimates the squared distances from some rows to all. Of many centres, a round picks several at once,
    each the best of its own trials. It drops any that an earlier one of them has brought nearer.
    """
    squares, (clusters, trials) = squares_to(np.array([first]))[0].clip(0), uniforms.shape
    weights = np.ones(len(squares)) if weights is None else weights
    shares, chosen, unused = weights / weights.sum(), [first], uniforms[:-1]
    while len(unused):
        picks = picks_in_round(len(chosen), clusters, _MOST_SQUARES // (len(squares) * trials))
        rows = _drawn(np.where(weights > 0, squares, 0) * weights, unused[:picks]).ravel()
        tried = squares_to(rows)
        potentials = np.clip(tried, 0, squares, out=tried) @ shares
        winners = potentials.reshape(picks, trials).argmin(axis=1) + trials * np.arange(picks)
        tried, rows = tried[winners], rows[winners]
        is_kept = ~np.triu(tried[:, rows] < squares[rows], 1).any(axis=0)
        squares, unused = tried[is_kept].min(axis=0), np.concatenate([unused[:picks][~is_kept], unused[picks:]])
        chosen += rows[is_kept].tolist()
    return np.array(chosen)

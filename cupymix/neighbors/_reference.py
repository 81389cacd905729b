"""The reference distance, whose order defines the neighbours on every device.

It is the direct formula for the square in float64, summed in feature order without FMA.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._pairs import twin

Array = NDArray[Any]

_VALUES_AT_ONCE = 2**16
# Up to this width, and in the trusted range, a sum in feature order meets float64's default tolerance.
_MOST_FEATURES = 40_000


def _sum_in_order(squares: Array) -> Array:
    """Unlike `sum`, a running total has a defined order."""
    return np.asarray(np.add.accumulate(squares, axis=1)[:, -1])


def unit_rows(rows: Array) -> Array:
    """Each entry over the root of its row's sum of squares. A row whose sum would leave the range is scaled first."""
    wide = rows.astype(np.float64)
    extreme = ~twin.in_trusted_range(_sum_in_order(wide * wide))
    wide[extreme] = twin.scaled_into_range(wide[extreme])
    return np.asarray(wide / np.sqrt(_sum_in_order(wide * wide))[:, None])


def _in_batches(count: int, features: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // features)
    return [slice(start, start + step) for start in range(0, count, step)]


def reference_squares(x: Array, y: Array, i: Array, j: Array) -> Array:
    """For the pairs (x[i], y[j])."""
    squares = np.empty(len(i))
    for some in _in_batches(len(i), x.shape[1]):
        differences = x[i[some]].astype(np.float64) - y[j[some]].astype(np.float64)
        squares[some] = _sum_in_order(differences * differences)
    return squares


def metric_values(squares: Array, metric: str) -> Array:
    values = np.empty_like(squares)
    twin.from_squares(squares, metric, values)
    return values


def reported_distances(squares: Array, x: Array, y: Array, i: Array, j: Array, metric: str) -> Array:
    """The reference's own values, so that they come out sorted; but recomputed where those are not accurate."""
    distances = metric_values(squares, metric)
    (doubtful,) = np.nonzero(~twin.in_trusted_range(squares) | (x.shape[1] > _MOST_FEATURES))
    for some in _in_batches(len(doubtful), x.shape[1]):
        pairs = doubtful[some]
        a, b = x[i[pairs]], y[j[pairs]]
        if metric == "cosine":
            a, b = twin.normalised(a), twin.normalised(b)
        distances[pairs] = twin.direct_distances(a, b, metric)
    return distances

"""The reference distance, whose order defines the neighbours on every device.

It is the direct formula for the square in float64, summed in feature order without FMA. A square that leaves the
trusted range is summed again from differences scaled by 2^600 or 2^-600, and its band, -1 or 1, says which. Pairs are
ordered by band, and then by square.

An inner product is summed in the same way. Minus the product takes the place of the square, in band 0.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._metrics import METRICS
from cupymix._pairs import cpu, sphere

Array = NDArray[Any]

_VALUES_AT_ONCE = 2**16
_FEW_FEATURES = 16  # for which adding whole columns is faster
_BAND_EXPONENT = 600
# Up to this width a sum in feature order meets float64's default tolerance. Wider ones are checked.
_MOST_FEATURES, _MOST_ERROR = 40_000, 5e-12


def _sum_in_order(squares: Array) -> Array:
    """Sums each row from its first value to its last. NumPy's `sum` has no defined order."""
    if squares.shape[1] <= _FEW_FEATURES:
        return np.array(functools.reduce(np.add, squares.T))
    return np.asarray(np.add.accumulate(squares, axis=1)[:, -1])


def unit_rows(rows: Array) -> Array:
    """Divides each entry by the root of its row's sum of squares.

    A row whose sum would leave the range is scaled first.
    """
    wide = rows.astype(np.float64)
    extreme = ~cpu.in_trusted_range(_sum_in_order(wide * wide))
    wide[extreme] = cpu.scaled_into_range(wide[extreme])
    return np.asarray(wide / np.sqrt(_sum_in_order(wide * wide))[:, None])


def compared_rows(given: Array, metric: str) -> Array:
    """The rows that the reference subtracts."""
    if METRICS[metric].on_sphere:
        return sphere.unit_vectors(given)
    return unit_rows(given) if METRICS[metric].on_unit_rows else given


def _in_batches(count: int, features: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // features)
    return [slice(start, start + step) for start in range(0, count, step)]


def taken(rows: Array, chosen: Array) -> Array:
    """Returns rows[chosen]. `take` is several times faster for short rows, but would copy all of a strided array."""
    return rows.take(chosen, axis=0) if rows.flags.c_contiguous else rows[chosen]


def reference_squares(x: Array, y: Array, i: Array, j: Array) -> tuple[Array, Array]:
    """The squares and bands of the pairs (x[i], y[j]). Callers silence floating-point warnings."""
    squares, bands = np.empty(len(i)), np.zeros(len(i), np.int8)
    for some in _in_batches(len(i), x.shape[1]):
        a, b = (np.asarray(taken(rows, chosen[some]), np.float64) for rows, chosen in ((x, i), (y, j)))
        sums = _sum_in_order(np.square(a - b))
        if (outside := ~cpu.in_trusted_range(sums)).any():
            tiny, huge, unit = outside & (sums < 1), outside & (sums > 1), 2.0**_BAND_EXPONENT
            sums[tiny] = _sum_in_order(np.square((a[tiny] - b[tiny]) * unit))
            sums[huge] = _sum_in_order(np.square(a[huge] / unit - b[huge] / unit))  # Even a - b may overflow.
            bands[some][tiny], bands[some][huge] = -1, 1
        squares[some] = sums
    return squares, bands


def references(x: Array, y: Array, i: Array, j: Array, metric: str) -> tuple[Array, Array]:
    """`reference_squares`, or what takes their place for inner products."""
    if not METRICS[metric].is_product:
        return reference_squares(x, y, i, j)
    negated = np.empty(len(i))
    for some in _in_batches(len(i), x.shape[1]):
        a, b = (np.asarray(taken(rows, chosen[some]), np.float64) for rows, chosen in ((x, i), (y, j)))
        negated[some] = 0 - _sum_in_order(a * b)
    return negated, np.zeros(len(i), np.int8)


def metric_values(squares: Array, bands: Array, metric: str) -> Array:
    if METRICS[metric].is_product:
        return 0 - squares
    values = np.empty_like(squares)
    cpu.from_squares(squares, metric, values)
    return np.asarray(
        np.ldexp(values, bands.astype(np.int32) * _BAND_EXPONENT * (1 if METRICS[metric].takes_root else 2))
    )


def reported_distances(values: Array, x: Array, y: Array, i: Array, j: Array, metric: str, dtype: Any) -> Array:
    """Returns the distances to report: the pairs' `metric_values`, unless very wide rows made those inaccurate.

    float32 is rounded up, so that a reported distance, taken as a radius, has its point inside.
    """
    if METRICS[metric].is_product:
        return values.astype(dtype)
    for some in _in_batches(len(i), x.shape[1]) if x.shape[1] > _MOST_FEATURES else ():
        a, b = x[i[some]], y[j[some]]
        if METRICS[metric].on_unit_rows:
            a, b = cpu.normalised(a), cpu.normalised(b)
        accurate = cpu.direct_distances(a, b, metric)
        values[some] = np.where(abs(values[some] - accurate) <= _MOST_ERROR * accurate, values[some], accurate)
    rounded = values.astype(dtype)
    return np.where(rounded < values, np.nextafter(rounded, np.inf), rounded)

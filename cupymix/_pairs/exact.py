"""Roundings that NumPy lacks, built from error-free transformations of float64 arrays.

They hold while no product underflows or overflows, which covers all sums of squares of float32 values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]


def add_exactly(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum, and what it lacks."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(value: Floats) -> tuple[Floats, Floats]:
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


def multiply_exactly(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded product, and what it lacks. Halves of 26 bits multiply without error."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def _upward(nearest: Floats, lacking: Floats) -> Floats:
    return np.where(lacking > 0, np.nextafter(nearest, np.inf), nearest)


def add_up(a: Floats, b: Floats) -> Floats:
    return _upward(*add_exactly(a, b))


def multiply_up(a: Floats, b: Floats) -> Floats:
    return _upward(*multiply_exactly(a, b))


def square_root_up(value: Floats) -> Floats:
    root = np.sqrt(value)
    square, lacking = multiply_exactly(root, root)
    return _upward(root, (value - square) - lacking)


def _add_to_odd(a: Floats, b: Floats) -> Floats:
    """Adds, and rounds an inexact sum to the neighbour whose last bit is set. A second rounding is then still right."""
    total, lacking = add_exactly(a, b)
    moves = (abs(lacking) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, lacking)), total)


def fma(a: Floats, b: Floats, c: Floats) -> Floats:
    """a b + c rounded once, for float32 or float64 arrays (Boldo and Melquiond's rounding to odd)."""
    if c.dtype == np.float32:
        return _add_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    product, product_lacks = multiply_exactly(a, b)
    total, total_lacks = add_exactly(c, product)
    return np.asarray(total + _add_to_odd(total_lacks, product_lacks))

"""Directed rounding on the host: work in exact fractions, then round once, in the safe direction."""

import math
from fractions import Fraction


def round_up(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def sqrt_up(value: int) -> Fraction:
    """At least the square root, and within 2^-32 of it."""
    return Fraction(math.isqrt(value << 64) + 1, 1 << 32)

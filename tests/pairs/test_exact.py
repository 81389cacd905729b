"""Emulated roundings against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from cupymix._pairs import exact


def nearest(value, dtype):
    """Round to nearest, ties to even, with no float in between."""
    limits = np.finfo(dtype)
    if value == 0:
        return 0
    exponent = math.floor(math.log2(abs(value)))
    exponent -= Fraction(2) ** exponent > abs(value)
    spacing = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    return round(value / spacing) * spacing


def operands(dtype, least_exponent):
    """Sparse significands, which make ties and near-ties common, and random ones."""
    rng, bits, count = np.random.default_rng(0), np.finfo(dtype).nmant, 3000

    def draw():
        sparse = 1 + rng.choice([-1, 0, 1], count) * 2.0 ** -rng.choice([1, bits // 2, bits // 2 + 1, bits], count)
        return np.where(rng.random(count) < 0.7, sparse, rng.uniform(1, 2, count)) * rng.choice([-1, 1], count)

    scale = 2.0 ** rng.integers(least_exponent, 5, count)
    shift = 2.0 ** rng.choice([-2 * bits, -bits, -1, 0, 0, 1, bits, bits + 1, bits + 2], count)
    return (draw() * scale).astype(dtype), draw().astype(dtype), (draw() * scale * shift).astype(dtype)


@pytest.mark.parametrize(("dtype", "least_exponent"), [(np.float32, -20), (np.float32, -160), (np.float64, -300)])
def test_fma_rounds_once(dtype, least_exponent):
    a, b, c = operands(dtype, least_exponent)
    # Just under a tie, by less than a wider float could hold.
    eps = np.finfo(dtype).eps
    a[0], b[0], c[0] = (1 + eps) * eps / 2, 1 - eps, 1 + eps
    wanted = [nearest(Fraction(x) * Fraction(y) + Fraction(z), dtype) for x, y, z in np.c_[a, b, c].tolist()]
    assert exact.fma(a, b, c).dtype == dtype
    assert exact.fma(a, b, c).tolist() == wanted
    assert (a.astype("f8") * b + c).astype(dtype).tolist() != wanted


def test_upward_operations_give_the_least_float_that_is_not_below():
    a, b, c = operands(np.float64, -300)
    for got, wanted, power in [
        (exact.add_up(a, c), [Fraction(x) + Fraction(z) for x, z in zip(a, c, strict=True)], 1),
        (exact.multiply_up(a, b), [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)], 1),
        (exact.square_root_up(abs(a)), map(Fraction, abs(a)), 2),
    ]:
        for value, target in zip(got.tolist(), wanted, strict=True):
            assert Fraction(math.nextafter(value, -math.inf)) ** power < target <= Fraction(value) ** power

"""The coefficients of the Original and Extended tests, with every operation rounded upward.

kernels/include/cupymix/src/thresholds.cuh takes the same steps, so that C++ gets the same bits.
"""

import functools
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cupymix._pairs.rounding import round_up
from cupymix.paper._method import UNTESTED, Method

_U, _LEAST = 2.0**-24, 2.0**-149
_TEST_EPSILON = {"fp16": 2.0**-11, "bf16": 2.0**-7, "fp32": 2.0**-23}
_STORAGE_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp32": _U}
_STORAGE_SPACING = {"fp16": 2.0**-24, "bf16": 2.0**-133, "fp32": _LEAST}


class Thresholds(NamedTuple):
    original: float  # rho c, as a float32
    rho: float
    arithmetic: float  # 2 beta
    underflow: float


def _sum_up(a: float, b: float) -> float:
    return round_up(Fraction(a) + Fraction(b))


def _product_up(a: float, b: float) -> float:
    return round_up(Fraction(a) * Fraction(b))


@functools.lru_cache(maxsize=256)
def thresholds_for(method: Method, features: int) -> Thresholds:
    if method.rho == UNTESTED:
        return Thresholds(-1, 0, 0, 0)  # No estimate is as low as minus the sum of its norms.
    shorter = (method.precision, method.correction) == ("fp32", "fp64")
    wide = _product_up(method.rho, (2 * features + (0 if shorter else 4)) * _TEST_EPSILON[method.precision])
    original = np.float32(wide)
    if float(original) < wide:
        original = np.nextafter(original, np.float32(np.inf))

    storage = 1 + _STORAGE_ROUNDOFF[method.stored]
    sums, last_two = (round_up(1 / Fraction(1 - terms * _U)) for terms in (features, 2))  # 1 + gamma
    beta = _sum_up(_product_up(_product_up(sums, storage), last_two), -1)
    in_storage = _sum_up(_product_up(_product_up(storage, features * _LEAST), sums), _STORAGE_SPACING[method.stored])
    underflow = _sum_up(_product_up(4 * last_two, in_storage), 2 * _LEAST * last_two)
    return Thresholds(float(original), method.rho, 2 * beta, underflow)

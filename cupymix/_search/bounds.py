"""The constants in the search's error bounds. docs/search.md derives them."""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

from cupymix._pairs.bounds import padded_features, tensor_core_error
from cupymix._pairs.rounding import round_up, sqrt_up
from cupymix._pairs.tolerance import UNIT_ROUNDOFF, direct_error

# Up to here `arithmetic` is under 1/256, which the looseness of `PruneThreshold` allows for.
MOST_SCORED_FEATURES = 2**15

_U32, _U64 = UNIT_ROUNDOFF["float32"], UNIT_ROUNDOFF["float64"]


class ScoreErrors(NamedTuple):
    """The constants of `ScoreErrorBounds` in kernels/neighbors/threshold.cuh."""

    arithmetic: float
    arithmetic_floor: float
    residual_floor: float


def _above_in_float32(value: Fraction) -> float:
    """Returns a number that stays at or above `value` when rounded to the nearest float32."""
    return round_up(value * (1 + 2 * _U32))


@functools.lru_cache(maxsize=256)
def score_errors(features: int, block: int) -> ScoreErrors:
    padded = padded_features(features, 1)
    gamma = tensor_core_error(padded, block)
    # Norms are summed by eights and then across four lanes. Their few spare roundings cover the score's FMA.
    norm_error = (padded // 8 + 16) * _U32
    # A subnormal operand counts as 2^-14, and (a + b)^2 <= (1 + 1/128) a^2 + 129 b^2.
    arithmetic, floor = gamma * (1 + Fraction(1, 128)) + norm_error, gamma * 2 * 129 * Fraction(padded, 2**28)
    return ScoreErrors(*map(_above_in_float32, (arithmetic, floor, sqrt_up(padded) / 2**24)))


@functools.lru_cache(maxsize=256)
def scan_growth(features: int) -> float:
    """Bounds a plain float32 sum over its reference: a rounding for each feature, and eight for all else."""
    return math.exp((features + 8) * float(_U32) * 1.001)


@functools.lru_cache(maxsize=256)
def tie_margins(features: int, compute_dtype: str) -> tuple[float, float]:
    """Returns a ratio and a floor: a direct sum above least * ratio + floor has the greater reference.

    The floor covers underflow.
    """
    error = direct_error(features, compute_dtype) + (features + 4) * _U64 + 2 * UNIT_ROUNDOFF[compute_dtype]
    return round_up((1 + error) / (1 - error)), 2.0**-110 if compute_dtype == "float32" else 2.0**-1000

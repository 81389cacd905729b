"""The error bounds of the expanded formula, as the weights that make a row's share of the threshold.

docs/numerics.md derives them. Free parameters are picked in floating point, since any positive
value is valid; all that follows from them is exact until the final rounding.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._pairs.rounding import round_up, sqrt_up
from cupymix._pairs.tolerance import UNIT_ROUNDOFF, Accuracy

STEP = 16  # features in one fp16 MMA step
OCTET = 8  # and in one float64 step

_U32, _U64 = UNIT_ROUNDOFF["float32"], UNIT_ROUNDOFF["float64"]
_LIMIT = 4096  # Sums of products of integer vectors shorter than this are exact in float32.
_HALF_ERROR = 2.1e-4  # the usual relative error of rounding a vector to fp16
_MAX_HALF_FEATURES = 2**17  # keeps offsets within a panel under 2^31
_LEAST_SLACK = Fraction(1, 2**60)

# (a + b)^2 <= MORE a^2 + MUCH_MORE b^2 takes a small b out of a length without a square root.
_MORE, _MUCH_MORE = 1 + Fraction(1, 128), Fraction(129)

# Squares within these limits neither overflow nor come near the subnormal range.
_FLOOR = {"float32": 2.0**-100, "float64": 2.0**-960}
_GREATEST_NORM = {"float32": 2.0**120, "float64": 2.0**1016}


@dataclass(frozen=True)
class Weights:
    """A row's share is the sum of these times the quantities they name. See `Coefficients` in prepare.cuh."""

    constant: float
    residual: float
    low: float
    x_low: float
    y_whole_error: float
    norm: float
    rounding: float
    floor: float
    greatest_norm: float
    inverse_length: float


@dataclass(frozen=True)
class Bound:
    weights: Weights
    theta: float
    typical_share: float  # over the squared length, for an ordinary row; plans compare routes by it


def tensor_core_error(features: int, block: int) -> Fraction:
    """Returns the tensor cores' error bound, gamma, for a card that adds `block` products at a time."""
    return 10 * _U32 * ceil_div(features, block)


def padded_features(features: int, parts: int) -> int:
    step = STEP if parts else OCTET
    return step * ceil_div(features, step)


def scaled_length(features: int, parts: int) -> Fraction:
    """The length that rows are scaled to, such that |high| + 2 |low| < 4096.

    It allows for a row's length being measured in float32, by four lanes or more.
    """
    # |low| is at most half the root of (features + 12), and also at most |v|.
    for_low = Fraction(151, 100) * sqrt_up(features + 12) if parts == 3 else 6
    return max(_LIMIT - 2 - for_low, Fraction(1000)) / (1 + (Fraction(features, 4) + 32) * _U32)


def run_length(features: int, runs: int) -> int:
    """The features in each of equal runs of whole steps. Zeros fill up the last."""
    return features if runs == 1 else STEP * ceil_div(features, STEP * runs)


def _slack(tau: Fraction, theta: Fraction, unit_roundoff: Fraction, runs: int = 1) -> Fraction:
    """The part of the tolerance that is left for errors that scale with the rows' lengths."""
    return tau / (1 + tau) - ((1 + theta) * (1 + unit_roundoff) ** (runs + 1) - 1)


def _best_theta(arithmetic_error: float, squared_residual: float, room: float) -> Fraction:
    """Minimises (a + 2 e^2 / theta) / (room - theta)."""
    b = 2 * squared_residual
    return Fraction(b * room / (b + math.sqrt(b * b + arithmetic_error * b * room)))


class _HalfErrors(NamedTuple):
    """A row's part of the arithmetic error in a squared distance, as weights, and what it is for an ordinary row."""

    features: int
    length: Fraction  # that rows are scaled to
    constant: Fraction
    low: Fraction
    x_low: Fraction
    y_whole_error: Fraction
    norm: Fraction
    usual_low: float  # in units of the parts, as is the next
    usual_residual: float

    @classmethod
    def of(cls, features: int, parts: int, block: int) -> "_HalfErrors":
        padded, length = padded_features(features, parts), scaled_length(features, parts)
        gamma = tensor_core_error(padded, block)
        subnormals = _MUCH_MORE * padded * Fraction(1, 2**28)
        norm = (padded + 8) * _U64 * _MORE
        if parts == 1:
            constant, low, x_low, y_whole_error = gamma * subnormals, Fraction(0), Fraction(0), Fraction(0)
            norm += (gamma + 8 * _U32) * _MORE
            usual_low, usual_residual = 0.0, _HALF_ERROR * float(length)
        else:
            usual_low, usual_residual = math.sqrt(features / 12), 5e-5 * math.sqrt(features)
            y_whole_error = Fraction(usual_low / (_HALF_ERROR * float(length)))
            x_low = 1 / y_whole_error
            balance = Fraction(usual_low / _LIMIT)
            # The norm's cross terms, at most 2 |high| |low| + |low|^2, are summed by eights in float32.
            cross = 10 * _U32
            low = (2 * gamma + cross) * _MORE / balance + cross
            constant = 1 + (2 * gamma + cross) * (balance * _MORE * _LIMIT**2 + (balance + 1 / balance) * subnormals)
        return cls(features, length, constant, low, x_low, y_whole_error, norm, usual_low, usual_residual)

    def usual(self, rounding: int) -> tuple[float, float]:
        """An ordinary row's arithmetic error and squared residual, over its squared length."""
        scaled = self.constant + (self.low + self.x_low) * self.usual_low**2
        return float(scaled / self.length**2 + self.norm + rounding * _U32), float(
            self.usual_residual / self.length
        ) ** 2

    def bound(
        self, theta: Fraction, for_arithmetic: Fraction, for_residual: Fraction, rounding: int, runs: int = 1
    ) -> Bound:
        """A share is `for_arithmetic` times these errors, plus `for_residual` times the squared residual.

        `rounding` is 1 if the estimate holds the row's norm, whose roundings then count too, and otherwise 0.
        """
        unmeasured_residual = (sqrt_up(self.features) + 4) / 2**22
        weights = Weights(
            constant=round_up(for_arithmetic * self.constant + for_residual * _MUCH_MORE * unmeasured_residual**2),
            residual=round_up(for_residual * _MORE),
            low=round_up(for_arithmetic * self.low),
            x_low=round_up(for_arithmetic * self.x_low),
            y_whole_error=round_up(for_arithmetic * self.y_whole_error),
            norm=round_up(for_arithmetic * self.norm),
            rounding=round_up(for_arithmetic * _MORE * rounding),
            floor=_FLOOR["float32"],
            greatest_norm=_GREATEST_NORM["float32"] / runs,
            inverse_length=round_up(1 / self.length),
        )
        error, squared_residual = self.usual(rounding)
        return Bound(weights, float(theta), float(for_arithmetic * error + for_residual * squared_residual))


@functools.lru_cache(maxsize=1024)
def half_bound(accuracy: Accuracy, parts: int, block: int, runs: int = 1) -> Bound | None:
    """The bound for one or three fp16 products, or None if it can vouch for nothing.

    With several runs of features, the weights are each run's, and squares and shares are added up over the runs.
    """
    features, tau = run_length(accuracy.features, runs), accuracy.on_squares("float32")
    room = _slack(tau, Fraction(0), _U32, runs) if tau > 0 else tau
    if room <= _LEAST_SLACK or features > _MAX_HALF_FEATURES:
        return None
    errors = _HalfErrors.of(features, parts, block)
    theta = _best_theta(*errors.usual(rounding=1), float(room))
    slack = _slack(tau, theta, _U32, runs)
    if slack <= _LEAST_SLACK:
        return None
    return errors.bound(theta, (1 + theta) / slack, 2 * (1 + 1 / theta) / slack, rounding=1, runs=runs)


@functools.lru_cache(maxsize=1024)
def local_bound(accuracy: Accuracy, block: int) -> Bound | None:
    """The bound for three products of rows about local centres, or None if it can vouch for nothing."""
    # Rounding the offsets and their sums costs 12u of the square, and 4u of each row's squared length.
    tau, theta = accuracy.on_squares("float32"), 10 * _U32
    if tau <= 0 or (slack := _slack(tau, theta, _U32)) <= _U32 or accuracy.features > _MAX_HALF_FEATURES:
        return None
    errors = _HalfErrors.of(accuracy.features, 3, block)
    # The offsets are of the rows themselves, so a residual meets the other row's length: 2 e |y| <= e^2 / w + w |y|^2.
    w = Fraction(errors.usual_residual) / errors.length
    errors = errors._replace(norm=errors.norm + (w + 4 * _U32) * _MORE)
    return errors.bound(theta, _MORE / slack, (1 / w + 2) * _MORE / slack, rounding=0)


@functools.lru_cache(maxsize=1024)
def float64_bound(accuracy: Accuracy) -> Bound | None:
    """The bound for float64 products summed in any order, with or without the norms among them."""
    tau = accuracy.on_squares("float64")
    room = _slack(tau, Fraction(0), _U64) if tau > 0 else tau
    if room <= _LEAST_SLACK:
        return None
    error = Fraction(101, 100) * (3 * accuracy.features + 6) * _U64
    squared_residual = Fraction(101, 100) * _U64**2  # from rounding x - centre
    theta = _best_theta(float(error), float(squared_residual), float(room))
    slack = _slack(tau, theta, _U64)
    if slack <= _LEAST_SLACK:
        return None
    norm = round_up(((1 + theta) * error + 2 * (1 + 1 / theta) * squared_residual) / slack)
    weights = Weights(0, 0, 0, 0, 0, norm, 0, _FLOOR[accuracy.result], _GREATEST_NORM[accuracy.result], 0)
    return Bound(weights, float(theta), norm)


def reference_gap_weights(features: int) -> Weights:
    """Returns weights whose two shares bound a float64 estimate's gap from the reference; see docs/search.md."""
    norm = round_up(Fraction(101, 100) * (5 * features + 20) * _U64)
    return Weights(0, 0, 0, 0, 0, norm, 0, _FLOOR["float64"], _GREATEST_NORM["float64"], 0)

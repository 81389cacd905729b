"""From the tolerance on a result to the tolerance on squares, and what the direct formula can meet."""

import math
from fractions import Fraction
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS

UNIT_ROUNDOFF = {"float32": Fraction(1, 2**24), "float64": Fraction(1, 2**53)}
DEFAULT_RTOL = {"float32": 1e-5, "float64": 1e-11}

# See `square_root` in kernels/common/ptx.cuh.
_ROOT_ERROR = {"float32": Fraction(1, 2**23), "float64": Fraction(1, 2**52)}


def block_length(features: int) -> int:
    """Features in one block of a direct sum: near the square root, which makes the chain shortest."""
    return 32 * ceil_div(math.isqrt(features), 32)


def chain_length(features: int) -> int:
    """The most roundings that a term meets: in its block, among the blocks, and across eight lanes."""
    block = block_length(features)
    return min(features, block + ceil_div(features, block) + 3)


def direct_error(features: int, arithmetic: str) -> Fraction:
    """The direct formula's relative error. The last factor covers underflow in a trusted sum."""
    roundings = (chain_length(features) + 2) * UNIT_ROUNDOFF[arithmetic]
    return roundings / (1 - roundings) * (1 + Fraction(1, 1024))


class Accuracy(NamedTuple):
    """What a caller asks for."""

    metric: str
    rtol: float
    result: str  # "float32" or "float64"
    features: int

    def _later_error(self, arithmetic: str) -> Fraction:
        """The factor by which the steps other than the squared distance can change a result."""
        factor = Fraction(1)
        if METRICS[self.metric].takes_root:
            factor *= 1 + _ROOT_ERROR[arithmetic]
        if METRICS[self.metric].on_unit_rows:
            factor *= 1 + (chain_length(self.features) + 8) * UNIT_ROUNDOFF["float64"]
        if METRICS[self.metric].on_sphere:
            factor *= 1 + 16 * UNIT_ROUNDOFF["float64"]
        if (arithmetic, self.result) == ("float64", "float32"):
            factor *= 1 + UNIT_ROUNDOFF["float32"]
        return factor

    def on_squares(self, arithmetic: str) -> Fraction:
        """tau: the relative error allowed in a squared distance that is held in `arithmetic`."""
        room = (1 + Fraction(self.rtol)) / self._later_error(arithmetic)
        return min((room**2 if METRICS[self.metric].takes_root else room) - 1, Fraction(1, 2))

    def allows_direct(self, arithmetic: str) -> bool:
        return direct_error(self.features, arithmetic) <= self.on_squares(arithmetic)

    def least_rtol(self) -> float:
        """A short number, slightly above the least that can be promised."""
        error = direct_error(self.features, "float64") / (2 if METRICS[self.metric].takes_root else 1)
        least = max((1 + error) * self._later_error("float64") - 1, 4 * UNIT_ROUNDOFF[self.result])
        return float(f"{float(least) * 1.006:.2e}")


def checked_accuracy(metric: str, rtol: float | None, result: str, features: int) -> Accuracy:
    features = METRICS[metric].compared_features(features)
    accuracy = Accuracy(metric, DEFAULT_RTOL[result] if rtol is None else rtol, result, features)
    if accuracy.rtol < 4 * UNIT_ROUNDOFF[result] or not accuracy.allows_direct("float64"):
        wider = ", or dtype='float64'" if result == "float32" else ""
        raise ValueError(
            f"rtol={accuracy.rtol:g} cannot be promised for {result} {metric} distances over {features} features; "
            f"use rtol={accuracy.least_rtol():g} or more{wider}"
        )
    return accuracy

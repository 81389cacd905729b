"""Places on the unit sphere, with the same bits as kernels/common/sphere.cuh. Libraries' sines differ in the last."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.points import coordinates_out_of_range

Floats = NDArray[np.float64]

_QUARTERS_IN_A_RADIAN = float.fromhex("0x1.45f306dc9c883p-1")
_QUARTER_TURN_PARTS = tuple(map(float.fromhex, ("0x1.921fb544p+0", "0x1.0b4611a4p-34", "0x1.13198a2e03707p-65")))


def _alternating_series(square: Floats, first: int) -> Any:
    term = 1 / math.factorial(first)
    return term if first + 2 > 17 else term - square * _alternating_series(square, first + 2)


def _sine_and_cosine(angle: Floats) -> tuple[Floats, Floats]:
    quarters, rest = np.rint(angle * _QUARTERS_IN_A_RADIAN), angle
    for part in _QUARTER_TURN_PARTS:
        rest = rest - quarters * part
    square = rest * rest
    sine, cosine = rest - rest * square * _alternating_series(square, 3), 1 - square * _alternating_series(square, 2)
    is_odd, sign = quarters % 2 == 1, np.where(quarters % 4 >= 2, -1, 1)
    return np.where(is_odd, cosine, sine) * sign, np.where(is_odd, -sine, cosine) * sign


def unit_vectors(coordinates: NDArray[Any]) -> Floats:
    """Turns latitudes and longitudes, along the last axis, into unit vectors. Those out of range give NaN."""
    angles = np.where(
        coordinates_out_of_range(coordinates).any(axis=-1, keepdims=True), np.nan, np.float64(coordinates)
    )
    (up_sine, up_cosine), (sine, cosine) = _sine_and_cosine(angles[..., 0]), _sine_and_cosine(angles[..., 1])
    return np.stack([up_cosine * cosine, up_cosine * sine, up_sine], axis=-1)


def angles_between(x: Floats, y: Floats, chords: Floats) -> Floats:
    """2 atan2(|x - y|, |x + y|) for unit vectors, given the first lengths."""
    squares, sums = 4 - chords * chords, np.square(x + y)
    others = np.sqrt(np.where(squares < 2, sums[..., 0] + sums[..., 1] + sums[..., 2], squares))
    tangents, series = np.minimum(chords, others) / np.maximum(chords, others), np.zeros_like(chords)
    for _ in range(2):
        tangents = tangents / (1 + np.sqrt(1 + tangents * tangents))
    for odd in range(21, 0, -2):
        series = 1 / odd - tangents * tangents * series
    angles = 8 * tangents * series
    return np.where(chords > others, math.pi - angles, angles)

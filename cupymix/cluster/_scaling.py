"""Points and weights whose squares or sums would leave the floating-point range, scaled by powers of two.

Labels and means are right at any size, but the seedings, the test of convergence and the choice among runs compare
squares. Scaling rounds nothing, so the fit is the one that an unbounded range would give.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import on_device_or_host
from cupymix._arrays.results import empty_or_mapped

# By the size of the dtype. A GPU seeds float32 rows in float32.
_SAFE_EXPONENTS = {4: (-35, 50), 8: (-400, 400)}  # of the points' spread
_MOST_EXPONENT = {4: 126, 8: 950}  # of a value, which leaves room for a float64 sum
_BLOCK_VALUES = 2**24


def is_safe(mean_square: float, dtype: np.dtype[Any]) -> bool:
    """Whether a variance, or an inertia for each point, shows that the points need no scaling. False for NaN."""
    least, most = _SAFE_EXPONENTS[dtype.itemsize]
    return bool(4.0**least <= mean_square <= 4.0**most)


def column_ranges(block: Any) -> Any:
    """The least and the greatest of each column, in float64 on the host."""
    values = as_numpy(block).astype(np.float64)  # CuPy's own reductions would flush subnormals.
    return np.stack([values.min(axis=0), values.max(axis=0)])


def _blocks(points: Operand) -> Iterator[tuple[slice, Any]]:
    step = max(1, _BLOCK_VALUES // points.array.shape[1])
    for top in range(0, len(points.array), step):
        with on_device_or_host(points.device, [points]):
            block = as_numpy(points.array[top : top + step])
        yield slice(top, top + step), block


def ranges_of_blocks(points: Operand) -> list[Any]:
    return [column_ranges(block) for _, block in _blocks(points)]


def helpful_exponent(ranges: Iterable[Any], dtype: np.dtype[Any]) -> int:
    """The power of two to multiply the points by, or 0, from the `column_ranges` of all their blocks."""
    low, high = column_ranges(np.vstack(list(ranges)))
    if not np.isfinite([low, high]).all():
        return 0  # The fit will refuse the value.
    with np.errstate(over="ignore"):
        spread = min(float((high - low).max()), np.finfo(np.float64).max)
    size, (least, most) = math.frexp(spread)[1], _SAFE_EXPONENTS[dtype.itemsize]
    # Down no further than is needed, which leaves small values the most room.
    wanted = -size if size < least else min(0, most - size)
    return min(wanted, _MOST_EXPONENT[dtype.itemsize] - math.frexp(max(-low.min(), high.max()))[1])


def scaled(values: Any, exponent: int, dtype: np.dtype[Any]) -> Any:
    """values 2^exponent, as a NumPy array of that dtype."""
    with np.errstate(all="ignore"):
        return np.ldexp(as_numpy(values).astype(np.float64), exponent).astype(dtype)


def scaled_copy(points: Operand, exponent: int, dtype: np.dtype[Any]) -> Operand:
    """On the host; in a temporary file if the points are too many for its memory."""
    copy = empty_or_mapped(points.array.shape, dtype)
    for rows, block in _blocks(points):
        copy[rows] = scaled(block, exponent, dtype)
    return take(points.name, copy)


class Weights(NamedTuple):
    """Sample weights, as `relative` times `unit`. Equal weights are None, so they give the same fit as no weights."""

    relative: Any = None
    unit: float = 1.0

    @classmethod
    def of(cls, weights: Any) -> "Weights":
        """From checked weights in a NumPy or Dask array, or None."""
        if weights is None:
            return cls()
        if (greatest := float(weights.max())) == float(weights.min()):
            return cls(None, greatest)
        unit = 2.0 ** (math.frexp(greatest)[1] - 1)
        return cls(weights / unit, unit)

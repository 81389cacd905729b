"""The engine on the host: the direct formula, and points prepared for float64 BLAS.

Callers silence floating-point warnings, since overflow is expected here and handled.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._metrics import METRICS
from cupymix._pairs import sphere
from cupymix._pairs.bounds import Weights
from cupymix._pairs.exact import add_exactly, multiply_exactly
from cupymix._pairs.threads import for_each_block
from cupymix._pairs.tolerance import block_length

Floats = NDArray[np.float64]

# As `Range<double>` in kernels/common/status.cuh.
_LEAST_SUM, _GREATEST_SUM = 2.0**-900, 2.0**1020
_CENTRE_SAMPLES = 64
_PREPARED_AT_ONCE = 2**19  # values


def sum_of_squares(rows: Floats) -> Floats:
    """Sums squares along the last axis, in blocks. The bound holds for any order within them and among them."""
    features = rows.shape[-1]
    block = block_length(features)
    whole = features // block * block
    blocks = rows[..., :whole].reshape(*rows.shape[:-1], whole // block, block)
    tail = rows[..., whole:]
    return np.asarray(np.einsum("...k,...k", blocks, blocks).sum(axis=-1) + np.einsum("...k,...k", tail, tail))


def in_trusted_range(sums: Floats) -> NDArray[np.bool_]:
    """Whether sums of squares are clear of underflow and overflow. False for NaN."""
    return (sums >= _LEAST_SUM) & (sums <= _GREATEST_SUM)


def _exponents(rows: Floats) -> NDArray[np.int32]:
    return np.asarray(np.frexp(abs(rows).max(axis=-1, keepdims=True))[1])


def scaled_into_range(rows: Floats) -> Floats:
    """Each row times the power of two that brings its largest entry to between 1/2 and 1."""
    return np.asarray(np.ldexp(rows, -_exponents(rows)))


def normalised(rows: NDArray[Any]) -> Floats:
    # One memory order, so that equal rows are summed alike.
    scaled = scaled_into_range(np.ascontiguousarray(rows, np.float64))
    return np.asarray(scaled / np.sqrt(sum_of_squares(scaled))[..., None])


def from_squares(squares: Floats, metric: str, out: NDArray[Any], arithmetic: Any = np.float64) -> None:
    if METRICS[metric].takes_root:
        np.sqrt(squares, out=out, dtype=arithmetic, casting="same_kind")
    else:
        np.multiply(squares, METRICS[metric].factor, out=out, casting="same_kind")


def _compensated_distances(x: Floats, y: Floats, metric: str) -> Floats:
    """Computes distances at any magnitude: scaled by a power of two, with every rounding error carried along."""
    difference, lost = add_exactly(x, -y)
    largest, exponents = abs(difference).max(axis=-1), _exponents(difference)
    difference, lost = np.ldexp(difference, -exponents), np.ldexp(lost, -exponents)

    sums, lacking = multiply_exactly(difference, difference)
    error = (lacking + 2 * difference * lost).sum(axis=-1)
    while (width := sums.shape[-1]) > 1:
        pairs, lost = add_exactly(sums[:, : width // 2], sums[:, width // 2 : width // 2 * 2])
        sums = np.hstack([pairs, sums[:, width // 2 * 2 :]])
        error += lost.sum(axis=-1)

    scaled = sums[:, 0] + error
    from_squares(scaled, metric, scaled)
    distances = np.ldexp(scaled, exponents[:, 0] * (1 if METRICS[metric].takes_root else 2))
    return np.asarray(np.where(np.isfinite(largest), distances, largest))


def direct_distances(x: NDArray[Any], y: NDArray[Any], metric: str) -> Floats:
    """Applies the direct formula to rows that broadcast. For cosine and haversine they are unit vectors already."""
    x, y = np.broadcast_arrays(x.astype(np.float64, copy=False), y.astype(np.float64, copy=False))
    differences = np.subtract(x, y, order="C")
    distances = sum_of_squares(differences)
    doubtful = ~in_trusted_range(distances)
    from_squares(distances, metric, distances)
    if doubtful.any():
        doubtful[doubtful] = differences[doubtful].any(axis=-1)  # Equal rows are common, and need no care.
        distances[doubtful] = _compensated_distances(x[doubtful], y[doubtful], metric)
    return sphere.angles_between(x, y, distances) if METRICS[metric].on_sphere else distances


def find_centre(x: NDArray[Any], y: NDArray[Any]) -> Floats:
    """The median of a few rows of each operand, which outliers cannot drag. It affects only speed."""
    # Multiples of the golden ratio are spread evenly, and in step with no period.
    places = (np.arange(_CENTRE_SAMPLES) * 0.6180339887 % 1).reshape(2, -1)
    sample = np.vstack(
        [rows[(at * len(rows)).astype(int)].astype(float) for rows, at in zip((x, y), places, strict=True)]
    )
    sample[~np.isfinite(sample)] = 0
    return np.asarray(np.sort(sample, axis=0)[_CENTRE_SAMPLES // 2])


@dataclass(frozen=True)
class Prepared:
    """Rows [v, p, 1] for X and [-2v, 1, p] for Y, whose inner products are the estimates themselves."""

    operand: Floats
    shares: Floats

    @classmethod
    def of(cls, rows: NDArray[Any], centre: Floats, weights: Weights, *, is_y: bool) -> "Prepared":
        prepared = cls(np.empty((len(rows), rows.shape[1] + 2)), np.empty(len(rows)))

        def fill(some: slice) -> None:
            operand = prepared.operand[some]
            centred = operand[:, :-2]
            centred[...] = rows[some]
            centred -= centre
            norms = np.einsum("ik,ik->i", centred, centred)
            too_long = ~(norms <= weights.greatest_norm)
            centred[too_long] = norms[too_long] = 0
            operand[:, -2], operand[:, -1] = (1, norms) if is_y else (norms, 1)
            if is_y:
                centred *= -2
            # The last factor outweighs the roundings here and in the sum of two shares.
            shares = (weights.norm * norms + weights.floor) * (1 + 2.0**-50)
            prepared.shares[some] = np.where(too_long, np.inf, shares)

        step = max(1, _PREPARED_AT_ONCE // rows.shape[1])
        for_each_block(fill, [slice(top, top + step) for top in range(0, len(rows), step)])
        return prepared

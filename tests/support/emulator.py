"""Tensor cores as two published studies measured them, and the engine's steps around them, in NumPy.

The models are those of Khattak and Mikaitis (arXiv 2512.07004) and MMA-Sim (arXiv 2511.10909):
exact products, aligned with the accumulator to the largest exponent and truncated; then a truncated sum.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Model:
    block: int
    fraction_bits: int
    sum_bits: int = 24

    def multiply(self, x, y):
        """Inner products of fp16 rows. Everything here is exact in float64."""
        x, y = x.astype(np.float64), y.astype(np.float64)
        x_exponents, y_exponents = (np.maximum(_exponent(part), -14) for part in (x, y))
        total = np.zeros((len(x), len(y)))
        for first in range(0, x.shape[1], self.block):
            some = slice(first, first + self.block)
            products = x[:, None, some] * y[None, :, some]
            exponents = np.where(products != 0, x_exponents[:, None, some] + y_exponents[None, :, some], -200)
            grid = 2.0 ** (np.maximum(exponents.max(axis=2), _exponent(total)) - self.fraction_bits)
            total = (np.trunc(products / grid[..., None]).sum(axis=2) + np.trunc(total / grid)) * grid
            grid = 2.0 ** (_exponent(total) - self.sum_bits + 1)
            total = np.trunc(total / grid) * grid
        return total.astype(np.float32)


AMPERE, HOPPER = Model(8, 24), Model(16, 25)


def _exponent(values):
    return np.where(values != 0, np.frexp(values)[1] - 1, -200)


@dataclass(frozen=True)
class Prepared:
    operand: np.ndarray  # fp16, in the order of the products
    norm: np.ndarray
    share: np.ndarray
    unit: np.ndarray


def squared_lengths(rows):
    return (rows.astype(np.float64) ** 2).sum(axis=1)


def required_share(weights, v, high, low, whole, unit, norm, *, is_y):
    """A row's share by the formula of docs/numerics.md, from the parts that represent v."""
    point = high.astype(np.float64) + low
    scaled = weights.constant + weights.residual * squared_lengths(v - point) + weights.low * squared_lengths(low)
    scaled += weights.y_whole_error * squared_lengths(whole - point) if is_y else weights.x_low * squared_lengths(low)
    wide_norm = squared_lengths(point) * unit**2
    rounding = abs(norm - wide_norm) + is_y * 2.0**-24 * norm.astype(np.float64)
    return scaled * unit**2 + weights.norm * wide_norm + weights.rounding * rounding + weights.floor


def prepare(rows, centre, weights, parts, *, is_y):
    centred = np.pad(rows.astype(np.float64) - centre, ((0, 0), (0, -rows.shape[1] % 16)))
    mantissa, exponent = np.frexp(np.sqrt(np.maximum(squared_lengths(centred), 2.0**-100)) * weights.inverse_length)
    unit = np.ldexp(np.ceil(mantissa * 2**12), exponent - 12)
    unit = np.where((centred == np.rint(centred)).all(axis=1) & (unit <= 1), 2.0 ** np.ceil(np.log2(unit)), unit)
    v = centred / unit[:, None]
    high = (np.rint(v) if parts == 3 else v).astype(np.float16)
    low = (v - high).astype(np.float16) * (parts == 3)
    whole = (high.astype(np.float64) + low).astype(np.float16)
    assert (np.sqrt(squared_lengths(high)) + 2 * np.sqrt(squared_lengths(low)) < 4096).all()
    norm = (squared_lengths(high.astype(np.float64) + low) * unit**2).astype(np.float32)
    share = required_share(weights, v, high, low, whole, unit, norm, is_y=is_y)
    operand = high if parts == 1 else np.hstack([whole, low, high] if is_y else [low, high, high])
    return Prepared(operand, norm, share, unit)


def estimate(model, x, y):
    """The epilogue's squared distances, and the thresholds that they must exceed."""
    products = model.multiply(x.operand, y.operand).astype(np.float64)
    partial = (products * np.outer(x.unit, -2 * y.unit) + x.norm[:, None]).astype(np.float32)
    return partial + y.norm, x.share[:, None] + y.share


def estimate_locally(model, x, y, x_centres, y_centres, weights):
    """The same for three products, where each row has a centre of its own."""
    sides = prepare(x, x_centres, weights, 3, is_y=False), prepare(y, y_centres, weights, 3, is_y=True)
    products = model.multiply(sides[0].operand, sides[1].operand) * np.outer(sides[0].unit, -2 * sides[1].unit)

    def squares(rows, columns):
        return ((rows.astype(np.float64)[:, None] - columns) ** 2).sum(axis=2)

    between = squares(x_centres, y_centres) / 2
    x_offsets, y_offsets = (np.float32(square - between) for square in (squares(x, y_centres), squares(x_centres, y)))
    return np.float32(products + x_offsets) + y_offsets, sides[0].share[:, None] + sides[1].share


def estimate_in_runs(model, x, y, weights, parts, length):
    """The same for rows about the origin, whose features are taken so many at a time."""
    squares, thresholds = np.float32(0), 0
    for first in range(0, x.shape[1], length):
        sides = (prepare(rows[:, first : first + length], 0, weights, parts, is_y=rows is y) for rows in (x, y))
        square, threshold = estimate(model, *sides)
        squares, thresholds = squares + (square.clip(0) if length < x.shape[1] else square), thresholds + threshold
    return squares, thresholds

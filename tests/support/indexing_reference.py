"""Gather and scatter as plain loops, and drawn problems whose answers no order of arithmetic can change."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = [np.dtype(dtype) for dtype in (*"?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", *"efdFD")]
DTYPES.append(np.dtype(ml_dtypes.bfloat16))
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def supports(dtype, reduction):
    return (dtype.kind, reduction) not in (("b", "mean"), ("c", "amax"), ("c", "amin"))


def _targets(shape, dim, index):
    """Each position whose index is in range, in order, with its target."""
    for position in np.ndindex(index.shape):
        if 0 <= int(index[position]) < shape[dim]:
            yield position, (*position[:dim], int(index[position]), *position[dim + 1 :])


def gather(data, dim, index):
    result = np.zeros(index.shape, data.dtype)
    for position, target in _targets(data.shape, dim, index):
        result[position] = data[target]
    return result


def contributions(shape, dim, index, src):
    found = {}
    for position, target in _targets(shape, dim, index):
        found.setdefault(target, []).append(src[position].item())
    return found


def _reduced(values, reduction, dtype):
    if reduction is None:
        return values[-1]
    if dtype.kind == "b":
        return any(values) if reduction in ("sum", "amax") else all(values)
    if reduction in ("amax", "amin"):
        return math.nan if any(value != value for value in values) else {"amax": max, "amin": min}[reduction](values)
    total, count = math.prod(values) if reduction == "prod" else sum(values), len(values) if reduction == "mean" else 1
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return ((total - limits.min) % 2**limits.bits + limits.min) // count
    return complex(total.real / count, total.imag / count) if dtype.kind == "c" else total / count


def scatter(data, dim, index, src, reduction=None, include_self=True):
    result = np.array(data)
    for target, values in contributions(data.shape, dim, index, src).items():
        result[target] = _reduced([data[target].item()] * include_self + values, reduction, data.dtype)
    return result


def draw_values(shape, dtype, reduction, random):
    """Integers of any size, since they wrap. Floats whose sums and products are exact, with a few NaN."""
    if dtype.kind in "iu":
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return values | 1 if reduction == "prod" else values
    if dtype.kind == "b":
        return random.random(shape) < random.choice([0.05, 0.95])
    if reduction == "prod":
        units = [1, -1, 1j, -1j] if dtype.kind == "c" else [1, -1]
        return (random.choice(units, shape) * np.where(random.random(shape) < 1e-3, 2, 1)).astype(dtype)
    values = random.integers(-20, 21, shape) + (1j * random.integers(-9, 9, shape) if dtype.kind == "c" else 0.0)
    return np.where(random.random(shape) < random.choice([0, 0.02]), np.nan, values).astype(dtype)


def laid_out(array, random, *, may_expand):
    """The same shape with other strides. Expanded axes repeat their first values."""
    style = random.integers(4)
    order = random.permutation(array.ndim) if style == 1 else np.arange(array.ndim)
    steps = random.choice([1, 1, 2, -1], array.ndim) if style == 2 else np.ones(array.ndim, int)
    margin = int(random.integers(3)) * (style == 2)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) + margin for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(margin, None) for _ in order)]
    view = view[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    if not may_expand or random.random() < 0.6:
        return view
    return np.broadcast_to(view[tuple(slice(1 if random.random() < 0.6 else None) for _ in order)], array.shape)


class Problem(NamedTuple):
    data: np.ndarray
    dim: int
    indices: np.ndarray
    src: np.ndarray

    @classmethod
    def drawn(cls, dtype, reduction, seed, bad_share=0.0):
        random = np.random.default_rng([seed, *f"{dtype}{reduction}".encode()])
        rank = int(random.choice([1, 2, 2, 2, 3, 3, 4, 6, 8]))
        dim = int(random.integers(rank))
        shape = random.choice({2: [1, 5, 8, 16, 33], 3: [1, 3, 4, 8]}.get(rank, [1, 2, 2, 3]), rank)
        shape[dim] = random.choice([1, 2, 7, 40, 200] if rank < 4 else [1, 2, 9])
        data_shape, src_shape = (shape + random.choice([0, 0, 0, 2], rank) * (rank < 5) for _ in range(2))
        data_shape[dim] = random.choice([1, 3, 20] if rank > 2 else [1, 3, 20, 1500])
        index, bad = random.integers(data_shape[dim], size=shape), [-1, data_shape[dim], -(2**31), 2**31 - 1]
        index = np.where(random.random(shape) < bad_share, random.choice(bad, shape), index)
        index = index.astype(random.choice(["i4", "i8"]))
        data, src = (draw_values(tuple(its), dtype, reduction, random) for its in (data_shape, src_shape))
        if seed % 4 == 1 and dim + 1 < rank:  # whole rows, as they lie
            return cls(data, dim, np.broadcast_to(index[..., :1], index.shape), src)
        index, src = (laid_out(array, random, may_expand=True) for array in (index, src))
        return cls(laid_out(data, random, may_expand=False), dim, index, src)


def assert_same(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    wide = got.dtype if got.dtype.kind in "biuc" else np.float64
    np.testing.assert_array_equal(got.astype(wide), wanted.astype(wide))

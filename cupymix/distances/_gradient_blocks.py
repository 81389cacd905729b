"""The gradient of distances in PyTorch's own operations: in float64, and a block of pairs at a time.

Points have the shape (matrices, rows, features). Values for pairs have (matrices, n, m), or condensed (1, 1, pairs).
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from cupymix._operators.slopes import block_values, pair_gradients

Block = tuple[slice, slice, slice]  # of matrices, rows and columns

_CENTRE_ROWS = 64

# For each dtype of distances: the share of its centred rows' lengths that a far pair's distance is over, and the
# greatest distance, and reciprocal of one, that is trusted. docs/numerics.md bounds the error.
_FAR = {torch.float32: (2.0**-20, 2.0**100), torch.float64: (2.0**-8, 2.0**400)}


def centre_of(rows: Any) -> Any:
    """For each matrix, the median of some of its float64 rows."""
    sample = rows[:, :: max(1, rows.shape[1] // _CENTRE_ROWS)].nan_to_num(0, 0, 0)
    return sample.sort(1).values[:, sample.shape[1] // 2, None]


def _blocks(x: Any, y: Any, pairs: int) -> Iterator[Block]:
    """Cuts all pairs into blocks of at most so many."""
    width = min(y.shape[1], math.isqrt(pairs))
    height = min(x.shape[1], pairs // width)
    cuts = (len(x), pairs // (height * width)), (x.shape[1], height), (y.shape[1], width)
    matrices, rows, columns = ([slice(at, min(at + step, end)) for at in range(0, end, step)] for end, step in cuts)
    return itertools.product(matrices, rows, columns)


def _values_in(values: Any, block: Block, layout: str, points: int) -> Any:
    if layout != "CONDENSED":
        return values[block].double()
    rows, columns = (torch.arange(some.start, some.stop, device=values.device) for some in block[1:])
    first, second = torch.minimum(rows[:, None], columns), torch.maximum(rows[:, None], columns)
    places = (first * (2 * points - first - 3) // 2 + second - 1).clamp(min=0)
    return torch.where(first == second, 0, values[0][:, places].double())


def _incoming(grad: Any, block: Block, layout: str, points: int) -> Any:
    """In a symmetric matrix, a row is the first of one pair and the second of another."""
    own = _values_in(grad, block, layout, points)
    return own + grad.mT[block] if layout == "SYMMETRIC" else own


def by_pairs(grad: Any, x: Any, y: Any, metric: str, layout: str) -> Any:
    """For any metric, from each pair's own rows."""
    sums = x.new_zeros(x.shape, dtype=torch.float64)
    for block in _blocks(x, y, max(1, block_values(x) // x.shape[2])):
        (matrices, rows, columns), incoming = block, _incoming(grad, block, layout, y.shape[1])
        sums[matrices, rows] += pair_gradients(
            incoming, x[matrices, rows, None], y[matrices, None, columns], metric
        ).sum(2)
    return sums


def _centred(rows: Any, centre: Any, limit: float) -> tuple[Any, Any]:
    """Returns the centred rows and their lengths. A row that is too long, or not finite, is zero and endless."""
    lengths = torch.linalg.vector_norm(centred := rows - centre, dim=2, keepdim=True)
    return torch.where(lengths < limit, centred, 0), torch.where(lengths < limit, lengths, math.inf)


def by_products(grad: Any, distances: Any, x: Any, y: Any, layout: str, squared: bool) -> Any:
    """For Euclidean distances or their squares, on the host: far pairs by a matrix product, and close ones directly."""
    x, y, (share, limit), points = x.double(), y.double(), _FAR[distances.dtype], y.shape[1]
    metric = "sqeuclidean" if squared else "euclidean"
    centre, sums, step = centre_of(y), x.new_zeros(x.shape), max(1, block_values(x) // x.shape[2])
    (own, own_lengths), (others, other_lengths) = _centred(x, centre, limit), _centred(y, centre, limit)
    for block in _blocks(x, y, block_values(x)):
        matrices, rows, columns = block
        incoming, apart = _incoming(grad, block, layout, points), _values_in(distances, block, layout, points)
        reach = (own_lengths[matrices, rows] * share + 1 / limit) + other_lengths[matrices, columns].mT * share
        is_far = (apart > (reach.square_() if squared else reach)) & (apart < limit)
        weights = torch.where(is_far, 2 * incoming if squared else incoming / apart, 0)
        sums[matrices, rows] += own[matrices, rows] * weights.sum(2, keepdim=True) - weights @ others[matrices, columns]
        for close in (~is_far & (incoming != 0)).nonzero().split(step):
            matrix, row, column = (place + some.start for place, some in zip(close.T, block, strict=True))
            terms = pair_gradients(incoming[tuple(close.T)], x[matrix, row], y[matrix, column], metric)
            sums.view(-1, x.shape[2]).index_add_(0, matrix * x.shape[1] + row, terms)
    return sums

"""The gradient of a search's distances, for tensors: each pair's own, in float64 and summed in a fixed order."""

import math
from typing import Any

import torch

from cupymix import indexing
from cupymix._operators.arguments import stack_of
from cupymix._operators.slopes import block_values, pair_gradients


def _first_rows(points: Any, stack: tuple[int, ...]) -> Any:
    """For each cloud of the broadcast stack, its first row among all the rows of `points`."""
    clouds = torch.arange(math.prod(points.shape[:-2]), device=points.device)
    return (clouds * points.shape[-2]).reshape(points.shape[:-2]).expand(stack).flatten()


def gradient_of_lists(grad: Any, indices: Any, offsets: Any, x: Any, y: Any, metric: str, by_y: bool) -> Any:
    """The gradient by x, or by y, for the results of `knn`; or with offsets, those of `radius_neighbors`.

    With y=None, x is on both sides of each pair.
    """
    points, stack, k = x if y is None else y, stack_of(x, y), indices.shape[-1]
    wanted, step = points if by_y else x, max(1, block_values(x) // x.shape[-1])
    sums = x.new_zeros(wanted.flatten(0, -2).shape, dtype=torch.float64)
    firsts, rows = [_first_rows(side, stack) for side in (x, points)], [side.flatten(0, -2) for side in (x, points)]
    grad, indices = grad.flatten(), indices.flatten()
    for first in range(0, len(grad) if points.numel() else 0, step):
        incoming, found = grad[first : first + step], indices[first : first + step]
        pairs = torch.arange(first, first + len(found), device=x.device)
        queries = pairs // k if offsets is None else torch.searchsorted(offsets, pairs, right=True) - 1
        clouds = queries // x.shape[-2]
        places = firsts[0][clouds] + queries % x.shape[-2], firsts[1][clouds] + found
        ends = rows[0][places[0]], rows[1][places[1]]
        for side in (0, 1) if y is None else (int(by_y),):
            terms = pair_gradients(incoming, ends[side], ends[1 - side], metric)
            targets = torch.where(found < 0, -1, places[side])[:, None].expand_as(terms)
            indexing.scatter_add_(sums, 0, targets, terms, check_indices=False, deterministic=True)
    return sums.to(wanted.dtype).reshape(wanted.shape)

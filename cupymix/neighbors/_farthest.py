"""`farthest_points`."""

import math
from typing import Any

import numpy as np

from cupymix._arrays.operand import take
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import take_points
from cupymix._cuda.streams import WAITS
from cupymix._search.farthest import farthest
from cupymix._search.inputs import LocatedErrors, check_k
from cupymix.neighbors._scope import take_offsets
from cupymix.neighbors._stacks import as_matrix

_MOST_SAMPLES = 2**31 - 1


def _starts(start: Any, clouds: tuple[int, ...], sizes: Any) -> Any:
    """Checks `start` against the clouds' sizes, and returns one integer, or a flat array with one for each cloud."""
    if type(start) is type(sizes) is int and 0 <= start < sizes:  # NumPy's calls would slow a small stack down.
        return start
    given = to_host(take("start", start)).array
    if given.dtype.kind not in "iu":
        raise TypeError(f"start must be an integer, or one for each cloud, not {start!r}")
    if given.shape not in ((), clouds):
        raise ValueError(
            f"start has shape {given.shape}; pass one integer, or one for each cloud, in the shape {clouds}"
        )
    starts, sizes = np.full(clouds, given, np.int64).ravel(), np.full(math.prod(clouds), sizes)
    if (outside := ((starts < 0) | (starts >= sizes)) & (sizes > 0)).any():
        cloud = outside.argmax()
        raise ValueError(f"start={starts[cloud]} must count within its cloud, from 0 to {sizes[cloud] - 1}")
    return starts


def farthest_points(X: Any, *, k: int, start: Any = 0, offsets: Any = None) -> Any:
    """Picks k rows that are spread over a cloud: each is the farthest from all those before it, exactly.

    Ties go to the lowest index, and no row is picked twice.

    Args:
        X: Points of shape (n, r), or a stack of clouds of shape (..., n, r), whose indices count within each.
        k: From 1 up to n. With offsets it may be more, and a smaller cloud's list ends in -1.
        start: The first row picked, counted within its cloud. It is an integer, or an array with one for each cloud.
        offsets: For clouds of different sizes in one matrix, as `x_offsets` in `knn`. Indices are rows of all X.

    Returns:
        int64 indices in the order picked, of shape (..., k), or with offsets (clouds, k).
    """
    points = take_points("X", X, stacks=offsets is None)
    *stack, rows, _ = points.array.shape
    if offsets is None:
        k, bounds = check_k(k, "k", rows), None
    else:
        on_host = to_host(take("offsets", offsets)).array
        k, bounds = check_k(k, "k"), take_offsets("offsets", on_host, points, checks=True).array.astype(np.int64)
        stack = [len(bounds) - 1]
    if k > _MOST_SAMPLES:
        raise ValueError(f"k={k} must be at most {_MOST_SAMPLES}")
    starts, matrix = (
        _starts(start, tuple(stack), rows if bounds is None else np.diff(bounds)),
        as_matrix(points, None, [points], WAITS),
    )
    with LocatedErrors([points], "euclidean"):
        return farthest(matrix, bounds, starts, (*stack, k))

"""Stacks of matrices: how they broadcast, and how they are reduced to the one leading axis that kernels take."""

import itertools
from typing import Any

import numpy as np


def broadcast_stacks(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of a result, from the shapes of X and Y."""
    try:
        return np.broadcast_shapes(x[:-2], y[:-2])
    except ValueError:
        raise ValueError(
            f"X is a stack of shape {x[:-2]} and Y of shape {y[:-2]}; make each axis equal, or 1 in one of them"
        ) from None


def is_evenly_stacked(array: Any) -> bool:
    """Whether one stride steps through all the leading axes."""
    axes = [(length, stride) for length, stride in zip(array.shape[:-2], array.strides, strict=False) if length > 1]
    return all(outer == length * inner for (_, outer), (length, inner) in itertools.pairwise(axes))


def as_one_stack(array: Any, stack: tuple[int, ...]) -> Any:
    """Broadcasts to `stack` and merges its axes: a view if they are then evenly stacked, else a copy."""
    import cupy

    # As integers, a copy cannot change a value and needs no support for the dtype.
    bits = cupy.broadcast_to(array.view(f"u{array.itemsize}"), stack + array.shape[-2:])
    return bits.reshape(-1, *array.shape[-2:]).view(array.dtype)

"""An operator's arguments under `torch.vmap`, which maps over `size` entries along an axis of some of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Axes = Sequence[int | None]  # for each argument, the axis that is mapped


def ranks_under_vmap(axes: Axes, arguments: Sequence[Any]) -> set[int]:
    """The tensors' numbers of axes, beside the mapped one."""
    return {each.ndim - (axis is not None) for each, axis in zip(arguments, axes, strict=True) if torch.is_tensor(each)}


def mapped_first(size: int, axes: Axes, arguments: Sequence[Any]) -> list[Any]:
    """Gives each tensor the mapped axis as its first. Axes of length 1 follow, to make their ranks equal."""
    rank = max(ranks_under_vmap(axes, arguments))

    def moved(tensor: Any, axis: int | None) -> Any:
        tensor = tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        return tensor[(slice(None), *[None] * (rank + 1 - tensor.ndim))]

    return [moved(each, axis) if torch.is_tensor(each) else each for each, axis in zip(arguments, axes, strict=True)]


def as_stack(size: int, axes: Axes, arguments: Sequence[Any]) -> list[Any] | None:
    """For tensors that are stacks of matrices. None if one is not, as the mapped axis would then pass for its rows."""
    return mapped_first(size, axes, arguments) if min(ranks_under_vmap(axes, arguments)) >= 2 else None


def in_turn(function: Callable[..., Any], size: int, axes: Axes, arguments: Sequence[Any]) -> Any:
    """Calls the function for each entry, and stacks its results."""
    pairs = list(zip(arguments, axes, strict=True))
    found = [function(*(each if axis is None else each.select(axis, i) for each, axis in pairs)) for i in range(size)]
    return tuple(map(torch.stack, zip(*found, strict=True))) if isinstance(found[0], tuple) else torch.stack(found)

"""Taking rows by index, and adding them back in a fixed order. Each is the other's derivative."""

from typing import Any

import torch

from cupymix import indexing


class _Take(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, rows: Any, index: Any) -> Any:
        context.save_for_backward(index)
        context.count = len(rows)
        return rows.index_select(0, index)

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, None]:
        return _Add.apply(grad, *context.saved_tensors, context.count), None


class _Add(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, rows: Any, index: Any, count: int) -> Any:
        context.save_for_backward(index)
        sums, each = rows.new_zeros(count, rows.shape[1]), index[:, None].expand_as(rows)
        indexing.scatter_add_(sums, 0, each, rows, check_indices=False, deterministic=True)
        return sums

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, None, None]:
        return _Take.apply(grad, *context.saved_tensors), None, None


def take_rows(clouds: Any, index: Any) -> Any:
    """Returns clouds[n, index[n, ...]] for each n, with zeros where an index is negative."""
    count, rows, features = clouds.shape
    if not rows:
        return clouds.new_zeros(*index.shape, features)
    firsts = rows * torch.arange(count, device=index.device).reshape(-1, *[1] * (index.ndim - 1))
    taken = _Take.apply(clouds.reshape(count * rows, features), (firsts + index.clamp(min=0)).flatten())
    return torch.where(index[..., None] >= 0, taken.reshape(*index.shape, features), 0)

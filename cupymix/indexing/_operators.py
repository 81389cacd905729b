"""Gathers and scatters as PyTorch operators. Their gradients are PyTorch's, summed in a fixed order."""

from typing import Any

import numpy as np
import torch

from cupymix._arrays.host_data import checked_integer
from cupymix._operators.arguments import on_one_device, written_to
from cupymix._operators.mapping import Axes, mapped_first, ranks_under_vmap
from cupymix._operators.operator import Operator
from cupymix.indexing._calls import Mode, run_gather, run_scatter
from cupymix.indexing._rules import MOST_AXES, is_scalar

_SAVES_VALUES = ("prod", "amax", "amin")


@Operator("gather", "(Tensor input, int dim, Tensor index, bool check_indices) -> Tensor").computed_by
def _gather(input: Any, dim: int, index: Any, check_indices: bool) -> Any:
    return run_gather(input, dim, index, None, check_indices)


@Operator(
    "scatter",
    "(Tensor input, int dim, Tensor index, Tensor? src, Scalar? value, "
    "str operation, bool include_self, bool check_indices, bool deterministic) -> Tensor",
).computed_by
def _scatter(input: Any, dim: int, index: Any, src: Any, value: Any, *mode: Any) -> Any:
    return run_scatter(input, dim, index, value if src is None else src, Mode(*mode), in_place=False)


def gather(input: Any, dim: Any, index: Any, out: Any, check_indices: bool) -> Any:
    input, index = on_one_device(input=input, index=index)
    return written_to(out, _gather(input, checked_integer(dim, "dim"), index, bool(check_indices)))


def scatter(input: Any, dim: Any, index: Any, src: Any, mode: Mode, *, in_place: bool) -> Any:
    if in_place and not torch.is_tensor(input):
        raise TypeError("input must be a tensor, to take a gradient; use the function without the underscore")
    value = (src.item() if isinstance(src, np.generic) else src) if is_scalar(src) else None
    old, index, src = on_one_device(input=input, index=index, src=src if value is None else None)
    if in_place and mode.operation in _SAVES_VALUES:
        old = old.clone()
    result = _scatter(old, checked_integer(dim, "dim"), index, src, value, mode.operation, *map(bool, mode[1:]))
    return input.copy_(result) if in_place else result


class _Places:
    """The places that an index names, for the steps of a backward pass. A bad position takes zero and gives nothing."""

    def __init__(self, dim: int, index: Any) -> None:
        self._dim, self._index = dim, index

    def take(self, values: Any) -> Any:
        return _gather(values, self._dim, self._index, False)

    def reduce(self, into: Any, src: Any, operation: str = "sum") -> Any:
        """`src` is a tensor or a number."""
        given = (src, None) if torch.is_tensor(src) else (None, src)
        return _scatter(into, self._dim, self._index, *given, operation, True, False, True)

    def fill(self, into: Any, value: int) -> Any:
        return _scatter(into, self._dim, self._index, None, value, "assign", True, False, False)

    def count(self, own: Any, listed: Any) -> Any:
        """For each place, how many are true: of its own flag, and of its positions'. `listed` may be 1, for all."""
        listed = listed.int() if torch.is_tensor(listed) else listed
        return self.reduce(own.int(), listed)

    def listed(self, src: Any) -> Any:
        """The part of `src` that is used."""
        return torch.atleast_1d(src)[tuple(map(slice, self._index.shape or (1,)))].reshape(self._index.shape)

    def padded(self, listed: Any, shape: Any) -> Any:
        """The opposite of `listed`, with zeros."""
        if listed.shape == shape:
            return listed
        listed = torch.atleast_1d(listed)
        gaps = [gap for whole, used in zip(shape or (1,), listed.shape, strict=True) for gap in (whole - used, 0)]
        return torch.nn.functional.pad(listed, gaps[::-1]).reshape(shape)


def _save_gather(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(inputs[2])
    ctx.shape, ctx.dim = inputs[0].shape, inputs[1]


def _gather_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    return _Places(ctx.dim, *ctx.saved_tensors).reduce(grad.new_zeros(ctx.shape), grad), None, None, None


def _save_scatter(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    input, ctx.dim, index, src, ctx.value, ctx.operation, ctx.include_self, *_ = inputs
    ctx.src_shape = None if src is None else src.shape
    ctx.save_for_backward(index, *([input, src, output] if ctx.operation in _SAVES_VALUES else []))


def _shared(grad: Any, counts: Any) -> Any:
    """grad over counts, which half precision may not hold."""
    return (grad.to(torch.promote_types(grad.dtype, torch.float32)) / counts).to(grad.dtype)


def _of_product(places: _Places, grad: Any, own: Any, listed: Any, result: Any) -> tuple[Any, Any]:
    """A factor's derivative is the product of the others. For a zero factor, that is not a quotient."""
    own_zero, listed_zero = own == 0, listed == 0
    own_rest, listed_rest = torch.where(own_zero, 1, own), torch.where(listed_zero, 1, listed)
    zeros, rest = places.count(own_zero, listed_zero), places.reduce(own_rest, listed_rest, "prod")
    # This is zero. With two zero factors, its derivative makes the second derivative right.
    zero_sum = places.reduce(torch.where(own_zero, own, 0), torch.where(listed_zero, listed, 0))

    def gradient(factor: Any, divisor: Any, grad: Any, result: Any, rest: Any, zeros: Any, zero_sum: Any) -> Any:
        at_zero = torch.where(zeros == 1, rest, torch.where(zeros == 2, rest * (zero_sum - factor), 0))
        return grad * torch.where(factor == 0, at_zero, result / divisor).conj()

    of_place = grad, result, rest, zeros, zero_sum
    return gradient(own, own_rest, *of_place), gradient(listed, listed_rest, *map(places.take, of_place))


def _of_extreme(places: _Places, grad: Any, own: Any, listed: Any, result: Any) -> tuple[Any, Any]:
    """Values that tie share the gradient. As in PyTorch, the place's old value counts even if it was left out."""
    own_wins, listed_wins = own == result, listed == places.take(result)
    share = _shared(grad, places.count(own_wins, listed_wins))
    return own_wins * share, listed_wins * places.take(share)


def _scatter_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    (index, *values), operation = ctx.saved_tensors, ctx.operation
    places, wants_src = _Places(ctx.dim, index), ctx.needs_input_grad[3]
    if not index.numel():
        return grad, None, None, grad.new_zeros(ctx.src_shape) if wants_src else None, *[None] * 5
    if values:
        own, src, result = values
        listed = own.new_full(index.shape, ctx.value) if src is None else places.listed(src)
        if operation == "prod":
            of_own, of_listed = _of_product(
                places, grad, own if ctx.include_self else places.fill(own, 1), listed, result
            )
        else:
            of_own, of_listed = _of_extreme(places, grad, own, listed, result)
    else:
        if operation == "mean":
            grad = _shared(
                grad, places.count(grad.new_full(grad.shape, ctx.include_self, dtype=torch.int32), 1).clamp(min=1)
            )
        of_own, of_listed = grad, places.take(grad) if wants_src else None
    if operation == "assign" or not ctx.include_self:
        of_own = places.fill(of_own, 0)
    return of_own, None, None, places.padded(of_listed, ctx.src_shape) if wants_src else None, *[None] * 5


def _with_mapped_axis(size: int, axes: Axes, arguments: tuple[Any, ...]) -> list[Any] | None:
    rank, *others = ranks_under_vmap(axes, arguments)
    if others or not 0 < rank < MOST_AXES or not -rank <= arguments[1] < rank:
        return None
    moved = mapped_first(size, axes, arguments)
    return [moved[0], arguments[1] % rank + 1, *moved[2:]]


_gather.set_fake(lambda input, _, index, *__: input.new_empty(index.shape))
_gather.set_gradient(_save_gather, _gather_backward)
_gather.set_vmap(_with_mapped_axis)
_scatter.set_fake(lambda input, *_: input.new_empty(input.shape))
_scatter.set_gradient(_save_scatter, _scatter_backward)
_scatter.set_vmap(_with_mapped_axis)

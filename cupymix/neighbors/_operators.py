"""The searches as PyTorch operators."""

import math
import numbers
from typing import Any

import torch

from cupymix._arrays.host_data import checked_number
from cupymix._metrics import METRICS, checked_metric
from cupymix._operators.arguments import as_tensor, distance_dtype, on_one_device, stack_of
from cupymix._operators.mapping import Axes, as_stack
from cupymix._operators.operator import Operator
from cupymix._search.inputs import check_k
from cupymix.neighbors import _searches
from cupymix.neighbors._gradient import gradient_of_lists
from cupymix.neighbors._scope import label_pair
from cupymix.neighbors._searches import Limits

_LIMITS = (
    "float? radius, Tensor? radii, Tensor? x_offsets, Tensor? y_offsets, "
    "Tensor? mask, Tensor? x_labels, Tensor? y_labels"
)


def _as_arguments(limits: Limits) -> list[Any]:
    radius, x_offsets, y_offsets, mask, exclude = limits
    is_number = isinstance(radius, numbers.Number | str)
    x_labels, y_labels = (None, None) if exclude is None else label_pair(exclude)
    names = "radius", "x_offsets", "y_offsets", "mask", "exclude[0]", "exclude[1]"
    arrays = None if is_number else radius, x_offsets, y_offsets, mask, x_labels, y_labels
    return [checked_number(radius, "radius") if is_number else None, *map(as_tensor, names, arrays)]


def _as_limits(radius: float | None, radii: Any, *arrays: Any) -> Limits:
    x_offsets, y_offsets, mask, *labels = arrays
    return Limits(radius if radii is None else radii, x_offsets, y_offsets, mask, None if labels[0] is None else labels)


@Operator(
    "knn", f"(Tensor x, Tensor? y, str metric, SymInt k, bool include_self, bool checks, {_LIMITS}) -> (Tensor, Tensor)"
).computed_by
def _knn(x: Any, y: Any, metric: str, k: int, include_self: bool, checks: bool, *limits: Any) -> Any:
    return tuple(
        each.contiguous() for each in _searches.find_k(x, y, k, metric, include_self, checks, _as_limits(*limits))
    )


@Operator(
    "radius_neighbors",
    f"(Tensor x, Tensor? y, str metric, {_LIMITS}) -> (Tensor, Tensor, Tensor)",
    capturable=False,
).computed_by
def _within(x: Any, y: Any, metric: str, *limits: Any) -> Any:
    return tuple(_searches.find_within(x, y, metric, _as_limits(*limits)))


_gradient = Operator(
    "neighbor_gradient",
    "(Tensor grad, Tensor indices, Tensor? offsets, Tensor x, Tensor? y, str metric, bool by_y) -> Tensor",
).computed_by(gradient_of_lists)


def find_k(X: Any, Y: Any, k: Any, metric: str, include_self: bool, checks: bool, limits: Limits) -> tuple[Any, ...]:
    """Runs `knn` through its operator."""
    options = checked_metric(metric, METRICS), check_k(k, "k"), include_self, checks
    return tuple(_knn(*on_one_device(X=X, Y=Y), *options, *_as_arguments(limits)))


def find_within(X: Any, Y: Any, metric: str, limits: Limits) -> tuple[Any, ...]:
    """Runs `radius_neighbors` through its operator."""
    return tuple(_within(*on_one_device(X=X, Y=Y), checked_metric(metric, METRICS), *_as_arguments(limits)))


def _empty_lists(x: Any, y: Any, _metric: str, k: int, *_: Any) -> tuple[Any, Any]:
    shape = (*stack_of(x, y), x.shape[-2], k)
    return x.new_empty(shape, dtype=distance_dtype(x, y)), x.new_empty(shape, dtype=torch.int64)


def _empty_rows(x: Any, y: Any, *_: Any) -> tuple[Any, Any, Any]:
    pairs, queries = torch.library.get_ctx().new_dynamic_size(), math.prod(stack_of(x, y)) * x.shape[-2]
    indices, offsets = (x.new_empty((size,), dtype=torch.int64) for size in (pairs, queries + 1))
    return x.new_empty((pairs,), dtype=distance_dtype(x, y)), indices, offsets


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1], output[2] if len(output) > 2 else None)
    ctx.metric, ctx.options = inputs[2], len(inputs) - 2


def _backward(ctx: Any, grad: Any, *_of_indices: Any) -> tuple[Any, ...]:
    x, y, indices, offsets = ctx.saved_tensors
    gradients = (
        _gradient(grad, indices, offsets, x, y, ctx.metric, by_y) if ctx.needs_input_grad[by_y] else None
        for by_y in (False, True)
    )
    return *gradients, *[None] * ctx.options


def _empty_gradient(_grad: Any, _indices: Any, _offsets: Any, x: Any, y: Any, _metric: str, by_y: bool) -> Any:
    return y.new_empty(y.shape) if by_y else x.new_empty(x.shape)


def _as_stack_unless_limited(size: int, axes: Axes, arguments: tuple[Any, ...]) -> list[Any] | None:
    """Arrays that limit a search do not broadcast as the points do."""
    return None if any(map(torch.is_tensor, arguments[2:])) else as_stack(size, axes, arguments)


_knn.set_fake(_empty_lists)
_knn.set_gradient(_save, _backward)
_knn.set_vmap(_as_stack_unless_limited)
_within.set_fake(_empty_rows)
_within.set_gradient(_save, _backward)
_gradient.set_fake(_empty_gradient)

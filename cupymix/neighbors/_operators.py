"""The searches as PyTorch operators. A distance's gradient is that of its own pair, summed in a fixed order."""

import math
import numbers
from typing import Any

import torch

from cupymix import indexing
from cupymix._arrays.host_data import checked_number
from cupymix._metrics import METRICS, checked_metric
from cupymix._operators.arguments import as_tensor, distance_dtype, on_one_device, stack_of
from cupymix._operators.mapping import Axes, as_stack
from cupymix._operators.operator import Operator
from cupymix._operators.slopes import block_values, pair_gradients
from cupymix._search.inputs import check_k
from cupymix.neighbors import _searches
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
    # This very infinity spares the search its test of a radius.
    radius = math.inf if radius == math.inf else radius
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


@Operator(
    "neighbor_gradient", "(Tensor grad, Tensor x, Tensor y, Tensor x_rows, Tensor y_rows, str metric) -> Tensor"
).computed_by
def _gradient(grad: Any, x: Any, y: Any, x_rows: Any, y_rows: Any, metric: str) -> Any:
    """The gradient of a list of pairs by the matrix x. A pair with a negative row adds nothing."""
    sums, step = x.new_zeros(x.shape, dtype=torch.float64), max(1, block_values(x) // x.shape[1])
    for first in range(0, len(grad) if len(x) and len(y) else 0, step):
        incoming, own, other = (values[first : first + step] for values in (grad, x_rows, y_rows))
        terms = pair_gradients(incoming, x[own], y[other], metric)
        places = torch.where(other < 0, -1, own)[:, None].expand_as(terms)
        indexing.scatter_add_(sums, 0, places, terms, check_indices=False, deterministic=True)
    return sums.to(x.dtype)


def find_k(X: Any, Y: Any, k: Any, metric: str, include_self: bool, checks: bool, limits: Limits) -> tuple[Any, ...]:
    options = checked_metric(metric, METRICS), check_k(k, "k"), include_self, checks
    return tuple(_knn(*on_one_device(X=X, Y=Y), *options, *_as_arguments(limits)))


def find_within(X: Any, Y: Any, metric: str, limits: Limits) -> tuple[Any, ...]:
    return tuple(_within(*on_one_device(X=X, Y=Y), checked_metric(metric, METRICS), *_as_arguments(limits)))


def _empty_lists(x: Any, y: Any, _metric: str, k: int, *_: Any) -> tuple[Any, Any]:
    shape = (*stack_of(x, y), x.shape[-2], k)
    return x.new_empty(shape, dtype=distance_dtype(x, y)), x.new_empty(shape, dtype=torch.int64)


def _empty_rows(x: Any, y: Any, *_: Any) -> tuple[Any, Any, Any]:
    pairs, queries = torch.library.get_ctx().new_dynamic_size(), math.prod(stack_of(x, y)) * x.shape[-2]
    indices, offsets = (x.new_empty((size,), dtype=torch.int64) for size in (pairs, queries + 1))
    return x.new_empty((pairs,), dtype=distance_dtype(x, y)), indices, offsets


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.metric, ctx.options = inputs[2], len(inputs) - 2


def _first_rows(points: Any, stack: tuple[int, ...]) -> Any:
    """For each cloud of the broadcast stack, its first row among all the rows of `points`."""
    clouds = torch.arange(math.prod(points.shape[:-2]), device=points.device)
    return (clouds * points.shape[-2]).reshape(points.shape[:-2]).expand(stack).flatten()


def _of_pairs(ctx: Any, x: Any, y: Any, grad: Any, queries: Any, indices: Any) -> tuple[Any, ...]:
    """`queries` numbers each pair's query in row-major order, and `indices` count within its cloud."""
    wants_x, wants_y, *_ = ctx.needs_input_grad
    points, stack, per_cloud = x if y is None else y, stack_of(x, y), max(x.shape[-2], 1)
    x_rows = _first_rows(x, stack)[clouds := queries // per_cloud] + queries % per_cloud
    y_rows = torch.where(indices < 0, -1, _first_rows(points, stack)[clouds] + indices)

    def by(incoming: Any, own: Any, other: Any, *rows: Any) -> Any:
        return _gradient(incoming, own.flatten(0, -2), other.flatten(0, -2), *rows, ctx.metric).reshape(own.shape)

    if y is None:
        rows = torch.cat([x_rows, y_rows]), torch.cat([y_rows, x_rows])
        return by(torch.cat([grad, grad]), x, x, *rows), None, *[None] * ctx.options
    of_x, of_y = (
        by(grad, x, y, x_rows, y_rows) if wants_x else None,
        by(grad, y, x, y_rows, x_rows) if wants_y else None,
    )
    return of_x, of_y, *[None] * ctx.options


def _knn_backward(ctx: Any, grad: Any, _: Any) -> tuple[Any, ...]:
    x, y, indices = ctx.saved_tensors
    queries = torch.arange(indices.numel(), device=grad.device) // indices.shape[-1]
    return _of_pairs(ctx, x, y, grad.flatten(), queries, indices.flatten())


def _within_backward(ctx: Any, grad: Any, *_: Any) -> tuple[Any, ...]:
    x, y, indices, offsets = ctx.saved_tensors
    queries = torch.searchsorted(offsets, torch.arange(indices.shape[0], device=grad.device), right=True) - 1
    return _of_pairs(ctx, x, y, grad, queries, indices)


def _as_stack_unless_limited(size: int, axes: Axes, arguments: tuple[Any, ...]) -> list[Any] | None:
    """Arrays that limit a search do not broadcast as the points do."""
    return None if any(map(torch.is_tensor, arguments[2:])) else as_stack(size, axes, arguments)


_knn.set_fake(_empty_lists)
_knn.set_gradient(_save, _knn_backward)
_knn.set_vmap(_as_stack_unless_limited)
_within.set_fake(_empty_rows)
_within.set_gradient(_save, _within_backward)
_gradient.set_fake(lambda _grad, x, *_: x.new_empty(x.shape))

"""The gradient of a matrix of distances by the rows of X, for tensors. That by Y is the same, transposed."""

from typing import Any

import torch

from cupymix._metrics import METRICS
from cupymix._operators.addresses import array_of, on_its_stream
from cupymix._operators.arguments import distance_dtype
from cupymix._operators.replays import Replay
from cupymix._operators.slopes import through_normalising, unit_rows
from cupymix._pairs.recipes import pack
from cupymix.distances import _gradient_blocks
from cupymix.distances._gradient_cuda import fill_gradient, plan_gradient


def gradient_dtype(grad: Any, x: Any, y: Any) -> Any:
    return torch.promote_types(grad.dtype, distance_dtype(x, y))


def _arrays(out: Any, grad: Any, distances: Any, x: Any, y: Any) -> list[Any]:
    """As `fill_gradient` takes them."""
    return [array_of(out, 2), array_of(grad, 3), array_of(distances, 3), array_of(x, 2), array_of(y, 2)]


def _by_kernels(grad: Any, distances: Any, x: Any, y: Any, layout: str, squared: bool) -> Any:
    """Computes the gradient of Euclidean distances or their squares on a GPU, for a matrix or a stack."""
    shape, (x, y) = x.shape, (side.flatten(0, -2) for side in (x, y))
    out = x.new_empty(shape, dtype=gradient_dtype(grad, x, y))
    with on_its_stream(device := x.get_device()) as stream:
        fill_gradient(_arrays(out.flatten(0, -2), grad, distances, x, y), layout, device, stream, squared=squared)
    return out


def packed_gradient(grad: Any, distances: Any, x: Any, y: Any, metric: str, layout: str) -> Replay | None:
    """The launches of `gradient_of_x` for matrices, if it needs nothing else."""
    if (kind := METRICS[metric]).on_sphere or kind.on_unit_rows:
        return None
    out, device = x.new_empty(x.shape, dtype=gradient_dtype(grad, x, y)), x.get_device()
    arrays = _arrays(out, grad, distances, x, y)
    plan = plan_gradient(arrays, layout, device, squared=not kind.takes_root)
    call = pack(plan.queue, [(0, array.dtype, array.shape, array.strides) for array in arrays], device)
    return Replay(call, out.shape, out.dtype)


def _has_kernels(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def _of_lengths(grad: Any, distances: Any, x: Any, y: Any, layout: str, squared: bool) -> Any:
    """For Euclidean distances, or their squares."""
    return (_by_kernels if _has_kernels(grad) else _gradient_blocks.by_products)(grad, distances, x, y, layout, squared)


def _of_cosines(grad: Any, distances: Any, x: Any, y: Any, layout: str) -> Any:
    """A cosine distance is half the square of that between unit vectors."""
    (unit, length), (others, _) = unit_rows(x.double()), unit_rows(y.double())
    # Centred first, rows that point much the same way keep their differences when they are rounded.
    centre, dtype = _gradient_blocks.centre_of(others), distances.dtype if _has_kernels(grad) else torch.float64
    of_squares = _of_lengths(grad, distances, (unit - centre).to(dtype), (others - centre).to(dtype), layout, True)
    return through_normalising(of_squares.double() / 2, unit, length)


def gradient_of_x(grad: Any, distances: Any, x: Any, y: Any, metric: str, layout: str) -> Any:
    """For each row of x, the sum over its pairs of grad times the distance's derivative.

    `layout` is as in kernels/distances/layouts.cuh. The result has x's rows for each matrix of distances.
    """
    stack, kind = grad.shape[:-2], METRICS[metric]
    if not (stack or kind.on_sphere or kind.on_unit_rows) and _has_kernels(grad) and grad.numel():
        return _by_kernels(grad, distances, x, y, layout, not kind.takes_root)
    shape, dtype = (*stack, *x.shape[-2:]), gradient_dtype(grad, x, y)
    if not grad.numel():
        return x.new_zeros(shape, dtype=dtype)
    grad, distances = (each.reshape(-1, *torch.atleast_2d(each).shape[-2:]) for each in (grad, distances))
    x, y = (rows.expand(*stack, -1, -1).reshape(-1, *rows.shape[-2:]) for rows in (x, y))
    if kind.on_sphere:
        gradient = _gradient_blocks.by_pairs(grad, x, y, metric, layout)
    elif kind.on_unit_rows:
        gradient = _of_cosines(grad, distances, x, y, layout)
    else:
        gradient = _of_lengths(grad, distances, x, y, layout, not kind.takes_root)
    return gradient.to(dtype).reshape(shape)

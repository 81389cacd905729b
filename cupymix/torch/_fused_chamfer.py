"""The usual chamfer loss, of float32 clouds on a GPU, by kernels/neighbors/chamfer.cu.

PyTorch's operations would take ten times as long to launch as these kernels take to run.
"""

import functools
import math
from collections.abc import Callable, Sequence
from ctypes import Structure, c_double, c_uint32
from typing import Any, NamedTuple

import torch

from cupymix import neighbors
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.sources import Source
from cupymix._operators.addresses import are_ordinary, on_its_stream, pytorchs_memory
from cupymix.torch._clouds import per_cloud, real_rows

_THREADS, _BLOCK_ROWS, _MOST_FEATURES = 128, 256, 4  # as in the kernels

_MOST_COMPARED_PAIRS = 2**30  # Past so many, in all the clouds, the search's tree should be faster.
_MOST_PAIRS = 2**36  # The gradient reads a cloud's indices once for every 64 rows.


class Side(Structure):
    _fields_ = fields(Pointer, "points lengths nearest gradient") + fields(c_uint32, "rows blocks")


class Chamfer(Structure):
    _fields_ = (
        fields(Side * 2, "sides")
        + fields(Pointer, "block_sums loss")
        + fields(c_double, "factor")
        + fields(c_uint32, "clouds takes_means")
    )


class Reduction(NamedTuple):
    both_ways: bool
    over_points: str | None  # Here, each is "mean" or "sum".
    over_clouds: str | None


def chamfer_source(features: int) -> Source:
    return Source.of("neighbors/chamfer.cu", "strict", FEATURES=features)


def _has_kernels(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def suits(x: Any, y: Any, *lengths: Any) -> bool:
    """Whether the kernels can take these clouds, whose shapes have been checked."""
    if torch.compiler.is_compiling() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return (
        x.dtype is y.dtype is torch.float32
        and _has_kernels(x)
        and 0 < x.shape[2] <= _MOST_FEATURES
        and 0 < _pairs(x, y) <= _MOST_PAIRS
        and max(x.shape[1], y.shape[1]) < 2**30
        and are_ordinary([x, y, *filter(torch.is_tensor, lengths)])
    )


def _pairs(x: Any, y: Any) -> int:
    return int(math.prod(x.shape[:2]) * y.shape[1])


def _blocks(x_shape: Sequence[int], y_rows: int) -> int:
    return x_shape[0] * (ceil_div(x_shape[1], _BLOCK_ROWS) + ceil_div(y_rows, _BLOCK_ROWS))


@functools.lru_cache(maxsize=256)
def _launches(
    names: tuple[str, ...], x_shape: Sequence[int], y_rows: int, how: Reduction, device: int
) -> LaunchSequence:
    """Its bases are those of `Side`, for x and then y; the blocks' sums; and the loss."""
    (clouds, x_rows, features), blocks = x_shape, _blocks(x_shape, y_rows)
    kernels = [load_kernel(chamfer_source(features), name, device) for name in names]

    def describe(bases: Sequence[int]) -> list[Launch]:
        sides = [
            Side(*its_bases, rows, ceil_div(rows, _BLOCK_ROWS))
            for its_bases, rows in ((bases[:4], x_rows), (bases[4:8], y_rows))
        ]
        factor = 1 / clouds if how.over_clouds == "mean" else 1
        job = Chamfer(tuple(sides), *bases[8:], factor, clouds, how.over_points == "mean")
        grids = [(1 if name == "sum_loss" else blocks,) for name in names]
        return [Launch(kernel, grid, _THREADS, (job,)) for kernel, grid in zip(kernels, grids, strict=True)]

    return LaunchSequence(describe, bases=10)


def _queue(names: tuple[str, ...], how: Reduction, tensors: Sequence[Any], *more: int) -> None:
    """`tensors` are the members of `Side`, for x and then y. Each but the points may be None."""
    x, y = tensors[0], tensors[4]
    with on_its_stream(device := x.get_device()):
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        _launches(names, x.shape, y.shape[1], how, device).queue([*addresses, *more])


def _searched(own: Any, other: Any, lengths: Any) -> Any:
    with pytorchs_memory(own):
        return neighbors.nearest(own, other, mask=real_rows("lengths", lengths, other), check_finite=False)[1]


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, x_lengths: Any, y_lengths: Any, how: Reduction, composed: Any) -> Any:
        names: tuple[str, ...] = "sum_squares", "sum_loss"
        ways = [(x, y, y_lengths), (y, x, x_lengths)][: 1 + how.both_ways]
        if _pairs(x, y) <= _MOST_COMPARED_PAIRS:
            names, nearest = (
                ("find_nearest", *names),
                [own.new_empty(own.shape[:2], dtype=torch.int64) for own, *_ in ways],
            )
        else:
            nearest = [_searched(*way) for way in ways]
        nearest += [None] * (not how.both_ways)
        loss, sums = x.new_empty(()), x.new_empty(_blocks(x.shape, y.shape[1]), dtype=torch.float64)
        _queue(
            names,
            how,
            (x, x_lengths, nearest[0], None, y, y_lengths, nearest[1], None),
            sums.data_ptr(),
            loss.data_ptr(),
        )
        ctx.save_for_backward(x, x_lengths, nearest[0], y, y_lengths, nearest[1])
        ctx.how, ctx.composed = how, composed
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if torch.is_grad_enabled() or not are_ordinary([grad]):  # for a second derivative, or a batch of gradients
            return *_by_autograd(ctx.composed, saved, wanted, grad), *[None] * 4
        of_x, of_y = (
            torch.empty_like(points) if wants else None for points, wants in zip(saved[::3], wanted, strict=True)
        )
        grad = grad.resolve_neg()
        _queue(("differentiate",), ctx.how, (*saved[:3], of_x, *saved[3:], of_y), 0, grad.data_ptr())
        return of_x, of_y, *[None] * 4


def _by_autograd(composed: Callable[..., Any], saved: Sequence[Any], wanted: Sequence[bool], grad: Any) -> list[Any]:
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        sides = [points.view_as(points) for points in saved[::3]]  # x and y may be one tensor.
        inputs = [points for points, wants in zip(sides, wanted, strict=True) if wants]
        found = iter(torch.autograd.grad(composed(*sides, *saved[1::3])[0], inputs, grad, create_graph=keeps_graph))
    return [next(found) if wants else None for wants in wanted]


def fused_loss(x: Any, y: Any, x_lengths: Any, y_lengths: Any, how: Reduction, composed: Callable[..., Any]) -> Any:
    """Computes the loss by the kernels.

    composed(x, y, x_lengths, y_lengths) gives the same loss from PyTorch's operations, as the first of a pair.
    """
    lengths = [
        None if values is None else per_cloud(name, values, x).long().contiguous()
        for name, values in (("x_lengths", x_lengths), ("y_lengths", y_lengths))
    ]
    return _Loss.apply(x.resolve_neg().contiguous(), y.resolve_neg().contiguous(), *lengths, how, composed)

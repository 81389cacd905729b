"""The usual chamfer loss, of float32 clouds on a GPU, by kernels/neighbors/chamfer.cu.

PyTorch's operations would take ten times as long to launch as these kernels take to run.
"""

import functools
from collections.abc import Callable, Sequence
from ctypes import Structure, c_double, c_uint32
from typing import Any, NamedTuple

import torch

from cupymix import neighbors
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.sources import Source
from cupymix._operators.addresses import are_ordinary, launching_on, on_its_stream, pytorchs_memory
from cupymix.torch._clouds import per_cloud, real_rows

_THREADS, _BLOCK_ROWS, _MOST_FEATURES = 128, 256, 4  # as in the kernels

# Measured on an H100: past so many pairs in all the clouds, or so many rows in one, the search is faster.
_MOST_COMPARED_PAIRS, _MOST_COMPARED_ROWS = 3 * 2**30, 2**16
_MOST_PAIRS, _MOST_ROWS = 2**36, 2**18  # In the gradient, a warp reads a whole cloud's indices for its 64 rows.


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
    (clouds, x_rows, features), y_rows = x.shape, y.shape[1]
    return (
        x.dtype is y.dtype is torch.float32
        and _has_kernels(x)
        and 0 < features <= _MOST_FEATURES
        and 0 < clouds * x_rows * y_rows <= _MOST_PAIRS
        and max(x_rows, y_rows) <= _MOST_ROWS
        and are_ordinary([x, y, *filter(torch.is_tensor, lengths)])
    )


class _Plan:
    """The launches for clouds of two shapes, which work in one int64 tensor: the nearest rows, then the blocks' sums.

    Their bases are that tensor, the loss or its gradient, and then for x and for y the points, lengths and gradient.
    """

    def __init__(self, x_shape: Sequence[int], y_rows: int, how: Reduction, device: int) -> None:
        (clouds, x_rows, features), self.how, self._device = x_shape, how, device
        self.compares = clouds * x_rows * y_rows <= _MOST_COMPARED_PAIRS and max(x_rows, y_rows) <= _MOST_COMPARED_ROWS
        self.blocks = clouds * (ceil_div(x_rows, _BLOCK_ROWS) + ceil_div(y_rows, _BLOCK_ROWS))
        self.words = clouds * (x_rows + y_rows * how.both_ways) + self.blocks

        def describe(names: Sequence[str], bases: Sequence[int]) -> list[Launch]:
            found, loss, *of_sides = bases
            job = Chamfer(block_sums=found + 8 * (self.words - self.blocks), loss=loss, clouds=clouds)
            job.factor, job.takes_means = 1 / clouds if how.over_clouds == "mean" else 1, how.over_points == "mean"
            for side, rows, its_bases in zip(job.sides, (x_rows, y_rows), (of_sides[:3], of_sides[3:]), strict=True):
                (side.points, side.lengths, side.gradient), side.rows = its_bases, rows
                side.blocks = ceil_div(rows, _BLOCK_ROWS)
            job.sides[0].nearest, job.sides[1].nearest = found, (found + 8 * clouds * x_rows) * how.both_ways
            source, grids = chamfer_source(features), {"sum_loss": (1,)}
            return [
                Launch(load_kernel(source, name, device), grids.get(name, (self.blocks,)), _THREADS, (job,))
                for name in names
            ]

        with on_its_stream(device):
            self.forward, self.backward = (
                LaunchSequence(functools.partial(describe, names), bases=8)
                for names in (["find_and_sum" if self.compares else "sum_squares", "sum_loss"], ["differentiate"])
            )

    def queue(self, launches: LaunchSequence, *tensors: Any) -> None:
        with launching_on(self._device):
            launches.queue([0 if tensor is None else tensor.data_ptr() for tensor in tensors])


_plan_for = functools.lru_cache(maxsize=256)(_Plan)


def _searched(own: Any, other: Any, lengths: Any) -> Any:
    with pytorchs_memory(own):
        return neighbors.nearest(own, other, mask=real_rows("lengths", lengths, other), check_finite=False)[1].flatten()


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, x_lengths: Any, y_lengths: Any, plan: _Plan, composed: Any) -> Any:
        if plan.compares:
            found = x.new_empty(plan.words, dtype=torch.int64)
        else:
            ways = [(x, y, y_lengths), (y, x, x_lengths)][: 1 + plan.how.both_ways]
            found = torch.cat([*(_searched(*way) for way in ways), x.new_empty(plan.blocks, dtype=torch.int64)])
        plan.queue(plan.forward, found, loss := x.new_empty(()), x, x_lengths, None, y, y_lengths, None)
        ctx.save_for_backward(x, y, x_lengths, y_lengths, found)
        ctx.plan, ctx.composed = plan, composed
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        (x, y, x_lengths, y_lengths, found), wanted, plan = ctx.saved_tensors, ctx.needs_input_grad[:2], ctx.plan
        if torch.is_grad_enabled() or not are_ordinary([grad]):  # for a second derivative, or a batch of gradients
            loss_of = functools.partial(ctx.composed, x_lengths=x_lengths, y_lengths=y_lengths, how=plan.how)
            return *_by_autograd(loss_of, (x, y), wanted, grad), None, None, None, None
        of_x, of_y = torch.empty_like(x) if wanted[0] else None, torch.empty_like(y) if wanted[1] else None
        plan.queue(plan.backward, found, grad.resolve_neg(), x, x_lengths, of_x, y, y_lengths, of_y)
        return of_x, of_y, None, None, None, None


def _by_autograd(loss_of: Callable[..., Any], clouds: Sequence[Any], wanted: Sequence[bool], grad: Any) -> list[Any]:
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        sides = [points.view_as(points) for points in clouds]  # x and y may be one tensor.
        inputs = [points for points, wants in zip(sides, wanted, strict=True) if wants]
        found = iter(torch.autograd.grad(loss_of(*sides)[0], inputs, grad, create_graph=keeps_graph))
    return [next(found) if wants else None for wants in wanted]


def _as_int64(name: str, lengths: Any, x: Any) -> Any:
    return None if lengths is None else per_cloud(name, lengths, x).long().contiguous()


def fused_loss(x: Any, y: Any, x_lengths: Any, y_lengths: Any, how: Reduction, composed: Callable[..., Any]) -> Any:
    """Computes the loss by the kernels.

    composed(x, y, x_lengths, y_lengths, how) gives the same loss from PyTorch's operations, as the first of a pair.
    """
    lengths = _as_int64("x_lengths", x_lengths, x), _as_int64("y_lengths", y_lengths, x)
    plan = _plan_for(x.shape, y.shape[1], how, x.get_device())
    return _Loss.apply(x.resolve_neg().contiguous(), y.resolve_neg().contiguous(), *lengths, plan, composed)

"""An octree layer's steps as PyTorch operators, for `torch.compile` and `torch.func`."""

from typing import Any

import torch

from cupymix._operators.operator import Operator
from cupymix.octree._handles import Handle, tree_of
from cupymix.octree._windows import LayerRows, Window
from cupymix.torch._products import Options, convolve, weight_gradient
from cupymix.torch._trees import check_device, non_empty_rows

_LAYER = "Tensor tree, SymInt rows, bool transposed, int depth, str kernel, int stride, bool nempty, bool allow_tf32"

# A graph that the compiler captured would keep to the first tree's tables.
_ON_TREES = {"keeps_memory": True, "capturable": False}


def _options(
    tree: Any, rows: int, transposed: bool, depth: int, kernel: str, stride: int, nempty: bool, allow_tf32: bool
) -> Options:
    table = tree_of(tree)._table(depth, Window(kernel, stride, nempty))
    return Options(table, rows if transposed else None, allow_tf32)


@Operator("octree_rows", "(Tensor beside, Tensor tree, int depth, SymInt count) -> Tensor", **_ON_TREES).computed_by
def _rows(beside: Any, tree: Any, depth: int, _count: int) -> Any:
    return non_empty_rows(tree_of(tree), depth, beside.device).clone()


@Operator("octree_conv", f"(Tensor data, Tensor weights, Tensor? bias, {_LAYER}) -> Tensor", **_ON_TREES).computed_by
def _convolve(data: Any, weights: Any, bias: Any, *layer: Any) -> Any:
    check_device(data, (options := _options(*layer)).table)
    return convolve(data, weights, bias, options)


@Operator(
    "octree_weight_gradient", f"(Tensor grad, Tensor data, Tensor weights, {_LAYER}) -> Tensor", **_ON_TREES
).computed_by
def _weight_gradient(grad: Any, data: Any, weights: Any, *layer: Any) -> Any:
    return weight_gradient(grad, data, weights, _options(*layer))


class InOperators:
    """A layer's steps on one of cupymix's octrees."""

    def __init__(self, handle: Handle) -> None:
        self.counts, self._tree = handle, torch.from_numpy(handle.number)

    def non_empty_rows(self, depth: int, beside: Any) -> Any:
        return _rows(torch.empty(0, device=beside.device), self._tree, depth, self.counts.nnum_nempty[depth])

    def convolve(
        self, data: Any, weights: Any, bias: Any, window: Window, layout: LayerRows, transposed: bool, allow_tf32: bool
    ) -> Any:
        layer = self._tree, layout.out_rows, transposed, layout.table_depth, *window, bool(allow_tf32)
        return _convolve(data, weights, bias, *layer)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    data, weights, _, tree, ctx.rows, ctx.transposed, *ctx.form = inputs
    ctx.save_for_backward(data, weights, tree)


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    (data, weights, tree), wanted = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _convolve(grad, weights, None, tree, data.shape[0], not ctx.transposed, *ctx.form) if wanted[0] else None,
        _weight_gradient(grad, data, weights, tree, ctx.rows, ctx.transposed, *ctx.form) if wanted[1] else None,
        grad.sum(0, dtype=torch.promote_types(grad.dtype, torch.float32)) if wanted[2] else None,
        *[None] * 8,
    )


def _empty_features(data: Any, weights: Any, _bias: Any, _tree: Any, rows: int, transposed: bool, *_: Any) -> Any:
    return data.new_empty((rows, weights.shape[1 if transposed else 2]))


_rows.set_fake(lambda beside, _tree, _depth, count: beside.new_empty((count,), dtype=torch.int64))
_convolve.set_fake(_empty_features)
_convolve.set_gradient(_save, _backward)
_weight_gradient.set_fake(lambda _grad, _data, weights, *_: weights.new_empty(weights.shape))

"""The convolution as an autograd function, for a tree's table and features that have its rows."""

from typing import Any, NamedTuple

import torch

from cupymix._arrays.operand import Kind
from cupymix.octree import NeighborTable
from cupymix.octree._conv import Call
from cupymix.octree._products import Products
from cupymix.torch._views import FLOATS, View, is_plain, on_its_stream


class Options(NamedTuple):
    table: NeighborTable
    adjoint_rows: int | None
    allow_tf32: bool

    def out_shape(self, weights: Any) -> tuple[int, int]:
        if self.adjoint_rows is None:
            return self.table.shape[0], weights.shape[2]
        return self.adjoint_rows, weights.shape[1]


def _direct_products(data: Any, weights: Any, bias: Any, options: Options) -> Products | None:
    """For the usual arguments, which need only these checks. `Call` takes any others, and names what is wrong."""
    table, is_adjoint, device = options.table, options.adjoint_rows is not None, data.get_device()
    if table._like.kind is not Kind.TORCH or table._like.device != device or weights.ndim != 3:
        return None
    for tensor in (data, weights) if bias is None else (data, weights, bias):
        if tensor.dtype not in FLOATS or not is_plain(tensor, device):
            return None
    out_rows, out_channels = options.out_shape(weights)
    if (weights.shape[0], weights.shape[1 + is_adjoint]) != (table.shape[1], data.shape[1]) or not out_rows:
        return None
    if bias is not None and bias.shape != (out_channels,):
        return None
    return Products.of(table, is_adjoint, device, FLOATS[data.dtype], options.allow_tf32)


def _direct_gradients(products: Products, data: Any, weights: Any, grad: Any, wanted: tuple[bool, ...]) -> list[Any]:
    found, given = [None] * 3, View.of(grad)
    with on_its_stream(data.get_device()):
        if wanted[0]:
            found[0] = data.new_empty(data.shape)
            products.data_gradient(given, View.of(weights), View.of(found[0]))
        if wanted[1]:
            found[1] = weights.new_empty(weights.shape)
            products.weight_gradient(given, View.of(data), View.of(found[1]))
        if wanted[2]:
            found[2] = weights.new_empty(grad.shape[1:])
            products.bias_gradient(given, View.of(found[2]))
    return found


class Convolve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, data: Any, weights: Any, bias: Any, options: Options) -> Any:
        context.save_for_backward(data, weights)
        context.options = options
        if not (products := _direct_products(data, weights, bias, options)):
            shift = None if bias is None else bias.detach()
            return Call(data.detach(), weights.detach(), bias=shift, **options._asdict()).forward()
        out = data.new_empty(options.out_shape(weights))
        with on_its_stream(data.get_device()):
            products.forward(View.of(data), View.of(weights), None if bias is None else View.of(bias), View.of(out))
        return out

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("cupymix's octree layers have no second derivatives; leave create_graph=False")
        (data, weights), options, wanted = context.saved_tensors, context.options, context.needs_input_grad[:3]
        # Autograd has given the gradient the result's shape and dtype. The others are checked again, since a
        # saved-tensor hook or an assignment to `data` may have replaced them.
        if (products := _direct_products(data, weights, None, options)) and is_plain(grad, data.get_device()):
            return *_direct_gradients(products, data, weights, grad, wanted), None
        return *Call(data.detach(), weights.detach(), grad=grad.detach(), **options._asdict()).backward(wanted), None

"""A layer's products. The first of each form is a whole `Call`, and later ones queue the recipe that it left.

A form has a rounded number of rows, so it lasts from tree to tree. Tables are a tree's, and features have its rows.
"""

from typing import Any, NamedTuple

from cupymix._arrays.operand import Kind
from cupymix._cuda import autotune
from cupymix._cuda.arena import with_room
from cupymix._operators.addresses import on_its_stream
from cupymix.octree import NeighborTable
from cupymix.octree._conv import Call
from cupymix.octree._plan import rounded_rows
from cupymix.octree._repeats import Repeat
from cupymix.torch._tensors import in_vectors, is_plain


class Options(NamedTuple):
    table: NeighborTable
    adjoint_rows: int | None
    allow_tf32: bool


def _repeat_of(product: str, rows: int, options: Options, features: list[Any], parameters: list[Any]) -> Repeat:
    """The calls of this form. Where a form would not settle every check and plan, each gets a new one."""
    table, adjoint_rows, allow_tf32 = options
    if not rows or table._like.kind is not Kind.TORCH or (device := table._like.device) is None:
        return Repeat()
    for tensor in features + parameters:
        if not is_plain(tensor, device):
            return Repeat()
    direction = None if adjoint_rows is None else table._is_own_inverse(adjoint_rows)
    form = [product, direction, device, rounded_rows(rows), table.shape[1], bool(allow_tf32)]
    for tensor in features:
        form += tensor.dtype, tensor.shape[1]
    for tensor in parameters:
        form += tensor.dtype, tensor.shape, tensor.stride()
    return autotune.remembered(tuple(form), Repeat)


def convolve(data: Any, weights: Any, bias: Any, options: Options) -> Any:
    table, adjoint_rows, _ = options
    rows = table.shape[0] if adjoint_rows is None else adjoint_rows
    repeat = _repeat_of("convolve", rows, options, [data], [weights] if bias is None else [weights, bias])
    if not (recipe := repeat.recipe):
        call = Call(data.detach(), weights.detach(), bias=None if bias is None else bias.detach(), **options._asdict())
        out, repeat.recipe = call.forward(), call.recipe
        return out
    device, first_weights = data.get_device(), weights.data_ptr()
    with on_its_stream(device):
        out = with_room(data.new_empty, (rows, weights.shape[2 if adjoint_rows is None else 1]))
        if adjoint_rows is not None and table._is_own_inverse(rows):
            first_weights += (weights.shape[0] - 1) * weights.stride(0) * weights.element_size()
        elif adjoint_rows is not None:
            inverse = table._inverse(rows, device)
            assert inverse  # A tree's table has one.
            table = inverse
        (members, _owner), shift = in_vectors(data, data.dtype), 0 if bias is None else bias.data_ptr()
        recipe.queue(table._ordered(device).members, rows, members, first_weights, shift, out.data_ptr())
    return out


def weight_gradient(grad: Any, data: Any, weights: Any, options: Options) -> Any:
    table, adjoint_rows, _ = options
    repeat = _repeat_of("weight_gradient", table.shape[0], options, [data, grad], [weights])
    if not (recipe := repeat.recipe):
        call = Call(data.detach(), weights.detach(), grad=grad.detach(), **options._asdict())
        (_, out, _), repeat.recipe = call.backward((False, True, False)), call.recipe
        return out
    with on_its_stream(device := data.get_device()):
        out = with_room(weights.new_empty, weights.shape)
        (of_data, _data_owner), (of_grad, _grad_owner) = in_vectors(data, data.dtype), in_vectors(grad, data.dtype)
        gathered, in_order = (of_data, of_grad) if adjoint_rows is None else (of_grad, of_data)
        recipe.queue(table._ordered(device).members, gathered, in_order, out.data_ptr())
    return out

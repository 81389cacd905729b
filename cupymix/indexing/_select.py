"""`select` and `select_scatter`."""

from typing import Any

from cupymix._arrays import results
from cupymix._arrays.operand import Kind, take
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix._arrays.tracking import is_tracked
from cupymix.indexing import _rules
from cupymix.indexing._transfers import array_on, copy_into


def _slice_of(shape: tuple[int, ...], dim: Any, index: Any) -> tuple[Any, ...]:
    if not shape:
        raise IndexError("input has no axes to select along; pass an array with at least one")
    axis = _rules.checked_dim(dim, len(shape))
    size = shape[axis]
    # The ellipsis keeps a single element a view.
    return *[slice(None)] * axis, _rules.wrapped("index", index, size, f"axis {axis} of input, of size {size}"), ...


def select(input: Any, dim: int, index: int) -> Any:
    """A view of `input` at `index` along `dim`, without that axis. A negative index counts from the end.

    A JAX array, being immutable, gives a new one.
    """
    if is_tracked(input):
        return input[_slice_of(input.shape, dim, index)]
    data = take("input", input)
    return (input if data.kind in (Kind.TORCH, Kind.JAX) else data.array)[_slice_of(data.array.shape, dim, index)]


def _check_fit(src: tuple[int, ...], target: tuple[int, ...]) -> None:
    if src != target:
        raise ValueError(f"src has shape {tuple(src)}, but the slice has shape {tuple(target)}; nothing broadcasts")


def _select_scatter_in_pytorch(input: Any, src: Any, dim: int, index: int) -> Any:
    import torch

    from cupymix._operators.arguments import on_one_device

    input, src = on_one_device(input=input, src=src)
    where = _slice_of(input.shape, dim, index)
    if src.dtype != input.dtype:
        raise TypeError(f"src holds {src.dtype} but input holds {input.dtype}; convert one")
    _check_fit(src.shape, input[where].shape)
    # PyTorch's own `select_scatter` gives wrong gradients under vmap, where the input is not mapped.
    axis, place = len(where) - 2, where[-2]
    before, _, after = input.split([place, 1, input.shape[axis] - place - 1], axis)
    return torch.cat([before, src.unsqueeze(axis), after], axis)


def select_scatter(input: Any, src: Any, dim: int, index: int) -> Any:
    """A copy of `input` in which `select(input, dim, index)` is replaced by `src`, of exactly that shape."""
    if is_tracked(input, src):
        return _select_scatter_in_pytorch(input, src, dim, index)
    data, source = operands = [_rules.take_data("input", input), _rules.take_data("src", src)]
    where = _slice_of(data.array.shape, dim, index)
    _rules.check_same_dtype(source, data)
    _check_fit(source.array.shape, data.array[where].shape)
    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands, uncapturable=None):
        owner, result = results.empty_beside(data.array.shape, _rules.dtype_of(data), like)
        copy_into(result, array_on(data, device))
        copy_into(result[where], array_on(source, device))
    return results.hand_back(owner, like)

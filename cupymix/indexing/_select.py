"""`select` and `select_scatter`."""

from typing import Any

from cupymix._arrays import results
from cupymix._arrays.operand import Kind, Operand, take
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix.indexing import _rules
from cupymix.indexing._transfers import array_on, copy_into


def _slice_of(data: Operand, dim: Any, index: Any) -> tuple[Any, ...]:
    if not data.array.ndim:
        raise IndexError("input has no axes to select along; pass an array with at least one")
    axis = _rules.checked_dim(dim, data)
    size = data.array.shape[axis]
    # The ellipsis keeps a single element a view.
    return *[slice(None)] * axis, _rules.wrapped("index", index, size, f"axis {axis} of input, of size {size}"), ...


def select(input: Any, dim: int, index: int) -> Any:
    """A view of `input` at `index` along `dim`, without that axis. A negative index counts from the end.

    A JAX array, being immutable, gives a new one.
    """
    data = take("input", input)
    return (input if data.kind in (Kind.TORCH, Kind.JAX) else data.array)[_slice_of(data, dim, index)]


def select_scatter(input: Any, src: Any, dim: int, index: int) -> Any:
    """A copy of `input` in which `select(input, dim, index)` is replaced by `src`, of exactly that shape."""
    data, source = operands = [_rules.take_data("input", input), _rules.take_data("src", src)]
    where = _slice_of(data, dim, index)
    _rules.check_same_dtype(source, data)
    if source.array.shape != (shape := data.array[where].shape):
        raise ValueError(f"src has shape {source.array.shape}, but the slice has shape {shape}; nothing broadcasts")
    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands, uncapturable=None):
        owner, result = results.empty_beside(data.array.shape, _rules.dtype_of(data), like)
        copy_into(result, array_on(data, device))
        copy_into(result[where], array_on(source, device))
    return results.hand_back(owner, like)

"""One gather or scatter, from checking its arguments to a result in the caller's kind of array."""

from typing import Any, NamedTuple

from cupymix._arrays import results
from cupymix._arrays.operand import take
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix.indexing import _cpu, _cuda, _rules
from cupymix.indexing._transfers import array_on, copy_into

_WAITS = "it waits for the GPU; pass check_indices=False"


class Mode(NamedTuple):
    operation: str  # "assign", or a reduction
    include_self: bool
    check_indices: bool
    deterministic: bool


def _with_an_axis(array: Any) -> Any:
    return array if array.ndim else array[None]


def _check_values(index: Any, data_shape: tuple[int, ...], dim: int, device: int | None) -> None:
    size = (data_shape or (1,))[dim]
    if _cpu.has_bad_value(index, size) if device is None else _cuda.has_bad_value(index, size, device):
        raise _rules.bad_index_error(index, size, dim)


def run_gather(input: Any, dim: Any, index: Any, out: Any, check_indices: bool) -> Any:
    data, indices = operands = [_rules.take_data("input", input), take("index", index)]
    dim, dtype, shape = _rules.checked_dim(dim, data.array.ndim), _rules.dtype_of(data), indices.array.shape
    if indices.array.size:
        _rules.check_index(indices, data, dim, None)
    if out is not None:
        operands.append(results.take_destination(out, shape, dtype, operands))
    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands, _WAITS if check_indices else None):
        owner, result = results.empty_beside(shape, dtype, like) if out is None else (out, operands[-1].array)
        if indices.array.size:
            target, positions = (_with_an_axis(array_on(operand, device)) for operand in (data, indices))
            if check_indices:
                _check_values(positions, target.shape, dim, device)
            if device is None:
                _cpu.gather(target, dim, positions, _with_an_axis(result))
            else:
                _cuda.run(_cuda.Call("gather", target, dim, positions, _with_an_axis(result)), device)
    return results.hand_back(owner, like) if out is None else results.written(operands[-1])


def run_scatter(input: Any, dim: Any, index: Any, src: Any, mode: Mode, *, in_place: bool) -> Any:
    data, indices = operands = [_rules.take_data("input", input), take("index", index)]
    dim, dtype, source, scalar = _rules.checked_dim(dim, data.array.ndim), _rules.dtype_of(data), None, None
    if _rules.is_scalar(src):
        scalar = _rules.converted_scalar(src, dtype)
    else:
        operands.append(source := take("src", src))
        _rules.check_same_dtype(source, data)
    _rules.check_reduction(mode.operation, dtype)
    if indices.array.size:
        _rules.check_index(indices, data, dim, source)
    if in_place:
        results.check_writable(data, operands[1:], "use the function without the underscore")

    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands, _WAITS if mode.check_indices else None):
        owner, result = (input, data.array) if in_place else results.empty_beside(data.array.shape, dtype, like)
        if not in_place:
            copy_into(result, array_on(data, device))
        if indices.array.size:
            target, positions = _with_an_axis(result), _with_an_axis(array_on(indices, device))
            listed = _with_an_axis(array_on(source, device)) if source else None
            if mode.check_indices:
                _check_values(positions, target.shape, dim, device)
            if device is None:
                _cpu.scatter(target, dim, positions, listed if source else scalar, mode.operation, mode.include_self)
            else:
                options = scalar, mode.include_self, bool(mode.deterministic)
                _cuda.run(_cuda.Call(mode.operation, target, dim, positions, listed, *options), device)
    return results.written(data) if in_place else results.hand_back(owner, like)

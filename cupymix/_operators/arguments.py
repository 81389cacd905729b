"""Arguments from any library as tensors, since an operator takes nothing else."""

from typing import Any

import numpy as np
import torch

from cupymix._arrays.operand import take
from cupymix._arrays.placement import device_dtype
from cupymix._arrays.points import check_values, is_real
from cupymix._arrays.tracking import is_traced

_FIT_FLOAT32 = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16, torch.half, torch.bfloat16, torch.float)


def as_tensor(name: str, value: Any) -> Any:
    """A tensor or None is returned as it is."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    if torch.compiler.is_compiling():
        return torch.from_numpy(np.asarray(value))
    array = (operand := take(name, value)).array
    if operand.device is not None:
        return torch.from_dlpack(array)
    if not is_real(array.dtype) and array.dtype.kind != "c":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}; convert it first")
    if array.dtype.kind == "f" and array.itemsize > 8:
        check_values(operand._replace(array=np.atleast_2d(array)), finite=False, nonzero_rows=False)
    return torch.from_numpy(np.array(array, array.dtype if array.dtype.kind == "c" else device_dtype(array.dtype)))


def on_one_device(**values: Any) -> list[Any]:
    """The values as tensors. If one is on a GPU, those on the host are moved there."""
    tensors = [as_tensor(name, value) for name, value in values.items()]
    for leader in tensors:
        if leader is not None and leader.is_cuda:
            return [each if each is None or each.is_cuda else each.to(leader.device) for each in tensors]
    return tensors


def distance_dtype(x: Any, y: Any) -> Any:
    """The default dtype of distances between two tensors, of which the second may be None."""
    return torch.float32 if x.dtype in _FIT_FLOAT32 and (y is None or y.dtype in _FIT_FLOAT32) else torch.float64


def stack_of(x: Any, y: Any) -> tuple[int, ...]:
    """The leading axes that two stacks of points broadcast to. The second may be None."""
    for name, points in ("X", x), ("Y", y):
        if points is not None and points.ndim < 2:
            raise ValueError(f"{name} must be a matrix with one point a row, but has shape {tuple(points.shape)}")
    return tuple(x.shape[:-2] if y is None else torch.broadcast_shapes(x.shape[:-2], y.shape[:-2]))


def written_to(out: Any, result: Any) -> Any:
    """Returns the result; or with an `out`, that."""
    if out is None:
        return result
    if result.requires_grad:
        raise ValueError("out cannot take a result that needs a gradient; leave out=None")
    if not torch.is_tensor(out) or out.dtype != result.dtype:
        raise TypeError(f"out must be a tensor of {result.dtype}; or leave out=None")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    return out.copy_(result)


def can_be_read(tensor: Any) -> bool:
    """Whether a check may look at its values: it would not wait for a GPU, nor end a trace."""
    return not tensor.is_cuda and not is_traced(torch)

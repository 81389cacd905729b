"""Tensors that kernels read by their addresses. DLPack would take longer than a small problem's kernels do."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from cupymix._arrays.operand import Kind, Operand, cupy_for, take
from cupymix._arrays.placement import OnDevice, device_of, pytorchs_stream
from cupymix._arrays.tracking import is_traced
from cupymix._cuda.arena import allocate_from_pytorch
from cupymix._cuda.placeholders import Placeholder

_DTYPES = {getattr(torch, name): np.dtype(name) for name in ("float16", "float32", "float64")}


def are_ordinary(tensors: Iterable[Any]) -> bool:
    """Whether they hold their own values, and no subclass, mode or tracer has to see what is done with them."""
    return not is_traced(torch) and all(
        type(each) in (torch.Tensor, torch.nn.Parameter) and not each.is_meta and torch._C._has_storage(each)
        for each in tensors
    )


def has_plain_form(tensor: Any) -> bool:
    """Whether its memory holds its values as they are, in a floating-point dtype of NumPy's."""
    return tensor.dtype in _DTYPES and not tensor.is_neg()


def array_of(tensor: Any, axes: int) -> Any:
    """A CUDA tensor as a CuPy array, or as all that kernels need of one. Leading axes are added to make so many."""
    missing = axes - tensor.ndim
    if not has_plain_form(tensor):
        return take("a tensor", tensor).array[(None,) * missing]
    dtype = _DTYPES[tensor.dtype]
    strides = (0,) * missing + tuple(stride * dtype.itemsize for stride in tensor.stride())
    return Placeholder(tensor.data_ptr(), dtype, (1,) * missing + tuple(tensor.shape), strides)


def pytorchs_memory(like: Any) -> Any:
    """A `with` block in which scratch memory comes from PyTorch, if that tensor is on a GPU."""
    return (
        cupy_for("a tensor").cuda.using_allocator(allocate_from_pytorch) if like.is_cuda else contextlib.nullcontext()
    )


@functools.cache
def tensor_stand_in(device: int) -> Operand:
    """An operand that stands for any tensor on that GPU. A card that is too old is refused."""
    like = Operand("a tensor", torch.empty(0, device=f"cuda:{device}"), Kind.TORCH, None, device)
    device_of([like])
    return like


def on_its_stream(device: int, uncapturable: str | None = None) -> OnDevice:
    """Makes the GPU and PyTorch's stream current."""
    return OnDevice(device, [tensor_stand_in(device)], uncapturable)


def launching_on(device: int, uncapturable: str | None = None) -> contextlib.AbstractContextManager[Any]:
    """The same for a block that allocates nothing from CuPy, so that on the default stream there is nothing to do."""
    tensor_stand_in(device)  # which loads CuPy, and checks the card
    cuda = sys.modules["cupy"].cuda
    if (stream := cuda.get_current_stream()).ptr or pytorchs_stream(device) or cuda.runtime.getDevice() != device:
        return on_its_stream(device, uncapturable)
    return contextlib.nullcontext(stream)

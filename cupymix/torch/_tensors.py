"""Tensors that kernels read by their addresses. DLPack would take longer than a small layer's kernels do."""

import functools
from typing import Any

import torch

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice, device_of
from cupymix.octree._structs import Members


def is_plain(tensor: Any, device: int) -> bool:
    """Whether it is on that GPU, is not empty, and has just the values that its memory holds."""
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cuda
        and tensor.get_device() == device
        and tensor.layout is torch.strided
        and not tensor.is_neg()
        and tensor.numel()
    )


def in_vectors(rows: Any, dtype: Any) -> tuple[Members, Any]:
    """See `Gemm._in_vectors`."""
    (count, channels), (stride, step), size, start = rows.shape, rows.stride(), dtype.itemsize, rows.data_ptr()
    if rows.dtype is dtype and step == 1 and not (start | stride * size | channels * size) % 16:
        return (start, count, stride * size, channels * size), rows
    copy = rows.new_zeros((count, channels + -channels % (16 // size)), dtype=dtype)
    copy[:, :channels] = rows
    return in_vectors(copy, dtype)


@functools.cache
def tables_stand_in(device: int) -> Operand:
    """See `stand_in`. A card that is too old is refused."""
    like = Operand("the table", torch.empty(0, device=f"cuda:{device}"), Kind.TORCH, None, device)
    device_of([like])
    return like


def on_its_stream(device: int) -> OnDevice:
    """Makes the GPU and PyTorch's stream current."""
    return OnDevice(device, [tables_stand_in(device)], uncapturable=None)

"""Tensors as the octree kernels' launchers see arrays. DLPack would take longer than a small layer's kernels do."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice

FLOATS: dict[Any, np.dtype[Any]] = {
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: np.dtype(ml_dtypes.bfloat16),
    torch.float32: np.dtype(np.float32),
}
_DTYPES: dict[Any, np.dtype[Any]] = {**FLOATS, torch.int32: np.dtype(np.int32), torch.int64: np.dtype(np.int64)}


class _Pointer(NamedTuple):
    ptr: int


class View:
    """The part of a CuPy array's interface that they read. It does not keep the memory alive."""

    __slots__ = ("data", "dtype", "itemsize", "ndim", "shape", "strides")

    def __init__(self, start: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.data, self.dtype, self.shape, self.strides = _Pointer(start), dtype, shape, strides
        self.itemsize, self.ndim = dtype.itemsize, len(shape)

    @classmethod
    def of(cls, tensor: Any) -> "View":
        dtype = _DTYPES[tensor.dtype]
        strides = tuple([dtype.itemsize * stride for stride in tensor.stride()])
        return cls(tensor.data_ptr(), dtype, tuple(tensor.shape), strides)

    def __len__(self) -> int:
        return self.shape[0]

    def swapaxes(self, first: int, second: int) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        for each in shape, strides:
            each[first], each[second] = each[second], each[first]
        return View(self.data.ptr, self.dtype, tuple(shape), tuple(strides))

    def __getitem__(self, rows: slice) -> "View":
        kept, stride = range(len(self))[rows], self.strides[0]
        shape, strides = (len(kept), *self.shape[1:]), (kept.step * stride, *self.strides[1:])
        return View(self.data.ptr + kept.start * stride, self.dtype, shape, strides)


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


def on_its_stream(device: int) -> OnDevice:
    """Makes the GPU and PyTorch's stream current."""
    return OnDevice(device, [Operand("a tensor", None, Kind.TORCH, None, device)])

"""A layer's tensors, in the forms that the octree's kernels read."""

from typing import Any

import torch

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

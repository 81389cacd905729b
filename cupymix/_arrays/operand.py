"""An argument from any array library, seen as a NumPy or CuPy array."""

import enum
import sys
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.host_data import as_host_array
from cupymix._arrays.library import is_from

INSTALL_CUPY = 'in cupymix\'s folder run pip install ".[cuda12]", or ".[cuda13]" for CUDA 13'

_DLPACK_CUDA = (2, 13)  # device and managed memory


class Kind(enum.IntEnum):
    NUMPY = enum.auto()
    CUPY = enum.auto()
    TORCH = enum.auto()
    JAX = enum.auto()
    OTHER_DEVICE = enum.auto()  # gets CuPy results


class Operand(NamedTuple):
    name: str
    original: Any
    kind: Kind
    array: Any  # shares the original's memory where it can
    device: int | None  # None on the host


def kind_of(value: Any) -> Kind:
    if is_from(value, "cupy", "ndarray"):
        return Kind.CUPY
    if is_from(value, "torch", "Tensor"):
        return Kind.TORCH
    if is_from(value, "jax", "Array"):
        return Kind.JAX
    return Kind.OTHER_DEVICE if _is_on_a_gpu(value) else Kind.NUMPY


def take(name: str, value: Any) -> Operand:
    if is_from(value, "cupy", "ndarray"):
        return Operand(name, value, Kind.CUPY, value, value.data.device_id)
    kind = kind_of(value)
    if kind is Kind.TORCH:
        return _take_tensor(name, value, sys.modules["torch"])
    if kind is Kind.JAX and len(value.devices()) > 1:
        value = sys.modules["jax"].device_put(value, first_jax_device(value))
    if kind is Kind.NUMPY or not _is_on_a_gpu(value):
        return Operand(name, value, kind, as_host_array(name, value), None)
    cupy = cupy_for(name)
    array = cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)
    return Operand(name, value, kind, array, array.device.id)


def first_jax_device(array: Any) -> Any:
    """Where a JAX array is computed, and its result goes. A sharded array is gathered there."""
    return min(array.devices(), key=lambda device: device.id)


def _is_on_a_gpu(value: Any) -> bool:
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def cupy_for(name: str) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(f"{name} is on a GPU, which needs CuPy: {INSTALL_CUPY}") from error
    return cupy


def refuse_tangent(name: str, tensor: Any, torch: Any) -> None:
    """Raises for a dual tensor of forward-mode differentiation, which `no_grad` does not switch off."""
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} requires a gradient in forward mode, which cupymix does not compute; detach it")


def _take_tensor(name: str, tensor: Any, torch: Any) -> Operand:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, which this call does not compute; pass {name}.detach()")
    refuse_tangent(name, tensor, torch)
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse; pass {name}.to_dense()")
    if tensor.is_quantized or (tensor.is_floating_point() and tensor.element_size() < 2):
        raise TypeError(f"{name} holds {tensor.dtype}; convert it to float32")
    plain = (tensor.detach() if tensor.requires_grad else tensor).resolve_conj().resolve_neg()
    if tensor.is_cuda:
        # A bare capsule orders no streams. None need be, as the work goes on PyTorch's own.
        array = cupy_for(name).from_dlpack(torch.utils.dlpack.to_dlpack(plain))
        return Operand(name, tensor, Kind.TORCH, array, tensor.device.index)
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is on the device '{tensor.device}'; move it to the CPU or to a CUDA device")
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return Operand(name, tensor, Kind.TORCH, plain.view(torch.int16).numpy().view(ml_dtypes.bfloat16), None)
    return Operand(name, tensor, Kind.TORCH, np.asarray(plain), None)

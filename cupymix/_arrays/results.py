"""Results: allocated as the caller's kind of array, or written to the caller's own."""

import math
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Kind, Operand, first_jax_device, take
from cupymix._cuda import capacity
from cupymix._cuda.arena import with_room

Shape = tuple[int, ...]


def leading_operand(operands: Sequence[Operand]) -> Operand:
    """The operand whose kind the result takes: the first on a GPU, else the first."""
    for operand in operands:
        if operand.device is not None:
            return operand
    return operands[0]


def _too_large(shape: Shape, dtype: np.dtype[Any], where: str) -> MemoryError:
    return MemoryError(
        f"a {dtype} result of shape {shape} takes {math.prod(shape) * dtype.itemsize / 1e9:.4g} GB, more than {where} "
        "has free; pass blocks of rows, and reduce or save each block"
    )


def require_host_memory(size: int, what: str, remedy: str) -> None:
    if size > capacity.host_memory():
        raise MemoryError(f"{what} take over {size / 1e9:.4g} GB, more than this machine has; {remedy}")


def empty_on_host(shape: Shape, dtype: np.dtype[Any]) -> Any:
    # The system may grant more than it has, and kill the process once the pages are written.
    if math.prod(shape) * dtype.itemsize > min(capacity.host_memory(), sys.maxsize):
        raise _too_large(shape, dtype, "this machine")
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise _too_large(shape, dtype, "this machine") from None


def empty_or_mapped(shape: Shape, dtype: Any) -> np.ndarray[Any, Any]:
    """A new host array; in a temporary file if it is too large for memory, as a copy of a mapped file may be."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= capacity.planned_bytes(None) / 2:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def empty_on_device(shape: Shape, dtype: np.dtype[Any], like: Operand) -> tuple[Any, Any]:
    """A new array on the current GPU: as its owner, and as CuPy sees it."""
    if math.prod(shape) * dtype.itemsize > 2**60:
        raise _too_large(shape, dtype, "the GPU")
    if like.kind is Kind.TORCH and like.device is not None:
        # PyTorch's allocator must own the result, to keep it safe on its streams and in its graphs.
        torch = sys.modules["torch"]
        try:
            tensor = with_room(
                lambda: torch.empty(shape, dtype=getattr(torch, dtype.name), device=like.original.device)
            )
        except torch.cuda.OutOfMemoryError:
            raise _too_large(shape, dtype, "the GPU") from None
        # The form is known, so the view needs no DLPack, which would take as long as a small call's launches.
        cupy = sys.modules["cupy"]
        memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, like.device)
        return tensor, cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
    try:
        array = sys.modules["cupy"].ndarray(shape, dtype)
    except MemoryError:
        raise _too_large(shape, dtype, "the GPU") from None
    return array, array


def empty_beside(shape: Shape, dtype: np.dtype[Any], like: Operand) -> tuple[Any, Any]:
    """A new array where `like` lies: as its owner, and as NumPy or CuPy sees it."""
    if like.device is None:
        return (array := empty_on_host(shape, dtype)), array
    return empty_on_device(shape, dtype, like)


def hand_back(result: Any, like: Operand) -> Any:
    """A result that lies where `like` does, as an array of its kind."""
    if like.kind is Kind.TORCH and like.device is None:
        torch = sys.modules["torch"]
        if result.dtype.name == "bfloat16":
            return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(result)
    if like.kind is Kind.JAX:
        jax = sys.modules["jax"]
        # Otherwise JAX would narrow float64 in silence.
        with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
            if like.device is None:
                return jax.device_put(result, first_jax_device(like.original))
            return jax.dlpack.from_dlpack(result)
    return result


def copy_as_kind(values: Any, like: Operand, dtype: Any = None) -> Any:
    """A NumPy or CuPy array as a new one of `like`'s kind. A GPU that holds either must be the current one."""
    dtype = np.dtype(dtype or values.dtype)
    if like.device is None:
        return hand_back(np.array(as_numpy(values), dtype), like)
    owner, view = empty_on_device(values.shape, dtype, like)
    if isinstance(values, np.ndarray):
        view.set(np.asarray(values, dtype, order="C"))
    else:
        view[...] = values
    return hand_back(owner, like)


def check_writable(destination: Operand, inputs: Sequence[Operand], remedy: str) -> None:
    """Checks all that could make writing to an array fail or do harm. `remedy` says how to do without."""
    name, given, array = destination.name, destination.original, destination.array
    if destination.kind is Kind.JAX:
        raise TypeError(f"{name} is a JAX array, which is immutable; {remedy}")
    if destination.kind is Kind.NUMPY and not isinstance(given, np.ndarray):
        raise TypeError(f"{name} must be a NumPy, CuPy or PyTorch array, not a {type(given).__name__}")
    # Taking an array of objects converts it, and the caller would never see that copy.
    if destination.kind is Kind.NUMPY and given.dtype == object:
        raise TypeError(f"{name} holds object; convert it, or {remedy}")
    if destination.device is None and not array.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a writable array")
    if (destination.kind is Kind.TORCH and (given.is_neg() or given.is_conj())) or _overlaps_itself(array):
        raise ValueError(f"{name} is a view whose entries cannot be written one by one; pass a plain array")
    for source in inputs:
        if destination.device is None and source.device is not None:
            raise ValueError(f"{name} is on the host, but {source.name} is on a GPU; move {name} to that GPU")
        if destination.device == source.device and _share_memory(array, source.array, source.device):
            raise ValueError(f"{name} shares memory with {source.name}; pass a separate array")


def written(destination: Operand) -> Any:
    """The caller's own array, after a write to it. Autograd is told, since it cannot see a write by address."""
    if destination.kind is Kind.TORCH:
        sys.modules["torch"].autograd.graph.increment_version(destination.original)
    return destination.original


def _wrong_dtype(held: np.dtype[Any], dtype: np.dtype[Any]) -> TypeError:
    return TypeError(f"out holds {held}, but the result is {dtype}; pass an out of that dtype")


def take_destination(
    out: Any, shape: Shape, dtype: np.dtype[Any], inputs: Sequence[Operand], *, may_be_on_host: bool = False
) -> Operand:
    """Checks `out`, and returns it as an operand.

    With `may_be_on_host`, it may be there even if an input is on a GPU.
    """
    if isinstance(out, np.ndarray) and out.dtype != dtype:
        raise _wrong_dtype(out.dtype, dtype)
    destination = take("out", out)
    if may_be_on_host and destination.device is None:
        inputs = [source for source in inputs if source.device is None]
    check_writable(destination, inputs, "leave out=None")
    if destination.array.shape != shape:
        raise ValueError(f"out has shape {destination.array.shape}, but the result has shape {shape}")
    if destination.array.dtype != dtype:
        raise _wrong_dtype(destination.array.dtype, dtype)
    return destination


def _overlaps_itself(array: Any) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach and array.size:
            return True
        reach += stride * (length - 1)
    return False


class _Footprint:
    """A device array's addresses as a NumPy array, which must never be read."""

    def __init__(self, array: Any) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (array.data.ptr, True),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|V{array.itemsize}",
        }


def _share_memory(first: Any, second: Any, device: int | None) -> bool:
    if not (first.size and second.size):
        return False
    if device is not None:
        first, second = np.asarray(_Footprint(first)), np.asarray(_Footprint(second))
    return bool(np.may_share_memory(first, second, max_work=10_000))  # type: ignore[call-arg,arg-type,unused-ignore]

"""Where a call runs: on the host, or on which GPU and stream."""

import contextlib
import ctypes
import functools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from cupymix._arrays.operand import INSTALL_CUPY, Kind, Operand

DEVICE_NAMES = ("auto", "cpu", "cuda")
USABLE_SHARE = 0.8  # of a device's memory, that one call plans to take

_NO_GPU = "no NVIDIA GPU or driver was found"
_chosen: ContextVar[str | None] = ContextVar("cupymix_device", default=None)


def use_device(name: str) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, computes host arrays on "cpu" or "cuda", or chooses by size with "auto".

    This overrides the CUPYMIX_DEVICE variable. Arrays on a GPU are always computed there.
    """
    _check_name(name, "the device")
    return _using(name)


@contextlib.contextmanager
def _using(name: str) -> Iterator[None]:
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def _check_name(name: str, what: str) -> str:
    if name not in DEVICE_NAMES:
        raise ValueError(f"{what} must be one of {', '.join(DEVICE_NAMES)}, not {name!r}")
    return name


def requested_device() -> str:
    return _chosen.get() or _check_name(os.environ.get("CUPYMIX_DEVICE") or "auto", "CUPYMIX_DEVICE")


@functools.cache
def _driver_sees_a_gpu() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and count.value > 0


@functools.cache
def _card_obstacle(device: int) -> str | None:
    import cupy

    capability = int(cupy.cuda.Device(device).compute_capability)
    if capability < 80:
        return f"GPU {device} has compute capability {capability / 10}, and cupymix needs 8.0 (Ampere) or later"
    return None


def gpu_obstacle() -> str | None:
    """Why the current GPU cannot be used, with the remedy; None if it can."""
    if not _driver_sees_a_gpu():
        return _NO_GPU
    try:
        import cuda.bindings  # noqa: F401
        import cupy

        return _card_obstacle(cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        return f"CuPy or cuda-bindings cannot be used ({cause}); {INSTALL_CUPY}"


@functools.cache
def _warn_once(obstacle: str) -> None:
    message = f"cupymix is computing on the CPU because {obstacle}. CUPYMIX_DEVICE=cpu silences this"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def device_for_host_data(*, repays_copy: bool, bytes_needed: int = 0) -> int | None:
    """The GPU that host arrays should go to, or None for the host."""
    request = requested_device()
    if request == "cpu" or (request == "auto" and not repays_copy):
        return None
    if obstacle := gpu_obstacle():
        if request == "cuda":
            raise RuntimeError(f"the device 'cuda' was asked for, but {obstacle}")
        if obstacle != _NO_GPU:
            _warn_once(obstacle)
        return None
    import cupy

    # Total memory, not free: the choice, and so the result's bits, must not depend on other work.
    device = cupy.cuda.Device()
    return int(device.id) if request == "cuda" or bytes_needed < USABLE_SHARE * device.mem_info[1] else None


def device_of(operands: Sequence[Operand]) -> int | None:
    """The GPU that holds any of the operands, or None if all are on the host."""
    first = None
    for operand in operands:
        if operand.device is None:
            continue
        first = first or operand
        if operand.device != first.device:
            raise ValueError(
                f"{first.name} is on GPU {first.device} but {operand.name} is on GPU {operand.device}; move one of them"
            )
    if first and (obstacle := _card_obstacle(first.device)):
        raise RuntimeError(f"{obstacle}; move {first.name} to the host")
    return first.device if first else None


class _TorchStream:
    """The CUDA stream protocol, which older PyTorch lacks."""

    def __init__(self, device: int) -> None:
        torch = sys.modules["torch"]
        # The public call builds a Stream, which takes as long as a launch.
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self.pointer = raw_stream(device) if raw_stream else torch.cuda.current_stream(device).cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class OnDevice:
    """Makes a GPU and the operands' stream current for a `with` block, and yields that stream."""

    def __init__(self, device: int, operands: Sequence[Operand]) -> None:
        self._device = device
        self._kinds = {operand.kind for operand in operands if operand.device is not None}

    def __enter__(self) -> Any:
        import cupy

        self._device_before = cupy.cuda.runtime.getDevice()
        if self._device_before != self._device:
            cupy.cuda.runtime.setDevice(self._device)
        self._stream = self._cupy_stream = cupy.cuda.get_current_stream()
        if Kind.TORCH in self._kinds and (theirs := _TorchStream(self._device)).pointer != self._stream.ptr:
            self._stream = cupy.cuda.Stream.from_external(theirs).__enter__()
            self._order(self._cupy_stream, self._stream)
        return self._stream

    def _order(self, first: Any, then: Any) -> None:
        if len(self._kinds) > 1:
            then.wait_event(first.record())

    def __exit__(self, *_: object) -> None:
        if self._stream is not self._cupy_stream:
            self._order(self._stream, self._cupy_stream)
            self._stream.__exit__()
        # Other libraries may reuse an argument's memory, on streams that we cannot see, once we return.
        if Kind.JAX in self._kinds or Kind.OTHER_DEVICE in self._kinds:
            self._stream.synchronize()
        if self._device_before != self._device:
            sys.modules["cupy"].cuda.runtime.setDevice(self._device_before)


def on_device_or_host(device: int | None, operands: Sequence[Operand]) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if device is None else OnDevice(device, operands)


def to_host(operand: Operand) -> Operand:
    if operand.device is None:
        return operand
    with OnDevice(operand.device, [operand]):
        return operand._replace(array=operand.array.get(), device=None)


def device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """That in which host values go to a GPU."""
    if dtype.type.__module__ == "ml_dtypes":
        return np.dtype(np.float32)
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def to_device(operand: Operand) -> Any:
    """The operand as a CuPy array on the current GPU. Host values must be exact in float64."""
    if operand.device is not None:
        return operand.array
    import cupy

    return cupy.asarray(operand.array.astype(device_dtype(operand.array.dtype), copy=False))

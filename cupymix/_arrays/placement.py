"""Where a call runs: on the host, or on which GPU and stream."""

import contextlib
import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from cupymix._arrays.operand import INSTALL_CUPY, Kind, Operand
from cupymix._cuda import capacity, driver
from cupymix._cuda.arena import Arena
from cupymix._cuda.card import card_of
from cupymix._cuda.streams import WAITS, capture_refusal, is_capturing

DEVICE_NAMES = ("auto", "cpu", "cuda")

_NO_GPU = "no NVIDIA GPU or driver was found"
# These libraries may reuse an argument's memory, on streams that we cannot see, once we return.
_HIDDEN_STREAMS = frozenset((Kind.JAX, Kind.OTHER_DEVICE))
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
def _card_obstacle(device: int) -> str | None:
    card = card_of(device)
    if card.capability < 80:
        return f"GPU {device} has compute capability {card.capability / 10}, and cupymix needs 8.0 (Ampere) or later"
    try:
        card.architecture  # noqa: B018
    except RuntimeError as error:
        return str(error)
    return None


def gpu_obstacle() -> str | None:
    """Why the current GPU cannot be used, with the remedy; None if it can."""
    if not driver.sees_a_gpu():
        return _NO_GPU
    try:
        import cupy

        return _card_obstacle(cupy.cuda.runtime.getDevice())
    except OSError as error:
        return f"CuPy cannot start ({error}); set CUPY_CACHE_DIR to a folder that it can write"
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

    device = int(cupy.cuda.runtime.getDevice())
    return device if request == "cuda" or not bytes_needed or bytes_needed <= capacity.planned_bytes(device) else None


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
        raise RuntimeError(f"{obstacle}; or move {first.name} to the host")
    return first.device if first else None


def pytorchs_stream(device: int) -> int:
    """The address of PyTorch's current stream."""
    torch = sys.modules["torch"]
    # The public call builds a Stream, which takes as long as a launch.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(raw_stream(device) if raw_stream else torch.cuda.current_stream(device).cuda_stream)


class _TorchStream:
    """The CUDA stream protocol, which older PyTorch lacks."""

    def __init__(self, device: int) -> None:
        self.pointer = pytorchs_stream(device)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class OnDevice:
    """Makes a GPU, the operands' stream and an arena current for a `with` block, and yields that stream.

    All work on a GPU runs in such a block, which leaves the device, stream and allocator as it found them. It refuses
    a stream that is being captured, with `uncapturable` as the reason; None says that a graph can capture the work.
    """

    def __init__(self, device: int, operands: Sequence[Operand], uncapturable: str | None = WAITS) -> None:
        self._device, self._operands, self._uncapturable = device, operands, uncapturable
        self._kinds = {operand.kind for operand in operands if operand.device is not None}

    def __enter__(self) -> Any:
        cuda = (sys.modules.get("cupy") or importlib.import_module("cupy")).cuda
        self._runtime = runtime = cuda.runtime
        self._device_before = runtime.getDevice()
        if self._device_before != self._device:
            runtime.setDevice(self._device)
        try:
            self._stream = self._cupy_stream = stream = cuda.get_current_stream()
            if Kind.TORCH in self._kinds and (theirs := _TorchStream(self._device)).pointer != stream.ptr:
                self._stream = stream = cuda.Stream.from_external(theirs)
            captured = stream.ptr and stream.is_capturing()
            # CuPy's arrays and PyTorch's may each be waiting for work on their own library's stream.
            self._joins = stream is not self._cupy_stream and len(self._kinds) > 1 and not captured
            if captured or (self._joins and is_capturing(self._cupy_stream)):
                self._check_capture(captured)
            self._arena = Arena(self._device, stream if captured else None)
            if self._joins:
                stream.wait_event(self._cupy_stream.record())
            self._arena.__enter__()
        except BaseException:
            runtime.setDevice(self._device_before)
            raise
        return stream.__enter__()  # as in `using_stream`

    def _check_capture(self, captured: bool) -> None:
        if self._uncapturable:
            raise capture_refusal(self._uncapturable)
        if not captured:
            raise capture_refusal("tensors are computed on PyTorch's stream; capture that, or pass CuPy arrays alone")
        for operand in self._operands:
            if operand.device is None and operand.array is not None:
                raise capture_refusal(f"{operand.name} is on the host; move it to the GPU first")
        if not _HIDDEN_STREAMS.isdisjoint(self._kinds):
            raise capture_refusal("it waits for arrays that are neither CuPy's nor PyTorch's; convert them first")

    def __exit__(self, *_: object) -> None:
        self._arena.__exit__()
        self._stream.__exit__()
        self._cupy_stream.use()
        try:
            if self._joins:
                self._cupy_stream.wait_event(self._stream.record())
            if not _HIDDEN_STREAMS.isdisjoint(self._kinds):
                self._stream.synchronize()
        finally:
            if self._device_before != self._device:
                self._runtime.setDevice(self._device_before)


def on_device_or_host(
    device: int | None, operands: Sequence[Operand], uncapturable: str | None = WAITS
) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if device is None else OnDevice(device, operands, uncapturable)


def to_host(operand: Operand) -> Operand:
    if operand.device is None:
        return operand
    with OnDevice(operand.device, [operand]):
        return operand._replace(array=operand.array.get(), device=None)


def device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that host data is cast to for upload."""
    if dtype.type.__module__ == "ml_dtypes":
        return np.dtype(np.float32)
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def to_device(operand: Operand) -> Any:
    """The operand as a CuPy array on the current GPU. Host values must be exact in float64."""
    if operand.device is not None:
        return operand.array
    import cupy

    return cupy.asarray(operand.array.astype(device_dtype(operand.array.dtype), copy=False))

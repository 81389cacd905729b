"""The few calls of the CUDA driver that CuPy lacks.

They go through ctypes, since loading cuda.bindings.driver makes compute-sanitizer report errors.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import NamedTuple

_RELAXED_CAPTURE = 2
_NO_DESTRUCTOR_SYNC, _MOVE_REFERENCE = 1, 1


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"the CUDA driver's {name} failed with error {status}")


@functools.cache
def sees_a_gpu() -> bool:
    count = c_int()
    try:
        _call("cuInit", 0)
        _call("cuDeviceGetCount", byref(count))
    except (OSError, RuntimeError):
        return False
    return count.value > 0


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Lets this thread allocate, load kernels and wait while a graph is captured in the strict mode of PyTorch."""
    mode = c_int(_RELAXED_CAPTURE)
    _call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))


def takes_events(stream: int) -> bool:
    """Whether an event can be recorded: not while the stream is being captured.

    The default stream is also barred by a blocking stream's capture.
    """
    capturing = c_int()
    return not _library().cuStreamIsCapturing(c_void_p(stream), byref(capturing)) and not capturing.value


class Capture(NamedTuple):
    number: int  # never used twice in a process
    graph: c_void_p


def capture_of(stream: int) -> Capture:
    """The capture that the stream is part of."""
    status, number, graph = c_int(), c_uint64(), c_void_p()
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(number), byref(graph), None, None)
    return Capture(number.value, graph)


def call_after_graph(graph: c_void_p, function: c_void_p, argument: c_void_p) -> None:
    """Has a driver thread call a C function once the graph and its copies are destroyed, and their launches done."""
    user_object = c_void_p()
    _call("cuUserObjectCreate", byref(user_object), argument, function, 1, _NO_DESTRUCTOR_SYNC)
    _call("cuGraphRetainUserObject", graph, user_object, 1, _MOVE_REFERENCE)

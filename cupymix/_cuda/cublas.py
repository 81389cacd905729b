"""cuBLAS and cuSOLVER, through wrappers that CuPy does not document. No other module uses them."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cupymix._cuda import capacity

_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_PLAIN, _TRANSPOSED = 0, 1
_LOWER, _UPPER = 0, 1
_LEFT, _RIGHT, _NON_UNIT = 0, 1, 0
_COMPUTE_32F, _COMPUTE_32F_PEDANTIC = 68, 69
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_HOST_POINTERS, _DEFAULT_ALGORITHM = 0, -1
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


class Matrix(NamedTuple):
    """Row-major, in device memory."""

    address: int
    rows: int
    stride: int
    format: str  # "fp16", "bf16" or "fp32"


@functools.cache
def _make_room_for_handles(device: int, thread: int) -> None:
    """Makes sure of room for the libraries' handles.

    A thread's first call allocates straight from the driver, and cuBLAS reports a full card by no clear status.
    """
    capacity.free_bytes(device)


@contextlib.contextmanager
def _library() -> Iterator[tuple[Any, int]]:
    """cuBLAS in full precision. The handle is CuPy's own for this thread and device, so its settings are put back."""
    import cupy
    from cupy.cublas import cublas

    _make_room_for_handles(cupy.cuda.runtime.getDevice(), threading.get_ident())
    handle = cupy.cuda.device.get_cublas_handle()
    math_mode, pointer_mode = cublas.getMathMode(handle), cublas.getPointerMode(handle)
    try:
        cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        cublas.setPointerMode(handle, _HOST_POINTERS)
        yield cublas, handle
    finally:
        cublas.setMathMode(handle, math_mode)
        cublas.setPointerMode(handle, pointer_mode)


@contextlib.contextmanager
def inner_products() -> Iterator[Callable[[Matrix, Matrix, Matrix], None]]:
    """Yields multiply(x, y, products), which queues x y^T on the current stream, summed in true float32."""

    def multiply(x: Matrix, y: Matrix, products: Matrix) -> None:
        # cuBLAS is column-major, so it is asked for the transpose.
        cublas.gemmEx(
            *(handle, _TRANSPOSED, _PLAIN, y.rows, x.rows, x.stride, ctypes.addressof(_ONE)),
            *(y.address, _TYPES[y.format], y.stride, x.address, _TYPES[x.format], x.stride, ctypes.addressof(_ZERO)),
            *(products.address, _TYPES[products.format], products.stride),
            *(_COMPUTE_32F_PEDANTIC if x.format == "fp32" else _COMPUTE_32F, _DEFAULT_ALGORITHM),
        )

    with _library() as (cublas, handle):
        yield multiply


class Stored(NamedTuple):
    """How a CuPy matrix lies, as the column-major libraries see it."""

    transposed: bool
    address: int
    leading: int


def stored(matrix: Any) -> Stored | None:
    """Returns how the matrix lies, or None if neither its rows nor its columns are contiguous."""
    for transposed, view in enumerate((matrix, matrix.T)):
        (rows, columns), (down, across) = view.shape, view.strides
        leading = across // view.itemsize if columns > 1 else max(rows, 1)
        if (rows <= 1 or down == view.itemsize) and max(rows, 1) <= leading < 2**31:
            return Stored(bool(transposed), view.data.ptr, leading)
    return None


def _stored(matrix: Any) -> Stored:
    found = stored(matrix)
    assert found
    return found


def _call(name: str, like: Any, *arguments: Any) -> None:
    """Calls a routine for the dtype of `like`.

    Python floats among the arguments are passed by address, in that type.
    """
    prefix, real = ("s", ctypes.c_float) if like.itemsize == 4 else ("d", ctypes.c_double)
    scalars = {place: real(value) for place, value in enumerate(arguments) if isinstance(value, float)}
    passed = [ctypes.addressof(scalars[place]) if place in scalars else value for place, value in enumerate(arguments)]
    if like.size:
        with _library() as (cublas, handle):
            getattr(cublas, prefix + name)(handle, *passed)


def gemm(out: Any, a: Any, b: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
    """out = alpha a b + beta out. Here and below, all matrices are `stored`, and have one dtype."""
    if _stored(out).transposed:
        out, a, b = out.T, b.T, a.T
    (_, *c_place), (a_turned, *a_place), (b_turned, *b_place) = map(_stored, (out, a, b))
    shape = *out.shape, a.shape[1]
    _call("gemm", out, int(a_turned), int(b_turned), *shape, float(alpha), *a_place, *b_place, float(beta), *c_place)


def subtract_gram(lower: Any, a: Any) -> None:
    """Takes a a^T from the lower triangle."""
    (turned, *place), (a_turned, *a_place) = map(_stored, (lower, a))
    _call("syrk", lower, _UPPER if turned else _LOWER, int(a_turned), *a.shape, -1.0, *a_place, 1.0, *place)


def solve(lower: Any, b: Any, *, transpose: bool = False, alpha: float = 1.0) -> None:
    """Replaces b by alpha L^-1 b, or by alpha L^-T b, where L is the lower triangle."""
    (turned, *place), (b_turned, *b_place) = map(_stored, (lower, b))
    modes = _RIGHT if b_turned else _LEFT, _UPPER if turned else _LOWER, int(transpose ^ turned ^ b_turned), _NON_UNIT
    _call("trsm", b, *modes, *(b.shape[::-1] if b_turned else b.shape), float(alpha), *place, *b_place)


def _potrf(suffix: str, lower: Any, *arguments: int) -> Any:
    import cupy
    from cupy_backends.cuda.libs import cusolver

    turned, *place = _stored(lower)
    function = getattr(cusolver, f"{'s' if lower.itemsize == 4 else 'd'}potrf{suffix}")
    return function(
        cupy.cuda.device.get_cusolver_handle(), _UPPER if turned else _LOWER, len(lower), *place, *arguments
    )


def cholesky_workspace(lower: Any) -> int:
    """The number of values that cuSOLVER needs as scratch memory."""
    return int(_potrf("_bufferSize", lower))


def cholesky(lower: Any, workspace: Any) -> int:
    """Factors the lower triangle in place, and waits. Returns 0, or the order of the minor that failed."""
    import cupy

    failed = cupy.zeros(1, "int32")
    _potrf("", lower, workspace.data.ptr, min(workspace.size, 2**31 - 1), failed.data.ptr)
    return int(failed.get()[0])

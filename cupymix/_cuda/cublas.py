"""cuBLAS, through wrappers that CuPy does not document. No other module uses them."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple

_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_PLAIN, _TRANSPOSED = 0, 1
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


@contextlib.contextmanager
def inner_products() -> Iterator[Callable[[Matrix, Matrix, Matrix], None]]:
    """Yields multiply(x, y, products), which queues x y^T on the current stream, summed in true float32.

    The handle is CuPy's own for this thread and device, so its settings are put back afterwards.
    """
    import cupy
    from cupy.cublas import cublas

    handle = cupy.cuda.device.get_cublas_handle()

    def multiply(x: Matrix, y: Matrix, products: Matrix) -> None:
        # cuBLAS is column-major, so it is asked for the transpose.
        cublas.gemmEx(
            *(handle, _TRANSPOSED, _PLAIN, y.rows, x.rows, x.stride, ctypes.addressof(_ONE)),
            *(y.address, _TYPES[y.format], y.stride, x.address, _TYPES[x.format], x.stride, ctypes.addressof(_ZERO)),
            *(products.address, _TYPES[products.format], products.stride),
            *(_COMPUTE_32F_PEDANTIC if x.format == "fp32" else _COMPUTE_32F, _DEFAULT_ALGORITHM),
        )

    math_mode, pointer_mode = cublas.getMathMode(handle), cublas.getPointerMode(handle)
    try:
        cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        cublas.setPointerMode(handle, _HOST_POINTERS)
        yield multiply
    finally:
        cublas.setMathMode(handle, math_mode)
        cublas.setPointerMode(handle, pointer_mode)

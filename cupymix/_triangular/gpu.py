"""Lower triangles on the current GPU and stream. `_cpu.py` has the same functions for the host."""

import contextlib
from collections.abc import Iterator
from ctypes import Structure, c_int64
from typing import Any

import numpy as np

from cupymix._cuda import cublas
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._cuda.staging import order_of, shaped_like
from cupymix._pairs.rows import C_TYPES
from cupymix._triangular.pivots import check_pivots

_SIDE, _THREADS = 64, 256
_LEAST_CHOLESKY = 32


class Square(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "row_stride column_stride")


class Triangle(Structure):
    _fields_ = fields(c_int64, "size with_diagonal")


class Scaling(Structure):
    _fields_ = (
        fields(Square, "square")
        + fields(Triangle, "triangle")
        + fields(Pointer, "multipliers")
        + fields(c_int64, "row_step column_step")
    )


class Move(Structure):
    _fields_ = fields(Square, "to source") + fields(Triangle, "triangle") + fields(c_int64, "exchanges")


def triangle_source(real: str) -> Source:
    return Source.of("linalg/triangles.cu", REAL=C_TYPES[real])


def _square(a: Any) -> Square:
    return Square(a.data.ptr, *(stride // a.itemsize for stride in a.strides))


def _launch(name: str, a: Any, job: Structure) -> None:
    if len(a):
        tiles = ceil_div(len(a), _SIDE)
        Launch(load_kernel(triangle_source(a.dtype.name), name, a.device.id), (tiles, tiles), _THREADS, (job,)).queue()


def clear(a: Any) -> None:
    _launch("scale", a, Scaling(_square(a), Triangle(len(a), False)))


def scale(a: Any, multipliers: Any, *, diagonal: bool = True) -> None:
    import cupy

    held = cupy.asarray(multipliers)
    steps = (stride // a.itemsize * (size > 1) for size, stride in zip(held.shape, held.strides, strict=True))
    _launch("scale", a, Scaling(_square(a), Triangle(len(a), diagonal), held.data.ptr, *steps))


def move(to: Any, source: Any, *, diagonal: bool = True) -> None:
    _launch("move", to, Move(_square(to), _square(source), Triangle(len(to), diagonal), False))


@contextlib.contextmanager
def _by_columns(lower: Any) -> Iterator[Any]:
    """The same triangle in column-major order, which is cuSOLVER's own, until the `with` block ends."""
    if order_of(lower) == "F":
        yield lower
        return
    exchange = Move(_square(lower.T), _square(lower), Triangle(len(lower), False), True)
    _launch("move", lower, exchange)
    try:
        yield lower.T
    finally:
        _launch("move", lower, exchange)


@contextlib.contextmanager
def in_library_form(matrix: Any, *, written: bool) -> Iterator[Any]:
    """The matrix, or else a copy whose rows are contiguous."""
    if cublas.stored(matrix):
        yield matrix
        return
    copy = matrix.copy("C")
    yield copy
    if written:
        matrix[...] = copy


def solve(a: Any, b: Any, *, transpose: bool = False, alpha: float = 1.0) -> None:
    with in_library_form(a, written=False) as lower:
        cublas.solve(lower, b, transpose=transpose, alpha=alpha)


class DeviceTiles:
    """`_panels.Tiles` by cuBLAS and cuSOLVER, for a matrix of `size` rows."""

    gemm, subtract_gram = staticmethod(cublas.gemm), staticmethod(cublas.subtract_gram)
    solve, clear, move = staticmethod(cublas.solve), staticmethod(clear), staticmethod(move)

    def __init__(self, size: int, strip: int, dtype: np.dtype[Any]) -> None:
        import cupy

        self.strip, self._scratch = strip, cupy.empty(size * strip, dtype)

    def scratch_like(self, matrix: Any) -> Any:
        return shaped_like(matrix, self._scratch)

    def widest_cholesky(self, lower: Any) -> int:
        """Such that its workspace fits in the scratch memory, and its offsets in 32 bits."""
        lower = lower if order_of(lower) == "F" else lower.T
        width = min(len(lower), (2**31 - 1) // max(lower.strides[1] // lower.itemsize, 1))
        while width > _LEAST_CHOLESKY and cublas.cholesky_workspace(lower[:width, :width]) > self._scratch.size:
            width = ceil_div(width, 2)
        return width

    def cholesky(self, lower: Any, first_pivot: int) -> None:
        import cupy

        with _by_columns(lower) as turned:
            needed = cublas.cholesky_workspace(turned)
            workspace = self._scratch if needed <= self._scratch.size else cupy.empty(needed, lower.dtype)
            failed_minor = cublas.cholesky(turned, workspace)
        check_pivots(failed_minor, lower.diagonal().get(), first_pivot)

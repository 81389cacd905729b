"""Lower triangles on the host, by NumPy and LAPACK. `_cuda.py` has the same functions for a GPU."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.staging import order_of
from cupymix._triangular.pivots import check_pivots

Array = NDArray[Any]

_STRIP = 128


def _pieces(a: Array, diagonal: bool) -> Iterator[tuple[tuple[slice, slice], Any]]:
    """Blocks that cover the triangle, each with a mask of its entries that are inside."""
    for first in range(0, len(a), _STRIP):
        strip = slice(first, min(first + _STRIP, len(a)))
        yield (strip, strip), np.tri(strip.stop - first, k=diagonal - 1, dtype=bool)
        yield (slice(strip.stop, None), strip) if order_of(a) == "F" else (strip, slice(first)), True


def clear(a: Array) -> None:
    """Below the diagonal."""
    for place, inside in _pieces(a, False):
        np.copyto(a[place], 0, where=inside)


def scale(a: Array, multipliers: Array, *, diagonal: bool = True) -> None:
    """`multipliers` are of a's dtype, and of shape (1, 1), (n, 1) or (1, n)."""
    multipliers = np.broadcast_to(multipliers, a.shape)
    with np.errstate(all="ignore"):
        for place, inside in _pieces(a, diagonal):
            np.multiply(a[place], multipliers[place], out=a[place], where=inside)


def move(to: Array, source: Array, *, diagonal: bool = True) -> None:
    """Copies one triangle to another. They may be the two halves of one matrix."""
    for place, inside in _pieces(to, diagonal):
        np.copyto(to[place], source[place], where=inside)


def _routine(name: str, a: Array) -> Callable[..., Any]:
    from scipy.linalg import lapack

    routine: Callable[..., Any] = getattr(lapack, ("s" if a.itemsize == 4 else "d") + name)
    return routine


def _in_place(name: str, a: Array, **options: bool) -> int:
    by_columns = order_of(a) == "F"
    result, info = _routine(name, a)(a if by_columns else a.T, lower=by_columns, **options)
    if not np.may_share_memory(result, a):  # as when `a` is not contiguous
        move(a, result if by_columns else result.T)
    return int(info)


def cholesky(a: Array) -> None:
    check_pivots(_in_place("potrf", a, clean=False, overwrite_a=True), a.diagonal())


def lauum(a: Array, *, opposite: bool = False) -> None:
    """L^T L, in L's place or in the upper triangle."""
    if opposite:
        move(a.T, a, diagonal=False)
    _in_place("lauum", a.T if opposite else a, overwrite_c=True)


def solve(a: Array, b: Array, *, transpose: bool = False, alpha: float = 1.0) -> None:
    """Replaces the matrix b by alpha L^-1 b, or by alpha L^-T b."""
    from scipy.linalg import blas

    by_columns, trsm = order_of(a) == "F", blas.strsm if a.itemsize == 4 else blas.dtrsm
    b[...] = trsm(alpha, a if by_columns else a.T, b, lower=by_columns, trans_a=transpose == by_columns)

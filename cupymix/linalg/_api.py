"""`potrf`, `lauum` and `trsm`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_of, on_device_or_host, to_device
from cupymix._arrays.points import real_dtype, take_real
from cupymix._cuda.budget import Budget
from cupymix._cuda.staging import HostCopier, order_of
from cupymix._triangular import lower as triangles
from cupymix.linalg._input import flag, lower_of, take_square


def potrf(
    a: Any,
    *,
    upper: bool = False,
    clean: bool = True,
    overwrite: bool = False,
    max_gpu_mem: float | None = None,
    devices: Sequence[int] | None = None,
) -> Any:
    """The Cholesky factor of a symmetric positive definite matrix: L with L L^T = a, or U with U^T U = a.

    Args:
        a: A square matrix, of which only the named triangle is read. One on the host may be larger than the GPU.
        upper: Which triangle is read, and gets the factor.
        clean: Clear the other triangle. Otherwise the result has a's.
        overwrite: Work in a's own memory, and return it. After an error the named triangle is then undefined.
        max_gpu_mem: The most bytes to take on each GPU, beside the argument and the result.
        devices: The GPUs that share the work on a host matrix which does not fit on the first.

    Raises:
        numpy.linalg.LinAlgError: If the matrix is not positive definite. It names the pivot.
    """
    return _run("cholesky", a, upper, overwrite, Budget.of(max_gpu_mem, devices), clean=flag(clean, "clean"))


def lauum(
    a: Any,
    *,
    upper: bool = False,
    write_opposite: bool = False,
    overwrite: bool = False,
    max_gpu_mem: float | None = None,
    devices: Sequence[int] | None = None,
) -> Any:
    """L^T L from the lower triangle, or U U^T from the upper, in a sixth of a full product's work.

    The result takes the place of that triangle, or with `write_opposite` that of the other one and the
    diagonal. The rest is as in `a`. The other arguments are `potrf`'s.
    """
    budget = Budget.of(max_gpu_mem, devices)
    return _run("lauum", a, upper, overwrite, budget, opposite=flag(write_opposite, "write_opposite"))


def _run(
    operation: str, a: Any, upper: bool, overwrite: bool, budget: Budget, *, clean: bool = False, opposite: bool = False
) -> Any:
    matrix = take_square(a, written=flag(overwrite, "overwrite"), remedy="leave overwrite=False")
    source, device = lower_of(matrix.array, upper), device_of([matrix])
    if device is not None:
        budget.check_holds("a", device)
    with on_device_or_host(device, [matrix]):
        device = triangles.device_for(len(source), budget) if device is None else device
        if not overwrite and clean and len(source) and matrix.device is None and device is not None:
            # The workers write the one triangle, so nothing need be copied first.
            owner = _new_on_host(matrix, np.zeros)
            triangles.from_host(operation, source, lower_of(owner, upper), budget, device)
            return results.hand_back(owner, matrix)
        # A failed factorisation has written too, so autograd is told first.
        owner, array = (results.written(matrix), matrix.array) if overwrite else _copy(matrix)
        lower = lower_of(array, upper)
        triangles.in_place(operation, lower, budget, device, opposite=opposite)
        if clean:
            triangles.engine_of(lower).clear(lower.T)
    return a if overwrite else results.hand_back(owner, matrix)


def _new_on_host(matrix: Operand, make: Any) -> Any:
    shape, dtype = matrix.array.shape, real_dtype(matrix)
    results.require_host_memory(matrix.array.size * dtype.itemsize, "the result's entries", "pass overwrite=True")
    return make(shape, dtype, order_of(matrix.array))


def _copy(matrix: Operand) -> tuple[Any, Any]:
    """As its owner, and as NumPy or CuPy sees it."""
    if matrix.device is not None:
        owner, view = results.empty_on_device(matrix.array.shape, real_dtype(matrix), matrix)
        view[...] = matrix.array
        return owner, view
    copy = _new_on_host(matrix, np.empty)
    with HostCopier() as copier:
        copier.copy(copy, matrix.array)
    return copy, copy


def trsm(a: Any, b: Any, *, upper: bool = False, transpose: bool = False, alpha: float = 1.0) -> Any:
    """alpha T^-1 b, or with `transpose` alpha T^-T b, where T is the named triangle of `a`.

    `b` is a vector or a matrix, and is not changed. Host arrays are solved on the host.

    Raises:
        numpy.linalg.LinAlgError: If the diagonal has a zero.
    """
    operands = matrix, right = take_square(a, written=False), take_real("b", b)
    size, shape, dtype = len(matrix.array), right.array.shape, real_dtype(matrix, right)
    if len(shape) not in (1, 2) or shape[0] != size:
        raise ValueError(f"b has shape {shape}, but a has {size} rows; pass a vector or a matrix with as many")
    # An upper triangle is the transpose of a lower one.
    options = {
        "transpose": flag(transpose, "transpose") != flag(upper, "upper"),
        "alpha": checked_number(alpha, "alpha"),
    }
    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands):
        if device is None:
            triangle, owner = matrix.array, right.array.astype(dtype)
            solved = owner
        else:
            triangle, (owner, solved) = to_device(matrix), results.empty_on_device(shape, dtype, like)
            solved[...] = to_device(right)
        lower = lower_of(triangle.astype(dtype, copy=False), upper)
        if len(zeros := np.flatnonzero((lower.diagonal() if device is None else lower.diagonal().get()) == 0)):
            raise np.linalg.LinAlgError(f"a is singular: entry {zeros[0]} of its diagonal is zero")
        if solved.size:
            triangles.engine_of(lower).solve(lower, solved if solved.ndim == 2 else solved[:, None], **options)
    return results.hand_back(owner, like)

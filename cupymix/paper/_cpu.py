"""The paper's methods in NumPy, with the GPU's roundings. They are for study, and make no attempt at speed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._pairs.exact import add_up, fma, multiply_up, square_root_up
from cupymix.paper._cuda import Outputs
from cupymix.paper._method import Method
from cupymix.paper._thresholds import Thresholds, thresholds_for

Array = NDArray[Any]

_BLOCK_SIDE = 128


def rounded(values: Array, format: str) -> Array:
    """The nearest values in the format, as float32."""
    if format == "bf16":
        import ml_dtypes

        return values.astype(ml_dtypes.bfloat16).astype(np.float32)
    return values.astype(np.float16).astype(np.float32) if format == "fp16" else values


def _flushed(values: Array) -> Array:
    """What fast math makes of a float32 operand or result."""
    return np.where(abs(values) < 2.0**-126, 0 * values, values)


def _in_order(x: Array, y: Array, add: Callable[[Array, Array, Array], Array]) -> Array:
    """Sums over the last axis, feature by feature. The other axes broadcast."""
    sums = np.zeros(np.broadcast_shapes(x.shape, y.shape)[:-1], x.dtype)
    for feature in range(x.shape[-1]):
        sums = add(x[..., feature], y[..., feature], sums)
    return sums


class _Rows(NamedTuple):
    original: Array
    quantised: Array
    norms: Array
    lengths: Array  # upper bounds on N, Q^2 and R, as columns

    def part(self, rows: slice) -> "_Rows":
        return _Rows(*(values[rows] for values in self))


class _Arithmetic:
    def __init__(self, method: Method) -> None:
        self._method = method
        self._settle: Callable[[Array], Array] = _flushed if method.path == "list" else np.asarray

    def _fma(self, x: Array, y: Array, sums: Array) -> Array:
        return self._settle(fma(x, y, sums))

    def differences(self, x: Array, y: Array, correction: str) -> Array:
        settle = self._settle
        if correction == "fp64":
            x, y = (settle(rows).astype(np.float64) for rows in (x, y))
            return _in_order(x, y, lambda a, b, sums: fma(a - b, a - b, sums))
        if correction == "fp32":
            return _in_order(settle(x), settle(y), lambda a, b, sums: self._fma(settle(a - b), settle(a - b), sums))

        def low(values: Array) -> Array:
            return settle(rounded(settle(values), self._method.precision))

        return _in_order(low(x), low(y), lambda a, b, sums: low(sums + low(low(a - b) ** 2)))

    def quantise(self, rows: Array) -> _Rows:
        quantised = rounded(rows, self._method.precision)
        norms = rounded(_in_order(self._settle(quantised), self._settle(quantised), self._fma), self._method.stored)
        wide = np.stack([rows, quantised, rows - quantised], axis=1).astype(np.float64)
        lengths = _in_order(wide, wide, lambda a, b, sums: add_up(a * b, sums))
        lengths[:, ::2] = square_root_up(lengths[:, ::2])
        return _Rows(rows, quantised, norms, lengths)

    def _products(self, x: Array, y: Array) -> Array:
        sequential = self._method.backend == "sequential"
        return rounded(_in_order(x[:, None], y[None], fma) if sequential else x @ y.T, self._method.stored)

    def block(self, x: _Rows, y: _Rows, limits: Thresholds) -> Outputs:
        method, settle, p, q = self._method, self._settle, x.norms[:, None], y.norms
        estimates = settle(settle(p - 2 * settle(self._products(x.quantised, y.quantised))) + q)
        bound = _extended_bound(x.lengths, y.lengths, limits) if method.path == "mask" else None
        if bound is not None and method.test == "extended":
            threshold = multiply_up(np.asarray(limits.rho), bound)
        else:
            threshold = settle(np.float32(limits.original) * (p + q))
        rejected = ~((estimates > threshold) & np.isfinite(estimates))
        i, j = np.nonzero(rejected)
        if len(i):
            exact = self.differences(x.original[i], y.original[j], method.correction)
            estimates[i, j] = settle(exact.astype(np.float32))
        return Outputs(np.sqrt(estimates) if method.root else estimates, rejected, bound)


def _extended_bound(x: Array, y: Array, limits: Thresholds) -> Array:
    lengths, squares, residual = (add_up(x[:, None, column], y[:, column]) for column in range(3))
    conversion = add_up(multiply_up(2 * lengths, residual), multiply_up(residual, residual))
    arithmetic = multiply_up(np.asarray(limits.arithmetic), squares)
    return add_up(add_up(conversion, arithmetic), np.asarray(limits.underflow))


def compute(method: Method, x: Array, y: Array, outputs: Outputs) -> int:
    """Fills the outputs from float32 rows, and returns the number of entries rejected."""
    arithmetic, rejected = _Arithmetic(method), 0
    # Wide rows get smaller blocks, since every rejected pair's rows are gathered.
    side = max(1, min(_BLOCK_SIDE, int((2**23 / x.shape[1]) ** 0.5)))
    blocks = ((slice(i, i + side), slice(j, j + side)) for i in range(0, len(x), side) for j in range(0, len(y), side))
    with np.errstate(all="ignore"):
        if method.path == "direct":
            for rows, columns in blocks:
                outputs.distances[rows, columns] = arithmetic.differences(
                    x[rows, None], y[None, columns], method.precision
                )
            return 0
        x_rows, y_rows, limits = arithmetic.quantise(x), arithmetic.quantise(y), thresholds_for(method, x.shape[1])
        for rows, columns in blocks:
            block = arithmetic.block(x_rows.part(rows), y_rows.part(columns), limits)
            rejected += int(block.mask.sum())
            for whole, part in zip(outputs, block, strict=True):
                if whole is not None:
                    whole[rows, columns] = part
    return rejected

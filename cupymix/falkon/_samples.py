"""Rows of points, dense or sparse, on the host or a GPU, that are read a block at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.host_data import position
from cupymix._arrays.library import is_sparse
from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice, on_device_or_host
from cupymix._arrays.points import check_values, is_real, may_be_inexact, real_dtype, take_points
from cupymix._cuda.budget import Budget
from cupymix._pairs.resident import CheckedWork, InvalidValue, inspect_rows

_CONVERTED_AT_ONCE, _LEAST_ROWS = 2**24, 128  # the first in values


class Samples:
    def __init__(self, operand: Operand) -> None:
        """The operand's array may be in SciPy's CSR form."""
        self.operand, self.device = operand, operand.device
        self.count, self.features = map(int, operand.array.shape)
        self.real = real_dtype(operand).name

    @classmethod
    def of(cls, name: str, value: Any) -> "Samples":
        if not is_sparse(value):
            return cls(take_points(name, value, stacks=False))
        if not is_real(value.dtype):
            raise TypeError(f"{name} must hold real numbers, not {value.dtype}; convert it first")
        if value.ndim != 2 or not value.shape[1]:
            raise ValueError(f"{name} must be a matrix with one point a row, but has shape {value.shape}")
        return cls(Operand(name, value, Kind.NUMPY, value.tocsr(), None))

    def rows(self, some: Any = slice(None)) -> Any:
        """Dense, and where the samples lie."""
        block = self.operand.array[some]
        return block.toarray() if is_sparse(block) else block

    def host_rows(self, some: Any, real: str) -> NDArray[Any]:
        """A new array."""
        if self.device is None:
            return np.array(self.rows(some), real, order="C")
        with OnDevice(self.device, [self.operand]):
            return np.asarray(self.rows(some).get(), real, order="C")

    def check_finite(self, budget: Budget) -> None:
        array = self.operand.array
        if not self.count or (array.dtype.kind in "biu" and not may_be_inexact(array.dtype)):
            return
        if is_sparse(array):
            self._check_stored_values()
        elif self.device is None or not self._passes_on_device(self.device, budget):
            with on_device_or_host(self.device, [self.operand]):
                check_values(self.operand, finite=True, nonzero_rows=False)

    def _check_stored_values(self) -> None:
        array, name = self.operand.array, self.operand.name
        if len(bad := np.flatnonzero(~np.isfinite(array.data))):
            place = position((int(np.searchsorted(array.indptr, bad[0], "right")) - 1, array.indices[bad[0]]))
            raise ValueError(
                f"{name} has {'NaN' if math.isnan(array.data[bad[0]]) else 'infinity'} at {place}; drop or fill it"
            )
        values = self.operand._replace(name=f"{name}.data[:, None]", array=array.data[:, None])
        check_values(values, finite=False, nonzero_rows=False)

    def _passes_on_device(self, device: int, budget: Budget) -> bool:
        array = self.operand.array
        values = int(min(_CONVERTED_AT_ONCE, budget.most_bytes / 16))
        step = self.count if array.dtype == self.real else max(_LEAST_ROWS, values // (self.features + 3))
        with OnDevice(device, [self.operand]) as stream:
            work = CheckedWork(device, stream)
            for top in range(0, self.count, step):
                inspect_rows(work, array[top : top + step], self.real)
            try:
                work.finish()
            except InvalidValue:
                return False
        return True


def common_real(*reals: str) -> str:
    return "float64" if "float64" in reals else "float32"

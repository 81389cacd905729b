"""The convolution's products by gathering a bounded chunk of rows, and multiplying.

The host uses it for all products. On a GPU it serves float64, and tables that the implicit GEMM cannot take.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cupymix import indexing
from cupymix._cuda.streams import capture_refusal, is_capturing
from cupymix.octree._kept import module_on
from cupymix.octree._table import NeighborTable

_HOST_VALUES, _DEVICE_VALUES = 2**19, 2**24  # in a chunk

USES_CUBLAS = "float64, over 32 offsets, and the gradient through a table with repeats, all go through CuPy's cuBLAS"


class Chunks(NamedTuple):
    device: int | None
    dtype: np.dtype[Any]  # of the data

    def _wide(self, array: Any) -> Any:
        """Rounded as the data is, in the type of the sums."""
        return array.astype(self.dtype, copy=False).astype(
            "float64" if self.dtype.itemsize == 8 else "float32", copy=False
        )

    def _slices(self, table: NeighborTable, channels: int) -> Iterator[slice]:
        rows, offsets = table.shape
        step = max(1, (_HOST_VALUES if self.device is None else _DEVICE_VALUES) // (offsets * channels))
        return (slice(top, top + step) for top in range(0, rows, step))

    def _gathered(self, data: Any, table: NeighborTable) -> Iterator[tuple[slice, Any]]:
        for rows in self._slices(table, data.shape[1]):
            entries = table._on(self.device)[rows]
            gathered = module_on(self.device).where((entries >= 0)[:, :, None], self._wide(data[entries]), 0)
            yield rows, gathered.reshape(len(entries), -1)

    def convolve(self, product: str, data: Any, weights: Any, table: NeighborTable, bias: Any, out: Any) -> None:
        matrix, shift = self._wide(weights).reshape(-1, out.shape[1]), 0 if bias is None else self._wide(bias)
        for rows, gathered in self._gathered(data, table):
            out[rows] = gathered @ matrix + shift

    def scatter(self, data: Any, weights: Any, table: NeighborTable, out: Any) -> None:
        """The adjoint of `convolve`, for a table that has no inverse."""
        xp, channels = module_on(self.device), out.shape[1]
        if xp is not np and is_capturing(xp.cuda.get_current_stream()):
            raise capture_refusal(USES_CUBLAS)
        matrix = self._wide(weights).reshape(-1, data.shape[1]).T
        sums = xp.zeros((len(out) + 1, channels), matrix.dtype)  # Absent neighbours go to the spare first row.
        for rows in self._slices(table, channels):
            terms = (self._wide(data[rows]) @ matrix).reshape(-1, channels)
            index = xp.broadcast_to(table._on(self.device)[rows].reshape(-1, 1) + 1, terms.shape)
            indexing.scatter_add_(sums, 0, index, terms, check_indices=False, deterministic=True)
        out[...] = sums[1:]

    def weight_gradient(self, data: Any, grad: Any, table: NeighborTable, out: Any) -> None:
        terms = (gathered.T @ self._wide(grad[rows]) for rows, gathered in self._gathered(data, table))
        out[...] = sum(terms, start=next(terms)).reshape(out.shape)

    def bias_gradient(self, grad: Any, out: Any) -> None:
        out[...] = self._wide(grad).sum(axis=0, dtype="float64")

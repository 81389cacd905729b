"""Points on the GPU, brought to the one form that kernels read (kernels/common/rows.cuh)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs import structs
from cupymix._pairs.tolerance import block_length

C_TYPES = {"float32": "float", "float64": "double"}

# In the order of the kernel's enum.
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)

_THREADS = 128


class View(NamedTuple):
    """All about a stack of matrices but its address, so that plans can be kept."""

    dtype: np.dtype[Any]
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]  # in bytes
    aligned: bool  # to a 32-byte sector

    @classmethod
    def of(cls, dtype: np.dtype[Any], shape: Any, strides: Any, aligned: bool) -> "View":
        missing = 3 - len(shape)
        return cls(dtype, (1,) * missing + shape, (0,) * missing + strides, aligned)

    @property
    def has_unit_stride(self) -> bool:
        return self.strides[2] == self.dtype.itemsize or self.shape[2] == 1

    def has_rows_on(self, boundary: int) -> bool:
        """Whether rows are contiguous and start on multiples of `boundary`, which is at most 32 bytes."""
        return self.aligned and self.has_unit_stride and not (self.strides[0] | self.strides[1]) % boundary


def convert_source(compute_dtype: str) -> Source:
    return Source.of("pairs/convert.cu", REAL=C_TYPES[compute_dtype])


class RowReader:
    """Copies the operands that are not in that form, and inspects values if no later step will.

    `views` holds X's and Y's, or X's alone when it stands for both. With `any_strides`, only other
    dtypes are copied, and the rows are found by `strided_rows`. `to_sphere` turns latitudes and longitudes
    into float64 unit vectors.
    """

    def __init__(
        self,
        views: tuple[View, ...],
        compute_dtype: str,
        layout: Layout,
        device: int,
        *,
        normalise: bool,
        inspect: bool,
        any_strides: bool = False,
        to_sphere: bool = False,
    ) -> None:
        self._views, self._normalise, self._device = views, normalise, device
        self._source = convert_source(compute_dtype)
        self._itemsize = itemsize = np.dtype(compute_dtype).itemsize
        self._features = features = 3 if to_sphere else views[0].shape[2]
        self._to_sphere = to_sphere
        self._vectors = ceil_div(features * itemsize, 16)
        self._block_vectors = block_length(features) * itemsize // 16
        self._padded = self._vectors * 16 // itemsize
        # About eight features a lane. It depends on nothing else, so equal rows are normalised alike.
        self._lanes = min(32, 1 << (ceil_div(features, 8) - 1).bit_length())

        self._in_form = [
            view.dtype == compute_dtype and view.has_rows_on(16) and self._padded == features and not normalise
            for view in views
        ]
        self._copies = [
            None
            if in_form or (any_strides and view.dtype == compute_dtype)
            else layout.reserve(self._stored_rows(view) * self._vectors * 16)
            for view, in_form in zip(views, self._in_form, strict=True)
        ]
        self._read = [side for side, copy in enumerate(self._copies) if inspect or copy is not None]
        self._inspect = inspect
        self._dtypes = [DTYPES.index(view.dtype.name) for view in views]

    @staticmethod
    def _stored_rows(view: View) -> int:
        """The rows to copy. A matrix that is broadcast along the stack is copied once."""
        return view.shape[1] * (view.shape[0] if view.strides[0] else 1)

    def launches(self, addresses: Sequence[int], scratch: int, reporter: structs.Reporter) -> list[Launch]:
        if not self._read:
            return []
        sources = tuple(self._strided(side, addresses[side], scratch) for side in self._read)
        reporter = reporter if self._inspect else structs.Reporter()
        job = structs.Conversion(
            sources, reporter, self._features, self._padded, self._lanes, self._normalise, self._to_sphere
        )
        grid = ceil_div(max(source.total for source in sources) * self._lanes, _THREADS), len(sources)
        return [Launch(load_kernel(self._source, "convert", self._device), grid, _THREADS, (job,))]

    def pairs(self, addresses: Sequence[int], scratch: int) -> structs.RowPairs:
        rows = [self._rows(side, address, scratch) for side, address in enumerate(addresses)]
        return structs.RowPairs(rows[0], rows[-1], self._vectors, self._block_vectors)

    def strided_rows(self, side: int, address: int, scratch: int) -> tuple[int, int, int]:
        """An operand's address, and its strides in values between rows and between features."""
        rows = self._rows(side, address, scratch)
        feature_stride = self._views[side].strides[2] // self._itemsize if self._copies[side] is None else 1
        return rows.data, rows.row_stride, feature_stride

    def _strided(self, side: int, address: int, scratch: int) -> structs.Strided:
        view, copy = self._views[side], self._copies[side]
        destination = 0 if copy is None else scratch + copy
        shape = view.shape[1], self._stored_rows(view)
        return structs.Strided(address, *view.strides, *shape, self._dtypes[side], self._in_form[side], destination)

    def _rows(self, side: int, address: int, scratch: int) -> structs.Rows:
        (_, (_, count, _), (matrix_stride, row_stride, _), _), copy = self._views[side], self._copies[side]
        if copy is None:
            return structs.Rows(address, matrix_stride // self._itemsize, row_stride // self._itemsize, count)
        return structs.Rows(scratch + copy, count * self._padded if matrix_stride else 0, self._padded, count)

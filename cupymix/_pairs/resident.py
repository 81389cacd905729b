"""Points that stay on the GPU, in the kernels' form, for as many launches as need them."""

import ctypes
import functools
from typing import Any

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.streams import HostFlag
from cupymix._cuda.work import Work
from cupymix._pairs import structs
from cupymix._pairs.rows import RowReader, View
from cupymix._pairs.tolerance import block_length


class InvalidValue(Exception):
    """A kernel met a value that is not finite or not exact, or a zero row. The caller finds which."""


class CheckedWork(Work):
    """Work whose kernels stand down by themselves once one of them has refused a value.

    Without `checks`, none refuses, and the host never waits.
    """

    def __init__(self, device: int, stream: Any, *, checks: bool = True) -> None:
        super().__init__(device, stream)
        self._status = self.zeroed(ctypes.sizeof(structs.Status))
        self._flag = HostFlag.cleared(device) if checks else None
        self.status = self._status.address
        self.reporter = structs.Reporter(self.status, self._flag.address if self._flag else 0)

    def inspection_is_queued(self) -> None:
        if self._flag:
            self.do(self._flag.writers_are_queued)

    def check(self) -> None:
        """Waits for the kernels that inspect values, and for no others."""
        if self._flag and self._flag.is_set():
            raise InvalidValue

    def finish(self) -> None:
        """Checks for the last time."""
        if self._flag and self._flag.wait(self.device):
            raise InvalidValue


class DeviceRows:
    """float32 or float64 rows on 16-byte boundaries, padded with zeros; see kernels/common/rows.cuh."""

    def __init__(self, array: Any, features: int) -> None:
        self.array, self.features = array, features
        self.compute_dtype = "float32" if array.itemsize == 4 else "float64"
        self.vectors: int = array.shape[1] * array.itemsize // 16
        self.struct = structs.Rows(array.data.ptr, 0, array.strides[0] // array.itemsize, len(array))

    @classmethod
    def empty(cls, work: Work, count: int, features: int, compute_dtype: str) -> "DeviceRows":
        width = 4 if compute_dtype == "float32" else 2
        return cls(work.empty((count, width * ceil_div(features, width)), compute_dtype), features)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> "DeviceRows":
        return DeviceRows(self.array[rows], self.features)

    @property
    def values(self) -> Any:
        return self.array[:, : self.features]

    def against(self, other: "DeviceRows") -> structs.RowPairs:
        block_vectors = block_length(self.features) * self.array.itemsize // 16
        return structs.RowPairs(self.struct, other.struct, self.vectors, block_vectors)


@functools.lru_cache(maxsize=256)
def _reader(view: View, compute_dtype: str, device: int, inspect: bool, to_sphere: bool) -> tuple[RowReader, bool]:
    layout = Layout()
    return RowReader(
        (view,), compute_dtype, layout, device, normalise=False, inspect=inspect, to_sphere=to_sphere
    ), layout.size > 0


def inspect_rows(work: CheckedWork, array: Any, compute_dtype: str) -> None:
    """Queues the check of a CuPy matrix. It needs memory only if its dtype is not `compute_dtype`."""
    view, layout = View.of(array.dtype, array.shape, array.strides, array.data.ptr % 16 == 0), Layout()
    reader = RowReader((view,), compute_dtype, layout, work.device, normalise=False, inspect=True, any_strides=True)
    scratch = Memory(layout.size)
    work.queue(reader.launches([array.data.ptr], scratch.address, work.reporter))
    work.inspection_is_queued()


def read_rows(
    work: CheckedWork,
    array: Any,
    compute_dtype: str,
    *,
    inspect: bool = False,
    copy: bool = False,
    to_sphere: bool = False,
) -> DeviceRows:
    """Returns a CuPy matrix of one row or more in the kernels' form, copied only if need be.

    A value that `compute_dtype` cannot hold becomes NaN.
    """
    # A view that is said to be misaligned is always copied.
    view = View.of(array.dtype, array.shape, array.strides, array.data.ptr % 16 == 0 and not copy)
    reader, copies = _reader(view, compute_dtype, work.device, inspect, to_sphere)
    count, features = len(array), 3 if to_sphere else array.shape[1]
    rows = DeviceRows.empty(work, count, features, compute_dtype) if copies else DeviceRows(array, features)
    work.queue(reader.launches([array.data.ptr], rows.struct.data, work.reporter))
    if inspect:
        work.inspection_is_queued()
    return rows

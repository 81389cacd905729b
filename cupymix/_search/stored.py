"""The rows that a fitted index holds on a GPU: in their own dtype, and perhaps with room for more.

kernels/neighbors/stored.cuh widens them as it reads them, and for cosine divides each by its length.
"""

from typing import Any

import numpy as np

from cupymix._arrays.points import narrowest_float
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, DeviceRows, inspect_rows, read_rows
from cupymix._search import structs
from cupymix._search.sources import STORED_TYPES, Storage, rows_source

_LENGTH_BYTES = 16  # before each row, for cosine
_THREADS, _WARPS = 128, 4  # as in kernels/neighbors/normalise.cu


class StoredRows(DeviceRows):
    """Rows that kernels compare in `compute_dtype`, and that are held otherwise."""

    def __init__(self, array: Any, features: int, storage: Storage, compute_dtype: str) -> None:
        super().__init__(array, features)
        self.storage, self.compute_dtype = storage, compute_dtype
        self.vectors = ceil_div(features * np.dtype(compute_dtype).itemsize, 16)

    def __getitem__(self, rows: Any) -> "StoredRows":
        return StoredRows(self.array[rows], self.features, self.storage, self.compute_dtype)


def storage_of(rows: DeviceRows) -> Storage | None:
    return rows.storage if isinstance(rows, StoredRows) else None


def source_for(name: str, rows: DeviceRows, **constants: Any) -> Source:
    """The kernel file of that name, for these rows."""
    return rows_source(name, rows.compute_dtype, storage_of(rows), **constants)


def in_float64(rows: DeviceRows) -> StoredRows:
    """The same memory, for queries that need float64."""
    return StoredRows(rows.array, rows.features, storage_of(rows) or Storage("float32", False), "float64")


def refuse_large(work: CheckedWork, rows: DeviceRows, metric: str) -> None:
    """For inner products, flags float64 values whose products could overflow."""
    if METRICS[metric].is_product and rows.compute_dtype == "float64":
        job = structs.Normalising(rows.struct, reporter=work.reporter, vectors=rows.vectors)
        work.launch(rows_source("normalise", "float64"), "refuse_large", ceil_div(len(rows), _WARPS), _THREADS, job)
        work.inspection_is_queued()


def as_bits(array: Any) -> Any:
    """As integers, a copy cannot change a value and needs no support for the dtype."""
    return array.view(f"u{array.itemsize}")


class RowStore:
    """Room for `capacity` rows that have a given dtype.

    Unless `is_compared`, a search needs a copy that is made from them: of unit vectors, for haversine, or for the
    cosine of float64 rows.
    """

    def __init__(self, work: CheckedWork, capacity: int, features: int, dtype: np.dtype[Any], metric: str) -> None:
        dtype, kind = dtype if dtype.name in STORED_TYPES else np.dtype(narrowest_float(dtype)), METRICS[metric]
        self.is_compared = not kind.on_sphere and not (kind.on_unit_rows and dtype == np.float64)
        storage = Storage(dtype.name, kind.on_unit_rows and self.is_compared)
        lengths, width = _LENGTH_BYTES * storage.has_lengths // dtype.itemsize, 16 // dtype.itemsize
        self._metric, self._stored_vectors = metric, ceil_div(features, width)
        bits = work.empty((capacity, lengths + width * self._stored_vectors), f"u{dtype.itemsize}")
        array = bits[:, lengths:].view(dtype)
        is_plain = dtype.name in ("float32", "float64") and not storage.has_lengths
        self.rows = (
            DeviceRows(array, features) if is_plain else StoredRows(array, features, storage, kind.compute_dtype(dtype))
        )

    def write(self, work: CheckedWork, first: int, array: Any) -> DeviceRows:
        """Copies a CuPy matrix to the rows from `first` on, and returns those. Their dtype must hold its values.

        It flags values that a search cannot take, if the rows are compared as they are held.
        """
        rows = self.rows[first : first + len(array)]
        if array.dtype != rows.array.dtype:
            array = read_rows(work, array, rows.array.dtype.name).values
        as_bits(rows.array)[:, : rows.features] = as_bits(array)
        if rows.features < rows.array.shape[1]:
            as_bits(rows.array)[:, rows.features :] = 0
        if isinstance(rows, StoredRows):
            job = structs.Normalising(rows.struct, reporter=work.reporter, vectors=self._stored_vectors)
            work.launch(source_for("normalise", rows), "measure_rows", ceil_div(len(rows), _THREADS), _THREADS, job)
            work.inspection_is_queued()
        else:
            inspect_rows(work, rows.array, rows.compute_dtype)
            refuse_large(work, rows, self._metric)
        return rows

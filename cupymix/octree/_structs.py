"""The octree kernels' arguments. Each mirrors the C++ struct of its name; a test compares the layouts."""

import functools
from ctypes import Structure, c_double, c_int32, c_int64
from typing import Any

import numpy as np

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source

THREADS = 256
FORMATS = ("float16", "bfloat16", "float32", "float64")  # in the order of the kernel's enum

Members = tuple[int, int, int, int]  # of `Ordered` or `Features`, which a recipe fills in


@functools.cache
def format_of(dtype: np.dtype[Any]) -> int:
    """Its place in FORMATS, or -1. NumPy takes microseconds to name a dtype, which a small convolution would feel."""
    return FORMATS.index(dtype.name) if dtype.name in FORMATS else -1


def address(array: Any) -> int:
    return 0 if array is None else int(array.data.ptr)


def flat_launch(source: Source, name: str, device: int, threads: int, job: Structure, grid_rows: int = 1) -> Launch:
    """A kernel with at least so many threads in each row of its grid."""
    return Launch(load_kernel(source, name, device), (ceil_div(threads, THREADS), grid_rows), THREADS, (job,))


def launch(source: Source, name: str, device: int, threads: int, job: Structure, grid_rows: int = 1) -> None:
    if threads:
        flat_launch(source, name, device, threads, job, grid_rows).queue()


class CompactKeys(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "count") + fields(c_int32, "depth is_wide")


class Locating(Structure):
    _fields_ = (
        fields(CompactKeys, "keys")
        + fields(Pointer, "points batch_ids scaled refused")
        + fields(c_double * 3, "low high")
        + fields(c_double, "side greatest")
        + fields(c_int64, "batch_size")
    )


class Counting(Structure):
    _fields_ = fields(CompactKeys, "keys") + fields(Pointer, "counts")


class Level(Structure):
    _fields_ = fields(Pointer, "keys children rows")


class Filling(Structure):
    _fields_ = (
        fields(CompactKeys, "keys")
        + fields(Level * 17, "levels")
        + fields(Pointer, "running_counts order point_to_leaf leaf_starts")
        + fields(c_int64, "full_depth batch_size")
    )


class Averaging(Structure):
    _fields_ = fields(Pointer, "values order leaf_starts means") + fields(c_int64, "leaves channels lanes")


class Table(Structure):
    _fields_ = fields(Pointer, "entries") + fields(c_int64, "rows offsets")

    @classmethod
    def of(cls, entries: Any) -> "Table":
        return cls(address(entries), *entries.shape)


class Descending(Structure):
    _fields_ = fields(Table, "table") + fields(Pointer, "parent_table parent_children parent_rows")


class Selecting(Structure):
    _fields_ = (
        fields(Table, "table")
        + fields(Pointer, "whole children")
        + fields(c_int64, "whole_rows")
        + fields(c_int32, "is_wide step")
        + fields(c_int32 * 27, "columns")
    )


class Inverting(Structure):
    _fields_ = fields(Table, "table inverse") + fields(Pointer, "repeats")


class Ordered(Structure):
    _fields_ = fields(Pointer, "entries rows present") + fields(c_int64, "places")


class Ordering(Structure):
    _fields_ = fields(Table, "table") + fields(Ordered, "ordered") + fields(Pointer, "keys sorted_rows")


class Features(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "rows stride row_bytes")


class Convolution(Structure):
    _fields_ = (
        fields(Ordered, "table")
        + fields(Features, "data")
        + fields(Pointer, "weights bias out")
        + fields(c_int64, "rows columns")
        + fields(c_int32, "column_tiles row_steps")
    )


class WeightGradient(Structure):
    _fields_ = (
        fields(Ordered, "table")
        + fields(Features, "data grad")
        + fields(Pointer, "slabs")
        + fields(c_int32, "data_channels grad_channels data_tiles grad_tiles")
    )


class Strided(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "format") + fields(c_int64 * 3, "shape strides")

    @classmethod
    def of(cls, array: Any) -> "Strided":
        missing = 3 - array.ndim
        shape, strides = (1,) * missing + array.shape, (0,) * missing + array.strides
        return cls(address(array), format_of(array.dtype), shape, strides)

    def at(self, start: int) -> "Strided":
        return Strided(start, self.format, self.shape, self.strides)


class Packing(Structure):
    _fields_ = (
        fields(Strided, "source")
        + fields(Pointer, "packed")
        + fields(c_int64, "format rows vectors")
        + fields(Strided, "bias")
        + fields(Pointer, "packed_bias")
    )


class SlabSum(Structure):
    _fields_ = fields(Pointer, "slabs out") + fields(c_int64, "format count splits")


class ColumnSum(Structure):
    _fields_ = (
        fields(Features, "rows") + fields(c_int64, "format") + fields(Pointer, "slabs") + fields(c_int64, "columns")
    )

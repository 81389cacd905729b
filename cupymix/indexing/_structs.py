"""The arguments of the indexing kernels. Each mirrors the C++ struct of its name; a test compares the layouts."""

from collections.abc import Sequence
from ctypes import Structure, c_int32, c_int64, c_uint32, c_uint64

from cupymix._cuda.arguments import Pointer, fields
from cupymix._pairs.structs import Divisor
from cupymix.indexing._geometry import Axis
from cupymix.indexing._rules import MOST_AXES


class Offsets(Structure):
    _fields_ = fields(c_int64, "index listed target")


class Axes(Structure):
    _fields_ = fields(Offsets * MOST_AXES, "strides") + fields(Divisor * MOST_AXES, "sizes") + fields(c_int32, "rank")

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> "Axes":
        axes = axes or [Axis(1)]
        return cls(tuple(axis.strides for axis in axes), tuple(Divisor.of(axis.size) for axis in axes), len(axes))


class Operands(Structure):
    _fields_ = (
        fields(Pointer, "index listed target")
        + fields(c_uint64 * 2, "scalar")
        + fields(c_int64, "targets target_stride index_bytes")
    )


class Check(Structure):
    _fields_ = (
        fields(Operands, "operands") + fields(Axes, "axes") + fields(Pointer, "found") + fields(c_int64, "positions")
    )


class Walk(Structure):
    _fields_ = (
        fields(Operands, "operands")
        + fields(Axes, "axes")
        + fields(Offsets, "step")
        + fields(Divisor, "strip_blocks spread_inner spread_size")
        + fields(c_uint32, "strip_threads whole_width whole_spread")
    )


class Slabs(Structure):
    _fields_ = (
        fields(Operands, "operands")
        + fields(Axes, "outer")
        + fields(Offsets, "along across")
        + fields(c_uint64, "identity")
        + fields(Divisor, "column_tiles shares")
        + fields(c_uint32, "columns tile_bits length share_length")
    )


class Ordering(Structure):
    _fields_ = (
        fields(Operands, "operands")
        + fields(Axes, "sorted_axes lane_axes")
        + fields(Pointer, "members")
        + fields(c_int64, "first_target")
        + fields(c_uint32, "positions include_self")
    )

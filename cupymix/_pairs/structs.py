"""The engine's kernel arguments. Each mirrors the C++ struct of its name; a test compares the layouts."""

import dataclasses
from ctypes import Structure, c_double, c_float, c_int32, c_int64, c_uint32, c_uint64

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._pairs.bounds import Weights

PANEL_RANGE_BYTES = 20


class Status(Structure):
    _fields_ = fields(c_uint32, "refused has_low_parts has_extremes claims local_centres") + fields(
        c_uint64, "rejected"
    )


class Reporter(Structure):
    _fields_ = fields(Pointer, "status host_refused")


class Rows(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "matrix_stride row_stride count")


class RowPairs(Structure):
    _fields_ = fields(Rows, "x y") + fields(c_int32, "vectors block_vectors")


class Divisor(Structure):
    _fields_ = fields(c_uint32, "value multiplier shift")

    @classmethod
    def of(cls, value: int) -> "Divisor":
        shift = 31 + (value - 1).bit_length()
        return cls(value, ceil_div(1 << shift, value), shift)


class Schedule(Structure):
    _fields_ = (
        fields(c_uint32, "tiles row_panels column_panels triangular whole_bands")
        + fields(Divisor, "matrix_tiles band_tiles band_width last_band_width")
        + fields(c_uint32, "run")
    )


class Product(Structure):
    _fields_ = (
        fields(Pointer, "x_panels y_panels status")
        + fields(Schedule, "schedule")
        + fields(c_int32, "steps small_steps")
    )


class Spans(Structure):
    _fields_ = fields(c_uint32, "count panels longer")


class Sweeps(Structure):
    _fields_ = (
        fields(Pointer, "x_panels y_panels y_terms status")
        + fields(Schedule, "order")
        + fields(Spans, "spans")
        + fields(c_int32, "steps")
        + fields(Pointer, "ranges")
        + fields(c_float, "share")
        + fields(c_uint32, "least_panels")
    )


class Strided(Structure):
    _fields_ = (
        fields(Pointer, "data")
        + fields(c_int64, "matrix_stride row_stride feature_stride count total dtype in_form")
        + fields(Pointer, "rows")
    )


class Conversion(Structure):
    _fields_ = (
        fields(Strided * 2, "sources")
        + fields(Reporter, "reporter")
        + fields(c_int32, "features padded_features lanes normalise to_sphere")
    )


class Centring(Structure):
    _fields_ = (
        fields(RowPairs, "pairs") + fields(Pointer, "centres status") + fields(c_int64, "matrices padded_features")
    )


class Coefficients(Structure):
    _fields_ = [(field.name, c_double) for field in dataclasses.fields(Weights)]


class Preparation(Structure):
    _fields_ = (
        fields(RowPairs, "pairs")
        + fields(Pointer, "centres")
        + fields(Pointer * 2, "panels terms")
        + fields(Reporter, "reporter")
        + fields(Coefficients, "coefficients")
        + fields(c_uint32 * 2, "panel_counts")
        + fields(c_uint32, "x_panels")
        + fields(c_int32, "octets")
        + fields(c_int64, "warps_per_slot")
    )


class ProbeArguments(Structure):
    _fields_ = fields(Pointer, "products")

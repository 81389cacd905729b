"""The search's kernel arguments. Each mirrors the C++ struct of its name; a test compares the layouts."""

import math
from ctypes import Structure, c_double, c_float, c_int32, c_int64, c_uint32

from cupymix._cuda.arguments import Pointer, fields
from cupymix._pairs.structs import Reporter, RowPairs, Rows, Spans

NEIGHBOUR_BYTES, HIT_BYTES, FALLBACK_BYTES, QUERY_TERMS_BYTES, EXTENT_BYTES = 16, 12, 16, 8, 8
SPAN_BEST_BYTES, CONTENDERS_BYTES = 12, 32  # for a query and a span


class StridePermutation(Structure):
    _fields_ = fields(c_uint32, "stride count fraction")

    @classmethod
    def of(cls, count: int) -> "StridePermutation":
        """Multiples of the golden ratio are spread evenly, however few of them are taken."""
        stride = int(count * 0.6180339887)
        while math.gcd(stride, count) != 1:
            stride += 1
        return cls(stride, count, (stride << 32) // count)


class Group(Structure):
    _fields_ = (
        fields(c_uint32, "number has_frame first_query queries first_point points frame first_slot first_panel")
        + fields(StridePermutation, "order")
        + fields(c_uint32, "pending parts first_item first_list")
        + fields(StridePermutation, "tile_order")
    )


class Groups(Structure):
    _fields_ = fields(Pointer, "table visible") + fields(Group, "lone") + fields(c_uint32, "count")


class Normalising(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Pointer, "unit_rows")
        + fields(Reporter, "reporter")
        + fields(c_int32, "vectors padded_features warp_rows")
    )


class Framing(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Groups, "groups")
        + fields(Pointer, "centres scales")
        + fields(c_int32, "vectors padded_features gain of_queries")
    )


class Quantising(Structure):
    _fields_ = (
        fields(Framing, "source")
        + fields(Pointer, "panels terms ranges norms ids extents")
        + fields(Reporter, "reporter")
        + fields(c_int32, "octets")
        + fields(c_float, "arithmetic residual_floor")
        + fields(c_int32, "in_order_of_points")
    )


class ScoreErrorBounds(Structure):
    _fields_ = fields(Pointer, "queries extents scales") + fields(c_float, "arithmetic arithmetic_floor residual_floor")


class Results(Structure):
    _fields_ = (
        fields(Pointer, "distances indices squares bands")
        + fields(c_int64, "row_stride")
        + fields(c_uint32, "in_float64 cloud_points")
    )


class Metric(Structure):
    _fields_ = fields(c_double, "factor") + fields(c_int32, "takes_root on_unit_rows on_sphere")


class Search(Structure):
    _fields_ = (
        fields(RowPairs, "pairs")
        + fields(Groups, "groups")
        + fields(Pointer, "status")
        + fields(c_int64, "own_point own_is_first")
        + fields(Pointer, "radii")
        + fields(c_double, "radius")
        + fields(Pointer, "x_labels y_labels")
        + fields(Metric, "metric")
    )


class FallbackQueries(Structure):
    _fields_ = fields(Pointer, "queries counts")


class KeepNearest(Structure):
    _fields_ = fields(Pointer, "lists") + fields(Results, "results") + fields(c_int32, "k")


class KeepWithin(Structure):
    _fields_ = fields(Pointer, "cursors keys") + fields(c_int64, "pairs")


class RowLabels(Structure):
    _fields_ = fields(Pointer, "labels queries")


class SampleArguments(Structure):
    _fields_ = fields(Pointer, "minima") + fields(c_int64, "per_query") + fields(RowLabels, "labels")


class Shortlists(Structure):
    _fields_ = fields(Pointer, "limits lengths hits") + fields(c_int64, "capacity") + fields(RowLabels, "labels")


class Refinement(Structure):
    _fields_ = (
        fields(Search, "search")
        + fields(ScoreErrorBounds, "errors")
        + fields(Shortlists, "lists")
        + fields(FallbackQueries, "fallback")
        + fields(Pointer, "ids norms minima")
        + fields(c_int32, "minima_per_query rank in_order_of_points")
    )


class SpanBests(Structure):
    _fields_ = fields(Pointer, "bests contenders") + fields(c_int64, "slots")


class ClosestArguments(Structure):
    _fields_ = fields(ScoreErrorBounds, "errors") + fields(SpanBests, "out")


class Settlement(Structure):
    _fields_ = (
        fields(Search, "search")
        + fields(ScoreErrorBounds, "errors")
        + fields(SpanBests, "found")
        + fields(FallbackQueries, "fallback")
        + fields(Pointer, "ids indices")
        + fields(c_int64, "row_stride")
        + fields(c_double, "tie_ratio tie_floor")
        + fields(Spans, "spans")
        + fields(c_uint32, "warp_queries")
        + fields(Pointer, "cells_and_slots ranges")
    )


class Scan(Structure):
    _fields_ = (
        fields(Search, "search")
        + fields(FallbackQueries, "fallback")
        + fields(c_double, "growth")
        + fields(c_int64, "most_parts")
    )


class Reporting(Structure):
    _fields_ = (
        fields(Search, "search")
        + fields(Results, "results")
        + fields(Pointer, "keys order ends")
        + fields(c_int64, "pairs listed kept")
    )

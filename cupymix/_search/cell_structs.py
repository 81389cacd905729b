"""The arguments of the cells' kernels. Each mirrors the C++ struct of its name; a test compares the layouts."""

from ctypes import Structure, c_int32, c_int64, c_uint32, c_uint64

from cupymix._cuda.arguments import Pointer, fields
from cupymix._pairs.structs import Reporter, Rows
from cupymix._search.structs import FallbackQueries, RowLabels, ScoreErrorBounds, Search, StridePermutation

MOST_CELLS = 4096
NEAR_CENTRES_BYTES, ENTRY_BYTES, QUERY_BOUNDS_BYTES, SLOT_LIMIT_BYTES, CELL_HIT_BYTES = 64, 8, 16, 16, 16


class CellBounds(Structure):
    _fields_ = fields(Pointer, "radii slacks")


class CellShortlists(Structure):
    _fields_ = (
        fields(Pointer, "lengths hits")
        + fields(c_int64, "capacity")
        + fields(Pointer, "limits")
        + fields(RowLabels, "labels")
    )


class CentreSweep(Structure):
    _fields_ = (
        fields(ScoreErrorBounds, "errors")
        + fields(Pointer, "near gaps")
        + fields(CellBounds, "bounds")
        + fields(Pointer, "queries kept")
        + fields(c_uint32, "rows cells padded_cells")
    )


class ListTotals(Structure):
    _fields_ = fields(c_uint64, "members pairs tiles") + fields(c_uint32, "places most_panels unlimited")


class CellLists(Structure):
    _fields_ = fields(Pointer, "sizes surplus firsts members totals") + fields(c_uint32, "cells run")


class Listing(Structure):
    _fields_ = (
        fields(Pointer, "status")
        + fields(CellLists, "lists points")
        + fields(CellBounds, "bounds")
        + fields(ScoreErrorBounds, "errors")
        + fields(Pointer, "near visible copy_numbers entries kept ranges")
        + fields(c_uint32, "first_row rows probes panels most_copies sweeps_surplus lists_every_row")
    )


class Selection(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Pointer, "members")
        + fields(StridePermutation, "order")
        + fields(c_uint32, "first count")
        + fields(c_int32, "vectors padded_features")
    )


class Gathering(Structure):
    _fields_ = (
        fields(Selection, "source")
        + fields(Pointer, "ranges centres panels terms norms extents")
        + fields(ScoreErrorBounds, "errors")
        + fields(Pointer, "bounds limits lengths")
        + fields(Reporter, "reporter")
    )


class LloydStep(Structure):
    _fields_ = (
        fields(Selection, "sample")
        + fields(Pointer, "status near scale centres sums counts live")
        + fields(c_uint32, "cells least_count")
    )


class Admission(Structure):
    _fields_ = (
        fields(Rows, "points")
        + fields(Pointer, "copy_numbers centres firsts")
        + fields(ScoreErrorBounds, "errors")
        + fields(Pointer, "squares ids extents query_ranges point_ranges")
        + fields(Reporter, "reporter")
        + fields(c_int32, "vectors padded_features")
        + fields(c_uint32, "panels")
    )


class CellRefinement(Structure):
    _fields_ = (
        fields(Search, "search")
        + fields(ScoreErrorBounds, "errors")
        + fields(CellShortlists, "lists")
        + fields(FallbackQueries, "fallback")
        + fields(Pointer, "near bounds ids probes terms minima squares unlimited")
        + fields(c_int32, "probe_count minima_per_slot rank")
    )

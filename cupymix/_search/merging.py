"""Merging the neighbours found in separate blocks of the points.

Reported distances will not do for that: two that are equal in float32 may differ in the reference.
"""

import functools
from ctypes import Structure, c_int64
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.library import module_of
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._search.prepared import rows_source
from cupymix._search.structs import Search

MERGE_SOURCE = Source.of("neighbors/merge.cu")

_THREADS, _MERGING_THREADS = 128, 256  # as in the kernels


class Candidates(NamedTuple):
    """A row for each query, sorted by the reference's band and square, and then by index."""

    distances: Any
    indices: Any  # among all the points
    squares: Any
    bands: Any


class Lists(Structure):
    _fields_ = fields(Pointer, "distances indices squares bands") + fields(c_int64, "length")


class Merging(Structure):
    _fields_ = fields(Lists, "first second merged") + fields(c_int64, "queries in_float64")


def merge(k: int, parts: list[Candidates]) -> Candidates:
    """Of blocks that share no point. The result is on a GPU if any part is."""
    if len(parts) == 1:
        return parts[0]
    if module_of(*(part.indices for part in parts)) is not np:
        return functools.reduce(functools.partial(_merge_on_gpu, k), parts)
    joined = Candidates(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
    order = np.lexsort((joined.indices, joined.squares, joined.bands))[:, :k]
    return Candidates(*(np.take_along_axis(values, order, axis=1) for values in joined))


def _merge_on_gpu(k: int, *parts: Candidates) -> Candidates:
    import cupy

    first, second = (Candidates(*(cupy.asarray(values, order="C") for values in part)) for part in parts)
    queries, both = len(first.indices), first.indices.shape[1] + second.indices.shape[1]
    merged = Candidates(*(cupy.empty((queries, min(k, both)), values.dtype) for values in first))
    if merged.indices.size:
        lists = (
            Lists(*(values.data.ptr for values in each), each.indices.shape[1]) for each in (first, second, merged)
        )
        job = Merging(*lists, queries, merged.distances.itemsize == 8)
        kernel = load_kernel(MERGE_SOURCE, "merge_lists", merged.indices.device.id)
        Launch(kernel, (ceil_div(queries * both, _MERGING_THREADS),), _MERGING_THREADS, (job,)).queue()
    return merged


class Referencing(Structure):
    _fields_ = fields(Search, "search") + fields(Pointer, "queries points squares bands") + fields(c_int64, "pairs")


def references_source(real: str) -> Source:
    return rows_source("references", real)


def references_on_gpu(
    work: CheckedWork, own: DeviceRows, others: DeviceRows, rows: Any, points: Any
) -> tuple[Any, ...]:
    """The squares and bands of the pairs (own[rows], others[points])."""
    import cupy

    arrays = cupy.asarray(rows), cupy.asarray(points), cupy.empty(len(points)), cupy.empty(len(points), np.int8)
    job = Referencing(Search(own.against(others)), *(array.data.ptr for array in arrays), len(points))
    work.launch(references_source(own.real), "write_references", ceil_div(len(points), _THREADS), _THREADS, job)
    work.finish()
    return arrays[2:]

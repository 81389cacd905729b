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

MERGE_SOURCE = Source.of("neighbors/merge.cu")

_MERGING_THREADS = 256  # as in the kernel


class Candidates(NamedTuple):
    """A row for each query, sorted by the reference's band and square, and then by index."""

    distances: Any
    indices: Any  # among all the points
    squares: Any
    bands: Any

    @classmethod
    def of(cls, found: tuple[Any, ...], first_point: int) -> "Candidates":
        """Takes the results of a search, with its squares, of the points from `first_point` on."""
        distances, indices, *keys = found
        return cls(distances, module_of(indices).where(indices < 0, indices, indices + first_point), *keys)


class Lists(Structure):
    _fields_ = fields(Pointer, "distances indices squares bands") + fields(c_int64, "length")


class Merging(Structure):
    _fields_ = fields(Lists, "first second merged") + fields(c_int64, "queries in_float64")


def merge(k: int, parts: list[Candidates]) -> Candidates:
    """Keeps the k nearest from blocks that share no point. The result is on a GPU if any part is."""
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

"""On a worker: one chunk's part in a k-means fit."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._arrays.library import as_numpy
from cupymix._arrays.placement import on_device_or_host
from cupymix._pairs.resident import CheckedWork
from cupymix._search.inputs import LocatedErrors, row_bytes
from cupymix.cluster._fit import fits, wanted_device
from cupymix.cluster._part import Centres, Part
from cupymix.cluster._points import Array
from cupymix.distributed._chunks import Place


class Shard:
    """A chunk that is checked and prepared once. It moves or spills as its rows alone, and is then prepared again.

    Labels stay on the device that found them. Other results are on the host, unless they say otherwise.
    """

    def __init__(self, place: Place, block: Any, weights: Any, metric: str, clusters: int) -> None:
        self._given = place, block, weights, metric, clusters
        self._rows, self._turn = place.take(block), threading.Lock()
        self._device: int | None = None
        self._part: Part | None = None
        self._host_bytes = 0

    @classmethod
    def checked(cls, *given: Any) -> "Shard":
        with (shard := cls(*given))._prepared():
            return shard

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._given

    def __sizeof__(self) -> int:
        """Of the host's prepared rows, for Dask's account of a worker's memory."""
        return self._host_bytes

    def _prepare(self) -> Part:
        (place, _, weights, metric, clusters), rows = self._given, self._rows
        device = wanted_device([rows], clusters)
        self._device = device = device if fits(rows, metric, device) else None
        if device is None:
            self._host_bytes = len(rows.array) * row_bytes(rows, metric, "float64", None)
        with on_device_or_host(device, [rows]) as stream, place.whole_array_rows(), LocatedErrors([rows], metric):
            return Part(rows, weights, metric, clusters, None if device is None else CheckedWork(device, stream))

    @contextlib.contextmanager
    def _prepared(self) -> Iterator[Part]:
        with self._turn, np.errstate(all="ignore"):
            self._part = self._part or self._prepare()
            with on_device_or_host(self._device, [self._rows]):
                yield self._part

    def _like_block(self, values: Array) -> Array:
        return as_numpy(values) if self._rows.device is None else values

    def assign(self, centres: Centres) -> Array:
        with self._prepared() as part:
            return part.assign(centres.values)

    def costs(self, labels: Array, centres: Centres) -> Array:
        with self._prepared() as part:
            return as_numpy(part.costs(labels, centres.values))

    def inertia(self, labels: Array, centres: Centres) -> float:
        with self._prepared() as part:
            return part.inertia(labels, centres.values)

    def sums(self, labels: Array, clusters: int) -> Array:
        """Of the block's kind."""
        with self._prepared() as part:
            return self._like_block(part.sums(labels, clusters))

    def as_centres(self, rows: Array) -> Array:
        with self._prepared() as part:
            return as_numpy(part.as_centres(rows))

    def plus_plus(self, firsts: Array, uniforms: Array) -> Array:
        with self._prepared() as part:
            return as_numpy(part.plus_plus(firsts, uniforms))

    def final_labels(self, labels: Array) -> Array:
        """In int32, and of the block's kind."""
        with self._prepared() as part:
            return self._like_block(part.beside(labels)).astype(np.int32)

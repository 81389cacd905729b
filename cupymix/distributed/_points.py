"""The points of a k-means fit, in shards on the workers. Lloyd's loop and the seedings run over them on the client."""

from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Operand
from cupymix._arrays.points import narrowest_float
from cupymix.cluster._cpu import rounded_centres
from cupymix.cluster._part import Centres, means
from cupymix.cluster._points import Averages, Points
from cupymix.distributed import _tasks
from cupymix.distributed._chunks import Chunks, Place, meta_of, take_rows
from cupymix.distributed._shard import Shard
from cupymix.distributed._sums import start_sum
from cupymix.distributed._vectors import ShardedNumpy, spread


class RemoteCentres(NamedTuple):
    """They go from worker to worker, and reach the client only at the end."""

    clusters: int
    handle: _tasks.Handle


class _Labels(da.Array):  # type: ignore[misc]
    """Labels that tasks can take straight from the device that found them, unless they have been changed since."""

    as_found: tuple[str, list[_tasks.Handle]]  # The name changes with the values.


class _Sum:
    """Of the chunks' numbers, in their order. They are waited for only when it is read."""

    def __init__(self, terms: list[_tasks.Handle]) -> None:
        self._terms = terms

    def __float__(self) -> float:
        return float(sum(_tasks.gather(self._terms)))


def _as_centres(_: Place, __: Any, rows: Any, shard: Shard) -> Any:
    return shard.as_centres(rows)


def _values(centres: Centres) -> Any:
    return as_numpy(centres.values)


def _movement(centres: Centres) -> Any:
    return centres.movement


class ShardedPoints(Points):
    """Labels, costs and weights are Dask arrays."""

    def __init__(self, rows: da.Array, weights: da.Array | None, metric: str, clusters: int) -> None:
        self._chunks = chunks = Chunks("X", rows)
        self.xp: Any = ShardedNumpy(chunks)
        self.count, self.features = map(int, rows.shape)
        self.weights: Any = weights
        self._metric, self._clusters, self._dtype = metric, clusters, np.dtype(narrowest_float(rows.dtype))
        self._shards = chunks.start(Shard.checked, chunks.beside(self.weights), metric, clusters)

    def check(self) -> None:
        """Raises the first chunk's refusal. Any later step raises one of them too, so a fit need not wait for this."""
        _tasks.raise_first_error(self._shards)

    def _start(self, method: Any, *columns: Any) -> list[_tasks.Handle]:
        return _tasks.start_each(method, self._chunks.homes, self._shards, *columns)

    def _blocks(self, labels: da.Array) -> list[_tasks.Handle]:
        is_as_found = isinstance(labels, _Labels) and labels.name == labels.as_found[0]
        return labels.as_found[1] if is_as_found else self._chunks.beside(labels)

    def _sent(self, values: Any) -> RemoteCentres:
        return RemoteCentres(len(values), _tasks.start(Centres, self._chunks.homes[0], values))

    def take(self, rows: Any) -> RemoteCentres:
        return self._sent(self._chunks.collect(rows, _as_centres, self._shards))

    def centres_from(self, given: Operand) -> RemoteCentres:
        return self._sent(rounded_centres(given, self._dtype, self._metric))

    def subset(self, rows: Any, weights: Any) -> "ShardedPoints":
        """In one chunk, on a worker, which may have a GPU when the client does not."""
        sample = take_rows("the sample", self._chunks.collect(rows), keep=True).rechunk(-1)
        return ShardedPoints(sample, spread(np.asarray(weights), sample), self._metric, self._clusters)

    def assign(self, centres: RemoteCentres, spare: None = None) -> da.Array:
        found = self._start(Shard.assign, centres.handle)
        plain = _tasks.as_array(found, (self._chunks.sizes,), np.empty(0, np.int64), as_numpy)
        labels = _Labels(plain.dask, plain.name, plain.chunks, meta=plain._meta)
        labels.as_found = labels.name, found
        return labels

    def costs(self, labels: da.Array, centres: RemoteCentres) -> da.Array:
        costs = self._start(Shard.costs, self._blocks(labels), centres.handle)
        return _tasks.as_array(costs, (self._chunks.sizes,), np.empty(0))

    def inertia(self, labels: da.Array, centres: RemoteCentres) -> "_Sum":
        return _Sum(self._start(Shard.inertia, self._blocks(labels), centres.handle))

    def average(self, labels: da.Array, centres: RemoteCentres, spare: None = None) -> Averages:
        columns = self._shards, self._blocks(labels), centres.clusters
        moved = start_sum(self._chunks, Shard.sums, columns, partial(means, self._metric), centres.handle)
        weights = _tasks.as_array([moved], ((centres.clusters,),), np.empty(0), attrgetter("weights"))
        movement = _tasks.start(_movement, self._chunks.homes[0], moved)
        return Averages(centres._replace(handle=moved), weights, partial(_tasks.gather, movement))

    def plus_plus(self, firsts: Any, uniforms: Any) -> Any:
        """Only for a subset, since every centre would take a round of messages."""
        (chosen,) = _tasks.gather(self._start(Shard.plus_plus, firsts, uniforms))
        return chosen

    def values_of(self, centres: RemoteCentres) -> Any:
        return _tasks.gather(_tasks.start(_values, self._chunks.homes[0], centres.handle))

    def final_labels(self, labels: da.Array) -> da.Array:
        blocks = self._start(Shard.final_labels, self._blocks(labels))
        return _tasks.as_array(blocks, (self._chunks.sizes,), meta_of(np.int32, 1, self._chunks.array))

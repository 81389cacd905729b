"""Dask clusters of real worker processes, on loopback."""

import contextlib
import importlib
import itertools
import logging
import uuid
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, wait

from cupymix.experiments.dask_methods import local_cluster


def _copy(values, gpu):
    return importlib.import_module("cupy" if gpu else "numpy").array(values)


@dataclass(frozen=True)
class Site:
    """Where Dask arrays are computed, and the kind of their blocks."""

    client: Any
    gpu: bool = False

    def array(self, values, chunks=None):
        """`chunks` are the rows', or a pair for both axes. With none, the array stays in memory."""
        if values is None or chunks is None:
            return values
        both = isinstance(chunks, list)
        array = da.from_array(values, tuple(chunks) if both else (chunks, *values.shape[1:]), name=False)
        if self.gpu:
            import cupy

            return array.map_blocks(cupy.asarray, meta=cupy.empty((0,) * values.ndim, values.dtype))
        return array

    def dealt(self, values, rows, workers=None):
        """In memory, with the chunks dealt in turn to so many of the workers, or to all."""
        client, lazy, name = self.client, self.array(values, rows), f"dealt-{uuid.uuid4().hex}"
        workers, graph = itertools.cycle(sorted(client.nthreads())[:workers]), {}
        for number, top in enumerate(range(0, len(values), rows)):
            key, place = (name, number, 0), {"workers": next(workers), "allow_other_workers": True}
            graph[key] = client.submit(_copy, values[top : top + rows], self.gpu, key=key, **place)
            wait(graph[key])  # or an idle worker would steal it
        return da.Array(graph, name, lazy.chunks, meta=lazy._meta)

    def get(self, array):
        """Checks that the array holds what it declares."""
        blocks = dask.compute(*array.to_delayed().ravel())
        assert {(type(block), block.dtype) for block in blocks} == {(type(array._meta), array.dtype)}
        assert [block.shape for block in blocks] == [block.shape for block in array.blocks.ravel()]
        values = array.compute()
        return values if isinstance(values, np.ndarray) else values.get()


@contextlib.contextmanager
def started(gpu=False, workers=2, threads=1):
    if gpu:
        pytest.importorskip("dask_cuda")
    devices = {} if gpu else {"env": {"CUPYMIX_DEVICE": "cpu"}}
    cluster = local_cluster(workers, gpu, threads_per_worker=threads, silence_logs=logging.CRITICAL, **devices)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield Site(client, gpu)

"""`cupymix.distributed` on a cluster of this machine's, with the chunks dealt out before the timing."""

import atexit
import functools
import importlib
import uuid
from typing import Any

import numpy as np

from cupymix.experiments import peers
from cupymix.experiments.cluster_methods import LLOYD, one_run
from cupymix.experiments.data import Points
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, whole_number

_LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1, "memory_limit": 0}


def local_cluster(workers: int, on_gpu: bool, **options: Any) -> Any:
    """On loopback. GPU workers share the first card."""
    if on_gpu:
        kind = functools.partial(peers.installed("dask_cuda", "dask-cuda").LocalCUDACluster, device_memory_limit=None)
    else:
        kind = peers.installed("distributed", "Dask").LocalCluster
    cluster = kind(n_workers=1, **_LOCAL | options)
    # dask-cuda makes no more workers than there are cards, so the others are copies of the first.
    (first,) = cluster.worker_spec.values()
    cluster.worker_spec.update({f"copy-{number}": first for number in range(1, workers)})
    cluster.scale(workers)
    cluster.wait_for_workers(workers, timeout=300)
    return cluster


@functools.cache
def _client(workers: int, on_gpu: bool) -> Any:
    """It lasts for the process. Each worker has one thread, for BLAS too."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    distributed = peers.installed("distributed", "Dask")
    with peers.installed("dask", "Dask").config.set({"distributed.nanny.pre-spawn-environ": threads}):
        cluster = local_cluster(workers, on_gpu)
    client = distributed.Client(cluster, set_as_default=False)
    atexit.register(cluster.close)
    atexit.register(client.close)
    return client


def _as_block(library: str, rows: Any) -> Any:
    return importlib.import_module(library).array(rows)


def _dealt(client: Any, rows: Any, chunks: int, on_gpu: bool) -> Any:
    import dask.array as da

    library, name, graph = "cupy" if on_gpu else "numpy", f"points-{uuid.uuid4().hex}", {}
    workers, parts = sorted(client.nthreads()), np.array_split(rows, chunks)
    for number, part in enumerate(parts):
        key, home = (name, number, 0), [workers[number % len(workers)]]
        sent = client.scatter(part, workers=home, direct=True, hash=False)
        graph[key] = client.submit(_as_block, library, sent, key=key, workers=home)
    return da.Array(graph, name, (tuple(map(len, parts)), rows.shape[1:]), meta=_as_block(library, rows[:0]))


def _knn(points: Points, on_gpu: bool, k: int, workers: int = 1, chunks: int = 4, gather: bool = True) -> Bound:
    """Without `gather` the results stay on the workers, as those of the direct call stay on its GPU."""
    client = _client(workers, on_gpu)
    import dask
    from distributed import wait

    from cupymix import distributed

    sides = [_dealt(client, points.x, chunks if points.y is None else 1, on_gpu)]
    sides += [] if points.y is None else [_dealt(client, points.y, chunks, on_gpu)]
    search = functools.partial(distributed.knn, *sides, k=k, include_self=points.y is None)

    def gathered() -> Any:
        return dask.compute(*search())

    return Bound(gathered if gather else lambda: wait(search()), checked=gathered, context=client.as_current)


def _kmeans(points: Points, on_gpu: bool, workers: int = 1, chunks: int = 4, **options: Any) -> Bound:
    client = _client(workers, on_gpu)
    from distributed import futures_of, wait

    from cupymix import distributed

    x = _dealt(client, points.x, chunks, on_gpu)

    def call() -> Any:
        fitted = one_run(distributed.KMeans, points.x, **options).fit(x)
        wait(futures_of(fitted.labels_))
        return fitted

    def answer() -> tuple[Any, Any]:
        fitted = call()
        return fitted.cluster_centers_, fitted.labels_.compute()

    return Bound(call, checked=answer, context=client.as_current)


_CLUSTER = {"workers": whole_number(1, 256), "chunks": whole_number(1, 2**16)}

NEIGHBOR_METHODS = {"distributed.knn": Method(_knn, {**_CLUSTER, "gather": Node.boolean})}
CLUSTER_METHODS = {
    "distributed.KMeans": Method(_kmeans, {**_CLUSTER, "init": one_of("first", "k-means||", "random"), **LLOYD})
}

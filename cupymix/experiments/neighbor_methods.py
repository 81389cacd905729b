"""`knn` and its peers. Each returns distances and indices. With no Y, a row is among its own neighbours."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix import neighbors
from cupymix._arrays.library import module_of
from cupymix._metrics import ANY_WIDTH
from cupymix._pairs.loops import LOOP_NAMES
from cupymix._pairs.switches import switched
from cupymix._pairs.threads import thread_count
from cupymix.experiments import distance_methods, peers
from cupymix.experiments.data import Points
from cupymix.experiments.entry import Skipped
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, or_null, whole_number

_BLOCK_ENTRIES = 2**28  # of the matrix that PyTorch holds at a time


def _knn(
    points: Points,
    on_gpu: bool,
    k: int,
    metric: str = "euclidean",
    mainloop: str | None = None,
    pool_limit: int | None = None,
    dense: bool = False,
    mask: float | None = None,
) -> Bound:
    peers.check_mainloop(mainloop, on_gpu)
    x, y = points if pool_limit else peers.placed(points, on_gpu)
    visible = None if mask is None else np.random.default_rng(0).random(len(x if y is None else y)) < mask
    visible = visible if visible is None or pool_limit else peers.placed(Points(visible, None), on_gpu).x
    y = x if y is None and metric == "inner_product" else y  # which has no `include_self`
    call = functools.partial(neighbors.knn, x, y, k=k, metric=metric, include_self=y is None, mask=visible)
    limited = _in_pool(call, on_gpu, pool_limit) if pool_limit else call
    return Bound(
        limited,
        metric,
        is_judged=mask is None,
        context=functools.partial(switched, "dense" if dense else None, mainloop),
    )


def _within(
    points: Points, on_gpu: bool, k: int, radius: float = 1, metric: str = "euclidean", dense: bool = False
) -> Bound:
    call = functools.partial(neighbors.radius_neighbors, *peers.placed(points, on_gpu), radius=radius, metric=metric)
    return Bound(call, is_judged=False, context=functools.partial(switched, "dense" if dense else None))


def _in_pool(call: Callable[[], Any], on_gpu: bool, limit: int) -> Callable[[], Any]:
    """The pool is its own, since the other methods' inputs would fill the default one."""
    peers.require_gpu("pool_limit", on_gpu)
    import cupy

    pool = cupy.cuda.MemoryPool()
    pool.set_limit(limit)

    def limited() -> Any:
        with cupy.cuda.using_allocator(pool.malloc):
            return call()

    return limited


def _pinned_copy(points: Points, on_gpu: bool, k: int) -> Bound:
    """The floor of a streamed search: the points' way over the bus."""
    peers.require_gpu("pinned_copy", on_gpu)
    import cupy
    import cupyx

    searched = points.x if points.y is None else points.y
    pinned, on_device = cupyx.empty_pinned(searched.shape, searched.dtype), cupy.empty(searched.shape, searched.dtype)
    pinned[...] = searched
    return Bound(functools.partial(on_device.set, pinned), is_judged=False)


def _fitted(estimator: Any, points: Points, metric: str, on_host: bool) -> Bound:
    estimator.fit(points.x if points.y is None else points.y)
    return Bound(functools.partial(estimator.kneighbors, points.x), metric, on_host)


def _estimator(points: Points, on_gpu: bool, k: int, metric: str = "euclidean") -> Bound:
    return _fitted(
        neighbors.NearestNeighbors(n_neighbors=k, metric=metric), peers.placed(points, on_gpu), metric, False
    )


def _fit(points: Points, on_gpu: bool, k: int, metric: str = "euclidean") -> Bound:
    x, y = peers.placed(points, on_gpu)
    return Bound(lambda: neighbors.NearestNeighbors(metric=metric).fit(x if y is None else y), is_judged=False)


def _add(points: Points, on_gpu: bool, k: int, metric: str = "euclidean", times: int = 1) -> Bound:
    """Each call starts from the same fit, which has no spare room."""
    x, fitted = peers.placed(points, on_gpu).x, _fit(points, on_gpu, k, metric).call()
    return Bound(
        lambda: functools.reduce(neighbors.NearestNeighbors.add, [x] * times, copy.copy(fitted)), is_judged=False
    )


def _sklearn(points: Points, on_gpu: bool, k: int, metric: str = "euclidean", algorithm: str = "brute") -> Bound:
    from sklearn.neighbors import NearestNeighbors

    estimator = NearestNeighbors(n_neighbors=k, metric=metric, algorithm=algorithm)
    return _fitted(estimator, peers.as_floats(points, None), metric, True)


def _formula(points: Points, on_gpu: bool, k: int, dtype: str | None = "float32") -> Bound:
    squares_of = distance_methods.METHODS["formula"].bind(points, on_gpu, metric="sqeuclidean", dtype=dtype).call

    def call() -> tuple[Any, Any]:
        xp = module_of(squares := squares_of())
        nearest = xp.argpartition(squares, k - 1, axis=1)[:, :k]
        indices = xp.take_along_axis(nearest, xp.take_along_axis(squares, nearest, 1).argsort(axis=1), 1)
        return xp.sqrt(xp.take_along_axis(squares, indices, 1)), indices

    return Bound(call)


def _torch(points: Points, on_gpu: bool, k: int, dtype: str | None = None) -> Bound:
    (x, y), torch = peers.tensors(points, on_gpu, dtype), peers.pytorch(on_gpu)

    def call() -> tuple[Any, ...]:
        blocks = [torch.cdist(some, y).topk(k, largest=False) for some in x.split(max(1, _BLOCK_ENTRIES // len(y)))]
        return tuple(map(torch.cat, zip(*blocks, strict=True)))

    return Bound(call)


def _torch_product(points: Points, on_gpu: bool, k: int, dtype: str = "float16") -> Bound:
    (x, y), torch = peers.tensors(points, on_gpu, dtype), peers.pytorch(on_gpu)
    step = max(1, _BLOCK_ENTRIES // len(y))

    def in_blocks() -> tuple[Any, ...]:
        return tuple(map(torch.cat, zip(*[(some @ y.T).topk(k) for some in x.split(step)], strict=True)))

    return Bound(in_blocks if len(x) > step else lambda: (x @ y.T).topk(k), "inner_product")


def _flashlib(points: Points, on_gpu: bool, k: int, dtype: str = "float16") -> Bound:
    search = peers.flashlib(on_gpu).flash_knn
    return Bound(functools.partial(search, *peers.tensors(points, on_gpu, dtype), k, backend="triton"))


def _ivf_flat(points: Points, on_gpu: bool, k: int, lists: int = 1024, probes: int = 32) -> Bound:
    """After a build that is not timed."""
    index, (x, y) = peers.flashlib(on_gpu).IVFFlat(lists, nprobe=probes), peers.tensors(points, on_gpu, "float32")
    return Bound(functools.partial(index.fit(y).kneighbors, x, k))


def _jztree(points: Points, on_gpu: bool, k: int) -> Bound:
    peers.require_gpu("jztree", on_gpu)
    search, jax = peers.installed("jztree.knn", "jztree").knn.jit, peers.installed("jax", "JAX")
    if points.y is not None:
        raise Skipped("jztree is run on points in themselves")
    x = jax.numpy.asarray(points.x)
    return Bound(lambda: jax.block_until_ready(search(x, k=k)))


def _cupy_knn(points: Points, on_gpu: bool, k: int) -> Bound:
    """After a build that is not timed."""
    peers.require_gpu("cupy-knn", on_gpu)
    index, (x, y) = (
        peers.installed("cupy_knn", "cupy-knn").LBVHIndex(),
        peers.placed(peers.as_floats(points, "float32"), True),
    )
    index.build(x if y is None else y)
    index.prepare_knn_default(k)
    return Bound(lambda: index.query_knn(x)[1::-1])


def _scipy(points: Points, on_gpu: bool, k: int) -> Bound:
    """With its build, and as many threads as `knn` has."""
    from scipy.spatial import cKDTree

    searched = points.x if points.y is None else points.y
    return Bound(lambda: cKDTree(searched).query(points.x, range(1, k + 1), workers=thread_count()), on_host=True)


_METRIC, _METRIC_OR_PRODUCT = ({"metric": one_of(*ANY_WIDTH, *more)} for more in ([], ["inner_product"]))

METHODS = {
    "knn": Method(
        _knn,
        {
            **_METRIC_OR_PRODUCT,
            "mainloop": or_null(one_of(*LOOP_NAMES)),
            "pool_limit": or_null(whole_number(1, 2**50)),
            "dense": Node.boolean,
            "mask": or_null(Node.number),
        },
    ),
    "radius_neighbors": Method(_within, {**_METRIC, "radius": Node.number, "dense": Node.boolean}),
    "jztree": Method(_jztree, {}),
    "cupy_knn": Method(_cupy_knn, {}),
    "scipy.cKDTree": Method(_scipy, {}),
    "pinned_copy": Method(_pinned_copy, {}),
    "NearestNeighbors": Method(_estimator, _METRIC_OR_PRODUCT),
    "NearestNeighbors.fit": Method(_fit, _METRIC_OR_PRODUCT),
    "NearestNeighbors.add": Method(_add, {**_METRIC_OR_PRODUCT, "times": whole_number(1)}),
    "torch.product": Method(_torch_product, {"dtype": one_of("float16", "float32")}),
    "sklearn.NearestNeighbors": Method(_sklearn, {**_METRIC, "algorithm": one_of("brute", "kd_tree", "ball_tree")}),
    "formula": Method(_formula, {"dtype": or_null(one_of("float32", "float64"))}),
    "torch.topk": Method(_torch, {"dtype": or_null(one_of("float32", "float64"))}),
    "flashlib.IVFFlat": Method(_ivf_flat, {"lists": whole_number(1), "probes": whole_number(1)}),
    "flashlib.knn": Method(_flashlib, {"dtype": one_of("float16", "float32")}),
}

"""The tasks on many clouds.

`batches` finds each point's k nearest, itself included; `farthest` picks k points; and `kmeans_stacks` finds k centres.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix import neighbors
from cupymix.experiments import cluster_methods, peers
from cupymix.experiments.data import Points, Source
from cupymix.experiments.entry import Entry, Skipped
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import one_of, whole_number
from cupymix.experiments.search_scoring import exact_indices, on_host, share_mislabelled, share_wrong

_CHECKED_QUERIES = 64  # in each of the first, middle and last clouds

_OPTIONS = dict.fromkeys(("clouds", "rows", "fewest_rows", "features"), whole_number(1))
SOURCES = {"clouds": Source(None, _OPTIONS, ("clouds", "rows", "features"))}


class Batch(NamedTuple):
    points: NDArray[Any]  # a stack, or a matrix if the clouds differ in size
    offsets: NDArray[np.int64]


def make_case(entry: Entry, seed: int) -> Batch:
    rng = np.random.default_rng(seed)
    clouds, rows, features, k = (entry.settings[key] for key in ("clouds", "rows", "features", "k"))
    if not k <= (fewest := entry.settings.get("fewest_rows", rows)) <= rows:
        raise Skipped("fewest_rows must be at least k, and at most rows")
    offsets = np.r_[0, rng.integers(fewest, rows, clouds, endpoint=True).cumsum()]
    points = rng.standard_normal((offsets[-1], features), np.float32)
    return Batch(points if fewest < rows else points.reshape(clouds, rows, features), offsets)


class BatchReference:
    def __init__(self, batch: Batch, seed: int) -> None:
        self._batch, last = batch, len(batch.offsets) - 2
        self._clouds = [slice(*batch.offsets[cloud : cloud + 2]) for cloud in {0, last // 2, last}]
        self.rows = [row for cloud in self._clouds for row in range(cloud.start, cloud.stop)[:_CHECKED_QUERIES]]

    def figures(self, bound: Bound) -> dict[str, float | None]:
        points, found = (array.reshape(-1, array.shape[-1]) for array in (self._batch.points, on_host(bound.call()[1])))
        shares = []
        for cloud in self._clouds:
            x, own = points[cloud][:_CHECKED_QUERIES], found[cloud][:_CHECKED_QUERIES]
            exact = exact_indices(x, points[cloud], found.shape[1], "euclidean")
            first = cloud.start if self._batch.points.ndim == 2 else 0
            shares.append(share_wrong(x, points[cloud], own - first, exact, "euclidean"))
        return {"wrong": float(np.mean(shares))}


class SampleReference:
    """Checks that each of the first cloud's first samples is as far as any point from the samples before it."""

    def __init__(self, batch: Batch, seed: int) -> None:
        self._points = batch.points.reshape(-1, batch.points.shape[-1])[: batch.offsets[1]].astype(np.float64)
        self.rows = range(min(len(self._points), 4 * _CHECKED_QUERIES))

    def figures(self, bound: Bound) -> dict[str, float | None]:
        squares, wrong = np.full(len(self._points), np.inf), []
        for sample in on_host(bound.call())[0, : len(self.rows)]:
            wrong.append(squares[sample] < squares.max())
            squares = np.minimum(squares, np.square(self._points - self._points[sample]).sum(axis=1))
        return {"wrong": float(np.mean(wrong))}


class StackReference:
    """Judges the labels of the first, middle and last clouds by their own centres."""

    def __init__(self, batch: Batch, seed: int) -> None:
        self._stack, self.rows = batch.points, range(min(batch.offsets[1], 32 * _CHECKED_QUERIES))

    def figures(self, bound: Bound) -> dict[str, float | None]:
        centres, labels = map(on_host, (bound.checked or bound.call)()[:2])
        last = len(self._stack) - 1
        shares = [
            share_mislabelled(self._stack[cloud, self.rows], centres[cloud], labels[cloud, self.rows])
            for cloud in {0, last // 2, last}
        ]
        return {"wrong": float(np.mean(shares))}


def _placed(batch: Batch, on_gpu: bool) -> Points:
    """The points, and any offsets."""
    return peers.placed(Points(batch.points, batch.offsets if batch.points.ndim == 2 else None), on_gpu)


def _tensor(batch: Batch, on_gpu: bool) -> Any:
    if batch.points.ndim == 2:
        raise Skipped("PyTorch needs clouds of one size")
    return peers.tensors(Points(batch.points, None), on_gpu, None)[0]


def _knn(batch: Batch, on_gpu: bool, k: int) -> Bound:
    x, offsets = _placed(batch, on_gpu)
    return Bound(functools.partial(neighbors.knn, x, k=k, include_self=True, x_offsets=offsets))


def _even_stack(batch: Batch, on_gpu: bool, k: int) -> Bound:
    """`knn` on as many clouds of one size, which have as many pairs in all."""
    sizes = np.diff(batch.offsets)
    shape = len(sizes), round(float(np.sqrt(np.mean(sizes**2)))), batch.points.shape[-1]
    return Bound(_knn(batch._replace(points=np.resize(batch.points, shape)), on_gpu, k).call, is_judged=False)


def _torch(batch: Batch, on_gpu: bool, k: int) -> Bound:
    x, torch = _tensor(batch, on_gpu), peers.pytorch(on_gpu)
    return Bound(lambda: torch.cdist(x, x).topk(k, largest=False))


def _farthest(batch: Batch, on_gpu: bool, k: int) -> Bound:
    x, offsets = _placed(batch, on_gpu)
    return Bound(functools.partial(neighbors.farthest_points, x, k=k, offsets=offsets))


def _quickfps(batch: Batch, on_gpu: bool, k: int, function: str = "sample_idx") -> Bound:
    sample = getattr(peers.installed("torch_quickfps", "torch-quickfps"), function)
    return Bound(functools.partial(sample, _tensor(batch, on_gpu), k, start_idx=0))


def _kmeans(batch: Batch, on_gpu: bool, k: int, max_iter: int = cluster_methods.STEPS) -> Bound:
    from cupymix.cluster import kmeans  # which loads scikit-learn

    x, offsets = _placed(batch, on_gpu)
    if offsets is not None:
        raise Skipped("kmeans needs clouds of one size")
    return Bound(functools.partial(kmeans, x, k, init=x[:, :k], max_iter=max_iter, tol=0))


def _flashlib_kmeans(batch: Batch, on_gpu: bool, k: int, max_iter: int = cluster_methods.STEPS) -> Bound:
    fit, x = peers.flashlib(on_gpu).batch_kmeans_Euclid, _tensor(batch, on_gpu).half()
    return cluster_methods.flashlib_steps(functools.partial(fit, x, k), x[:, :k].contiguous(), max_iter)


_STEPS = {"max_iter": whole_number(1)}
KMEANS_METHODS = {"kmeans": Method(_kmeans, _STEPS), "flashlib.kmeans": Method(_flashlib_kmeans, _STEPS)}
FARTHEST_METHODS = {
    "farthest_points": Method(_farthest, {}),
    "torch_quickfps": Method(_quickfps, {"function": one_of("sample_idx", "sample_idx_baseline")}),
}
METHODS = {"knn": Method(_knn, {}), "even_stack": Method(_even_stack, {}), "torch.topk": Method(_torch, {})}

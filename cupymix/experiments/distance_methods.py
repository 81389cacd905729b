"""`cdist` and its peers."""

import functools
from typing import Any

import numpy as np

from cupymix._pairs.loops import LOOP_NAMES
from cupymix._pairs.switches import switched
from cupymix._pairs.tolerance import METRICS
from cupymix.distances import cdist
from cupymix.experiments.data import Points
from cupymix.experiments.entry import Skipped
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, or_null

_FLOATS = or_null(one_of("float32", "float64"))


def placed(points: Points, on_gpu: bool) -> Points:
    if not on_gpu:
        return points
    import cupy

    return Points(*(None if part is None else cupy.asarray(part) for part in points))


def _as_floats(points: Points, dtype: str | None) -> Points:
    """For peers, which take only floating-point rows."""
    chosen = dtype or np.result_type(points.x, np.float32)
    return Points(*(None if part is None else part.astype(chosen) for part in points))


def _cdist(
    points: Points, on_gpu: bool, mainloop: str | None = None, repair_all: bool = False, **options: Any
) -> Bound:
    if mainloop and not on_gpu:
        raise Skipped("mainloop needs a GPU")
    call = functools.partial(cdist, *placed(points, on_gpu), **options)
    return Bound(
        call,
        options.get("metric", "euclidean"),
        rtol=options.get("rtol"),
        with_info=functools.partial(call, return_info=True),
        context=functools.partial(switched, loop=mainloop, repair_all=repair_all),
    )


def _formula(points: Points, on_gpu: bool, metric: str = "euclidean", dtype: str | None = "float32") -> Bound:
    x, other = placed(_as_floats(points, dtype), on_gpu)
    y = x if other is None else other

    def call() -> Any:
        squares = x @ y.T
        squares *= -2
        squares += (x * x).sum(axis=1)[:, None]
        squares += (y * y).sum(axis=1)
        np.maximum(squares, 0, out=squares)
        return np.sqrt(squares, out=squares) if metric == "euclidean" else squares

    return Bound(call, metric)


def _torch_cdist(points: Points, on_gpu: bool, dtype: str | None = None, **options: Any) -> Bound:
    try:
        import torch
    except ImportError:
        raise Skipped("PyTorch is not installed") from None
    if on_gpu and not torch.cuda.is_available():
        raise Skipped("this PyTorch cannot use the GPU")
    device = "cuda" if on_gpu else "cpu"
    tensors = [torch.from_numpy(part).to(device) for part in _as_floats(points, dtype) if part is not None]
    return Bound(functools.partial(torch.cdist, tensors[0], tensors[-1], **options))


def _sklearn(points: Points, on_gpu: bool, dtype: str | None = None) -> Bound:
    from sklearn.metrics import euclidean_distances

    return Bound(functools.partial(euclidean_distances, *_as_floats(points, dtype)), on_host=True)


def _scipy(points: Points, on_gpu: bool, metric: str = "euclidean") -> Bound:
    from scipy.spatial import distance

    y = points.x if points.y is None else points.y
    return Bound(functools.partial(distance.cdist, points.x, y, metric), metric, on_host=True)


_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")

METHODS = {
    "cdist": Method(
        _cdist,
        {
            "metric": one_of(*METRICS),
            "rtol": or_null(Node.number),
            "dtype": _FLOATS,
            "check_finite": Node.boolean,
            "mainloop": or_null(one_of(*LOOP_NAMES)),
            "repair_all": Node.boolean,
        },
    ),
    "formula": Method(_formula, {"metric": one_of("euclidean", "sqeuclidean"), "dtype": _FLOATS}),
    "torch.cdist": Method(_torch_cdist, {"dtype": _FLOATS, "compute_mode": one_of(*_COMPUTE_MODES)}),
    "sklearn.euclidean_distances": Method(_sklearn, {"dtype": _FLOATS}),
    "scipy.cdist": Method(_scipy, {"metric": one_of(*METRICS)}),
}

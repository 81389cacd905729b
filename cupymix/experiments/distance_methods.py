"""`cdist` and its peers."""

import functools
from typing import Any

import numpy as np

from cupymix._metrics import ANY_WIDTH
from cupymix._pairs.loops import LOOP_NAMES
from cupymix._pairs.switches import switched
from cupymix.distances import cdist
from cupymix.experiments.data import Points
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, or_null
from cupymix.experiments.peers import as_floats, check_mainloop, placed, pytorch, tensors

_FLOATS = or_null(one_of("float32", "float64"))


def _cdist(
    points: Points,
    on_gpu: bool,
    mainloop: str | None = None,
    repair_all: bool = False,
    on_host: bool = False,
    **options: Any,
) -> Bound:
    check_mainloop(mainloop, on_gpu)
    call = functools.partial(cdist, *placed(points, on_gpu and not on_host), **options)
    return Bound(
        call,
        options.get("metric", "euclidean"),
        rtol=options.get("rtol"),
        with_info=functools.partial(call, return_info=True),
        context=functools.partial(switched, loop=mainloop, repair_all=repair_all),
    )


def _formula(points: Points, on_gpu: bool, metric: str = "euclidean", dtype: str | None = "float32") -> Bound:
    x, other = placed(as_floats(points, dtype), on_gpu)
    y = x if other is None else other

    def call() -> Any:
        squares = x @ y.T
        squares *= -2
        squares += (x * x).sum(axis=1)[:, None]
        squares += (y * y).sum(axis=1)
        np.maximum(squares, 0, out=squares)
        return np.sqrt(squares, out=squares) if metric == "euclidean" else squares

    return Bound(call, metric)


def _torch_cdist(
    points: Points, on_gpu: bool, dtype: str | None = None, on_host: bool = False, **options: Any
) -> Bound:
    (x, y), torch = tensors(points, on_gpu and not on_host, dtype), pytorch(on_gpu)
    if on_gpu and on_host:
        return Bound(lambda: torch.cdist(x.cuda(), y.cuda(), **options).cpu().numpy())
    return Bound(functools.partial(torch.cdist, x, y, **options))


def _torch_cosine(points: Points, on_gpu: bool) -> Bound:
    (x, y), torch = tensors(points, on_gpu, None), pytorch(on_gpu)
    one, normalise = x.new_ones(()), torch.nn.functional.normalize
    return Bound(lambda: torch.addmm(one, normalise(x), normalise(y).T, alpha=-1), "cosine")


def _sklearn(points: Points, on_gpu: bool, dtype: str | None = None) -> Bound:
    from sklearn.metrics import euclidean_distances

    return Bound(functools.partial(euclidean_distances, *as_floats(points, dtype)), on_host=True)


def _scipy(points: Points, on_gpu: bool, metric: str = "euclidean") -> Bound:
    from scipy.spatial import distance

    y = points.x if points.y is None else points.y
    return Bound(functools.partial(distance.cdist, points.x, y, metric), metric, on_host=True)


_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")

METHODS = {
    "cdist": Method(
        _cdist,
        {
            "metric": one_of(*ANY_WIDTH),
            "rtol": or_null(Node.number),
            "dtype": _FLOATS,
            "check_finite": Node.boolean,
            "mainloop": or_null(one_of(*LOOP_NAMES)),
            "repair_all": Node.boolean,
            "on_host": Node.boolean,
        },
    ),
    "formula": Method(_formula, {"metric": one_of("euclidean", "sqeuclidean"), "dtype": _FLOATS}),
    "torch.cdist": Method(
        _torch_cdist, {"dtype": _FLOATS, "compute_mode": one_of(*_COMPUTE_MODES), "on_host": Node.boolean}
    ),
    "torch.cosine": Method(_torch_cosine, {}),
    "sklearn.euclidean_distances": Method(_sklearn, {"dtype": _FLOATS}),
    "scipy.cdist": Method(_scipy, {"metric": one_of(*ANY_WIDTH)}),
}

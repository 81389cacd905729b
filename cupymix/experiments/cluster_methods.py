"""Clustering and its peers. Each k-means returns centres, and labels for them."""

import functools
from typing import Any

from cupymix._arrays.library import as_numpy
from cupymix._pairs.loops import LOOP_NAMES
from cupymix._pairs.switches import switched
from cupymix.experiments import peers
from cupymix.experiments.data import Points
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, or_null, whole_number
from cupymix.paper._method import LIST_OPTIONS

STEPS = 10


def one_run(kind: Any, x: Any, k: int, seed: int, init: str = "first", max_iter: int = STEPS, tol: float = 0) -> Any:
    """An estimator that is not yet fitted. `x` gives the first rows."""
    first = x[:k] if init == "first" else init
    return kind(k, init=first, n_init=1, max_iter=max_iter, tol=tol, random_state=seed % 2**32)


def _fit(kind: Any, x: Any, **options: Any) -> tuple[Any, Any]:
    fitted = one_run(kind, x, **options).fit(x)
    return fitted.cluster_centers_, fitted.labels_


def _kmeans(points: Points, on_gpu: bool, mainloop: str | None = None, **options: Any) -> Bound:
    from cupymix.cluster import KMeans  # which loads scikit-learn

    peers.check_mainloop(mainloop, on_gpu)
    call = functools.partial(_fit, KMeans, peers.placed(points, on_gpu).x, **options)
    return Bound(call, context=functools.partial(switched, loop=mainloop))


def _sklearn(points: Points, on_gpu: bool, **options: Any) -> Bound:
    from sklearn.cluster import KMeans

    return Bound(functools.partial(_fit, KMeans, peers.as_floats(points, None).x, **options), on_host=True)


def flashlib_steps(fit: Any, first: Any, max_iter: int) -> Bound:
    """Runs one of FlashLib's k-means, whose points and k are already given, from the first centres."""

    def run(centres: Any, steps: int) -> tuple[Any, Any]:
        # It writes over the centres that it is given.
        labels, moved, _ = fit(max_iters=steps, init_centroids=centres.clone())
        return moved, labels

    def with_labels() -> tuple[Any, Any]:
        """Its labels are for the centres before its last update, so they are found again, outside the timing."""
        centres, _ = run(first, max_iter)
        return centres, run(centres, 1)[1]

    return Bound(functools.partial(run, first, max_iter), checked=with_labels)


def _flashlib(points: Points, on_gpu: bool, k: int, seed: int, max_iter: int = STEPS, dtype: str = "float16") -> Bound:
    fit, (x, _) = peers.flashlib(on_gpu).flash_kmeans, peers.tensors(points, on_gpu, dtype)
    return flashlib_steps(functools.partial(fit, x, k, backend="triton"), x[:k], max_iter)


def _beside_exact(points: Points, on_gpu: bool, k: int, seed: int, *, by_paper: bool, **options: Any) -> Bound:
    """A whole fit with the defaults, whose labels are compared with those of an exact fit from the same seed."""
    from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

    from cupymix import cluster, paper

    x, shared = peers.placed(points, on_gpu).x, {"max_iter": options.pop("max_iter", 100), "random_state": seed % 2**32}
    model = (paper if by_paper else cluster).KMeans(k, **shared, **options)

    def figures() -> dict[str, float]:
        labels = as_numpy(cluster.KMeans(k, **shared).fit(x).labels_), as_numpy(model.fit(x).labels_)
        agreement = {"ari": adjusted_rand_score(*labels), "ami": adjusted_mutual_info_score(*labels)}
        return {"steps": model.n_iter_, **agreement} | ({"recomputed": model.recomputed_} if by_paper else {})

    return Bound(lambda: (model.fit(x).cluster_centers_, model.labels_), own_figures=figures)


def _dbscan(points: Points, on_gpu: bool, k: int, seed: int, **options: Any) -> Bound:
    from cupymix.cluster import DBSCAN

    return Bound(functools.partial(DBSCAN(**options).fit, peers.placed(points, on_gpu).x), is_judged=False)


def _sklearn_dbscan(points: Points, on_gpu: bool, k: int, seed: int, **options: Any) -> Bound:
    from sklearn.cluster import DBSCAN

    return Bound(functools.partial(DBSCAN(n_jobs=-1, **options).fit, points.x), on_host=True, is_judged=False)


def _flashlib_dbscan(points: Points, on_gpu: bool, k: int, seed: int, eps: float = 0.5, min_samples: int = 5) -> Bound:
    fit, (x, _) = peers.flashlib(on_gpu).flash_dbscan, peers.tensors(points, on_gpu, "float32")
    return Bound(functools.partial(fit, x, eps, min_samples), is_judged=False)


def _friends_of_friends(points: Points, on_gpu: bool, k: int, seed: int, eps: float = 0.5) -> Bound:
    """jztree's groups, which are DBSCAN's clusters if every point is a core point."""
    peers.require_gpu("jztree", on_gpu)
    groups, jax = peers.installed("jztree.fof", "jztree").fof_labels.jit, peers.installed("jax", "JAX")
    x = jax.numpy.asarray(points.x)
    return Bound(lambda: jax.block_until_ready(groups(x, eps)), is_judged=False)


def _silhouette(points: Points, on_gpu: bool, k: int, seed: int) -> Bound:
    """Times the silhouette of k-means' clusters, and not their fit."""
    from cupymix.cluster import KMeans, silhouette_score

    labels = KMeans(k, random_state=seed % 2**32).fit(x := peers.placed(points, on_gpu).x).labels_
    return Bound(functools.partial(silhouette_score, x, labels), is_judged=False)


def _torch_silhouette(points: Points, on_gpu: bool, k: int, seed: int) -> Bound:
    """Only each row's sums by cluster, which are nearly all of the work."""
    (x, _), torch = peers.tensors(points, on_gpu, "float32"), peers.pytorch(on_gpu)
    members, step = torch.eye(k, device=x.device)[torch.arange(len(x)) % k], max(1, 2**28 // len(x))
    return Bound(lambda: [torch.cdist(some, x) @ members for some in x.split(step)], is_judged=False)


_DENSITY = {"eps": Node.number, "min_samples": whole_number(1)}
LLOYD = {"max_iter": whole_number(1), "tol": Node.number}

METHODS = {
    "KMeans": Method(
        _kmeans,
        {
            "init": one_of("first", "k-means++", "k-means||", "random"),
            **LLOYD,
            "mainloop": or_null(one_of(*LOOP_NAMES)),
        },
    ),
    "sklearn.KMeans": Method(_sklearn, {"init": one_of("first", "k-means++", "random"), **LLOYD}),
    "DBSCAN": Method(_dbscan, _DENSITY),
    "sklearn.DBSCAN": Method(_sklearn_dbscan, _DENSITY),
    "flashlib.DBSCAN": Method(_flashlib_dbscan, _DENSITY),
    "jztree.fof": Method(_friends_of_friends, {"eps": Node.number}),
    "silhouette": Method(_silhouette, {}),
    "torch.silhouette": Method(_torch_silhouette, {}),
    "flashlib.kmeans": Method(_flashlib, {"max_iter": whole_number(1), "dtype": one_of("float16", "float32")}),
}
PAPER_METHODS = {
    "KMeans": Method(functools.partial(_beside_exact, by_paper=False), {"max_iter": whole_number(1)}),
    "paper.KMeans": Method(
        functools.partial(_beside_exact, by_paper=True),
        {
            "precision": one_of(*LIST_OPTIONS["precision"]),
            "correction": or_null(one_of(*LIST_OPTIONS["correction"])),
            "rho": Node.number,
            "max_iter": whole_number(1),
        },
    ),
}

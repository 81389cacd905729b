"""`KMeans` for Dask arrays."""

import math
import warnings
from functools import partial
from typing import Any, Self

import dask.array as da
import distributed
import numpy as np

from cupymix import cluster
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand
from cupymix._arrays.points import narrowest_float
from cupymix.cluster import _scaling
from cupymix.cluster._fit import Fit, Fitted
from cupymix.distributed import _fitted, _tasks
from cupymix.distributed._chunks import Chunks, Place, as_operand, explained_by, is_distributed, meta_of, take_rows
from cupymix.distributed._points import ShardedPoints
from cupymix.distributed._vectors import on_hosts, take_fitting_weights, take_weights

_MOST_ROWS_TO_SEED = 2**32 - 1  # The seedings sum up to 2^31 tickets for each row, in 63 bits.


def _column_ranges(place: Place, block: Any) -> Any:
    return _scaling.column_ranges(place.take(block).array)


def _scaled(block: Any, exponent: int, dtype: np.dtype[Any]) -> Any:
    return module_of(block).asarray(_scaling.scaled(block, exponent, dtype))


class _ShardedFit(Fit):
    def _column_ranges(self) -> list[Any]:
        return list(_tasks.gather(Chunks("X", self._samples.array).start(_column_ranges)))

    def _scaled_samples(self, exponent: int) -> Operand:
        rows = self._samples.array
        return as_operand("X", rows.map_blocks(_scaled, exponent, self._dtype, meta=meta_of(self._dtype, 2, rows)))

    def _run_unscaled(self) -> Fitted:
        points = ShardedPoints(self._samples.array, self._weights, self._request.metric, self._request.clusters)
        try:
            with np.errstate(all="ignore"):
                fitted = self._best_run(points)
        except ValueError:
            points.check()
            raise
        labels = points.final_labels(fitted.labels)
        return fitted._replace(centres=points.values_of(fitted.centres), labels=labels, inertia=float(fitted.inertia))


def _score(metric: str, place: Place, block: Any, model: Any, weights: Any) -> float:
    with explained_by(metric, (place, block)):
        return float(model.score(place.take(block).array, sample_weight=weights))


class KMeans(cluster.KMeans):
    """`cupymix.KMeans`, whose methods also take Dask arrays. `init` is "k-means||" by default.

    After a fit to a Dask array, `cluster_centers_` is a NumPy array and `labels_` a Dask array.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
    ) -> None:
        super().__init__(
            n_clusters,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
            random_state=random_state,
            copy_x=copy_x,
            algorithm=algorithm,
            metric=metric,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored."""
        if not is_distributed("X", X):
            return super().fit(X, y, sample_weight)
        samples = as_operand("X", take_rows("X", X, keep=True))
        request = self._request(samples)
        if request.init == "k-means++":  # On all the points, it would wait on every worker for each centre.
            request = request._replace(init="k-means||")
        if isinstance(request.init, str) and len(samples.array) > _MOST_ROWS_TO_SEED:
            raise ValueError(f"seeding takes up to {_MOST_ROWS_TO_SEED} rows; give init the centres of a sample")
        fitted = _ShardedFit(request, samples, take_fitting_weights(sample_weight, samples.array)).run()
        return self._record(request, samples, fitted)

    def _for_workers(self, rows: da.Array) -> cluster.KMeans:
        model: cluster.KMeans = _fitted.as_kind(
            cluster.KMeans,
            self,
            labels_=None,
            init=None,
            cluster_centers_=as_numpy(self._centres(rows.shape[1]).array),
            _prepared=[],
            _metric=self._fitted_metric(),
        )
        return model

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, exactly. For a Dask array the result is lazy."""
        if not is_distributed("X", X):
            return super().predict(X)
        rows = _fitted.take_samples(self, X)
        return _fitted.map_method(self._for_workers(rows), "predict", rows, np.int32, (), self._fitted_metric())

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre. For a Dask array the result is lazy."""
        if not is_distributed("X", X):
            return super().transform(X)
        rows = _fitted.take_samples(self, X)
        centres = self._centres(rows.shape[1]).array
        dtype = narrowest_float(rows.dtype, centres.dtype)
        return _fitted.map_method(
            self._for_workers(rows), "transform", rows, dtype, (len(centres),), self._fitted_metric()
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the centres. `y` is ignored."""
        if not is_distributed("X", X):
            return super().score(X, y, sample_weight)
        rows = _fitted.take_samples(self, X)
        weights, chunks = take_weights(sample_weight, rows), Chunks("X", rows)
        model = _tasks.start(_tasks.share, None, _fitted.snapshot(self._for_workers(rows)))
        return math.fsum(
            _tasks.gather(chunks.start(partial(_score, self._fitted_metric()), model, chunks.beside(weights)))
        )

    def _gathered_labels(self) -> dict[str, Any]:
        """For files, which must open without the cluster."""
        if not isinstance(labels := getattr(self, "labels_", None), da.Array):
            return {}
        if any(future.cancelled() for future in distributed.client.futures_of(labels)):
            warnings.warn(
                "labels_ went with its cluster, so it is saved empty; predict(X) gives it again", stacklevel=3
            )
            return {"labels_": np.empty(0, np.int32)}
        return {"labels_": on_hosts(labels).compute()}

    def _as_ordinary(self) -> Any:
        return _fitted.as_kind(cluster.KMeans, self, **self._gathered_labels())

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), **self._gathered_labels()}

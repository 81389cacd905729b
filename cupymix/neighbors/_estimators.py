"""scikit-learn's interfaces to the exact search."""

import itertools
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from cupymix._arrays.operand import Kind, Operand, kind_of
from cupymix._arrays.points import take_points
from cupymix._arrays.results import hand_back_from_host
from cupymix._pairs.tolerance import METRICS
from cupymix.neighbors._queries import build_index, check_k, check_radius, nearest_k, within_radius
from cupymix.neighbors._reference import Array


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be one of connectivity, distance, not {mode!r}")


class _Neighbors(BaseEstimator):  # type: ignore[misc]
    n_neighbors: int
    metric: str
    p: float
    metric_params: dict[str, Any] | None

    def _effective_metric(self) -> str:
        if self.metric_params:
            raise ValueError("cupymix's metrics take no metric_params; leave it out")
        if self.metric == "l2" or (self.metric == "minkowski" and self.p == 2):
            return "euclidean"
        if self.metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, or minkowski with p=2, not {self.metric!r}")
        return self.metric

    def _take(self, X: Any, least_rows: int) -> Operand:
        # For the errors that scikit-learn's tools expect. Its own array may lose digits, and it lacks bfloat16.
        if kind_of(X) is Kind.NUMPY and getattr(getattr(X, "dtype", None), "kind", "") != "V":
            check_array(X, ensure_all_finite=False, ensure_min_samples=least_rows, estimator=self)
        return take_points("X", X, stacks=False)

    def _match_features(self, points: Operand, *, reset: bool) -> None:
        named = points.original if hasattr(points.original, "columns") else points.array
        validate_data(self, named, reset=reset, skip_check_array=True)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Copies and prepares the points to be searched. `y` is ignored."""
        metric = self._effective_metric()
        check_k(self.n_neighbors, "n_neighbors")
        points = self._take(X, least_rows=1)
        index = build_index(points, metric)
        # Only now is anything changed, so that a refused X leaves an earlier fit whole.
        self._match_features(points, reset=True)
        self._index = index
        self.effective_metric_, self.n_samples_fit_ = metric, len(points.array)
        self.effective_metric_params_: dict[str, Any] = {}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _queries(self, X: Any) -> Operand | None:
        check_is_fitted(self)
        if X is None:
            return None
        queries = self._take(X, least_rows=0)
        self._match_features(queries, reset=False)
        return queries

    @staticmethod
    def _like(queries: Operand | None, array: Array) -> Any:
        return array if queries is None else hand_back_from_host(array, [queries])

    def _nearest(self, queries: Operand | None, n_neighbors: int | None) -> tuple[Array, Array]:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        return nearest_k(
            self._index, queries, check_k(k, "n_neighbors", self.n_samples_fit_, skips_self=queries is None)
        )

    def _graph(self, mode: str, distances: Array, indices: Array, offsets: Array) -> csr_matrix:
        values = distances if mode == "distance" else np.ones(len(indices))
        return csr_matrix((values, indices, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and indices, nearest first. With no X, those of the fitted points, each without itself."""
        queries = self._queries(X)
        distances, indices = (self._like(queries, array) for array in self._nearest(queries, n_neighbors))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> csr_matrix:
        """`kneighbors` as a SciPy matrix, with rows sorted by distance and zero distances stored."""
        _check_mode(mode)
        distances, indices = self._nearest(self._queries(X), n_neighbors)
        return self._graph(mode, distances.ravel(), indices.ravel(), np.arange(len(indices) + 1) * indices.shape[1])


class NearestNeighbors(_Neighbors):
    """Exact neighbours, with the parameters and methods of `sklearn.neighbors.NearestNeighbors`.

    The metric is "euclidean", "sqeuclidean", "cosine", or "minkowski" with p=2. `algorithm`,
    `leaf_size` and `n_jobs` are accepted and ignored.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius, self.algorithm, self.leaf_size = n_neighbors, radius, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs

    def _within(self, queries: Operand | None, radius: float | None) -> tuple[Array, Array, Array]:
        return within_radius(self._index, queries, check_radius(self.radius if radius is None else radius))

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Distances and indices, as object arrays with one array for each query. They are always nearest first."""
        queries = self._queries(X)
        distances, indices, offsets = self._within(queries, radius)

        def by_query(values: Array) -> Array:
            whole, pieces = self._like(queries, values), np.empty(len(offsets) - 1, object)
            for query, (start, stop) in enumerate(itertools.pairwise(offsets.tolist())):
                pieces[query] = whole[start:stop]
            return pieces

        return (by_query(distances), by_query(indices)) if return_distance else by_query(indices)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> csr_matrix:
        """`radius_neighbors` as a SciPy matrix, with rows sorted by distance and zero distances stored."""
        _check_mode(mode)
        return self._graph(mode, *self._within(self._queries(X), radius))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):  # type: ignore[misc]
    """Turns points into a graph of their exact neighbours, as `sklearn.neighbors.KNeighborsTransformer` does.

    In "distance" mode a row has one entry more than `n_neighbors`, since a fitted point is its own nearest.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors, self.algorithm, self.leaf_size = mode, n_neighbors, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: Any) -> csr_matrix:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

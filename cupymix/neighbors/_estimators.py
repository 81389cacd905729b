"""scikit-learn's interfaces to the exact search."""

import itertools
import threading
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cupymix._arrays.operand import Operand
from cupymix._estimators import effective_metric, match_features, take_samples
from cupymix._metrics import require_distance
from cupymix._search import FittedIndex, Nearest, Scope, Within, find, showing_progress
from cupymix._search.inputs import check_k
from cupymix._search.reference import Array
from cupymix.neighbors._scope import take_mask, take_radius

_adding = threading.Lock()


def _check_graph(mode: str, index: FittedIndex) -> None:
    require_distance(index.metric, "a graph", "use kneighbors for the products")
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be one of connectivity, distance, not {mode!r}")


def _graph(mode: str, index: FittedIndex, distances: Array, indices: Array, offsets: Array) -> csr_matrix:
    values = distances if mode == "distance" else np.ones(len(indices))
    return csr_matrix((values, indices, offsets), shape=(len(offsets) - 1, len(index.points.array)))


class Neighbors(BaseEstimator):  # type: ignore[misc]
    """What all the estimators share: an index of the fitted points, and its k nearest."""

    n_neighbors: int
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    verbose: bool = False  # for pickles that lack it

    @property
    def _needs_distance(self) -> str:
        """What the estimator does, if anything, that an inner product cannot serve."""
        return ""

    @property
    def n_samples_fit_(self) -> int:
        return len(self._index.points.array)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Copies and prepares the points to be searched. `y` is ignored."""
        return self._fit(take_samples(self, X, least_rows=1))

    def _fit(self, points: Operand) -> Self:
        if self.metric_params:
            raise ValueError("cupymix's metrics take no metric_params; leave it out")
        metric = effective_metric(self.metric, self.p)
        check_k(self.n_neighbors, "n_neighbors")
        if self._needs_distance:
            require_distance(metric, self._needs_distance)
        index = FittedIndex.of([points], metric)
        # Only now is anything changed, so that a refused X leaves an earlier fit whole.
        match_features(self, points, reset=True)
        self._index, self.effective_metric_ = index, metric
        self.effective_metric_params_: dict[str, Any] = {}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _fitted_index(self) -> FittedIndex:
        """The index as it is now. A call asks once, since another thread may add rows at any time."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check takes as long as a query's launches.
            check_is_fitted(self)
        return self._index

    def _queries(self, X: Any) -> Operand | None:
        if X is None:
            return None
        match_features(self, queries := take_samples(self, X, least_rows=0), reset=False)
        return queries

    def _search(
        self, index: FittedIndex, queries: Operand | None, k: int | None, like: Operand | None, mask: Any = None
    ) -> tuple[Any, ...]:
        """Returns distances and indices, as arrays of the kind of `like`, or NumPy's if that is None."""
        k, points = self.n_neighbors if k is None else k, len(index.points.array)
        goal = Nearest(check_k(k, "n_neighbors", points if mask is None else None, skips_self=queries is None))
        with showing_progress(self.verbose):
            return find(goal, index, queries, like, Scope(mask=take_mask(mask, (points,))))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True, *, mask: Any = None
    ) -> Any:
        """Distances and indices, nearest first. With no X, those of the fitted points, each without itself.

        `mask` has a bool for each fitted point, and only true ones can be found. A list that runs out then ends in
        infinite distances and the index -1. For "inner_product", the values are products, largest first.
        """
        index, queries = self._fitted_index(), self._queries(X)
        distances, indices = self._search(index, queries, n_neighbors, queries, mask)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> csr_matrix:
        """`kneighbors` as a SciPy matrix, with rows sorted by distance and zero distances stored."""
        _check_graph(mode, index := self._fitted_index())
        distances, indices = self._search(index, self._queries(X), n_neighbors, None)
        return _graph(mode, index, distances.ravel(), indices.ravel(), np.arange(len(indices) + 1) * indices.shape[1])


class NearestNeighbors(Neighbors):
    """Exact neighbours, with the parameters and methods of `sklearn.neighbors.NearestNeighbors`.

    The metric is "euclidean", "sqeuclidean", "cosine", "haversine", "inner_product", or "minkowski" with p=2.
    `algorithm`, `leaf_size` and `n_jobs` are accepted and ignored. With `verbose`, a long search shows a progress bar.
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
        verbose: bool = False,
    ) -> None:
        self.n_neighbors, self.radius, self.algorithm, self.leaf_size = n_neighbors, radius, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs
        self.verbose = verbose

    def add(self, X: Any) -> Self:
        """Copies more points, which get the next indices. On an unfitted estimator it is `fit`.

        Searches then answer as if all the points had been fitted together. Other threads may search meanwhile, and
        each search sees either all of the new points or none. If X is refused, nothing changes.
        """
        with _adding:
            if not self.__sklearn_is_fitted__():
                return self.fit(X)
            match_features(self, points := take_samples(self, X, least_rows=0), reset=False)
            self._index = self._index.with_rows(points)
        return self

    def _within(self, index: FittedIndex, X: Any, radius: float | None, *, on_host: bool = False) -> tuple[Any, ...]:
        require_distance(index.metric, "a radius")
        queries, radius = self._queries(X), self.radius if radius is None else radius
        scope = Scope(take_radius(radius, (len((queries or index.points).array),), checks=True))
        with showing_progress(self.verbose):
            return find(Within(), index, queries, None if on_host else queries, scope)

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Distances and indices, as object arrays with one array for each query. They are always nearest first."""
        distances, indices, offsets = self._within(self._fitted_index(), X, radius)
        bounds = offsets.tolist()

        def by_query(whole: Any) -> Array:
            pieces = np.empty(len(bounds) - 1, object)
            for query, (start, stop) in enumerate(itertools.pairwise(bounds)):
                pieces[query] = whole[start:stop]
            return pieces

        return (by_query(distances), by_query(indices)) if return_distance else by_query(indices)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> csr_matrix:
        """`radius_neighbors` as a SciPy matrix, with rows sorted by distance and zero distances stored."""
        _check_graph(mode, index := self._fitted_index())
        return _graph(mode, index, *self._within(index, X, radius, on_host=True))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Neighbors):  # type: ignore[misc]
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
        verbose: bool = False,
    ) -> None:
        self.mode, self.n_neighbors, self.algorithm, self.leaf_size = mode, n_neighbors, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs
        self.verbose = verbose

    @property
    def _needs_distance(self) -> str:
        return "a graph"

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: Any) -> csr_matrix:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

"""scikit-learn's interface to k-means."""

import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cupymix._arrays import results
from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.host_data import checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_of, on_device_or_host, to_host
from cupymix._arrays.points import take_points
from cupymix._estimators import (
    check_some_weight,
    checked_count,
    checked_weights,
    match_features,
    take_samples,
)
from cupymix._metrics import ANY_WIDTH, METRICS, checked_metric
from cupymix._search import FittedIndex, Index, Labels, Nearest, find
from cupymix._search.inputs import check_k
from cupymix.cluster._fit import Fit, Fitted, Request
from cupymix.cluster._lloyd import Labeller
from cupymix.cluster._seeding import SEEDINGS
from cupymix.distances import cdist


def _same_values(first: Operand, second: Operand) -> bool:
    if (first.device, first.array.shape, first.array.dtype) != (second.device, second.array.shape, second.array.dtype):
        return False
    if first.device is None:
        return bool((first.array == second.array).all())
    with OnDevice(first.device, [first, second]):
        return bool((first.array == second.array).all())


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Lloyd's k-means with exact labels, and the parameters, methods and attributes of `sklearn.cluster.KMeans`.

    Args:
        init: "k-means++", "k-means||", "random", an array of centres, or a function that returns one.
        metric: "euclidean"; "sqeuclidean", which changes only `transform`; or "cosine", which clusters directions.
        copy_x, algorithm: Accepted and ignored. X is never changed.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters, self.init, self.n_init, self.max_iter, self.tol = n_clusters, init, n_init, max_iter, tol
        self.verbose, self.random_state, self.copy_x, self.algorithm = verbose, random_state, copy_x, algorithm
        self.metric = metric

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _runs(self) -> int:
        named = isinstance(self.init, str)
        if named and self.init not in SEEDINGS:
            raise ValueError(f"init must be one of {', '.join(SEEDINGS)}, or an array of centres, not {self.init!r}")
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return 10 if callable(self.init) or (named and self.init == "random") else 1
        runs = checked_count(self.n_init, "n_init, if not 'auto',")
        return runs if named or callable(self.init) else 1  # Runs from the same centres would be the same.

    def _request(self, samples: Operand) -> Request:
        # Seeding a generator takes as long as a step on a GPU, and centres that are given need none.
        is_unused = isinstance(self.random_state, int) and not (isinstance(self.init, str) or callable(self.init))
        (count, features), random = samples.array.shape, check_random_state(None if is_unused else self.random_state)
        clusters, tol = check_k(self.n_clusters, "n_clusters"), checked_number(self.tol, "tol")
        if clusters > count:
            raise ValueError(f"n_clusters={clusters} is more than n_samples={count}, the rows of X; lower n_clusters")
        if not 0 <= tol < math.inf:
            raise ValueError(f"tol must be finite and zero or more, not {self.tol}")

        def given_centres() -> Operand:
            made = self.init(samples.original, clusters, random_state=random) if callable(self.init) else self.init
            centres = take_points("init", made, stacks=False)
            check_paired_frames(samples.original, made, "init")
            if centres.array.shape != (clusters, features):
                raise ValueError(f"init has shape {centres.array.shape}, but the centres need {(clusters, features)}")
            return centres

        init, steps = (
            self.init if isinstance(self.init, str) else given_centres,
            checked_count(self.max_iter, "max_iter"),
        )
        return Request(
            clusters, init, self._runs(), steps, tol, checked_metric(self.metric, ANY_WIDTH), random, bool(self.verbose)
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored."""
        return self._fit(X, sample_weight)

    def _fit(self, X: Any, sample_weight: Any, labeller: Labeller | None = None) -> Self:
        request = self._request(samples := take_samples(self, X, least_rows=1))._replace(labeller=labeller)
        check_some_weight(weights := checked_weights(sample_weight, len(samples.array)))
        return self._record(request, samples, Fit(request, samples, weights).run())

    def _record(self, request: Request, samples: Operand, fitted: Fitted) -> Self:
        if fitted.labels_used < request.clusters:
            message = (
                f"only {fitted.labels_used} of the n_clusters={request.clusters} clusters have points. "
                "X may have too few distinct rows; lower n_clusters"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        # Only now is anything changed, so that a refused X leaves an earlier fit whole.
        match_features(self, samples, reset=True)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_, _ = fitted
        self._metric = request.metric
        self._prepared: list[Index] = []  # filled by the first search
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _fitted_metric(self) -> str:
        """Centres may have been set by hand, with no fit."""
        return str(vars(self).get("_metric") or checked_metric(self.metric, ANY_WIDTH))

    def _samples(self, X: Any) -> Operand:
        check_is_fitted(self)
        samples = take_samples(self, X, least_rows=0)
        match_features(self, samples, reset=False)
        check_paired_frames(X, self.cluster_centers_, "cluster_centers_")
        return samples

    def _centres(self, features: int) -> Operand:
        centres = take_points("cluster_centers_", self.cluster_centers_, stacks=False)
        if centres.array.shape[1] != features:
            raise ValueError(f"cluster_centers_ has {centres.array.shape[1]} features, not {features}")
        return centres

    def _index(self, samples: Operand) -> Index:
        """Prepared again only if the user has changed the centres."""
        centres, prepared = self._centres(samples.array.shape[1]), self.__dict__.setdefault("_prepared", [])
        # A root keeps the distances of large float32 rows from overflowing.
        metric = "euclidean" if (name := self._fitted_metric()) == "sqeuclidean" else name
        if not (prepared and prepared[0].metric == metric and _same_values(centres, prepared[0].points)):
            prepared[:] = [FittedIndex.of([centres], metric)]
        index: Index = prepared[0]
        return index

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, exactly, with ties going to the lowest label."""
        samples = self._samples(X)
        return find(Labels(), self._index(samples), samples, samples)[0]

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, within `cdist`'s default tolerance."""
        samples = self._samples(X)
        centres = self._centres(samples.array.shape[1])
        if samples.device is None or centres.device is None:
            return cdist(X, to_host(centres).array, self._fitted_metric())
        # The call outlasts this method, and by then the centres' own stream may have freed them.
        with on_device_or_host(device_of([samples, centres]), [samples, centres]):
            copy = results.copy_as_kind(centres.array, samples)
        return cdist(X, copy, self._fitted_metric())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the centres. `y` is ignored."""
        samples = self._samples(X)
        weights = checked_weights(sample_weight, len(samples.array))
        costs = find(Nearest(1, flat=True), index := self._index(samples), samples, None)[0].astype(np.float64)
        with np.errstate(all="ignore"):
            costs **= 1 + METRICS[index.metric].takes_root
            return -float(costs.sum() if weights is None else np.where(weights > 0, costs, 0) @ weights)

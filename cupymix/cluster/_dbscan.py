"""scikit-learn's interface to DBSCAN."""

import math
from typing import Any, Self

from sklearn.base import BaseEstimator, ClusterMixin

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import module_of
from cupymix._estimators import (
    check_some_weight,
    checked_count,
    checked_weights,
    effective_metric,
    match_features,
    take_samples,
)
from cupymix._metrics import require_distance
from cupymix.cluster._density import DensityClusters
from cupymix.cluster._placement import handed_back, placed


class DBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact density-based clusters, with the parameters, attributes and labels of `sklearn.cluster.DBSCAN`.

    Memory is linear in the points, whatever `eps` is.

    Args:
        eps: Points at most this far apart are neighbours.
        min_samples: A core point has at least so many neighbours, itself included, or so much weight among them.
        metric: "euclidean", "sqeuclidean", "cosine", "haversine", or "minkowski" with p=2.
        algorithm, leaf_size, n_jobs: Accepted and ignored.

    Attributes:
        labels_: Each row's cluster, or -1 for noise. Clusters are numbered in the order of their first core rows.
        core_sample_indices_: The numbers of the core rows.
        components_: A copy of those rows.
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps, self.min_samples, self.metric, self.metric_params = eps, min_samples, metric, metric_params
        self.algorithm, self.leaf_size, self.p, self.n_jobs = algorithm, leaf_size, p, n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Clusters the rows of X. `y` is ignored. A negative weight may keep its neighbours from being core."""
        if not 0 < (radius := checked_number(self.eps, "eps")) < math.inf:
            raise ValueError(f"eps must be finite and above zero, not {self.eps}")
        if self.metric_params:
            raise ValueError("cupymix's metrics take no metric_params; leave it out")
        require_distance(metric := effective_metric(self.metric, 2 if self.p is None else self.p), "DBSCAN")
        least, samples = checked_count(self.min_samples, "min_samples"), take_samples(self, X, least_rows=1)
        check_some_weight(weights := checked_weights(sample_weight, len(samples.array), signed=True))
        with placed(samples, metric, partners=len(samples.array)) as points:
            xp = module_of(points)
            found = DensityClusters(points, None if weights is None else xp.asarray(weights), radius, least, metric)
            core = xp.flatnonzero(found.is_core)
            fitted = handed_back(samples, found.labels, core, points[core])
        # Only now is anything changed, so that a refused X leaves an earlier fit whole.
        match_features(self, samples, reset=True)
        self.labels_, self.core_sample_indices_, self.components_ = fitted
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits, and returns `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

"""Classification and regression by the exact nearest neighbours.

Targets stay on the host. Votes are counted where the queries are, by the same code in NumPy or CuPy.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite

from cupymix._arrays import results
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import on_device_or_host
from cupymix._estimators import checked_weights, numeric_target, take_samples, take_target
from cupymix._metrics import require_distance
from cupymix.neighbors._estimators import Neighbors

_VOTES_AT_ONCE = 2**24  # queries times classes


class _Neighbourhoods(NamedTuple):
    """The queries' neighbours and their weights, each of shape (n, k), in NumPy or CuPy."""

    indices: Any
    weights: Any
    like: Operand | None

    def of(self, column: Any) -> Any:
        """Returns each neighbour's entry in a column on the host."""
        return module_of(self.indices).asarray(column)[self.indices]

    def handed_back(self, values: Any) -> Any:
        """Returns the values as an array of the queries' kind."""
        return values if self.like is None else results.copy_as_kind(values, self.like)


class _Predictor(MultiOutputMixin, Neighbors):  # type: ignore[misc]
    """What the classifier and the regressor share: their parameters, and a search that weights the neighbours."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Any], Any] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors, self.weights, self.algorithm, self.leaf_size = n_neighbors, weights, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs
        self.verbose = verbose

    @property
    def _needs_distance(self) -> str:
        return "weights='distance'" if self.weights == "distance" else ""

    def _check_weights(self) -> None:
        if not (callable(self.weights) or self.weights is None or str(self.weights) in ("uniform", "distance")):
            raise ValueError(f"weights must be 'uniform', 'distance' or a function of distances, not {self.weights!r}")

    def _weights_of(self, distances: Any) -> Any:
        """Returns each neighbour's weight, in float64."""
        self._check_weights()
        xp = module_of(distances)
        if callable(self.weights):
            weights = xp.asarray(self.weights(distances), np.float64)
            if weights.shape != distances.shape:
                raise ValueError(f"weights gave the shape {weights.shape}; it must keep the shape {distances.shape}")
            if not (xp.isfinite(weights).all() and weights.sum(axis=1).all()):
                raise ValueError("weights gave NaN, infinity, or no weight to any neighbour of some query")
            return weights
        if self.weights != "distance":
            return xp.ones(distances.shape)
        require_distance(self.effective_metric_, self._needs_distance)
        # Relative to the nearest, so that none overflows. Neighbours at distance 0 then share all the weight.
        wide = distances.astype(np.float64)
        with np.errstate(invalid="ignore"):
            return xp.where(wide == wide[:, :1], 1.0, wide[:, :1] / wide)

    @contextlib.contextmanager
    def _neighbourhoods(self, X: Any) -> Iterator[_Neighbourhoods]:
        """Searches, and keeps the queries' device and stream current for a `with` block."""
        index, queries = self._fitted_index(), self._queries(X)
        device = queries.device if queries else None
        with on_device_or_host(device, [queries] if queries else []):
            like = queries._replace(kind=Kind.CUPY) if queries and device is not None else None
            distances, indices = self._search(index, queries, None, like)
            yield _Neighbourhoods(indices, self._weights_of(distances), queries)


def _votes(labels: Any, weights: Any, classes: int) -> Any:
    """Sums each query's weights by class, nearest neighbour first."""
    xp = module_of(labels)
    votes, firsts = xp.zeros(len(labels) * classes), classes * xp.arange(len(labels))
    for neighbour in range(labels.shape[1]):
        votes[firsts + labels[:, neighbour]] += weights[:, neighbour]
    return votes.reshape(len(labels), classes)


def _winners(labels: Any, weights: Any, classes: int) -> Any:
    """Returns each query's class with the most votes, and the lowest of those that tie."""
    xp, step = module_of(labels), max(1, _VOTES_AT_ONCE // classes)
    winners = xp.empty(len(labels), np.int64)
    for top in range(0, len(labels), step):
        some = labels[top : top + step]
        # Only the neighbours' own classes are read, since there may be very many others.
        support = xp.take_along_axis(_votes(some, weights[top : top + step], classes), some, axis=1)
        winners[top : top + step] = xp.where(support == support.max(axis=1, keepdims=True), some, classes).min(axis=1)
    return winners


class KNeighborsClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """Votes among exact neighbours, with the parameters and methods of `sklearn.neighbors.KNeighborsClassifier`.

    Args:
        weights: "uniform"; "distance", for the inverse of the distance; or a function that turns an array of
            distances into weights. It is given a CuPy array if the queries are on a GPU.
        metric, verbose: As in `NearestNeighbors`.

    Attributes:
        classes_: The sorted labels, in a NumPy array. For a y of several columns, a list with those of each.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Copies and prepares the points. `y` has a label for each, or a row of several labels."""
        self._check_weights()
        labels = take_target(self, y, len((points := take_samples(self, X, least_rows=1)).array))
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes, places = zip(*(np.unique(each, return_inverse=True) for each in np.atleast_2d(labels.T)), strict=True)
        self._fit(points)
        self.outputs_2d_, self._targets = len(classes) > 1, np.stack(places, axis=1).astype(np.int32)
        self.classes_ = list(classes) if self.outputs_2d_ else classes[0]
        return self

    def _outputs(self) -> Iterator[tuple[Any, Any]]:
        """Yields each output's classes, and the fitted points' places among them."""
        return zip(self.classes_ if self.outputs_2d_ else [self.classes_], self._targets.T, strict=True)

    def _labels(self, found: _Neighbourhoods) -> Any:
        """Returns the predictions in a NumPy array, since labels may be text."""
        columns = [
            classes[as_numpy(_winners(found.of(places), found.weights, len(classes)))]
            for classes, places in self._outputs()
        ]
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def predict(self, X: Any) -> Any:
        """The class with the most votes, and the lowest of those that tie.

        With X=None, each fitted point is predicted from the others. Labels that are not numbers come in a NumPy
        array, whatever X is.
        """
        with self._neighbourhoods(X) as found:
            labels = self._labels(found)
            return found.handed_back(labels) if labels.dtype.kind in "biuf" else labels

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the votes, in the order of `classes_`. For several outputs, a list of those."""
        with self._neighbourhoods(X) as found:
            votes = (_votes(found.of(places), found.weights, len(classes)) for classes, places in self._outputs())
            shares = [found.handed_back(each / each.sum(axis=1, keepdims=True)) for each in votes]
        return shares if self.outputs_2d_ else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With X=None it is that of leaving each fitted point out in turn."""
        with self._neighbourhoods(X) as found:
            labels = self._labels(found)
        weights = checked_weights(sample_weight, len(labels))
        return float(accuracy_score(take_target(self, y, len(labels)), labels, sample_weight=weights))


class KNeighborsRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """Averages exact neighbours' targets, with the parameters and methods of `sklearn.neighbors.KNeighborsRegressor`.

    The arguments are as in `KNeighborsClassifier`.
    """

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Copies and prepares the points. `y` has a number for each, or a row of several."""
        self._check_weights()
        targets = take_target(self, y, len((points := take_samples(self, X, least_rows=1)).array))
        targets = numeric_target(targets).astype(np.float32 if targets.dtype == np.float32 else np.float64)
        self._fit(points)
        self._targets = targets
        return self

    def _means(self, found: _Neighbourhoods) -> Any:
        """Returns the weighted means of the neighbours' targets, where the queries are."""
        weights, targets = found.weights, self._targets
        sums = [(weights * found.of(column)).sum(axis=1) for column in np.atleast_2d(targets.T)]
        means = module_of(weights).stack(sums, axis=1) / weights.sum(axis=1, keepdims=True)
        is_plain = self.weights in (None, "uniform")  # As in scikit-learn, only that keeps float32.
        return means.reshape(len(means), *targets.shape[1:]).astype(targets.dtype if is_plain else np.float64)

    def predict(self, X: Any) -> Any:
        """The weighted mean of the neighbours' targets. With X=None, each fitted point is predicted from the others."""
        with self._neighbourhoods(X) as found:
            return found.handed_back(self._means(found))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R^2."""
        with self._neighbourhoods(X) as found:
            means = as_numpy(self._means(found))
        weights = checked_weights(sample_weight, len(means))
        return float(r2_score(take_target(self, y, len(means)), means, sample_weight=weights))

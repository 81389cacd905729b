"""What a saved model keeps of an estimator, and how the estimator is made from that again."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from cupymix import paper
from cupymix._io.features import Features
from cupymix._metrics import ANY_WIDTH, METRICS, checked_metric
from cupymix._search import restored
from cupymix.cluster import DBSCAN, KMeans
from cupymix.falkon import Falkon, LogisticFalkon
from cupymix.falkon._kernels import Kernel
from cupymix.neighbors import KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer, NearestNeighbors

# What a fitted estimator holds.
_SEARCH: dict[str, Any] = {"points": np.ndarray, "metric": str}
_FALKON: dict[str, Any] = {
    **dict.fromkeys(("components_", "dual_coef_"), np.ndarray),
    **{"kernel_": Kernel, "intercept_": float | int | np.ndarray, "n_iter_": int, "residual_": float},
    "penalty_": float | int,
}
_FITTED: dict[Any, dict[str, Any]] = {
    KMeans: {"cluster_centers_": np.ndarray, "metric": str},
    paper.KMeans: {"cluster_centers_": np.ndarray, "metric": str},
    DBSCAN: dict.fromkeys(("components_", "core_sample_indices_", "labels_"), np.ndarray),
    NearestNeighbors: _SEARCH,
    KNeighborsTransformer: _SEARCH,
    KNeighborsClassifier: {**_SEARCH, "targets": np.ndarray, "classes": list},
    KNeighborsRegressor: {**_SEARCH, "targets": np.ndarray},
    Falkon: _FALKON,
    LogisticFalkon: {**_FALKON, "classes_": np.ndarray},
}
# Arrays have no names, and centres that were set by hand have no fit.
_OPTIONAL: dict[str, Any] = {"feature_names_in_": np.ndarray, "_column_labels": list}
_OPTIONAL |= {"labels_": np.ndarray, "inertia_": float, "n_iter_": int, "recomputed_": float}
_ROUTED_METHODS = ("fit", "predict", "score")
_NAMES = {kind: "paper.KMeans" if kind is paper.KMeans else kind.__name__ for kind in _FITTED}
KINDS = {name: kind for kind, name in _NAMES.items()}


def with_features(features: Features, estimator: Any) -> Any:
    """A model that takes the table's own columns: a pipeline, if they are scaled or have categories."""
    if features.scale is not None or any(features.categories):
        return Pipeline([("features", FunctionTransformer(features)), ("model", estimator)])
    if features.names:
        estimator.feature_names_in_ = np.array(features.feature_names(), object)
    return estimator


def taken_apart(model: Any) -> tuple[Features | None, Any]:
    """The inverse of `with_features`. Any other model has no features of its own."""
    if type(model) is Pipeline and len(model) == 2 and isinstance(getattr(model[0], "func", None), Features):
        return model[0].func, model[1]
    return None, model


def _fitted_state(estimator: Any) -> dict[str, Any] | None:
    if not (hasattr(estimator, "n_features_in_") or hasattr(estimator, "cluster_centers_")):
        return None
    names = [name for name in (*_FITTED[type(estimator)], *_OPTIONAL, "n_features_in_") if name.endswith("_")]
    state = {name: getattr(estimator, name) for name in names if hasattr(estimator, name)}
    # Users may have put lists in the place of arrays.
    state = {name: np.asarray(value) if isinstance(value, list | tuple) else value for name, value in state.items()}
    if hasattr(estimator, "_column_labels"):
        state["_column_labels"] = list(map(str, estimator._column_labels))  # as they are compared
    if isinstance(estimator, KMeans):
        return {"n_features_in_": state["cluster_centers_"].shape[-1], **state, "metric": estimator._fitted_metric()}
    if "points" in _FITTED[type(estimator)]:
        state |= {"points": estimator._index.points_on_host(), "metric": estimator._index.metric}
    if "targets" in _FITTED[type(estimator)]:
        state["targets"] = estimator._targets
    if isinstance(estimator, KNeighborsClassifier):
        state["classes"] = [classes for classes, _ in estimator._outputs()]
    return state


def _parameters(estimator: Any) -> dict[str, Any]:
    """Without functions, which only `fit` calls."""
    parameters = estimator.get_params(deep=False)
    for name in ("callback", "init"):
        if callable(parameters.get(name)):
            warnings.warn(f"{name} is a function, so the saved model has the default in its place", stacklevel=4)
            del parameters[name]
    return dict(parameters)


def state_of(model: Any) -> tuple[str, dict[str, Any]]:
    """The estimator's class, by name, and all else that `model_of` needs."""
    features, estimator = taken_apart(model)
    if hasattr(estimator, "_as_ordinary"):  # as those of `cupymix.distributed` do
        estimator = estimator._as_ordinary()
    if type(estimator) not in _FITTED:
        raise TypeError(f"save takes {', '.join(KINDS)}, not {type(estimator).__name__}")
    routing = vars(estimator).get("_metadata_request")
    return _NAMES[type(estimator)], {
        "parameters": _parameters(estimator),
        "fitted": _fitted_state(estimator),
        "features": features and vars(features),
        "output": getattr(estimator, "_sklearn_output_config", {}).get("transform"),
        "requests": routing and {method: getattr(routing, method).requests for method in _ROUTED_METHODS},
    }


def _restore_fit(estimator: Any, state: dict[str, Any]) -> None:
    present = {name: kind for name, kind in _OPTIONAL.items() if name in state}
    for name, kind in {**_FITTED[type(estimator)], "n_features_in_": int, **present}.items():
        if not isinstance(state[name], kind):
            raise TypeError(f"{name} is a {type(state[name]).__name__}")
        if "_" in name:
            setattr(estimator, name, state[name])
    rows, features = state[next(iter(_FITTED[type(estimator)]))], state["n_features_in_"]
    if (
        rows.shape[1:] != (features,)
        or not (rows.size or isinstance(estimator, DBSCAN))
        or rows.dtype.kind not in "biufV"
    ):
        raise ValueError(f"its points are {rows.dtype} of shape {rows.shape}")
    if "feature_names_in_" in state and state["feature_names_in_"].shape != (features,):
        raise ValueError(f"its {features} features have {state['feature_names_in_'].size} names")
    if isinstance(estimator, KMeans):
        estimator._metric = checked_metric(state["metric"], ANY_WIDTH)
    elif "points" in _FITTED[type(estimator)]:
        estimator._index = restored(rows, checked_metric(state["metric"], METRICS))
        estimator.effective_metric_, estimator.effective_metric_params_ = state["metric"], {}
    if "targets" in _FITTED[type(estimator)]:
        _restore_targets(estimator, state["targets"], state.get("classes", []))


def _restore_targets(estimator: Any, targets: Any, classes: list[Any]) -> None:
    """Checks and sets saved targets. A classifier's are places among its classes, in a column for each output."""
    is_valid = targets.ndim in (1, 2) and len(targets) == estimator.n_samples_fit_ and targets.size
    if isinstance(estimator, KNeighborsClassifier):
        is_valid = is_valid and targets.dtype == np.int32 and targets.shape[1:] == (len(classes),)
        is_valid = is_valid and all(each.ndim == 1 for each in classes)
        is_valid = is_valid and ((targets >= 0) & (targets < list(map(len, classes)))).all()
        estimator.outputs_2d_, estimator.classes_ = len(classes) > 1, classes if len(classes) > 1 else classes[0]
    elif targets.dtype not in (np.float32, np.float64):
        is_valid = False
    if not is_valid:
        raise ValueError(f"its targets are {targets.dtype} of shape {targets.shape}, or are not among its classes")
    estimator._targets = targets


def _checked_features(fields: dict[str, Any], count: int) -> Features:
    features = Features(**fields)
    names, widths, categories, *scaling = (getattr(features, each.name) for each in dataclasses.fields(features))
    texts = [*(names or ()), *(level for levels in categories for level in levels or ())]
    if not (
        all(type(text) is str for text in texts)
        and all(type(width) is int and width > 0 for width in widths)
        and (sum(widths), len(names or widths)) == (count, len(widths))
        and all(not levels or len(levels) == width for levels, width in zip(categories, widths, strict=True))
        and all(each is None or (each.shape, each.dtype) == ((count,), np.float64) for each in scaling)
    ):
        raise ValueError(f"its columns do not make its {count} features")
    return features


def model_of(name: str, state: dict[str, Any]) -> Any:
    """What `state_of` did not give raises ValueError, TypeError, LookupError or AttributeError."""
    estimator = KINDS[name](**state["parameters"])
    if state["fitted"] is not None:
        # A Falkon of version 1 has only the penalty that it was given.
        _restore_fit(estimator, {"penalty_": getattr(estimator, "penalty", None), **state["fitted"]})
    if state.get("output"):
        estimator.set_output(transform=state["output"])
    if state.get("requests"):
        routing = estimator._metadata_request = estimator.get_metadata_routing()
        for method in _ROUTED_METHODS:
            for parameter, alias in state["requests"][method].items():
                getattr(routing, method).add_request(param=parameter, alias=alias)
    if state.get("features"):
        return with_features(_checked_features(state["features"], estimator.n_features_in_), estimator)
    return estimator

"""Points, targets, metrics and weights, taken as scikit-learn's estimators take them."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from cupymix._arrays.frames import check_same_columns, column_labels
from cupymix._arrays.host_data import checked_integer
from cupymix._arrays.library import is_sparse
from cupymix._arrays.operand import Kind, Operand, kind_of, take
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values, take_points, take_real
from cupymix._metrics import METRICS, checked_metric


def effective_metric(metric: str, p: float = 2) -> str:
    if metric == "minkowski" and p != 2:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, or minkowski with p=2, not with p={p!r}")
    return checked_metric(metric, METRICS)


def checked_count(value: Any, name: str) -> int:
    if (count := checked_integer(value, name)) < 1:
        raise ValueError(f"{name} must be 1 or more, not {count}")
    return count


def checked_weights(sample_weight: Any, count: int, *, signed: bool = False) -> Any:
    """Checks the weights, and returns them in float64 on the host, or None."""
    if sample_weight is None:
        return None
    given = to_host(take("sample_weight", sample_weight)).array
    if given.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {given.shape}, but X has {count} rows; give each row one weight")
    if not np.can_cast(given.dtype, np.float64, "same_kind"):
        raise TypeError(f"sample_weight must hold real numbers, not {given.dtype}")
    weights = np.broadcast_to(given, count).astype(np.float64, order="C")
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & ((weights >= 0) | signed)))):
        rule = "finite" if signed else "finite and not negative"
        raise ValueError(f"sample_weight has {weights[bad[0]]} at row {bad[0]}; weights must be {rule}")
    return weights


def check_some_weight(weights: Any) -> None:
    if weights is not None and not weights.any():
        raise ValueError("every sample_weight is zero; give at least one row some weight")


def take_samples(estimator: Any, X: Any, least_rows: int) -> Operand:
    # For the errors that scikit-learn's tools expect. Its own array may lose digits, and it lacks bfloat16.
    if kind_of(X) is Kind.NUMPY and getattr(getattr(X, "dtype", None), "kind", "") != "V":
        check_array(X, ensure_all_finite=False, ensure_min_samples=least_rows, estimator=estimator)
    return take_points("X", X, stacks=False)


def refuse_missing(labels: Any, name: str = "y") -> None:
    for index, label in np.ndenumerate(labels):
        # pandas' NA answers a comparison with itself, and not with a bool.
        if label is None or ((label == label) is not True and (label == label) is not np.True_):
            raise ValueError(f"{name} is missing ({label}) at row {index[0]}; fill it, or drop the row")


def take_target(estimator: Any, y: Any, rows: int) -> Any:
    """Checks that there is a target for each row, and returns them in a NumPy array."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    if is_sparse(y):
        raise TypeError("y is sparse; pass y.toarray()")
    may_hold_text = kind_of(y) is Kind.NUMPY and not (isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y))
    y = np.asarray(y) if may_hold_text else to_host(take_real("y", y)).array
    if y.dtype == object:
        refuse_missing(y)
    if y.ndim not in (1, 2) or len(y) != rows or not y.size:
        raise ValueError(f"y has shape {y.shape}, but X has {rows} rows; give each row a target")
    return y


def numeric_target(y: Any) -> Any:
    """Returns what `take_target` gave in float64, unless a value is not a finite number that float64 holds."""
    columns = take_points("y", y.reshape(len(y), -1), stacks=False)
    check_values(columns, finite=True, nonzero_rows=False)
    return np.asarray(columns.array, np.float64).reshape(y.shape)


def match_features(estimator: Any, points: Operand, *, reset: bool) -> None:
    """Records the number and names of the features, or checks them against the record."""
    labels = column_labels(points.original)
    if labels is not None:
        validate_data(estimator, points.original, reset=reset, skip_check_array=True)
    elif reset:  # as `validate_data` would, but sooner
        estimator.n_features_in_ = points.array.shape[1]
        vars(estimator).pop("feature_names_in_", None)
    elif hasattr(estimator, "feature_names_in_") or getattr(estimator, "n_features_in_", 0) != points.array.shape[1]:
        validate_data(estimator, points.array, reset=False, skip_check_array=True)
    # scikit-learn records only labels that are all text, and pairs any others by position.
    if not reset:
        check_same_columns({"X": labels, "the fitted X": getattr(estimator, "_column_labels", None)})
    elif labels is None or hasattr(estimator, "feature_names_in_"):
        vars(estimator).pop("_column_labels", None)
    else:
        estimator._column_labels = labels

"""A fitted estimator's methods on Dask arrays: each chunk is given to a copy of the ordinary estimator."""

import copy
import uuid
from functools import partial
from typing import Any

import dask
import dask.array as da
from sklearn.utils.validation import check_is_fitted

from cupymix._estimators import match_features
from cupymix.distributed._chunks import as_operand, explained_by, meta_of, place_array, take_rows
from cupymix.distributed._tasks import on_chosen_device


def as_kind(kind: type, estimator: Any, **changes: Any) -> Any:
    """An estimator of that class, which shares this one's parameters and attributes."""
    ordinary: Any = object.__new__(kind)
    vars(ordinary).update(vars(estimator), **changes)
    return ordinary


def take_samples(estimator: Any, X: Any) -> da.Array:
    check_is_fitted(estimator)
    rows = take_rows("X", X, keep=False)
    match_features(estimator, as_operand("X", rows), reset=False)
    return rows


def snapshot(model: Any) -> Any:
    """For the workers, unaffected by later changes. Its feature names have been checked already."""
    model = copy.copy(model)
    vars(model).pop("feature_names_in_", None)
    vars(model).pop("_column_labels", None)
    vars(model).pop("_sklearn_output_config", None)
    return copy.deepcopy(model)


def _apply(method: str, metric: str | None, model: Any, blocks: list[Any], at: Any) -> Any:
    rows = at[0].take(blocks[0]).array
    with explained_by(metric, (at[0], rows)):
        return getattr(model, method)(rows)


def map_method(
    model: Any, method: str, rows: da.Array, dtype: Any, widths: tuple[int, ...], metric: str | None = None
) -> da.Array:
    """Lazily. `widths` is the result's shape but for its rows."""
    shared = dask.delayed(snapshot(model), name=f"cupymix_model-{uuid.uuid4().hex}", traverse=False)
    return da.blockwise(
        on_chosen_device(partial(_apply, method, metric)),
        "ij"[: 1 + len(widths)],
        *(shared, None, rows, "ik", place_array("X", rows), "i"),
        new_axes=dict(zip("j", widths, strict=False)),
        adjust_chunks={"i": rows.chunks[0]},
        align_arrays=False,
        meta=meta_of(dtype, 1 + len(widths), rows),
        token=f"cupymix_{method}",
    )

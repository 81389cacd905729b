"""scikit-learn's names for `cdist`. They lead to the paper's methods only if a call names one of its options."""

from typing import Any

from cupymix import paper
from cupymix._arrays.operand import take
from cupymix._arrays.placement import on_device_or_host
from cupymix._arrays.points import narrowest_float
from cupymix._arrays.results import copy_as_kind
from cupymix._metrics import checked_metric, refuse_metric_as_y
from cupymix._pairs.tolerance import DEFAULT_RTOL
from cupymix.distances import cdist


def _paper_options(metric: str, **options: Any) -> dict[str, Any]:
    """Those that the call has named."""
    named = {name: value for name, value in options.items() if value is not None}
    if named and checked_metric(metric) != "euclidean":
        raise ValueError(f"{next(iter(named))} is for the paper's methods, which have no metric={metric!r}; drop it")
    return named


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    precision: str | None = None,
    correction: str | None = None,
    rho: float | None = None,
) -> Any:
    """The distance from each row of X to each row of Y, as `cdist` gives it: within 1e-5, or 1e-11 in float64.

    Args:
        X, Y, metric: As in `cdist`.
        precision, correction, rho: Any of these makes it a call of `cupymix.paper.pairwise_distances`, which has no
            guarantee of accuracy.
    """
    if options := _paper_options(metric, precision=precision, correction=correction, rho=rho):
        return paper.pairwise_distances(X, Y, **options)
    return cdist(X, Y, metric)


def pairwise_squared_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    precision: str | None = None,
    correction: str | None = None,
    rho: float | None = None,
    return_info: bool | None = None,
) -> Any:
    """The squared distance from each row of X to each row of Y, within 1e-5, or 1e-11 in float64.

    Args:
        X, Y: As in `cdist`.
        metric: "euclidean" and "sqeuclidean" both give squared Euclidean distances, and the others their squares.
        precision, correction, rho, return_info: Any of these makes it a call of
            `cupymix.paper.pairwise_squared_distances`, which has no guarantee of accuracy.
    """
    metric = "euclidean" if (name := checked_metric(metric)) == "sqeuclidean" else name
    if options := _paper_options(metric, precision=precision, correction=correction, rho=rho, return_info=return_info):
        return paper.pairwise_squared_distances(X, Y, **options)
    return cdist(X, Y, "sqeuclidean") if metric == "euclidean" else _squared(X, Y, metric)


def _squared(X: Any, Y: Any, metric: str) -> Any:
    refuse_metric_as_y(Y)
    dtypes = [take(name, points).array.dtype for name, points in (("X", X), ("Y", Y)) if points is not None]
    # Squaring doubles a relative error, and rounds once more.
    distances = take("the result", cdist(X, Y, metric, rtol=0.4 * DEFAULT_RTOL[narrowest_float(*dtypes)]))
    with on_device_or_host(distances.device, [distances]):
        return copy_as_kind(distances.array * distances.array, distances)

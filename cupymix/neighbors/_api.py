"""`nearest`, `knn` and `radius_neighbors`."""

import math
from typing import Any

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import take_matrices
from cupymix._arrays.results import leading_operand
from cupymix._metrics import METRICS, checked_metric, require_distance
from cupymix._search import Index, Nearest, Scope, Within, find
from cupymix._search.inputs import check_include_self, check_k, check_nearest_has_points, check_searchable
from cupymix.neighbors._scope import take_clouds, take_labels, take_mask, take_radius
from cupymix.neighbors._stacks import axes_of, find_in_stacks


def _find(
    goal: Nearest | Within,
    inputs: list[Operand],
    metric: str,
    *,
    radius: Any = math.inf,
    offsets: tuple[Any, Any],
    mask: Any,
    exclude: Any = None,
    checks: bool = True,
) -> tuple[Any, ...]:
    x, y, metric, clouds = inputs[0].array, inputs[-1].array, checked_metric(metric, METRICS), None
    if isinstance(goal, Within) or radius is not math.inf:
        require_distance(metric, "a radius")
    if offsets[0] is None and offsets[1] is None:
        check_searchable(inputs[-1].name, y.shape[-2])
    else:
        clouds = take_clouds(*offsets, inputs, checks=checks)
    if radius is not math.inf:
        radius = take_radius(radius, axes_of(x.shape, y.shape).queries, checks=checks)
    if mask is not None or exclude is not None:
        mask, exclude = (
            take_mask(mask, y.shape[:-1]),
            take_labels(exclude, axes_of(x.shape, y.shape).queries, y.shape[:-1]),
        )
    scope = Scope(radius, clouds, checks, mask=mask, labels=exclude)
    if x.ndim > 2 or y.ndim > 2:
        return find_in_stacks(goal, inputs, metric, scope)
    index = Index(inputs[-1], metric, is_reused=False)
    return find(goal, index, inputs[0] if len(inputs) == 2 else None, leading_operand(inputs), scope)


def knn(
    X: Any,
    Y: Any = None,
    *,
    k: int,
    metric: str = "euclidean",
    include_self: bool = False,
    radius: Any = None,
    x_offsets: Any = None,
    y_offsets: Any = None,
    mask: Any = None,
    exclude: Any = None,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    """The k rows of Y nearest to each row of X, exactly, with ties going to the lowest index.

    Args:
        X: Queries of shape (n, r), or a stack of clouds of shape (..., n, r).
        Y: The points searched, of shape (m, r) or (..., m, r). Stacks broadcast as in `cdist`, and their indices
            count within each cloud. None means X, with each row left out of its own list.
        k: From 1 up to the number of points that a query can have. With offsets, a radius, a mask or labels it
            may be more.
        metric: "euclidean" (or "l2"), "sqeuclidean", "cosine"; "haversine" for latitudes and longitudes in
            radians, whose distances are angles; or "inner_product", which gives products in place of distances,
            largest first, and takes neither `include_self` nor `radius`.
        include_self: With Y=None, make each row the first of its own k neighbours, if it can be found.
        radius: Only points at most this far are found. It is a number, or an array with one for each query.
        x_offsets: For clouds of different sizes in one matrix: cloud b has the rows from x_offsets[b] up to
            x_offsets[b + 1], and may be empty. Indices are then rows of the whole Y.
        y_offsets: The same for Y. With Y=None, x_offsets serves both.
        mask: One bool for each row of Y. Only true rows can be found.
        exclude: A pair (x_labels, y_labels) of integers, one for each row. A point with its query's label cannot be
            found.
        check_finite: Refuse NaN, infinity and, for cosine, zero rows. If False, such a query finds nothing and such a
            point is never found. A call on GPU arrays then never waits, so a CUDA graph can capture it.

    Returns:
        Distances and int64 indices, each of shape (..., n, k), nearest first. A list that runs out ends in infinite
        distances, or products of minus infinity, and the index -1. float32 distances are rounded up.
    """
    check_include_self(include_self, Y, checked_metric(metric, METRICS))
    inputs = take_matrices(X, Y, stacks=True)
    may_run_out = not (radius is x_offsets is y_offsets is mask is exclude is None)
    points = None if may_run_out else inputs[-1].array.shape[-2] or None
    goal = Nearest(check_k(k, "k", points, skips_self=Y is None and not include_self), bool(include_self))
    return _find(
        goal,
        inputs,
        metric,
        radius=math.inf if radius is None else radius,
        offsets=(x_offsets, y_offsets),
        mask=mask,
        exclude=exclude,
        checks=bool(check_finite),
    )


def nearest(
    X: Any,
    Y: Any,
    *,
    metric: str = "euclidean",
    x_offsets: Any = None,
    y_offsets: Any = None,
    mask: Any = None,
    exclude: Any = None,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    """The row of Y nearest to each row of X, exactly. The arguments are as in `knn`.

    Returns:
        Distances and int64 indices, each of shape (..., n).
    """
    check_nearest_has_points(Y)
    inputs = take_matrices(X, Y, stacks=True)
    return _find(
        Nearest(1, flat=True),
        inputs,
        metric,
        offsets=(x_offsets, y_offsets),
        mask=mask,
        exclude=exclude,
        checks=bool(check_finite),
    )


def radius_neighbors(
    X: Any,
    Y: Any = None,
    *,
    radius: Any,
    metric: str = "euclidean",
    x_offsets: Any = None,
    y_offsets: Any = None,
    mask: Any = None,
) -> tuple[Any, ...]:
    """The rows of Y at most `radius` from each row of X, exactly. The arguments are as in `knn`.

    Returns:
        Distances, indices and offsets, as in a CSR matrix: query i has the entries from offsets[i] up to
        offsets[i + 1], nearest first. A stack's queries are numbered in row-major order.
    """
    return _find(
        Within(), take_matrices(X, Y, stacks=True), metric, radius=radius, offsets=(x_offsets, y_offsets), mask=mask
    )

"""`nearest`, `knn` and `radius_neighbors`."""

from typing import Any

from cupymix._arrays.tracking import is_tracked
from cupymix._search.inputs import check_nearest_has_points
from cupymix.neighbors._searches import Limits, find_k, find_one, find_within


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
        distances, or products of minus infinity, and the index -1. float32 distances are rounded up. They carry the
        gradient of a tensor that needs one.
    """
    options = k, metric, bool(include_self), bool(check_finite), Limits(radius, x_offsets, y_offsets, mask, exclude)
    if is_tracked(X, Y):
        from cupymix.neighbors import _operators

        return _operators.find_k(X, Y, *options)
    return find_k(X, Y, *options)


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
    limits = Limits(None, x_offsets, y_offsets, mask, exclude)
    if is_tracked(X, Y):
        from cupymix.neighbors import _operators

        distances, indices = _operators.find_k(X, Y, 1, metric, False, bool(check_finite), limits)
        return distances.squeeze(-1), indices.squeeze(-1)
    return find_one(X, Y, metric, bool(check_finite), limits)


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
    limits = Limits(radius, x_offsets, y_offsets, mask, None)
    if is_tracked(X, Y):
        from cupymix.neighbors import _operators

        return _operators.find_within(X, Y, metric, limits)
    return find_within(X, Y, metric, limits)

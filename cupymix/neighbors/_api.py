"""`nearest`, `knn` and `radius_neighbors`."""

from typing import Any

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import take_matrices
from cupymix._arrays.results import leading_operand
from cupymix._metrics import checked_metric
from cupymix._search import Index, Nearest, Within, find
from cupymix._search.goals import check_include_self, check_k, check_nearest_has_points, check_radius


def _find(goal: Nearest | Within, inputs: list[Operand], metric: str) -> tuple[Any, ...]:
    index = Index(inputs[-1], checked_metric(metric))
    return find(goal, index, inputs[0] if len(inputs) == 2 else None, leading_operand(inputs))


def knn(X: Any, Y: Any = None, *, k: int, metric: str = "euclidean", include_self: bool = False) -> tuple[Any, ...]:
    """The k rows of Y nearest to each row of X, exactly, with ties going to the lowest index.

    Args:
        X: Queries of shape (n, r).
        Y: The points searched, of shape (m, r). None means X, with each row left out of its own list.
        k: From 1 up to the number of points that a query can have.
        metric: "euclidean" (or "l2"), "sqeuclidean" or "cosine".
        include_self: With Y=None, make each row the first of its own k neighbours.

    Returns:
        Distances and int64 indices, each of shape (n, k), nearest first. float32 distances are rounded up.
    """
    check_include_self(include_self, Y)
    inputs = take_matrices(X, Y)
    k = check_k(k, "k", len(inputs[-1].array) or None, skips_self=Y is None and not include_self)
    return _find(Nearest(k, self_first=bool(include_self)), inputs, metric)


def nearest(X: Any, Y: Any, *, metric: str = "euclidean") -> tuple[Any, ...]:
    """The row of Y nearest to each row of X, exactly: distances and int64 indices, each of shape (n,)."""
    check_nearest_has_points(Y)
    return _find(Nearest(1, flat=True), take_matrices(X, Y), metric)


def radius_neighbors(X: Any, Y: Any = None, *, radius: float, metric: str = "euclidean") -> tuple[Any, ...]:
    """The rows of Y at most `radius` from each row of X, exactly. X, Y and `metric` are as in `knn`.

    Returns:
        Distances, indices and offsets, as in a CSR matrix: query i has the entries from offsets[i]
        up to offsets[i + 1], nearest first.
    """
    return _find(Within(check_radius(radius)), take_matrices(X, Y), metric)

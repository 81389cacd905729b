"""From the arguments of `nearest`, `knn` and `radius_neighbors` to a search."""

import math
from typing import Any, NamedTuple

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import take_matrices
from cupymix._arrays.results import leading_operand
from cupymix._metrics import METRICS, checked_metric, require_distance
from cupymix._search import Index, Nearest, Scope, Within, find
from cupymix._search.inputs import check_include_self, check_k, check_searchable
from cupymix.neighbors._scope import take_clouds, take_labels, take_mask, take_radius
from cupymix.neighbors._stacks import axes_of, find_in_stacks


class Limits(NamedTuple):
    """The arguments that say which points a query may find, as they were given. None sets no limit."""

    radius: Any
    x_offsets: Any
    y_offsets: Any
    mask: Any
    exclude: Any


def _find(goal: Nearest | Within, inputs: list[Operand], metric: str, limits: Limits, checks: bool) -> tuple[Any, ...]:
    x, y, metric, clouds = inputs[0].array, inputs[-1].array, checked_metric(metric, METRICS), None
    radius, x_offsets, y_offsets, mask, exclude = limits
    has_radius = isinstance(goal, Within) or radius is not None
    if has_radius:
        require_distance(metric, "a radius")
    if x_offsets is None and y_offsets is None:
        check_searchable(inputs[-1].name, y.shape[-2])
    else:
        clouds = take_clouds(x_offsets, y_offsets, inputs, checks=checks)
    radius = take_radius(radius, axes_of(x.shape, y.shape).queries, checks=checks) if has_radius else math.inf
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


def find_k(X: Any, Y: Any, k: Any, metric: str, include_self: bool, checks: bool, limits: Limits) -> tuple[Any, ...]:
    """Runs `knn` on arrays that PyTorch is not tracking."""
    check_include_self(include_self, Y, checked_metric(metric, METRICS))
    inputs = take_matrices(X, Y, stacks=True)
    may_run_out = any(limit is not None for limit in limits)
    points = None if may_run_out else inputs[-1].array.shape[-2] or None
    goal = Nearest(check_k(k, "k", points, skips_self=Y is None and not include_self), include_self)
    return _find(goal, inputs, metric, limits, checks)


def find_one(X: Any, Y: Any, metric: str, checks: bool, limits: Limits) -> tuple[Any, ...]:
    """Runs `nearest` on arrays that PyTorch is not tracking."""
    return _find(Nearest(1, flat=True), take_matrices(X, Y, stacks=True), metric, limits, checks)


def find_within(X: Any, Y: Any, metric: str, limits: Limits) -> tuple[Any, ...]:
    """Runs `radius_neighbors` on arrays that PyTorch is not tracking."""
    return _find(Within(), take_matrices(X, Y, stacks=True), metric, limits, True)

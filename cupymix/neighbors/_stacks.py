"""Stacks of clouds, as the search takes them: one matrix for each side, with the clouds one after another."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.library import module_of
from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import on_device_or_host
from cupymix._arrays.stacks import broadcast_stacks
from cupymix._search import Clouds, Index, Nearest, Scope, Within, find
from cupymix._search.inputs import CHECK_WAITS, LocatedErrors


class _Axes(NamedTuple):
    """Queries that share a cloud of Y are searched together, so Y is never repeated."""

    queries: results.Shape  # in the results
    order: tuple[int, ...]  # of those axes in the search, where Y's own come first
    is_moved: bool  # Those two differ.
    in_search: results.Shape
    clouds: Clouds | None


@functools.lru_cache(maxsize=256)
def axes_of(x: results.Shape, y: results.Shape) -> _Axes:
    queries = (*broadcast_stacks(x, y), x[-2])
    own = (1,) * (len(queries) + 1 - len(y)) + y[:-2] + (1,)
    is_shared = [length == 1 < its for length, its in zip(own, queries, strict=True)]
    order = sorted(range(len(queries) - 1), key=is_shared.__getitem__)
    moves = [axis for axis in order if queries[axis] > 1] != [axis for axis, its in enumerate(queries[:-1]) if its > 1]
    order = [*(order if moves else range(len(order))), len(order)]
    clouds = Clouds(math.prod(own)) if math.prod(own) > 1 and 0 not in queries else None
    return _Axes(queries, tuple(order), moves, tuple(queries[axis] for axis in order), clouds)


def as_matrix(operand: Operand, axes: _Axes | None, beside: list[Operand], uncapturable: str | None) -> Operand:
    """Reshapes a stack to a matrix.

    With `axes`, it is first broadcast to the queries and put in the search's order. The other arguments are for
    `OnDevice`.
    """
    array, features = operand.array, operand.array.shape[-1]
    if axes and (array.shape[:-1] != axes.queries or axes.is_moved):
        array = module_of(array).broadcast_to(array, (*axes.queries, features)).transpose(*axes.order, len(axes.order))
    if operand.device is None or array.flags.c_contiguous:
        return Operand(*operand[:3], array.reshape(-1, features), operand.device)
    with on_device_or_host(operand.device, beside, uncapturable):
        # As integers, a copy cannot change a value and needs no support for the dtype.
        return operand._replace(array=array.view(f"u{array.itemsize}").reshape(-1, features).view(array.dtype))


def _in_callers_order(goal: Nearest | Within, found: tuple[Any, ...], axes: _Axes) -> list[Any]:
    xp, back = module_of(found[0]), np.argsort(axes.order).tolist()
    if isinstance(goal, Nearest):
        return [array.transpose(*back, *range(len(back), array.ndim)) for array in found]
    distances, indices, offsets = found
    counts = xp.diff(offsets).reshape(axes.in_search).transpose(*back).ravel()
    starts = offsets[:-1].reshape(axes.in_search).transpose(*back).ravel()
    offsets = xp.concatenate([offsets[:1], counts.cumsum()])
    pairs = xp.arange(len(indices))
    pairs += (starts - offsets[:-1])[xp.searchsorted(offsets, pairs, side="right") - 1]
    return [distances[pairs], indices[pairs], offsets]


def find_in_stacks(goal: Nearest | Within, inputs: list[Operand], metric: str, scope: Scope) -> tuple[Any, ...]:
    """Searches X in Y, or X in itself, where at least one of the `inputs` is a stack."""
    axes, like = axes_of(inputs[0].array.shape, inputs[-1].array.shape), results.leading_operand(inputs)
    beside, waits = inputs + scope.operands, CHECK_WAITS if scope.checks else None
    index = Index(as_matrix(inputs[-1], None, beside, waits), metric, is_reused=False)
    queries = as_matrix(inputs[0], axes, beside, waits) if len(inputs) == 2 else None
    if scope.operands:
        scope = scope.with_columns(
            lambda column: as_matrix(column, axes, beside, waits), lambda column: as_matrix(column, None, beside, waits)
        )
    scope = Scope(scope.radius, axes.clouds, scope.checks, axes.in_search, None, scope.mask, scope.labels)
    with LocatedErrors(inputs if scope.checks else [], metric):
        if not axes.is_moved:
            return find(goal, index, queries, like, scope)
        found = find(goal, index, queries, None if like.device is None else like._replace(kind=Kind.CUPY), scope)
    with on_device_or_host(like.device, beside, None):
        return tuple(results.copy_as_kind(array, like) for array in _in_callers_order(goal, found, axes))

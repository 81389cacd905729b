"""Checked queries against prepared points, for the functions and the estimators alike. Results are on the host."""

import numbers
from typing import Any

import numpy as np

from cupymix._arrays.host_data import as_float
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values, fits_float32
from cupymix._arrays.results import empty_on_host
from cupymix.neighbors._reference import Array
from cupymix.neighbors._twin import Index, Search

_INDEX = np.dtype(np.int64)


def check_k(k: Any, name: str, points: int | None = None, *, skips_self: bool = False) -> int:
    if isinstance(k, bool) or not isinstance(k, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {k!r}")
    if int(k) < 1 or (points is not None and int(k) > points - skips_self):
        limit = "" if points is None else f", which is {points - skips_self}"
        raise ValueError(f"{name}={k} must be from 1 to the number of {'other ' * skips_self}points{limit}")
    return int(k)


def check_radius(radius: Any) -> float:
    if isinstance(radius, bool) or not isinstance(radius, numbers.Real):
        raise TypeError(f"radius must be a number, not {radius!r}")
    if not as_float(radius) >= 0:
        raise ValueError(f"radius must be zero or more, not {radius}")
    return as_float(radius)


def _checked_rows(operand: Operand, metric: str) -> Array:
    operand = to_host(operand)
    check_values(operand, finite=True, nonzero_rows=metric == "cosine")
    return np.asarray(operand.array)


def build_index(points: Operand, metric: str) -> Index:
    if not len(points.array):
        raise ValueError(f"{points.name} has no rows, so there is nothing to search")
    with np.errstate(all="ignore"):
        # A copy, since what is prepared would not follow later changes to the caller's array.
        return Index(_checked_rows(points, metric).copy(), metric)


def _start(index: Index, queries: Operand | None) -> tuple[Search, int, np.dtype[Any]]:
    rows = index.given if queries is None else _checked_rows(queries, index.metric)
    narrow = fits_float32(rows.dtype) and fits_float32(index.given.dtype)
    return Search(index, None if queries is None else rows), len(rows), np.dtype(np.float32 if narrow else np.float64)


def nearest_k(index: Index, queries: Operand | None, k: int, *, self_first: bool = False) -> tuple[Array, Array]:
    """No queries means the points themselves, each left out of its own list or put first in it."""
    with np.errstate(all="ignore"):
        search, count, dtype = _start(index, queries)
        distances, indices = empty_on_host((count, k), dtype), empty_on_host((count, k), _INDEX)
        if self_first:
            distances[:, 0], indices[:, 0] = 0, np.arange(count)
        if k > self_first:
            search.fill_nearest(distances[:, int(self_first) :], indices[:, int(self_first) :])
    return distances, indices


def within_radius(index: Index, queries: Operand | None, radius: float) -> tuple[Array, Array, Array]:
    with np.errstate(all="ignore"):
        search, _, dtype = _start(index, queries)
        return search.within(radius, dtype)

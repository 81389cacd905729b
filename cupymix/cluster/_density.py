"""DBSCAN by exact searches, in memory that is linear in the points for any radius. docs/methods.md describes it.

The same code runs on NumPy's and on CuPy's arrays.
"""

import math
from collections.abc import Callable

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Operand, take
from cupymix._cuda.arguments import ceil_div
from cupymix._search import Index, Nearest, Scope, find
from cupymix.cluster._components import Components
from cupymix.cluster._points import Array

_FIRST_LENGTH = 16  # of the list that every point gets
_LISTED_AT_ONCE = 2**23  # entries of longer lists
_SAMPLED_LABELS = 1024
_CROWDED_RATIO = 4  # of the radius over the reach of a point's first list
_CROWDED_ROOTS = 16  # times the root of the number of points: so many crowded ones cost as much as the further searches


def _commonest(labels: Array) -> int:
    """Returns the label that is commonest in a sample of them."""
    names, counts = np.unique(as_numpy(labels[:: ceil_div(len(labels), _SAMPLED_LABELS)]), return_counts=True)
    return int(names[counts.argmax()])


class DensityClusters:
    """Finds `is_core` and `labels` for the rows of a matrix. `weights` are float64 and beside it, or None."""

    def __init__(self, points: Array, weights: Array | None, radius: float, least_weight: int, metric: str) -> None:
        self._xp = xp = module_of(points)
        self._points, self._radius, self._least_weight, self._metric = points, radius, least_weight, metric
        self._count, self._all = len(points), xp.arange(len(points))
        self._index = Index(given := take("X", points), metric)
        # A last entry stands for a list's blanks.
        self._weights = None if weights is None else xp.concatenate([weights, xp.zeros(1)])
        first = Nearest(min(_FIRST_LENGTH, self._count), self_first=True)
        distances, lists = find(first, self._index, None, given, Scope(radius))
        self.is_core = self._core_points(lists)
        components = Components(self.is_core)
        components.unite(self._all, lists)
        # A point whose list is whole has no other edges, in either direction.
        if len(cut_short := xp.flatnonzero(self.is_core & ~self._are_whole(lists))):
            # Passing over a crowd's points takes time with the square of their number.
            crowded = int((distances[:, -1][cut_short].astype(float) < radius / _CROWDED_RATIO).sum())
            is_crowded = crowded > min(_CROWDED_ROOTS * math.sqrt(len(cut_short)), len(cut_short) / 2)
            (self._join_by_bits if is_crowded else self._join_by_exclusion)(components, cut_short)
        numbers = xp.cumsum(self.is_core & (components.roots == self._all)) - 1
        self.labels = self._with_borders(xp.where(self.is_core, numbers[components.roots], self._count), lists)

    def _are_whole(self, lists: Array) -> Array:
        """Whether each list has all the points within the radius: it ends in a blank, or it has every point."""
        return lists[:, -1] < (self._count if lists.shape[1] == self._count else 0)

    def _settle(self, rows: Array, lists: Array, settle: Callable[[Array, Array], Array]) -> None:
        """Calls settle(rows, lists), and again with longer lists for the rows for which it returns false."""
        length = max(4 * lists.shape[1], self._least_weight if self._weights is None else 0)
        rows = rows[~settle(rows, lists)]
        while len(rows):
            step, left = max(1, _LISTED_AT_ONCE // (length := min(length, self._count))), []
            for some in (rows[top : top + step] for top in range(0, len(rows), step)):
                queries = take("X", self._points[some])
                longer = find(Nearest(length), self._index, queries, queries, Scope(self._radius))[1]
                left.append(some[~settle(some, longer)])
            rows, length = self._xp.concatenate(left), 4 * length

    def _core_points(self, first_lists: Array) -> Array:
        weights, least = self._weights, self._least_weight
        if weights is None and least <= first_lists.shape[1]:
            return first_lists[:, least - 1] >= 0
        is_core = self._xp.zeros(self._count, bool)
        if weights is None and least > self._count:
            return is_core
        may_fall = weights is not None and bool((weights < 0).any())

        def settle(rows: Array, lists: Array) -> Array:
            if weights is None:
                is_enough = (lists[:, min(least, lists.shape[1]) - 1] >= 0) & (lists.shape[1] >= least)
            else:
                is_enough = weights[lists].sum(axis=1) >= least
            is_core[rows] = is_enough
            return self._are_whole(lists) | (is_enough & (not may_fall))

        self._settle(self._all, first_lists, settle)
        return is_core

    def _join_to_nearest(
        self, components: Components, rows: Array, others: Array, labels: tuple[Operand, Operand] | None = None
    ) -> Array:
        """Joins each of those points to the nearest of the others within the radius. Returns which have one."""
        index = Index(take("X", self._points[others]), self._metric, is_reused=False)
        queries = take("X", self._points[rows])
        found = find(Nearest(1), index, queries, queries, Scope(self._radius, labels=labels))[1]
        components.unite(rows, self._xp.where(found < 0, -1, others[found]))
        return found[:, 0] >= 0

    def _join_by_exclusion(self, components: Components, rows: Array) -> None:
        """Joins the components of those core points, each of which looks for a point that is not in its own."""
        while True:
            # The others' searches find all the edges of the largest.
            stays = (labels := components.roots[rows]) == _commonest(labels)
            if not len(asking := self._xp.flatnonzero(~stays)):
                return
            sides = take("exclude", labels[asking][:, None]), take("exclude", labels[:, None])
            # Components only grow, so a point that finds nothing is done.
            stays[asking] = has_found = self._join_to_nearest(components, rows[asking], rows, sides)
            if not has_found.any():
                return
            rows = rows[stays]

    def _join_by_bits(self, components: Components, rows: Array) -> None:
        """The same in more searches, none of which passes over the points of a query's own component.

        Any two components differ in some bit of their numbers. For each bit, those that have it search the others.
        """
        has_joined = True
        while has_joined:
            names, numbers = self._xp.unique(components.roots[rows], return_inverse=True)
            has_joined = False
            for bit in range((len(names) - 1).bit_length()):
                asking = (numbers >> bit & 1) == 1
                has_joined |= bool(self._join_to_nearest(components, rows[asking], rows[~asking]).any())
                if ((roots := components.roots[rows]) == roots[0]).all():
                    return

    def _with_borders(self, labels: Array, first_lists: Array) -> Array:
        """Gives each other point the least label of its core neighbours, or -1. Only core labels are under `count`."""
        xp = self._xp
        of_core = xp.concatenate([labels, xp.full(1, self._count)])

        def settle(rows: Array, lists: Array) -> Array:
            labels[rows] = of_core[lists].min(axis=1)
            return self._are_whole(lists)

        if 0 < len(others := xp.flatnonzero(~self.is_core)) < self._count:
            self._settle(others, first_lists[others], settle)
        return xp.where(labels < self._count, labels, -1)

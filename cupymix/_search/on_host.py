"""A search on the host, from the arguments as they were given to results of their kind."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values
from cupymix._metrics import METRICS
from cupymix._search import host, host_clouds, host_repeats
from cupymix._search.goals import Nearest, Within
from cupymix._search.host_closest import closest
from cupymix._search.placed import INDEX, Placed
from cupymix._search.reference import Array, compared_rows, reported_distances


class OnHost(Placed):
    def _checked_rows(self, operand: Operand) -> Array:
        """Checks an operand, and returns its rows as the reference compares them."""
        if self.scope.checks:
            METRICS[self.index.metric].check(operand)
        else:
            check_values(operand, finite=False, nonzero_rows=False)
        return compared_rows(to_host(operand).array, self.index.metric)

    @functools.cached_property
    def _rules(self) -> host.Rules:
        radius, labels = (scope := self.scope.on_host()).radius, scope.labels
        radii = np.broadcast_to(np.float64(radius.array[:, 0] if isinstance(radius, Operand) else radius), self.count)
        both = labels and (labels[0].array[:, 0], labels[1].array[:, 0])
        return host.Rules(radii if isinstance(radius, Operand) or radius < math.inf else None, both, scope.advance)

    @functools.cached_property
    def _mask(self) -> Array | None:
        return self.scope.mask and to_host(self.scope.mask).array[:, 0]

    def _visit(self, goal: Nearest | Within, take: Callable[[host.Pairs], None]) -> None:
        if self.scope.checks and not (self.scope.clouds or self.scope.mask) and len(self.index.points.array):
            x = None if self.queries is None else self._checked_rows(self.queries)
            return host_repeats.visit(goal, self.index.on_host(), x, self._rules, take)
        sides = [self._checked_rows(operand) for operand in self.inputs]
        return host_clouds.visit(goal, sides, self.scope.clouds, self._mask, self._rules, self.index.metric, take)

    def _columns(self, found: host.Pairs) -> tuple[Array, ...]:
        """The pairs' entries in each of the results."""
        x, y, metric = self.inputs[0].array, self.index.points.array, self.index.metric
        distances = reported_distances(found.values, x, y, found.queries, found.points, metric, self.dtype)
        cloud_points = self.scope.cloud_points(len(y))
        return distances, found.points % cloud_points if cloud_points else found.points, found.squares, found.bands

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        found, lists = self._blank_lists(goal)

        def write(pairs: host.Pairs, columns: Array) -> None:
            places = pairs.queries * goal.k + columns
            for whole, column in zip(lists, self._columns(pairs), strict=False):
                whole.reshape(-1)[places] = column

        if not goal.self_first:
            self._visit(Nearest(goal.k), lambda pairs: write(pairs, pairs.ranks()))
            return found
        rows, own = compared_rows(self.inputs[0].array, self.index.metric), np.arange(self.count)
        own = own if self._mask is None else own[self._mask]
        selves = host.Pairs.referenced(rows, rows, own, own, self._rules, self.index.metric)
        has_self = np.bincount(selves.queries, minlength=self.count)

        def take(pairs: host.Pairs) -> None:
            fits = (columns := has_self[pairs.queries] + pairs.ranks()) < goal.k
            write(pairs, columns) if fits.all() else write(pairs.where(fits), columns[fits])

        self._visit(Nearest(goal.k - int(has_self.all())), take)
        write(selves, np.zeros_like(selves.queries))
        return found

    def _labels(self) -> tuple[Any, ...]:
        x, index = self._checked_rows(self.inputs[0]), self.index.on_host()
        return (closest(index, index.queries(x)).labels.astype(np.int32),)

    def _within(self, goal: Within) -> tuple[Any, ...]:
        pieces, offsets = [[np.empty(0, dtype)] for dtype in self._dtypes(goal)], np.zeros(self.count + 1, INDEX)
        total = 0

        def take(pairs: host.Pairs) -> None:
            nonlocal total
            host.require_room(total := total + len(pairs.queries))
            for of_result, column in zip(pieces, self._columns(pairs), strict=False):
                of_result.append(column)
            np.add.at(offsets, pairs.queries + 1, 1)

        self._visit(goal, take)
        return *map(np.concatenate, pieces), offsets.cumsum()

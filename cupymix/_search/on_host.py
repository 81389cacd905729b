"""A search on the host, from the arguments as they were given to results of their kind."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values
from cupymix._metrics import METRICS
from cupymix._search import host, host_clouds, host_repeats
from cupymix._search.goals import Nearest, Within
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

    def _radii(self) -> Array:
        radius = self.scope.on_host().radius
        return np.broadcast_to(np.float64(radius.array[:, 0] if isinstance(radius, Operand) else radius), self.count)

    def _visit(self, goal: Nearest | Within, take: Callable[[host.Pairs], None]) -> None:
        if self.scope.checks and not self.scope.clouds and len(self.index.points.array):
            x = None if self.queries is None else self._checked_rows(self.queries)
            return host_repeats.visit(goal, self.index.on_host(), x, self._radii(), take, self.scope.advance)
        sides = [self._checked_rows(operand) for operand in self.inputs]
        return host_clouds.visit(goal, sides, self.scope.clouds, self._radii(), self.index.metric, take)

    def _columns(self, found: host.Pairs) -> tuple[Array, ...]:
        """The pairs' entries in each of the results."""
        x, y, metric = self.inputs[0].array, self.index.points.array, self.index.metric
        distances = reported_distances(found.values, x, y, found.queries, found.points, metric, self.dtype)
        cloud_points = self.scope.cloud_points(len(y))
        return distances, found.points % cloud_points if cloud_points else found.points, found.squares, found.bands

    def _nearest(self, goal: Nearest) -> tuple[Any, ...]:
        found, lists = self._blank_lists(goal)

        def take(pairs: host.Pairs, first_column: int = goal.self_first) -> None:
            places = pairs.queries * goal.k + first_column + pairs.ranks()
            for whole, column in zip(lists, self._columns(pairs), strict=False):
                whole.reshape(-1)[places] = column

        self._visit(Nearest(goal.k - goal.self_first), take)
        if goal.self_first:
            rows, own = compared_rows(self.inputs[0].array, self.index.metric), np.arange(self.count)
            take(host.Pairs.referenced(rows, rows, own, own, self._radii(), self.index.metric), 0)
        return found

    def _labels(self) -> tuple[Any, ...]:
        x, index = self._checked_rows(self.inputs[0]), self.index.on_host()
        return (host.Search(index, host.Queries.of(x, index.centre)).closest().astype(np.int32),)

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

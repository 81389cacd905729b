"""Batches of clouds, with the exact neighbours of each cloud alone."""

import copy

import numpy as np

import cupymix
from tests.support.reference import distances, reference_squares, share_of_tolerance


def offsets_of(sizes):
    return np.r_[0, np.cumsum(sizes)].astype(np.int64)


def _ranked(x, y, metric, first_index):
    """For each query: the indices, reference values and exact distances of the finite points, nearest first."""
    others = x if y is None else y
    if not (len(x) and len(others)):
        return [(np.empty(0, np.int64), np.empty(0), np.empty(0))] * len(x)
    with np.errstate(all="ignore"):
        squares, exact = reference_squares(x, y, metric), distances(x, y, metric)
        values = {"euclidean": np.sqrt(squares), "sqeuclidean": squares, "cosine": squares / 2}[metric]
    ranked = []
    for query, order in enumerate(squares.argsort(axis=1, kind="stable")):
        order = order[np.isfinite(squares[query, order])]
        if y is None:  # The query comes first, and is dropped later unless it is wanted.
            order = np.r_[order[order == query], order[order != query]]
        ranked.append((first_index + order, values[query, order], exact[query, order]))
    return ranked


class Batch:
    """One reference for any number of searches: of one cloud, of clouds of the given sizes, or of stacks."""

    on_host, has_self, options = False, True, None

    def __init__(self, engines, x, y=None, x_sizes=None, y_sizes=None, metric="euclidean"):
        self.engines, self.x, self.y, self.metric, self.shape = engines, x, y, metric, x.shape[:-1]
        sides = {"x_offsets": x_sizes, "y_offsets": y_sizes}
        self.offsets = {name: offsets_of(sizes) for name, sizes in sides.items() if sizes is not None}
        x_offsets = self.offsets.get("x_offsets", [0, len(x)])
        y_offsets = x_offsets if y is None else self.offsets.get("y_offsets", [0, len(y)])
        self.ranked = []
        for b in range(len(x_offsets) - 1):
            points = None if y is None else y[y_offsets[b] : y_offsets[b + 1]]
            self.ranked += _ranked(x[x_offsets[b] : x_offsets[b + 1]], points, metric, y_offsets[b])

    @classmethod
    def of_stacks(cls, engines, x, y=None, metric="euclidean"):
        batch = cls(engines, np.empty((0, 1)), metric=metric)
        stack = np.broadcast_shapes(x.shape[:-2], (x if y is None else y).shape[:-2])
        batch.x, batch.y, batch.shape = x, y, (*stack, x.shape[-2])
        for at in np.ndindex(stack):
            queries, points = (
                None if side is None else np.broadcast_to(side, stack + side.shape[-2:])[at] for side in (x, y)
            )
            batch.ranked += _ranked(queries, points, metric, 0)
        return batch

    def restricted(self, mask=None, exclude=None):
        """Returns the batch in which only points that are true in `mask`, and lack the query's label, can be found."""
        batch, points = copy.copy(self), (self.x if self.y is None else self.y).shape[-2]
        batch.options = {"mask": mask} if exclude is None else {"mask": mask, "exclude": exclude}
        x_labels, y_labels = exclude or (0, 1)

        def by_query(of_points):
            return np.broadcast_to(np.expand_dims(np.atleast_1d(of_points), -2), (*self.shape, points)).reshape(
                -1, points
            )

        allowed = by_query(True if mask is None else mask) & (
            by_query(y_labels) != np.broadcast_to(x_labels, self.shape).reshape(-1, 1)
        )
        batch.ranked = [
            [part[its[found[0]]] for part in found] for found, its in zip(self.ranked, allowed, strict=True)
        ]
        batch.has_self = [
            len(found[0]) > 0 and its[found[0][0]] for found, its in zip(self.ranked, allowed, strict=True)
        ]
        return batch

    def radii(self, random):
        """For each query, one that some point meets exactly."""
        chosen = [values[random.integers(min(len(values), 12))] if len(values) else 1 for _, values, _ in self.ranked]
        return np.reshape(np.float64(chosen), self.shape)

    def _inside(self, radius, include_self=False):
        skips = np.broadcast_to(self.has_self, len(self.ranked)) & (self.y is None and not include_self)
        limits = np.broadcast_to(radius, self.shape).flat
        for (indices, values, exact), limit, first in zip(self.ranked, limits, map(int, skips), strict=True):
            yield exact[values <= limit][first:], indices[values <= limit][first:]

    def lists(self, k, radius=np.inf, include_self=False):
        wanted = np.full((len(self.ranked), k), np.inf), np.full((len(self.ranked), k), -1)
        for query, found in enumerate(self._inside(radius, include_self)):
            for whole, part in zip(wanted, found, strict=True):
                whole[query, : len(part)] = part[:k]
        return [whole.reshape(*self.shape, k) for whole in wanted]

    def _search(self, engine, function, **options):
        options = {**options, **self.offsets, **(self.options or {}), "metric": self.metric}
        if self.on_host:
            with engine.active():
                return function(self.x, self.y, **options)
        options = {
            name: engine.put(value) if isinstance(value, np.ndarray) else value for name, value in options.items()
        }
        if "exclude" in options:
            options["exclude"] = tuple(map(engine.put, options["exclude"]))
        return engine.search(function, self.x, self.y, **options)

    def knn(self, k, **options):
        exact, wanted = self.lists(k, options.get("radius", np.inf), options.get("include_self"))
        for engine in self.engines:
            if k == 1 and self.y is not None and "radius" not in options:
                options.pop("include_self", None)
                found, indices = (array[..., None] for array in self._search(engine, cupymix.nearest, **options))
            else:
                found, indices = self._search(engine, cupymix.knn, k=k, **options)
            assert (indices.dtype, indices.shape, found.shape) == (np.int64, wanted.shape, wanted.shape)
            assert (indices == wanted).all(), (engine, k)
            assert (found[wanted < 0] == np.inf).all()
            assert share_of_tolerance(found[wanted >= 0], exact[wanted >= 0], self.metric) <= 1, (engine, k)

    def within(self, radius):
        inside = [(np.empty(0), np.empty(0, np.int64)), *self._inside(radius)]
        exact, wanted = map(np.concatenate, zip(*inside, strict=True))
        for engine in self.engines:
            found, indices, offsets = self._search(engine, cupymix.radius_neighbors, radius=radius)
            assert offsets.tolist() == np.cumsum([len(part) for part, _ in inside]).tolist(), engine
            assert (indices == wanted).all(), engine
            assert share_of_tolerance(found, exact, self.metric) <= 1, engine
        return wanted

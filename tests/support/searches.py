"""Points of many kinds to search, with their exact neighbours."""

import itertools
import sys

import numpy as np

import cupymix
from cupymix._pairs import recipes
from cupymix._search import plan
from tests.support.reference import (
    distances,
    reference_order,
    reference_squares,
    rounded_root,
    share_of_tolerance,
    unbounded_squares,
)


class Case:
    """One reference, for any number of searches."""

    def __init__(self, engines, x, y=None, metric="euclidean", wide=False):
        self.engines, self.x, self.y, self.metric = engines, x, y, metric
        squares = unbounded_squares(x, y) if wide and metric != "cosine" else reference_squares(x, y, metric)
        self.order = reference_order(squares, y is None)
        with np.errstate(all="ignore"):
            values = {"euclidean": rounded_root(squares), "sqeuclidean": squares, "cosine": squares / 2}[metric]
            values = values.astype(float)
        self.values, self.exact = (
            np.take_along_axis(array, self.order, axis=1) for array in (values, distances(x, y, metric, wide))
        )

    def knn(self, *ks):
        for engine, k in itertools.product(self.engines, ks):
            found, indices = engine.search(cupymix.knn, self.x, self.y, k=k, metric=self.metric)
            assert indices.dtype == np.int64
            assert (indices == self.order[:, :k]).all(), (engine, k)
            assert share_of_tolerance(found, self.exact[:, :k], self.metric) <= 1, (engine, k)
        return indices

    def radius(self, radius):
        inside = self.values <= radius
        for engine in self.engines:
            found, indices, offsets = engine.search(
                cupymix.radius_neighbors, self.x, self.y, radius=radius, metric=self.metric
            )
            assert offsets.tolist() == [0, *inside.sum(axis=1).cumsum()], engine
            assert (indices == self.order[inside]).all(), engine
            assert share_of_tolerance(found, self.exact[inside], self.metric) <= 1, engine

    def radius_of_share(self, share):
        """A radius that some pair meets exactly."""
        self.radius(np.sort(self.values, axis=None)[int(share * (self.values.size - 1))] if self.values.size else 1)


def forget_plans():
    plan._usable_plan.cache_clear()
    recipes._history.cache_clear()
    if replays := sys.modules.get("cupymix._operators.replays"):  # which needs PyTorch
        replays._history.cache_clear()


def drawn_points(kind, count, features, random):
    noise = random.standard_normal((count, features))
    return {
        "normal": lambda: noise,
        "shifted": lambda: noise + 1e4,
        "tight blobs": lambda: 1e-4 * noise + random.standard_normal((9, features))[random.integers(9, size=count)],
        "loose blobs": lambda: noise + 30 * random.standard_normal((9, features))[random.integers(9, size=count)],
        "small integers": lambda: random.integers(1, 4, (count, features)),
        "duplicates": lambda: noise[random.integers(count // 20, size=count)],
        "heavy tails": lambda: noise * np.exp(4 * random.standard_normal((count, 1))),
        "a sorted line": lambda: np.linspace(1, 2, count)[:, None] * noise[0] + 1e-5 * noise,
    }[kind]()


KINDS = "normal,shifted,tight blobs,loose blobs,small integers,duplicates,heavy tails,a sorted line"


def awkward_points(kind, count, features, random):
    noise = random.standard_normal((count, features))
    return {
        "normal": lambda: noise,
        "lattice": lambda: random.integers(0, round(count ** (1 / features)) + 1, noise.shape) / 10,
        "equal": lambda: np.full(noise.shape, 0.3),
        "repeats": lambda: np.where(random.random((count, 1)) < 0.4, noise[0], noise),
        "line": lambda: noise[:, :1] * noise[0],
        "stray": lambda: np.where(np.arange(count)[:, None] == count // 2, 1e12, noise),
        "any magnitude": lambda: np.sign(noise) * 10.0 ** random.uniform(-30, 30, (count, 1)) * abs(noise),
        "signed zeros": lambda: np.where(abs(noise) < 1, np.copysign(0, noise), noise.round()),
        "far from zero": lambda: 1e9 + noise,
    }[kind]()


AWKWARD = ["normal", "lattice", "equal", "repeats", "line", "stray", "any magnitude", "signed zeros", "far from zero"]

"""Points built to make the estimates as wrong as they can be."""

import numpy as np


def aligned_roundings(rows, features, rng):
    """Rows of length about 4000 whose low parts are nearly 1/2 and share a sign, so that no errors cancel."""
    size = 4050 / np.sqrt(features)
    return np.floor(size * rng.uniform(0.97, 1, (rows, features))) + rng.uniform(0.45, 0.499, (rows, features))


def one_large_feature(rows, features, rng):
    """Every other product falls just under the grid on which the tensor cores add."""
    points = np.ones((rows, features)) * 2.0 ** rng.uniform(-14, -11, (rows, 1))
    points[:, 0] = 1
    return points


def wide_exponents(rows, features, rng):
    return rng.standard_normal((rows, features)) * 2.0 ** rng.integers(-40, 1, (rows, features))


def mixed_lengths(rows, features, rng):
    return rng.standard_normal((rows, features)) * 10.0 ** rng.uniform(-6, 6, (rows, 1))


def gaussian(rows, features, rng):
    return rng.standard_normal((rows, features))


def integers(rows, features, rng):
    return rng.integers(-255, 256, (rows, features)).astype(float)


KINDS = [aligned_roundings, one_large_feature, wide_exponents, mixed_lengths, gaussian, integers]


def with_neighbours(x, relative_squares, rng):
    """For each row, one whose squared distance from it is the given share of its squared length."""
    steps = rng.standard_normal(x.shape)
    lengths = np.sqrt(relative_squares * (x**2).sum(axis=1) / (steps**2).sum(axis=1))
    return x + steps * lengths[:, None]


def tight_clusters(count, features, rows=(150, 200)):
    """Two sets of float32 rows. About one centre, a pair in the same cluster is rejected."""
    rng = np.random.default_rng(count)
    centres = 1000 * rng.standard_normal((count, features))
    return [np.float32(centres[rng.integers(count, size=n)] + rng.standard_normal((n, features))) for n in rows]


def about_the_origin(x):
    """Among many more zero rows, which put the engine's centre at the origin."""
    spread = np.zeros((len(x) * 9, x.shape[1]), x.dtype)
    spread[: len(x)] = x
    return spread

"""Triangular and positive definite matrices, and how near results must come to them."""

import numpy as np

TOLERANCE = {"float32": 1e-5, "float64": 1e-12}


def triangle(size, upper, diagonal=True):
    mask = np.tri(size, k=diagonal - 1, dtype=bool)
    return mask.T if upper else mask


def positive_definite(size, dtype):
    roots = np.random.default_rng(size).standard_normal((size, 2 * size + 1))
    return (roots @ roots.T / (2 * size + 1)).astype(dtype)


def with_rubbish(matrix, upper):
    """Distinct values in the other triangle, and NaN, which would spread if it were read."""
    rubbish = np.arange(matrix.size).reshape(matrix.shape) * np.where(np.arange(len(matrix)) % 2, np.nan, 1)
    return np.where(triangle(len(matrix), upper), matrix, rubbish).astype(matrix.dtype)


def assert_close(got, expected, inside):
    """Exactly equal outside the triangle."""
    np.testing.assert_array_equal(got[~inside], expected[~inside].astype(got.dtype))
    assert (abs(got - expected)[inside] <= TOLERANCE[got.dtype.name] * abs(expected[inside]).max(initial=0)).all()

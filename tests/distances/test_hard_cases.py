"""Inputs of the kinds that break other libraries."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.support.altered_kernels import altered
from tests.support.engines import Engine
from tests.support.reference import HAS_WIDE_FLOATS, assert_within

f4, rng = np.float32, np.random.default_rng
needs_wide_floats = pytest.mark.skipif(not HAS_WIDE_FLOATS, reason="long double is only float64 here")


def _one_feature_dominates():
    x = rng(2).random((64, 16)).astype(f4)
    x[:, 0] += 3000
    return x


_COPIED = rng(1).normal(40, 9, (32, 7))
_FAR = (1000 + rng(3).random((64, 8))).astype(f4)

# X, Y, and the squared distances of X's first row where they are known.
CASES = {
    "self_distances": (rng(0).normal(3, 1, (64, 48)).astype(f4), None, None),
    "copy_of_x": (_COPIED, _COPIED.copy(), None),
    "large_neighbours": (f4([[700001]]), f4([[700004]]), [9]),
    "wide_and_close": (np.ones((1, 2048), f4), np.ones((1, 2048), f4) + f4(2**-12), [2**-13]),
    "one_feature_dominates": (_one_feature_dominates(), _one_feature_dominates(), None),
    "one_query": (_FAR[:1], _FAR, None),
    "all_queries": (_FAR, _FAR.copy(), None),
    "far_cloud": (f4([4096, -2048, 32]) + f4([[0, 0, 0], [0.125, 0, 0], [0, 0.375, 0]]), None, [0, 1 / 64, 9 / 64]),
    "negative_squares": (rng(5).random((200, 6)).astype(f4), rng(5).random((200, 6)).astype(f4), None),
    "constant_rows": (np.full((2, 64), 0.3, f4), None, [0, 0]),
    "half_overflow": (np.full((1, 256), 40, "f2"), np.full((1, 256), -40, "f2"), [1638400]),
    "equal_in_half": (f4([[1 + 2**-12]]), f4([[1], [1 + 3 * 2**-13]]), [2**-24, 2**-26]),
    "symmetry": (rng(6).normal(5, 1, (97, 13)), None, None),
    "stays_float64": (np.array([[1.0]]), np.array([[1 + 2**-40]]), [2**-80]),
    "unsigned": (np.uint8([[3, 250]]), np.uint8([[250, 3]]), [122018]),
    "fortran": (np.asfortranarray(np.arange(12, dtype=f4).reshape(4, 3)), None, [0, 27, 108, 243]),
    "strided": (np.arange(24, dtype=f4).reshape(4, 6)[::-1, ::2], None, [0, 108, 432, 972]),
    "square_root": (f4([[0, 0]]), f4([[5, 12]]), [169]),
}


def padded(points, seed):
    if points is None:
        return None
    extra = rng(seed).uniform(0, 100, (150, points.shape[1] + 40)).astype(points.dtype)
    return np.vstack([np.pad(points, ((0, 0), (0, 40))), extra])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("pad", [False, True], ids=["plain", "padded"])
def test_reported_faults(engine, name, pad):
    x, y, first_row = CASES[name]
    if pad:
        x, y = padded(x, 0), padded(y, 1)
    rtol = 2e-3 if engine.route == "one_product" else None
    squares = engine.cdist(x, y, "sqeuclidean", rtol=rtol)
    assert_within(squares, x, y, "sqeuclidean", rtol)
    assert_within(engine.cdist(x, y, rtol=rtol), x, y, rtol=rtol)
    if first_row:
        tolerance = rtol or (1e-5 if squares.dtype == f4 else 1e-11)
        np.testing.assert_allclose(squares[0, : len(first_row)], first_row, rtol=tolerance)


def test_empty_operands(planned):
    x, nothing = np.ones((32, 3), f4), np.empty((0, 3), f4)
    assert planned.cdist(x, nothing).shape == (32, 0)
    assert planned.info(nothing, x).fallback_fraction == 0
    assert planned.cdist(np.empty((0, 4, 3))).shape == (0, 4, 4)
    assert planned.pdist(nothing).shape == (0,)


def test_more_rows_than_a_grid_axis_holds(planned):
    x, y = np.zeros((2**24 + 1, 1), f4), f4([[2]])
    assert (planned.cdist(x, y, "sqeuclidean") == 4).all()
    assert (planned.cdist(y, x, "sqeuclidean") == 4).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("scale", [1e-44, 1e-38, 1e-22, 1e-19, 1e-15, 1e15, 3e18, 1e30, 5e37])
def test_the_ends_of_float32(engine, metric, scale):
    x, y = ((rng(seed).uniform(1, 5, (rows, 19)) * scale).astype(f4) for seed, rows in ((0, 70), (1, 131)))
    x[::2] *= -1
    y[0] = x[0]
    assert_within(engine.cdist(x, y, metric), x, y, metric)


@needs_wide_floats
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("scale", [1e-322, 2e-309, 1e-200, 1e-160, 2e-155, 1e-145, 1e145, 1e153, 1e200, 3e307])
def test_the_ends_of_float64(engine, metric, scale):
    x, y = (rng(seed).uniform(1, 5, (rows, 19)) * scale for seed, rows in ((0, 70), (1, 131)))
    x[::2] *= -1
    y[0] = x[0]
    assert_within(engine.cdist(x, y, metric), x, y, metric, wide=True)


@pytest.mark.parametrize("scale", [1e-50, 1e-40, 1e-21, 1e18, 1e38, 1e60])
def test_float64_points_with_float32_results(engine, scale):
    x = (1e9 + rng(0).standard_normal((140, 19))) * scale
    for metric in ("euclidean", "sqeuclidean"):
        assert_within(engine.cdist(x, x[::-1], metric, dtype=f4), x, x[::-1], metric)


def test_tiny_differences_among_ordinary_values(engine):
    x = rng(0).standard_normal((140, 33)).astype(f4)
    x[:, 5] = 0
    y = x.copy()
    y[:, 5] = np.geomspace(1e-45, 1e-10, len(y))
    assert_within(engine.cdist(x, y), x, y)
    both = np.vstack([x, y])
    assert_within(engine.cdist(both), both)
    assert_within(engine.pdist(both), both)


def repeats_with_a_dead_feature(dtype, features, share):
    """That share of the rows are equal, but for the last, which differs by so little that its square underflows."""
    x = rng(0).standard_normal((256, features)).astype(dtype)
    x[:, -2] = 1e-33 if dtype == "f4" else 1e-200
    x[rng(1).random(len(x)) < share] = x[-1] = x[0]
    x[-1, -2] *= 2
    return x


@pytest.mark.parametrize("share", [0.03, 0.25, 1], ids=["few pairs", "fans", "whole tiles"])
@pytest.mark.parametrize(("dtype", "features"), [("f4", 3), ("f4", 200), ("f8", 200)])
def test_equal_rows_are_told_from_rows_whose_square_underflows(engine, dtype, features, share):
    x = repeats_with_a_dead_feature(dtype, features, share)
    for rows in x, x[-2:]:
        got, equal = engine.cdist(rows, x.copy()), (rows[:, None] == x).all(axis=2)
        assert ((got == 0) == equal).all()
        assert not np.signbit(got).any()
        assert got[-1, 0] == pytest.approx(x[0, -2], rel=1e-6, abs=0)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "features"), [("f4", 3), ("f4", 200), ("f8", 200)])
def test_equal_rows_are_spared_the_slow_compensated_sum(dtype, features):
    with altered("common/compensated.cuh", "double largest = 0;", "return {49, 1}; double largest = 0;"):
        for share, first in itertools.product([0.03, 0.25, 1], [0, -2]):
            x = repeats_with_a_dead_feature(dtype, features, share)
            got = Engine(True).cdist(x[first:], x.copy())
            assert (got[(x[first:, None] == x).all(axis=2)] == 0).all()
            assert got[-1, 0] == 7


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8"], ids=str
)
def test_every_dtype_over_its_range(planned, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = rng(0).integers(limits.min, limits.max, (150, 21), dtype, endpoint=True)
        x[0] = limits.min
        x = x >> 11 << 11 if dtype.itemsize == 8 else x
    else:
        x = (rng(0).standard_normal((150, 21)) * (rng(1).random((150, 21)) < 0.5)).astype(dtype)
    for features in (21, 5):
        got = planned.cdist(x[:, :features])
        assert got.dtype == (f4 if dtype.itemsize < 4 or dtype == f4 else np.float64)
        assert_within(got, x[:, :features])
    other = rng(2).standard_normal((40, 21), f4)
    assert_within(planned.cdist(x, other), x, other)


def test_very_wide_rows_meet_the_default(planned):
    x = np.full((6, 300_000), 0.1) + 1e-3 * rng(0).random((6, 300_000))
    y = np.zeros((2, 300_000))
    assert_within(planned.cdist(x, y), x, y, wide=True)
    assert_within(planned.cdist(x.astype(f4), y.astype(f4)), x.astype(f4), y)


@needs_wide_floats
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize(("dtype", "rtol"), [(f4, 2**-22), (f4, 1.5e-6), (f4, 0.9), ("f8", 2e-14), ("f8", 1e-4)])
def test_the_ends_of_rtol(planned, metric, dtype, rtol):
    x = (rng(0).standard_normal((150, 70)) * rng(1).random((150, 1)) + 0.5).astype(dtype)
    y = (x + rng(2).standard_normal(x.shape) * np.geomspace(1e-9, 1, len(x))[:, None]).astype(dtype)
    assert_within(planned.cdist(x, y, metric, rtol=rtol), x, y, metric, rtol, wide=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_unchecked_bad_row_spoils_only_its_own_entries(engine, bad, metric):
    x, y = rng(0).standard_normal((140, 20), f4), rng(1).standard_normal((150, 20), f4)
    x[2, 3], y[-1] = bad, -bad
    got = engine.cdist(x, y, metric, check_finite=False)
    assert not np.isfinite(got[2]).any()
    assert not np.isfinite(got[:, -1]).any()
    assert_within(np.delete(got, 2, axis=0)[:, :-1], np.delete(x, 2, axis=0), y[:-1], metric)

"""Kernel matrices and products, entry by entry against float64."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cupymix._pairs.switches import Switches
from cupymix.falkon import (
    GaussianKernel,
    LaplacianKernel,
    LinearKernel,
    MaternKernel,
    PolynomialKernel,
    SigmoidKernel,
    _cuda,
    _formulas,
    _plan,
)
from tests.support.cards import HOPPER
from tests.support.engines import Engine
from tests.support.falkon_reference import kernel_matrix

TOLERANCE = {"float32": 1e-5, "float64": 1e-11}
RADIAL = [GaussianKernel(2.0), LaplacianKernel(2.0), MaternKernel(2.0, 1.5), MaternKernel(2.0, 2.5)]
DOTS = [LinearKernel(0.5, 0.1), PolynomialKernel(0.5, 0.1, 3), SigmoidKernel(0.5, 0.1)]


def points(rows, features, dtype="float32", seed=0):
    return (np.random.default_rng([rows, seed]).standard_normal((rows, features)) * 2 / features**0.5).astype(dtype)


def call(engine, method, *arrays, repair_all=False, **options):
    with engine.active(repair_all):
        return engine.get(method(*map(engine.put, arrays), **options))


def fused_error(engine, kernel, x, y, **options):
    """The largest in any kernel value of either product, which a unit vector brings out alone."""
    exact = kernel_matrix(kernel, x, y)
    forward = call(engine, kernel.mmv, x, y, np.eye(len(y), dtype=x.dtype), **options)
    back = call(engine, kernel.dmmv, x, y, None, np.eye(len(x), dtype=x.dtype), **options)
    assert forward.dtype == back.dtype == x.dtype
    return float(np.maximum(abs(forward - exact), abs(back.T - exact)).max())


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", [*RADIAL, MaternKernel(2, 0.5), MaternKernel(2, np.inf), *DOTS], ids=str)
def test_the_matrix_and_both_products_match_the_reference(planned, kernel, dtype):
    x, y, v, w = (
        points(301, 20, dtype),
        points(135, 20, dtype),
        points(135, 1, dtype)[:, 0],
        points(301, 1, dtype)[:, 0],
    )
    exact, tolerance = kernel_matrix(kernel, x, y), TOLERANCE[dtype]
    matrix = call(planned, kernel, x, y)
    assert matrix.dtype == dtype
    assert abs(matrix - exact).max() <= tolerance
    assert abs(call(planned, kernel.mmv, x, y, v) - exact @ v).max() <= tolerance * abs(v).sum() / 10
    for given_v, given_w in (v, w), (v, None), (None, w):
        inner = (0 if given_v is None else exact @ v) + (0 if given_w is None else w)
        got = call(planned, kernel.dmmv, x, y, given_v, given_w)
        assert (got.shape, got.dtype) == ((135,), dtype)
        assert abs(got - exact.T @ inner).max() <= tolerance * abs(inner).sum()


def hard_points(kind, features):
    """X, and centres of which some are its rows and some are very near them."""
    rng, x = np.random.default_rng(0), points(264, features, "float64")
    if kind == "shifted":
        x += 5000
    if kind == "clusters":
        x += 300 * points(4, features)[np.arange(264) % 4]
    if kind == "heavy tails":
        x *= np.exp(3 * rng.standard_normal((264, 1)))
    if kind == "too long":
        x[::50] *= 1e30
    if kind == "integers":
        x = np.round(x * features**0.5 / 4)
    y = x[:132] + points(132, features, seed=1) * np.where(np.arange(132) % 3, np.geomspace(1e-5, 1, 132), 0)[:, None]
    return x.astype("f4"), y.astype("f4")


@pytest.mark.parametrize("kind", ["plain", "shifted", "clusters", "heavy tails", "too long", "integers"])
@pytest.mark.parametrize("kernel", RADIAL, ids=str)
def test_every_fused_value_is_within_the_tolerance(fuser, kernel, kind, record_property):
    error = fused_error(fuser, kernel, *hard_points(kind, 20))
    assert error <= 1e-5
    record_property("fused kernel values", error / 1e-5)


def test_the_plain_formula_would_fail_that_test():
    x, y = hard_points("clusters", 20)
    squares = (x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T
    assert abs(np.exp(-squares / 8) - kernel_matrix(RADIAL[0], x, y)).max() > 1e-3


@pytest.mark.parametrize("features", [1, 3, 4, 40, 128, 140])
def test_any_width_is_right_at_any_spread(fuser, features, record_property):
    x, y = hard_points("plain", features)
    offsets = points(3, features)[np.arange(264) % 3]
    for spread in 0, 4, 16, 100:
        error = fused_error(fuser, RADIAL[0], x + spread * offsets, y + spread * offsets[:132])
        assert error <= 1e-5
        record_property("fused kernel values", error / 1e-5)


@pytest.mark.parametrize(
    "kernel", [*RADIAL[:2], GaussianKernel(np.linspace(1, 3, 20))], ids=["gaussian", "laplacian", "each"]
)
@pytest.mark.parametrize("on_host", [False, True])
def test_clusters_get_local_frames_and_keep_the_tolerance(sweeper, kernel, on_host, monkeypatch):
    counts, choose = [], _cuda.choose_origins
    monkeypatch.setattr(_cuda, "choose_origins", lambda *given: counts.append(len(found := choose(*given))) or found)
    monkeypatch.setattr(_cuda, "_LEAST_FRAMED_PAIRS", 0)
    monkeypatch.setattr(_cuda, "_LEAST_FRAME_ROWS", 10)
    monkeypatch.setattr(_plan, "_HOST_BLOCK_BYTES", 0)
    if on_host:  # in several blocks
        monkeypatch.setattr(Engine, "put", lambda _, array: array)
        monkeypatch.setattr(Engine, "get", lambda _, array: array)
    offsets = 300 * points(5, 20)[np.random.default_rng(0).geometric(0.5, 1000) % 5]
    x = points(1000, 20) + offsets
    x[7] *= 50
    assert fused_error(sweeper, kernel, x, x[::7] + np.float32(0.01) * points(143, 20)) <= 1e-5
    assert all(5 <= count <= 8 for count in counts)
    assert len(counts) == 2


def test_rows_that_one_frame_serves_get_no_others():
    route = _plan.plan_route(_plan.ProductProblem(1, 1, 200, 1, "float32", np.inf, False, False), HOPPER, Switches())
    for sigma in 2, 0.1:  # At the second, rows are long, and yet no two are near.
        assert _cuda.choose_origins(points(500, 200), _formulas.Radial(np.inf, sigma), route, 64) is None


def test_repair_alone_gives_the_same_values(sweeper):
    assert fused_error(sweeper, RADIAL[0], *hard_points("plain", 20), repair_all=True) <= 1e-6


@pytest.mark.parametrize("features", [3, 20])
def test_float64_is_fused_too(planned, features):
    x, y = (part.astype(float) for part in hard_points("clusters", features))
    assert fused_error(planned, RADIAL[3], x, y) <= 1e-11


@pytest.mark.parametrize("sigma", [np.geomspace(0.3, 30, 20), 1e-25, 1e25], ids=["each", "tiny", "huge"])
def test_any_sigma_keeps_the_promise_far_from_the_origin(fuser, sigma):
    kernel = GaussianKernel(sigma)
    x, y = ((part * sigma / 3).astype("f4") for part in hard_points("shifted", 20))
    assert kernel_matrix(kernel, x, y).min() < 0.9
    assert fused_error(fuser, kernel, x, y) <= 1e-5
    assert abs(call(fuser, kernel, x, y) - kernel_matrix(kernel, x, y)).max() <= 1e-5


@pytest.mark.parametrize("kernel", RADIAL, ids=str)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_radial_matrix_is_symmetric_with_a_unit_diagonal(planned, kernel, dtype):
    x = planned.put(hard_points("shifted", 20)[0].astype(dtype))
    with planned.active():
        matrices = [planned.get(matrix) for matrix in (kernel(x), kernel(x, x), kernel(x, x.copy()))]
    assert all((matrix.diagonal() == 1).all() for matrix in matrices)
    assert all((matrix == matrix.T).all() for matrix in matrices[:2])


@pytest.mark.parametrize(
    ("rows", "centres", "features"), [(1, 1, 20), (70001, 1300, 20), (40001, 700, 128), (300, 9001, 140)]
)
def test_long_sums_are_right_and_repeatable(fuser, rows, centres, features):
    if not fuser.gpu:
        rows = rows // 20 + 1
    kernel, x, y, v = RADIAL[0], points(rows, features), points(centres, features, seed=1), points(centres, 1)
    exact = np.exp(
        (x.astype(float) @ y.T - np.add.outer(*((part.astype(float) ** 2).sum(1) / 2 for part in (x, y)))) / 4
    )
    assert (abs(call(fuser, kernel.mmv, x, y, v) - exact @ v) <= 1e-6 * exact @ abs(v)).all()
    first, *others = (call(fuser, kernel.dmmv, x, y, abs(v)) for _ in range(3))
    np.testing.assert_allclose(first, exact.T @ (exact @ abs(v)), rtol=1e-5)
    assert all((other == first).all() for other in others)


@pytest.mark.parametrize(
    "kernel", [RADIAL[0], GaussianKernel(np.arange(1.0, 21)), DOTS[1]], ids=["radial", "each", "dot"]
)
def test_sparse_strided_and_integer_points_give_the_same(on_each_device, kernel):
    x, y, v = (np.random.default_rng(0).poisson(0.3, shape).astype("u1") for shape in [(2100, 20), (50, 20), (50, 2)])
    exact = kernel_matrix(kernel, x, y)
    for form in sparse.csr_array, sparse.coo_matrix, np.asfortranarray, lambda rows: rows.astype(">f4"):
        np.testing.assert_allclose(kernel(form(x), form(y)), exact, 1e-5, 1e-5)
        np.testing.assert_allclose(kernel.dmmv(form(x), form(y), v), exact.T @ exact @ v, 1e-5)
    np.testing.assert_allclose(kernel(x)[-99:], kernel_matrix(kernel, x[-99:], x), 1e-5, 1e-5)


def test_empty_arguments_give_empty_or_zero_results(planned):
    kernel, some, none = GaussianKernel([1, 2]), np.ones((3, 2)), np.ones((0, 2))
    assert call(planned, kernel, none, some).shape == (0, 3)
    assert call(planned, kernel.mmv, some, none, np.ones(0)).tolist() == [0, 0, 0]
    assert call(planned, kernel.dmmv, none, some, np.ones((3, 1))).tolist() == [[0]] * 3
    assert call(planned, kernel.mmv, some, some, np.ones((3, 0))).shape == (3, 0)


def test_float64_in_any_argument_is_kept():
    x = points(5, 2)
    assert RADIAL[0].mmv(x, x, np.ones(5)).dtype == RADIAL[0](x, x.astype(float)).dtype == np.float64


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_value_that_is_not_finite_is_named(planned, dtype):
    good, bad = points(9, 4, dtype), points(9, 4, dtype)
    bad[7, 2] = np.nan
    with pytest.raises(ValueError, match="X has NaN at row 7, column 2"):
        call(planned, RADIAL[0].mmv, bad, good, np.ones(9))
    with pytest.raises(ValueError, match="Y has NaN at row 7, column 2"):
        call(planned, DOTS[0], good, np.asfortranarray(bad))
    with pytest.raises(ValueError, match="X has NaN at row 7, column 2"):
        RADIAL[0](sparse.csc_array(bad.astype(float)))


X = np.ones((3, 2))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: GaussianKernel(0)(X), ValueError, "positive and finite, not 0"),
        (lambda: GaussianKernel([1, np.nan])(X), ValueError, "positive and finite, not nan"),
        (lambda: GaussianKernel([1, 2, 3])(X), ValueError, "one for each of 2"),
        (lambda: GaussianKernel("auto")(X), TypeError, "sigma"),
        (lambda: GaussianKernel(1e-300)(X, [[0, 1e300]]), ValueError, "raise sigma"),
        (lambda: MaternKernel(1, 2)(X), ValueError, "nu must be"),
        (lambda: PolynomialKernel(degree=2.5)(X), ValueError, "whole number"),
        (lambda: LinearKernel(gamma=np.inf)(X), ValueError, "gamma must be finite"),
        (lambda: RADIAL[0](X, np.ones((3, 3))), ValueError, "2 features but Y has 3"),
        (lambda: RADIAL[0].mmv(X, X[:2], np.ones(3)), ValueError, "2 points of Y"),
        (lambda: RADIAL[0].dmmv(X, X), ValueError, "v, w or both"),
        (lambda: RADIAL[0].dmmv(X, X, np.ones(3), np.ones((3, 1))), ValueError, "same columns"),
        (lambda: RADIAL[0](np.zeros((10**7, 1), "u1")), MemoryError, "GB"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message), Engine(False).active():
        mistake()


@given(st.integers(1, 10**8), st.integers(1, 10**5), st.integers(1, 9000), st.floats(1, 1e4), st.booleans())
def test_blocks_fit_their_budget(rows, centres, features, multiple, on_host):
    for nu in 0.5, None:
        problem = _plan.ProductProblem(rows, centres, features, 2, "float32", nu, False, on_host)
        route = _plan.plan_route(problem, HOPPER, Switches())
        usable = int(multiple * _plan.least_bytes(problem, route, HOPPER))
        blocks = _plan.plan_blocks(problem, route, HOPPER, usable)
        memory = _plan.block_memory(problem, route, HOPPER, blocks.rows)
        assert memory.each * (-(-rows // blocks.rows) if blocks.kept else 1) + memory.shared <= usable


@pytest.mark.gpu
@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    "kernel", [RADIAL[0], GaussianKernel(np.arange(1.0, 21)), DOTS[1]], ids=["radial", "each", "dot"]
)
def test_products_and_matrices_stay_within_their_budget(kernel, on_host, pool_limit, cupy):
    x, y, v, w = points(20001, 20), points(301, 20), abs(points(301, 1)), abs(points(20001, 1))
    exact, placed = kernel_matrix(kernel, x, y), [part if on_host else cupy.asarray(part) for part in (x, y, v, w)]
    for method, count, expected in (
        (kernel, 2, exact),
        (kernel.mmv, 3, exact @ v),
        (kernel.dmmv, 4, exact.T @ (exact @ v + w)),
    ):
        with pytest.raises(MemoryError, match="max_gpu_mem=99 is too small") as caught:
            method(*placed[:count], max_gpu_mem=99)
        for budget in int(re.search(r"the least is (\d+)", str(caught.value))[1]), 4e6:
            with pool_limit(budget + (not on_host) * 4 * expected.size):
                got = cupy.asnumpy(method(*placed[:count], max_gpu_mem=budget))
            np.testing.assert_allclose(got, expected, 1e-5, 1e-5)


@pytest.mark.gpu
def test_host_rows_are_kept_in_several_blocks_and_may_meet_arrays_on_the_gpu(monkeypatch, cupy):
    monkeypatch.setattr(_plan, "_HOST_BLOCK_BYTES", 20_000)
    x, y, v = points(5001, 20), points(135, 20), abs(points(135, 1))
    exact = kernel_matrix(RADIAL[0], x, y)
    for placed in (x, cupy.asarray(y), v), (x, y, cupy.asarray(v)), (cupy.asarray(x), y, v):
        np.testing.assert_allclose(RADIAL[0].mmv(*placed).get(), exact @ v, 1e-5)
        np.testing.assert_allclose(RADIAL[0].dmmv(*placed).get(), exact.T @ exact @ v, 1e-5)
    np.testing.assert_allclose(RADIAL[0](x, cupy.asarray(y)).get(), exact, atol=1e-5)

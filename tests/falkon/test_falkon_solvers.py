"""The preconditioners and conjugate gradients, against dense float64."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from cupymix.falkon import FalkonPreconditioner, GaussianKernel, LogisticPreconditioner, SigmoidKernel, _factors
from cupymix.falkon._cg import ConjugateGradients
from cupymix.falkon._newton import default_schedule
from tests.support.engines import Engine
from tests.support.falkon_reference import factor_t, kernel_matrix

KERNEL, SIZE = GaussianKernel(1.5), 301
RNG = np.random.default_rng(0)
CENTRES, WEIGHTS, VECTORS = RNG.standard_normal((SIZE, 20)).astype("f4"), RNG.random(SIZE), RNG.random((SIZE, 3))
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
EPSILON = {"float32": 1e-5, "float64": 1e-13}


def factor_a(t, weights, penalty):
    return np.linalg.cholesky(t * weights @ t.T + penalty * np.eye(len(t))).T


def check_against(preconditioner, t, a, engine, dtype):
    def assert_close(got, expected):
        assert got.dtype == dtype
        assert abs(engine.get(got) - expected).max() <= TOLERANCE[dtype] * abs(expected).max()

    assert_close(preconditioner.dT, t.diagonal())
    assert_close(preconditioner.dA, a.diagonal())
    assert_close(preconditioner.fC * engine.put(1 - np.eye(SIZE, dtype=dtype)), np.triu(t, 1) + np.triu(a, 1).T)
    matrices = {"invT": t, "invA": a, "invTt": t.T, "invAt": a.T, "apply": a @ t, "apply_t": t.T @ a.T}
    for (name, matrix), vectors in itertools.product(matrices.items(), (VECTORS, VECTORS[:, 0])):
        given = engine.put(vectors.astype(dtype))
        assert_close(getattr(preconditioner, name)(given), np.linalg.solve(matrix, vectors))
        assert (engine.get(given) == vectors.astype(dtype)).all()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_both_factors_and_all_their_solves(planned, weights, dtype):
    with planned.active():
        made = FalkonPreconditioner(1e-3, KERNEL).init(planned.put(CENTRES.astype(dtype)), weights=weights)
    t = factor_t(KERNEL, CENTRES, EPSILON[dtype])
    check_against(made, t, factor_a(t, (1 if weights is None else weights) / SIZE, 1e-3), planned, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"max_gpu_mem": 1e6}, {"max_gpu_mem": 1e6, "devices": [0, 0]}], ids=str)
def test_a_buffer_beyond_the_budget_stays_on_the_host(options, pool_limit):
    with pool_limit(1e6):
        made = FalkonPreconditioner(1e-3, KERNEL, **options).init(CENTRES.astype(float))
    assert isinstance(made._factors.buffer, np.ndarray)
    t = factor_t(KERNEL, CENTRES, 1e-13)
    check_against(made, t, factor_a(t, 1 / SIZE, 1e-3), Engine(False), "float64")


def test_the_logistic_one_finds_t_once_for_the_same_centres(planned, monkeypatch):
    matrices, fill = [], _factors.fill_matrix
    monkeypatch.setattr(_factors, "fill_matrix", lambda *arguments: matrices.append(fill(*arguments)))
    made = LogisticPreconditioner(KERNEL, pc_epsilon=1e-4)
    for centres, scale, penalty, count in (CENTRES, 0, 1e-2, 1), (CENTRES, 3, 1e-4, 1), (CENTRES / 2, 1000, 1e-3, 2):
        t, beta = factor_t(KERNEL, centres, 1e-4), scale * (WEIGHTS - 0.5)
        with planned.active():
            made.init(planned.put(centres.astype(float)), planned.put(beta), penalty, 5000, intercept=-1)
        scores = t.T @ beta - 1
        check_against(made, t, factor_a(t, expit(scores) * expit(-scores) / 5000, penalty), planned, "float64")
        assert len(matrices) == count


def test_a_failed_factorisation_names_the_pivot_and_the_remedy(on_each_device):
    kernel = SigmoidKernel(beta=-5)
    made, matrix = FalkonPreconditioner(1e-3, kernel), kernel_matrix(kernel, CENTRES, CENTRES)
    pivot = next(size for size in range(SIZE) if np.linalg.eigvalsh(matrix[: size + 1, : size + 1])[0] < -1e-5 * SIZE)
    with pytest.raises(
        np.linalg.LinAlgError, match=f"pivot {pivot} .*raise pc_epsilon from 9\\.99.*e-06, or use float64"
    ):
        made.init(CENTRES)
    with pytest.raises(RuntimeError, match="call init first"):
        made.apply(VECTORS)
    with pytest.raises(np.linalg.LinAlgError, match=r"pivot 0 .*raise the penalty from 0"):
        FalkonPreconditioner(0, KERNEL).init(CENTRES, weights=np.zeros(SIZE))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: LogisticPreconditioner(KERNEL).invT(VECTORS), RuntimeError, "call init first"),
        (lambda: FalkonPreconditioner(-1, KERNEL).init(CENTRES), ValueError, "penalty"),
        (lambda: FalkonPreconditioner(1, "rbf").init(CENTRES), TypeError, "GaussianKernel"),
        (lambda: FalkonPreconditioner(1, KERNEL).init(CENTRES[:0]), ValueError, "no rows"),
        (lambda: FalkonPreconditioner(1, KERNEL).init(CENTRES, weights=-WEIGHTS), ValueError, "negative"),
        (lambda: FalkonPreconditioner(1, KERNEL).init(CENTRES, weights=[1]), ValueError, "301 centres"),
        (lambda: FalkonPreconditioner(1, KERNEL).init(CENTRES).invA([1]), ValueError, "301 centres"),
        (
            lambda: LogisticPreconditioner(KERNEL).init(CENTRES, WEIGHTS * np.inf, 1, 9),
            ValueError,
            "beta is not finite",
        ),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def conjugate_gradients(apply, b, most_steps, tol):
    solver = ConjugateGradients(apply, np.zeros_like(b), b, tol**2 * (b**2).sum(axis=0))
    while solver.active.any() and solver.steps < most_steps:
        solver.step()
    return solver.x, solver.steps


def test_far_apart_eigenvalues_are_each_solved_once():
    diagonal = np.repeat(np.geomspace(1, 1e10, 43), 7)[:, None]
    x, steps = conjugate_gradients(lambda u: diagonal * u, VECTORS, 999, 1e-6)
    assert steps <= SIZE  # as in exact arithmetic. Left to lose their orthogonality, the residuals take over 999.
    np.testing.assert_allclose(diagonal * x, VECTORS, atol=1e-4)


def test_each_column_has_its_own_scalars_and_stops_by_itself():
    diagonal = np.linspace(1, 30, SIZE)[:, None]
    b = np.column_stack([1e-9 * VECTORS[:, 0], np.eye(SIZE)[3], np.zeros(SIZE), 1e9 * VECTORS[:, 1]])
    together, steps = conjugate_gradients(lambda u: diagonal * u, b, 99, 1e-6)
    alone = [conjugate_gradients(lambda u: diagonal * u, column[:, None], 99, 1e-6) for column in b.T]
    assert [count for _, count in alone][1:3] == [1, 0]
    assert steps == max(count for _, count in alone) < 99
    np.testing.assert_allclose(together, np.hstack([x for x, _ in alone]), rtol=1e-12)
    assert (np.linalg.norm(diagonal * together - b, axis=0) <= 1e-6 * np.linalg.norm(b, axis=0)).all()


def test_a_direction_without_curvature_ends_the_solve():
    x, steps = conjugate_gradients(lambda u: -u, VECTORS, 99, 1e-6)
    assert (steps, x.any()) == (1, False)


@pytest.mark.parametrize("penalty", [0, 1e-9, 1e-6, 1e-2, 5])
@pytest.mark.parametrize("steps", [1, 2, 20])
def test_the_default_schedule_falls_to_the_penalty(penalty, steps):
    penalties = [step.penalty for step in default_schedule(penalty, steps, warm=False)]
    assert (len(penalties), penalties[-1]) == (steps, penalty)
    assert penalties == sorted(penalties, reverse=True)

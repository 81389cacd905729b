"""`cupymix.linalg` against NumPy and LAPACK: on the host, in the GPU's memory, and through it."""

import itertools
import pickle
import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from scipy import linalg as lapack

from cupymix import linalg
from tests.support.engines import Engine
from tests.support.matrices import assert_close, positive_definite, triangle, with_rubbish

BOTH = [False, True]
DTYPES = ["float32", "float64"]


@dataclass(frozen=True)
class Place:
    name: str
    engine: Engine
    on_host: bool = True
    options: dict = field(default_factory=dict)

    def put(self, array):
        return array if self.on_host else self.engine.put(array)

    def get(self, array):
        return array if self.on_host else array.get()

    def call(self, function, array, **options):
        with self.engine.active():
            return function(array, **options, **self.options)


PLACES = [
    Place("cpu", Engine(False)),
    Place("resident", Engine(True), on_host=False),
    Place("resident-in-strips", Engine(True), on_host=False, options={"max_gpu_mem": 200_000}),
    Place("in-core", Engine(True)),
    Place("out-of-core", Engine(True), options={"max_gpu_mem": 300_000}),
    Place("three-workers", Engine(True), options={"max_gpu_mem": 600_000, "devices": [0, 0, 0]}),
]


@pytest.fixture(params=[pytest.param(each, id=each.name, marks=[pytest.mark.gpu] * each.engine.gpu) for each in PLACES])
def place(request):
    return request.param


def laid_out(matrix, layout):
    if layout != "strided":
        return matrix.copy(layout)
    wide = np.zeros((2 * len(matrix), 3 * len(matrix)), matrix.dtype)
    wide[::-2, 1::3] = matrix
    return wide[::-2, 1::3]


def run_and_check_input(place, function, matrix, layout, overwrite, **options):
    given = place.put(laid_out(matrix, layout))
    result = place.call(function, given, overwrite=overwrite, **options)
    assert (result is given) == overwrite
    if not overwrite:
        np.testing.assert_array_equal(place.get(given), matrix)
    assert result.dtype == matrix.dtype
    return place.get(result)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("size", "layout"), [(0, "C"), (1, "F"), (67, "strided"), (293, "C"), (293, "F")])
def test_potrf_and_lauum_match_lapack(place, size, layout, dtype):
    whole = positive_definite(size, dtype)
    for upper, option, overwrite in itertools.product(BOTH, repeat=3):
        inside, matrix = triangle(size, upper), with_rubbish(whole, upper)
        factor = lapack.cholesky(whole.astype(float), lower=not upper)
        got = run_and_check_input(place, linalg.potrf, matrix, layout, overwrite, upper=upper, clean=option)
        assert_close(got, np.where(inside, factor, 0 if option else matrix), inside)

        part = np.where(inside, whole, 0).astype(float)
        got = run_and_check_input(place, linalg.lauum, matrix, layout, overwrite, upper=upper, write_opposite=option)
        written = inside.T if option else inside
        assert_close(got, np.where(written, part @ part.T if upper else part.T @ part, matrix), written)


@pytest.mark.parametrize("fault", [-1, 0, np.nan, np.inf])
@pytest.mark.parametrize("pivot", [0, 201, 292])
def test_a_failed_factorisation_names_its_pivot_and_spares_the_input(place, pivot, fault):
    for upper, clean in itertools.product(BOTH, BOTH):
        matrix = positive_definite(293, "float32")
        matrix[pivot, pivot] = fault
        given = place.put(matrix.copy())
        with pytest.raises(LinAlgError, match=rf"pivot {pivot} .*add a little") as caught:
            place.call(linalg.potrf, given, upper=upper, clean=clean)
        np.testing.assert_array_equal(place.get(given), matrix)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("size", [0, 1, 64, 131])
def test_the_helpers_change_one_triangle(planned, size, layout, dtype):
    matrix, vector = np.random.default_rng(0).standard_normal((size, size)).astype(dtype), np.arange(size) - 3
    matrix[::7, ::5] = np.inf

    def check(function, expected, *arguments, **options):
        given = planned.put(laid_out(matrix, layout))
        assert function(given, *arguments, upper=upper, **options) is given
        np.testing.assert_array_equal(planned.get(given), expected)

    for upper in BOTH:
        whole, strict = triangle(size, upper), triangle(size, upper, diagonal=False)
        check(linalg.copy_triang, np.where(whole, matrix, matrix.T))
        check(linalg.zero_triang, np.where(strict, 0, matrix))
        check(linalg.mul_triang, np.where(whole, matrix * 0.3, matrix), 0.3)
        check(linalg.mul_triang, np.where(strict, matrix * 0.3, matrix), 0.3, preserve_diag=True)
        for axis in 0, 1:
            with np.errstate(invalid="ignore"):
                scaled = matrix * np.expand_dims(vector, 1 - axis).astype(dtype)
            check(linalg.vec_mul_triang, np.where(whole, scaled, matrix), planned.put(vector), axis=axis)


def test_multipliers_may_be_a_part_of_the_matrix(planned):
    matrix = np.random.default_rng(0).random((200, 200))
    given = planned.put(matrix.copy())
    linalg.vec_mul_triang(given, given[:, 0], upper=False, axis=0)
    np.testing.assert_array_equal(planned.get(given), np.tril(matrix * matrix[:, :1]) + np.triu(matrix, 1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_trsm_matches_lapack(planned, layout, dtype):
    whole = positive_definite(131, dtype) + np.eye(131, dtype=dtype)
    for upper, transpose, shape in itertools.product(BOTH, BOTH, [(131,), (131, 1), (131, 5), (131, 0)]):
        b = np.random.default_rng(1).standard_normal(shape).astype(dtype, order="F" if upper else "C")
        a, given = planned.put(laid_out(with_rubbish(whole, upper), layout)), planned.put(b.copy("K"))
        got = planned.get(linalg.trsm(a, given, upper=upper, transpose=transpose, alpha=-2))
        expected = -2 * lapack.solve_triangular(whole.astype(float), b.astype(float), int(transpose), not upper)
        assert (got.shape, got.dtype) == (shape, dtype)
        assert_close(got, expected, np.ones(shape, bool))
        np.testing.assert_array_equal(planned.get(given), b)
    with pytest.raises(LinAlgError, match="entry 1 of its diagonal is zero"):
        linalg.trsm(planned.put(np.diag([1.0, 0])), [1, 2])


def test_other_dtypes_are_converted(on_each_device):
    assert linalg.potrf([[4, 0], [2, 10]]).tolist() == [[2, 0], [1, 3]]
    assert linalg.lauum(np.array([[2, 7], [1, 3]], ">f4")).tolist() == [[5, 7], [3, 9]]
    assert linalg.trsm(np.float32([[2]]), [1.0]).dtype == np.float64


def read_only():
    return np.broadcast_to(np.eye(2), (2, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.potrf(np.ones((2, 3))), ValueError, "square"),
        (lambda: linalg.lauum(np.ones((2, 2, 2))), ValueError, "square"),
        (lambda: linalg.potrf(np.eye(2) * 1j), TypeError, "real numbers"),
        (lambda: linalg.potrf(np.eye(2, dtype=int), overwrite=True), TypeError, "in place"),
        (lambda: linalg.potrf([[1.0]], overwrite=True), TypeError, "not a list"),
        (lambda: linalg.lauum(read_only(), overwrite=True), ValueError, "read-only"),
        (lambda: linalg.zero_triang(read_only(), upper=True), ValueError, "read-only"),
        (lambda: linalg.potrf(np.eye(2), upper="L"), TypeError, "upper must be True or False"),
        (lambda: linalg.potrf(np.eye(2), max_gpu_mem=0), ValueError, "max_gpu_mem"),
        (lambda: linalg.potrf(np.eye(2), max_gpu_mem="1GB"), TypeError, "number of bytes"),
        (lambda: linalg.potrf(np.eye(2), devices=[]), ValueError, "at least one"),
        (lambda: linalg.potrf(np.eye(2), devices=["cuda:0"]), TypeError, "GPU numbers"),
        (lambda: linalg.mul_triang(np.eye(2), "2", upper=True), TypeError, "multiplier"),
        (lambda: linalg.vec_mul_triang(np.eye(2), [1], upper=True, axis=0), ValueError, "2 numbers"),
        (lambda: linalg.vec_mul_triang(np.eye(2), [1, 2], upper=True, axis=2), ValueError, "axis"),
        (lambda: linalg.trsm(np.eye(2), np.ones(3)), ValueError, "2 rows"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("function", [linalg.potrf, linalg.lauum])
def test_the_least_budget_is_named_and_is_enough(function, pool_limit):
    matrix = positive_definite(700, "float64")
    with pytest.raises(MemoryError, match="max_gpu_mem=1000 is too small") as caught:
        function(matrix, max_gpu_mem=1000)
    least = int(re.search(r"the least is (\d+)", str(caught.value))[1])
    with Engine(False).active():
        expected = function(matrix)
    for budget in least, 2e6, 8e6:
        with pool_limit(budget) as pool:
            assert_close(function(matrix, max_gpu_mem=budget), expected, triangle(700, False))
        assert pool.total_bytes() > 0
    with pytest.raises(MemoryError):
        function(matrix, max_gpu_mem=least - 2)
    with pytest.raises(ValueError, match="names GPU 99"):
        function(matrix, devices=[0, 99])


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"max_gpu_mem": 4e7}, {"max_gpu_mem": 6e7, "devices": [0, 0]}], ids=str)
def test_copies_that_overlap_real_work_change_nothing(options):
    matrix = np.random.default_rng(0).random((4099, 4099), "f4")
    matrix[np.diag_indices(4099)] += 100
    with Engine(True).active():
        factor = linalg.potrf(matrix, **options)
        product = linalg.lauum(factor, **options)
    inside = triangle(4099, False)
    assert_close(factor, lapack.cholesky(matrix.astype(float), lower=True), inside)
    assert_close(product, lapack.lapack.dlauum(factor, lower=True)[0], inside)


@pytest.mark.gpu
def test_a_matrix_of_more_than_2_to_the_31_entries(cupy):
    size = 47_000
    if cupy.cuda.Device().mem_info[0] < 1.2e10:
        pytest.skip("it needs 12 GB of GPU memory")
    matrix = cupy.ones((size, size), "f4")
    matrix.reshape(-1)[:: size + 1] = size + 1
    # After j steps, what is left is size I + ones times this.
    left = size / (size + np.arange(size))
    diagonal = np.sqrt(size + left)
    last_row = np.append((left / diagonal)[:-1], diagonal[-1])

    linalg.potrf(matrix, overwrite=True)
    np.testing.assert_allclose(matrix.diagonal().get(), diagonal, rtol=1e-5)
    np.testing.assert_allclose(matrix[-1].get(), last_row, rtol=1e-3)
    assert not matrix[:-1, -1].any()
    linalg.lauum(matrix, overwrite=True, write_opposite=True)
    np.testing.assert_allclose(matrix[:, -1].get(), diagonal[-1] * last_row, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_come_back_as_tensors(device):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        matrix = torch.tensor(positive_definite(131, "float64"), device=device)
        factor = linalg.potrf(matrix)
        torch.testing.assert_close(factor, torch.linalg.cholesky(matrix))
        torch.testing.assert_close(linalg.trsm(factor, matrix), factor.T)
        torch.testing.assert_close(
            linalg.copy_triang(linalg.lauum(factor.T, upper=True), upper=True), factor.T @ factor
        )

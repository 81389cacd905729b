"""The paper's methods, on the CPU and on the GPU."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from sklearn import datasets

import cupymix
from cupymix import controlled_squared_distances as controlled
from cupymix import direct_squared_distances as direct
from cupymix.paper import pairwise_squared_distances as listed
from cupymix.paper._chunks import Chunks
from cupymix.paper._method import LIST_OPTIONS, MASK_OPTIONS
from tests.support.paper_cases import every, f4, hard_points, rng
from tests.support.reference import distances

LOW = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": f4}


@pytest.fixture
def call(planned):
    def call(function, x, y=None, **options):
        if function not in (direct, cupymix.paper.pairwise_distances):
            options["return_info"] = True
        with planned.active():
            result = function(planned.put(x), planned.put(y), **options)
        if not isinstance(result, cupymix.DistanceResult):
            return planned.get(result)
        arrays = {name: planned.get(value) for name, value in vars(result).items() if hasattr(value, "shape")}
        return cupymix.DistanceResult(**{**vars(result), **arrays})

    return call


DATA = {
    "hard": hard_points(),
    "cancer": (datasets.load_breast_cancer().data[:90].astype(f4) / 16, None),
    "digits": (datasets.load_digits().data[:70].astype(f4), datasets.load_digits().data[60:190].astype(f4)),
}


@pytest.mark.parametrize("function", [listed, controlled])
def test_overflow_in_half_is_rejected(call, function):
    x = f4([[1e5, -1e5]])
    result = call(function, x, x + 1)
    assert (result.distances.item(), result.fallback_mask.item(), result.fallback_fraction) == (2, True, 1)


def test_a_subnormal_square_survives_on_the_mask_path_only(call):
    x, y = f4([[1e-22]]), f4([[0]])
    result = call(controlled, x, y)
    assert result.fallback_mask.item()
    assert result.distances.item() == f4(float(x.item()) ** 2) > 0
    assert call(listed, x, y, correction="fp32").distances.item() == 0


@pytest.mark.parametrize(("storage", "square"), [("low", 1), ("fp32", 1 + 2**-12)])
def test_storage_decides_what_an_accepted_entry_keeps(call, storage, square):
    result = call(controlled, f4([[1, 2**-6]]), f4([[0, 0]]), storage=storage)
    assert (result.distances.item(), result.fallback_count) == (square, 0)


@pytest.mark.parametrize(("correction", "square"), [("same", 0), ("fp64", 2**-17)])
def test_the_correction_decides_what_a_rejected_entry_gets(call, correction, square):
    x = np.ones((1, 128), f4)
    result = call(listed, x, x + f4(2**-12), correction=correction)
    assert (result.distances.item(), result.fallback_count) == (square, 1)


@every({key: MASK_OPTIONS[key] for key in ("precision", "test")})
def test_opposite_rows_pass_all_but_the_original_test_in_bf16(call, options):
    x = np.ones((1, 128), f4)
    result = call(controlled, x, -x, **options)
    assert result.distances.item() == 512
    assert result.fallback_mask.item() == (options == {"precision": "bf16", "test": "original"})


def check_controlled(call, x, y, options, rho):
    result, exact = call(controlled, x, y, **options, rho=rho), distances(x, y, "sqeuclidean")
    rejected, accepted = result.fallback_mask, ~result.fallback_mask
    assert (result.distances.dtype, rejected.dtype, result.absolute_bound.dtype) == (f4, bool, np.float64)
    assert result.fallback_count == rejected.sum()
    with np.errstate(over="ignore"):
        assert (result.distances == call(direct, x, y, precision=options["correction"]).astype(f4))[rejected].all()
    errors = abs(result.distances - exact)[accepted]
    assert (errors <= result.absolute_bound[accepted]).all()
    if options["test"] == "extended":
        assert (errors <= exact[accepted] / (rho - 1)).all()
        assert (result.distances[accepted] > rho * result.absolute_bound[accepted]).all()
    return result, float((errors / result.absolute_bound[accepted]).max(initial=0))


@every(MASK_OPTIONS)
@pytest.mark.parametrize("data", DATA)
def test_the_mask_paths_promises(call, options, data, record_property):
    result, share = check_controlled(call, *DATA[data], options, rho=1.5 if data == "hard" else 5.0)
    record_property("the paper's Extended bound", share)
    assert result.fallback_count > 0
    assert result.fallback_fraction < 1 or (options["precision"], options["test"]) == ("bf16", "original")
    models = {"cublas": "conditional_library_model", "sequential": "sequential_fma_model"}
    assert result.model == (models[options["backend"]] if options["test"] == "extended" else "original_empirical_test")


@every(MASK_OPTIONS)
@pytest.mark.exhaustive
def test_the_mask_paths_promises_on_real_data(call, options, data_folder):
    for name in ("sift_photos", "minilm_sentences", "autzen_lidar", "shuttle"):
        points = np.load(data_folder / f"{name}.npz")["X"][1040:1080].astype(f4)
        check_controlled(call, points, None, options, rho=5.0)


def root_below(value):
    return Fraction(math.isqrt(int(value * 4**400)), 2**400)


@every({key: MASK_OPTIONS[key] for key in ("precision", "storage")})
def test_the_reported_bound_is_never_below_the_exact_one_and_barely_above(call, options):
    x, y = (points[::5] for points in hard_points(7))
    bound, r, u = call(controlled, x, y, **options).absolute_bound, x.shape[1], Fraction(1, 2**24)
    stored = options["precision"] if options["storage"] == "low" else "fp32"
    roundoff, spacing = (
        Fraction(1, 2**bits) for bits in {"fp16": (11, 24), "bf16": (8, 133), "fp32": (24, 149)}[stored]
    )
    gamma_r, gamma_2, least = r * u / (1 - r * u), 2 * u / (1 - 2 * u), Fraction(1, 2**149)
    beta = (1 + gamma_r) * (1 + roundoff) * (1 + gamma_2) - 1
    underflow = 4 * (1 + gamma_2) * ((1 + roundoff) * r * least / (1 - r * u) + spacing) + 2 * least / (1 - 2 * u)

    def lengths(row):
        with np.errstate(over="ignore"):
            low = row.astype(LOW[options["precision"]]).astype(float)
        if np.isinf(low).any():
            return None
        n, q, e = (sum(Fraction(value) ** 2 for value in part) for part in (row.astype(float), low, row - low))
        return root_below(n), q, root_below(e)

    for (i, a), (j, b) in itertools.product(enumerate(map(lengths, x)), enumerate(map(lengths, y))):
        if a is None or b is None:
            assert not np.isfinite(bound[i, j])
            continue
        residual = a[2] + b[2]
        wanted = 2 * (a[0] + b[0]) * residual + residual**2 + 2 * beta * (a[1] + b[1]) + underflow
        assert wanted <= Fraction(bound[i, j]) <= wanted * (1 + Fraction(1, 10**8))


@every(LIST_OPTIONS)
@pytest.mark.parametrize("rho", [1.25, 5.0])
def test_the_list_path_follows_the_papers_arithmetic(call, options, rho):
    """Quarters have exact sums of products in float32, so the order of cuBLAS's sums cannot matter."""
    x = (rng(0).integers(-40, 41, (70, 6)) / 4).astype(f4)
    y = np.vstack([x[:60] + rng(1).integers(-6, 7, (60, 6)) / 4, x[:9], x[:1].repeat(80, axis=0)]).astype(f4)
    x[60:] = x[0]
    low, wide_x, wide_y = LOW[options["precision"]], x.astype(float), y.astype(float)
    p, q, g = (
        a.astype(low).astype(float) for a in ((wide_x**2).sum(1)[:, None], (wide_y**2).sum(1), wide_x @ wide_y.T)
    )
    terms = 12 if options == {"precision": "fp32", "correction": "fp64"} else 16
    estimates = np.maximum(p - 2 * g + q, 0)
    rejected = estimates <= rho * terms * 2.0 ** {"fp16": -11, "bf16": -7, "fp32": -23}[options["precision"]] * (p + q)
    corrected = distances(x, y, "sqeuclidean")
    if options["correction"] == "same":
        corrected = np.zeros(g.shape, low)
        for feature in range(6):
            difference = x[:, None, feature].astype(low) - y[:, feature].astype(low)
            corrected = corrected + difference * difference

    result = call(listed, x, y, **options, rho=rho)
    assert (result.fallback_mask == rejected).all()
    assert (result.distances == np.where(rejected, corrected.astype(float), estimates)).all()
    assert (result.absolute_bound, result.model) == (None, "original_empirical_test")
    assert 0 < result.fallback_count == rejected.sum() < rejected.size
    roots = call(cupymix.paper.pairwise_distances, x, y, **options, rho=rho)
    np.testing.assert_allclose(roots, np.sqrt(result.distances), rtol=2**-22)


@every(LIST_OPTIONS)
def test_the_list_path_recomputes_what_overflows(call, options):
    x, y = DATA["hard"]
    result, exact = call(listed, x, y, **options), distances(x, y, "sqeuclidean")
    assert np.isfinite(result.distances[~result.fallback_mask]).all()
    if options["correction"] != "same":
        normal = result.fallback_mask & (exact > 1e-30) & (exact < 1e38)
        np.testing.assert_allclose(result.distances[normal], exact[normal], rtol=23 * 2**-24)


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", f4), ("fp64", np.float64)])
def test_the_direct_function_is_within_its_roundings(call, precision, dtype):
    x, y = DATA["digits"][0] / f4(7), DATA["digits"][1] / f4(7)
    got = call(direct, x, y, precision=precision)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, distances(x, y, "sqeuclidean"), rtol=66 * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [listed, controlled, direct])
def test_other_dtypes_and_strides_give_what_float32_does(call, function):
    x = rng(0).integers(-100, 100, (70, 9)).astype(f4)

    def squares(points):
        result = call(function, points)
        return result if function is direct else result.distances

    forms = [x.astype(dtype) for dtype in ("i1", "i8", "f2", "f8", ml_dtypes.bfloat16)]
    for form in [*forms, np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], x[::-1, ::-1].copy()[::-1, ::-1]]:
        assert (squares(form) == squares(x)).all()
    assert squares(x[:0]).shape == (0, 0)


def test_an_empty_result_has_no_fallbacks(call):
    result = call(controlled, np.ones((0, 3), f4), np.ones((4, 3), f4))
    assert (result.fallback_mask.shape, result.fallback_count, result.fallback_fraction) == ((0, 4), 0, 0)


ONES = np.ones((3, 2), f4)


@pytest.mark.parametrize(
    ("function", "x", "options", "error", "message"),
    [
        (listed, ONES, {"precision": "fp8"}, ValueError, "precision must be one of fp16, bf16, fp32, not 'fp8'"),
        (listed, ONES, {"correction": None}, ValueError, "fp32, fp64, same"),
        (controlled, ONES, {"precision": "fp32"}, ValueError, "one of fp16, bf16, not"),
        (controlled, ONES, {"correction": "same"}, ValueError, "one of fp32, fp64, not"),
        (controlled, ONES, {"storage": "fp16"}, ValueError, "low, fp32"),
        (controlled, ONES, {"test": "new"}, ValueError, "original, extended"),
        (controlled, ONES, {"backend": "cpu"}, ValueError, "cublas, sequential"),
        (direct, ONES, {"precision": "fp16"}, ValueError, "fp32, fp64"),
        *(
            (listed, ONES, {"rho": rho}, ValueError, "above 1 and at most 1e6")
            for rho in (1, 2e6, 10**400, math.nan, math.inf)
        ),
        (listed, ONES, {"rho": "5"}, TypeError, "rho must be a number"),
        (listed, ONES[:, :0], {}, ValueError, "X has 0 features"),
        (listed, ONES[None], {}, ValueError, "X must be a matrix"),
        (listed, ONES[:, :1].copy(), {}, ValueError, "X has 1 features but Y has 2"),
        (listed, f4([[1, 2], [np.nan, 0]]), {}, ValueError, "X has NaN at row 1, column 0"),
        (direct, f4([[1, np.inf]]), {}, ValueError, "X has infinity at row 0, column 1"),
        (controlled, np.array([[1, 0.1]]), {}, ValueError, "0.1 at row 0, column 1, which float32 cannot.*cdist"),
        (controlled, np.array([[1e300, 0]]), {}, ValueError, "float32 cannot hold exactly"),
        (direct, np.int32([[2**24 + 1, 0]]), {}, ValueError, "float32 cannot hold exactly"),
    ],
)
def test_bad_input(call, function, x, options, error, message):
    with pytest.raises(error, match=message):
        call(function, x, ONES, **options)
    assert (call(direct, ONES) == 0).all()


def test_past_the_limits_is_refused_at_once(planned):
    one = planned.put(np.ones((1, 1), f4))
    with planned.active(), pytest.raises(ValueError, match="use cdist"):
        listed(np.broadcast_to(one, (2, 2**18 + 1)))
    with planned.active(), pytest.raises(MemoryError, match="blocks of rows"):
        controlled(np.broadcast_to(one, (2**22, 3)))


@pytest.mark.parametrize("features", [1, 128, 5000, 2**18])
def test_chunks_are_whole_tiles_and_stay_small(features):
    for n, m, product_bytes in itertools.product(*[[1, 64, 65, 5000, 10**9]] * 2, [2, 4]):
        chunks = Chunks.of(n, m, features, product_bytes)
        assert chunks.rows % 64 == chunks.columns % 64 == 0 < min(chunks.rows, chunks.columns)
        operands = (chunks.rows + chunks.columns) * (4 * chunks.padded_features + 28)
        assert operands + chunks.rows * chunks.columns * (product_bytes + 0.2) < 512e6

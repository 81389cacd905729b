"""Indices equal those of sorting by (reference distance, index), with no tolerance."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cupymix
from cupymix._metrics import ANY_WIDTH
from cupymix._search import host
from cupymix._search.routes import scan, sort
from tests.support.problems import DATA_SETS, problems
from tests.support.reference import (
    HAS_WIDE_FLOATS,
    distances,
    reference_order,
    reference_squares,
    share_of_tolerance,
)
from tests.support.searches import KINDS, Case, drawn_points, forget_plans

f4, rng = np.float32, np.random.default_rng


@pytest.fixture(params=["one_batch", "many_batches"])
def engines(request, every_searcher, monkeypatch):
    if request.param == "many_batches":
        monkeypatch.setattr(host, "_BLOCK_POINTS", 36)
        monkeypatch.setattr(host, "_BUNDLE", 3)
        monkeypatch.setattr(host, "_BLOCK_ENTRIES", 2000)
        monkeypatch.setattr(scan, "_SCRATCH_BYTES", 2**12)
        monkeypatch.setattr(sort, "_SORTED_PAIRS", 2**13)
    forget_plans()
    yield every_searcher
    forget_plans()


@settings(max_examples=80)
@given(problem=problems(), share=st.floats(0, 1))
def test_drawn_problems(engines, problem, share):
    x, y, metric, _ = problem
    case = Case(engines, x, y, metric)
    if available := len(x if y is None else y) - (y is None):
        case.knn(1, min(2, available), max(1, round(share**3 * available)))
    case.radius_of_share(share / 4)


@pytest.mark.parametrize("kind", KINDS.split(","))
@pytest.mark.parametrize("seed", range(3))
def test_sizes_that_need_many_tiles(every_searcher, kind, seed):
    random = rng([seed, *kind.encode()])
    features, dtype = (
        random.choice([(2, 3, 4, 7), (13, 16, 30), (64, 65, 130)][seed]),
        random.choice(["f4", "f4", "f8"]),
    )
    points = drawn_points(kind, random.integers(3000, 6000), features, random).astype(dtype)
    is_query = random.random(len(points)) < 0.06
    case = Case(every_searcher, points[is_query], points[~is_query], str(random.choice([*ANY_WIDTH])))
    case.knn(1, 2, 10, 33, 100)
    case.radius_of_share(0.002)


@pytest.mark.parametrize("features", [1, 5, 17, 33])
def test_points_in_themselves(engines, features):
    case = Case(engines, drawn_points("duplicates", 700, features, rng(0)).astype(f4))
    case.knn(1, 9)
    case.radius_of_share(0.05)


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQe", ">f4", ml_dtypes.bfloat16])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_dtype(every_searcher, dtype, metric):
    values = np.hstack([rng(0).integers(0, 4, (500, 19)), np.ones((500, 1))])
    points = values.astype(dtype)
    for x, y in (points[:40], points[40:]), (values[:40] + 2.0**-30, points[40:]), (points[:40], values[40:]):
        wanted = reference_order(reference_squares(x, y, metric), False)
        for engine, k in itertools.product(every_searcher, (1, 3)):
            with engine.active():  # Host arrays, which may have any byte order.
                assert (cupymix.knn(x, y, k=k, metric=metric)[1] == wanted[:, :k]).all(), engine


def test_any_strides(every_searcher):
    points = rng(0).standard_normal((1200, 48), f4)
    for x, y in (points[:99, ::2], points[::-2, 24:]), (np.asfortranarray(points[:99, :8]), points[:, 1:9]):
        Case(every_searcher, x, y).knn(1, 4)


@pytest.mark.parametrize("name", DATA_SETS.split())
@pytest.mark.exhaustive
def test_real_data(name, data_folder, every_searcher):
    points = np.load(data_folder / f"{name}.npz")["X"]
    queries = points[rng(0).choice(len(points), 512, replace=False)] if len(points) > 5000 else points
    wide, step = np.asfortranarray(points, np.float64), 64 if points.dtype == np.uint8 else 4
    wanted = []
    for top in range(0, len(queries), step):
        some = queries[top : top + step].astype(np.float64)
        if points.dtype == np.uint8:  # Every sum is a small integer, so any order gives the reference.
            squares = (some**2).sum(axis=1)[:, None] + np.einsum("ik,ik->i", wide, wide) - 2 * some @ wide.T
        else:
            squares = reference_squares(some, wide, "euclidean")
        for row in squares:
            (near,) = np.nonzero(row <= np.partition(row, 9)[9])
            wanted.append(near[np.argsort(row[near], kind="stable")[:10]])
    for engine, k in itertools.product(every_searcher, (1, 10)):
        assert (engine.search(cupymix.knn, queries, points, k=k)[1] == np.array(wanted)[:, :k]).all(), (engine, k)
    # As k-means asks: no query is among the points.
    Case(every_searcher, points[1::2][:: len(points) // 500], points[::2][:: len(points) // 500]).knn(1)


def test_the_order_is_the_references_where_an_estimate_cannot_tell(engines):
    """Permutations of one row are equally far from the origin, but for the rounding of their sums."""
    y = rng(0).permuted(np.tile(rng(1).random(50), (300, 1)), axis=1)
    case = Case(engines, np.zeros((1, 50)), y)
    assert len(np.unique(case.values)) > 2
    case.knn(1, 3, 40)
    Case(engines, np.zeros((1, 50)), y[:20]).knn(1)


def test_ties_go_to_the_lowest_index_whatever_k(engines):
    case = Case(engines, f4([[0, 0]]), f4([[1, 0], [0, 1], [-1, 0], [0, -1]]))
    assert [case.knn(k).tolist() for k in (1, 2, 3)] == [[[0]], [[0, 1]], [[0, 1, 2]]]
    assert (Case(engines, np.ones((5, 3), f4), np.ones((5000, 3), f4)).knn(1, 7) == np.arange(7)).all()
    Case(engines, np.ones((300, 3), f4)).radius(0)


def padded(points, count):
    """With more features and, far away, more rows."""
    wide = np.pad(points, ((0, 0), (0, 20)))
    return np.vstack([wide, wide[:1] + (9 + rng(0).random((count, wide.shape[1]))).astype(wide.dtype)])


@pytest.mark.parametrize("grown", [False, True])
def test_reported_faults(every_searcher, grown):
    def check(x, y, k):
        if grown:
            return Case(every_searcher, padded(x, 30), None if y is None else padded(y, 900)).knn(k)[: len(x)]
        return Case(every_searcher, x, y).knn(k)

    far = (1000 + rng(3).random((64, 8))).astype(f4)
    assert (check(far[:1], far, 5) == check(far, far, 5)[:1]).all()
    cloud = f4([4096, -2048, 32]) + f4([[0, 0, 0], [0.125, 0, 0], [0, 0.375, 0]])
    assert check(cloud, None, 2).tolist() == [[1, 2], [0, 2], [0, 1]]
    x = rng(5).random((200, 6)).astype(f4)
    assert check(x, x, 1).ravel().tolist() == list(range(200))
    assert check(f4([[1 + 2**-12]]), f4([[1], [1 + 3 * 2**-13]]), 1).tolist() == [[1]]


def test_nearest_has_no_axis_for_k(searcher):
    x = rng(5).random((200, 6)).astype(f4)
    found, indices = searcher.search(cupymix.nearest, x, x)
    assert (found.tolist(), indices.tolist(), found.dtype) == ([0] * 200, list(range(200)), f4)


def test_any_k_up_to_the_number_of_points(engines):
    assert (Case(engines, f4([[0]]), np.arange(4000, dtype=f4)[:, None]).knn(3000) == np.arange(3000)).all()
    points = rng(0).integers(0, 50, (4300, 2)).astype(f4)
    Case(engines, points[:3], points).knn(sort.MOST_LISTED, sort.MOST_LISTED + 1, len(points))


def test_a_row_is_left_out_by_index_or_put_first(searcher):
    x = f4([[0], [0], [0], [5]])
    assert searcher.search(cupymix.knn, x, k=2)[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    found, indices = searcher.search(cupymix.knn, x, k=4, include_self=True)
    assert indices.tolist() == [[0, 1, 2, 3], [1, 0, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]]
    assert found[3].tolist() == [0, 5, 5, 5]
    assert searcher.search(cupymix.knn, x, k=1, include_self=True)[1].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.skipif(not HAS_WIDE_FLOATS, reason="long double is only float64 here")
@pytest.mark.parametrize(
    "scale", [1e-320, 1e-162, 1e-145, 1e153, 1e200, 3e307, f4(1e-43), f4(1e-22), f4(1e19), f4(5e37)]
)
@pytest.mark.parametrize("every", [1, 3], ids=["all", "most"])
@pytest.mark.exhaustive
def test_the_ends_of_the_range(every_searcher, scale, every):
    x = rng(0).standard_normal((400, 5)).astype(type(scale))
    extreme = x * np.where((np.arange(400) % every == 0) & (every > 1), type(scale)(1), scale)[:, None]
    Case(every_searcher, extreme[:150], extreme[150:], wide=True).knn(1, 2)
    case = Case(every_searcher, extreme, wide=True)
    case.knn(2, 300)
    case.radius_of_share(0.01)
    if scale > 1e-300 and x.dtype == np.float64:
        for engine in every_searcher:
            got, wanted = (engine.search(cupymix.knn, rows, k=3, metric="cosine")[1] for rows in (extreme, x))
            assert (got == wanted).all()


@pytest.mark.parametrize("scale", [1e160, 1e-170, 5e-324])
def test_squares_beyond_the_range_keep_their_order(searcher, scale):
    points = np.array([[0.0], [5], [1]]) * scale
    found, indices = searcher.search(cupymix.knn, points, k=1)
    assert indices.ravel().tolist() == [2, 2, 0]
    np.testing.assert_allclose(found.ravel(), np.array([1, 4, 1]) * scale, rtol=1e-15)
    assert searcher.search(cupymix.radius_neighbors, points, radius=4.5 * scale)[1].tolist() == [2, 2, 0, 1]


@pytest.mark.parametrize("exponent", [-1000, -455, 507, 1000])
def test_a_power_of_two_changes_no_neighbour_even_among_ties(searcher, exponent):
    x = rng(0).integers(0, 9, (700, 6)) / 10
    for options in {"k": 1}, {"k": 40}, {"k": 5, "metric": "sqeuclidean"}:
        wanted = searcher.search(cupymix.knn, x[:200], x[200:], **options)[1]
        assert (searcher.search(cupymix.knn, *np.split(np.ldexp(x, exponent), [200]), **options)[1] == wanted).all()


@pytest.mark.parametrize("metric", ANY_WIDTH)
@pytest.mark.parametrize(("dtype", "features"), [("f4", 2), ("f4", 70), ("f8", 70), ("f8", 41_000)])
def test_a_reported_distance_as_a_radius_has_its_point_inside(searcher, metric, dtype, features):
    x, y = rng(0).standard_normal((2, 12, features)).astype(dtype)
    for query, (distance, index) in enumerate(zip(*searcher.search(cupymix.nearest, x, y, metric=metric), strict=True)):
        inside = searcher.search(cupymix.radius_neighbors, x[query : query + 1], y, radius=distance, metric=metric)
        assert (inside[0].tolist(), inside[1].tolist()) == ([distance], [index])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_very_wide_rows_meet_the_default(planned, metric):
    x, y = np.full((1, 300_000), 0.1), np.full((1, 300_000), -0.3)
    found, _ = planned.search(cupymix.knn, x, y, k=1, metric=metric)
    assert share_of_tolerance(found, distances(x, y, metric, wide=True)) <= 1


def test_no_queries_give_empty_results(planned):
    x, y = np.ones((0, 2)), np.ones((3, 2))
    found = *planned.search(cupymix.knn, x, y, k=2), *planned.search(cupymix.nearest, x, y)
    assert [array.shape for array in found] == [(0, 2), (0, 2), (0,), (0,)]
    assert [array.tolist() for array in planned.search(cupymix.radius_neighbors, x, y, radius=np.inf)] == [[], [], [0]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (cupymix.nearest, {}),
        (cupymix.knn, {"k": 3}),
        (cupymix.knn, {"k": 4200}),
        (cupymix.radius_neighbors, {"radius": 1}),
    ],
)
def test_a_bad_value_is_named_and_the_device_stays_usable(searcher, function, options, metric):
    good = {"X": 1 + rng(0).random((300, 9)), "Y": 1 + rng(1).random((4300, 9))}
    faults = [(np.nan, 8, "NaN at row 277, column 8"), (-np.inf, 0, "infinity at row 277, column 0")]
    for name, (value, column, message) in itertools.product(
        good, faults + [(0, ..., "zeros in row 277")] * (metric == "cosine")
    ):
        given = {**good, name: good[name].copy()}
        given[name][277, column] = value
        with pytest.raises(ValueError, match=f"{name} .*{message}"):
            searcher.search(function, *given.values(), metric=metric, **options)
    with pytest.raises(ValueError, match="which float64 cannot hold"):
        searcher.search(function, np.full((300, 9), 2**53 + 1), good["Y"], metric=metric, **options)
    Case([searcher], good["X"][:9], good["Y"][:400]).knn(3)


EYE = np.eye(3, dtype=f4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cupymix.knn(EYE, EYE, k=5), ValueError, "k=5 must be from 1 to the number of points, which is 3"),
        (lambda: cupymix.knn(EYE, k=3), ValueError, "number of other points, which is 2"),
        (lambda: cupymix.knn(EYE, k=0), ValueError, "k=0 must be from 1"),
        (lambda: cupymix.knn(EYE, k=1.0), TypeError, "k must be an integer"),
        (lambda: cupymix.knn(EYE, EYE, k=1, include_self=True), ValueError, "include_self needs Y=None"),
        (lambda: cupymix.knn(EYE, EYE[:0], k=1), ValueError, "Y has no rows"),
        (lambda: cupymix.knn(EYE, EYE[:, :2], k=1), ValueError, "X has 3 features but Y has 2"),
        (lambda: cupymix.knn(EYE, k=1, metric="l1"), ValueError, "metric must be one of"),
        (lambda: cupymix.nearest(EYE[0], EYE), ValueError, "X must be a matrix"),
        (lambda: cupymix.nearest(EYE, None), TypeError, "nearest needs Y"),
        (lambda: cupymix.nearest(EYE, EYE * np.nan), ValueError, "Y has NaN at row 0, column 0"),
        (lambda: cupymix.nearest(0 * EYE, EYE, metric="cosine"), ValueError, "all zeros in row 0"),
        (lambda: cupymix.radius_neighbors(EYE, radius=np.nan), ValueError, "radius must be zero or more"),
        (lambda: cupymix.radius_neighbors(EYE, radius="1"), TypeError, "radius must be a number"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_radius_result_too_large_is_refused(monkeypatch):
    monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match=r"pairs within this radius.*lower the radius"):
        cupymix.radius_neighbors(np.zeros((300, 2)), radius=1)

"""Indices equal those of sorting by (reference distance, index), with no tolerance."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import HAS_WIDE_FLOATS, distances, share_of_tolerance
from test_accuracy import DATA_SETS, problems

import cupymix
from cupymix._arrays import results
from cupymix.neighbors import _twin

f4, rng = np.float32, np.random.default_rng


def reference_squares(x, y, metric):
    def in_order(term):
        total = 0.0
        for feature in range(x.shape[1]):
            total = total + term(feature) ** 2
        return total

    def unit(rows):
        return rows / np.sqrt(in_order(lambda k: rows[:, k]))[:, None]

    a, b = (np.asfortranarray(rows, np.float64) for rows in (x, x if y is None else y))
    with np.errstate(all="ignore"):
        a, b = (unit(a), unit(b)) if metric == "cosine" else (a, b)
        return in_order(lambda k: a[:, k, None] - b[:, k])


def reference_order(squares, skip_self):
    order = np.argsort(squares, axis=1, kind="stable")
    return order[order != np.arange(len(order))[:, None]].reshape(len(order), -1) if skip_self else order


def check_knn(x, y, k, metric="euclidean", wide=False):
    found, indices = cupymix.knn(x, y, k=k, metric=metric)
    assert indices.dtype == np.int64
    assert (indices == reference_order(reference_squares(x, y, metric), y is None)[:, :k]).all()
    assert share_of_tolerance(found, np.take_along_axis(distances(x, y, metric, wide), indices, axis=1), metric) <= 1
    return indices


def check_radius(x, y, radius, metric="euclidean"):
    found, indices, offsets = cupymix.radius_neighbors(x, y, radius=radius, metric=metric)
    squares = reference_squares(x, y, metric)
    values = {"euclidean": np.sqrt(squares), "sqeuclidean": squares, "cosine": squares / 2}[metric]
    order = reference_order(squares, y is None)
    inside = np.take_along_axis(values, order, axis=1) <= radius
    assert offsets.tolist() == [0, *inside.sum(axis=1).cumsum()]
    assert indices.tolist() == order[inside].tolist()
    assert share_of_tolerance(found, np.take_along_axis(distances(x, y, metric), order, axis=1)[inside], metric) <= 1


@pytest.fixture(params=["one_block", "many_blocks"])
def blocks(request, monkeypatch):
    if request.param == "many_blocks":
        monkeypatch.setattr(_twin, "_BLOCK_POINTS", 37)
        monkeypatch.setattr(_twin, "_BLOCK_ENTRIES", 2000)


@settings(max_examples=80)
@given(problem=problems(), share=st.floats(0, 1))
def test_drawn_problems(blocks, problem, share):
    x, y, metric, _ = problem
    if available := len(x if y is None else y) - (y is None):
        check_knn(x, y, max(1, round(share**3 * available)), metric)
    # A radius that some pair meets exactly.
    square = np.quantile(reference_squares(x, y, metric), share / 4, method="lower")
    check_radius(x, y, {"euclidean": np.sqrt(square), "sqeuclidean": square, "cosine": square / 2}[metric], metric)


@pytest.mark.parametrize("name", DATA_SETS.split())
def test_real_data(name, data_folder):
    points = np.load(data_folder / f"{name}.npz")["X"]
    queries = points[rng(0).choice(len(points), 512, replace=False)] if len(points) > 5000 else points
    indices = cupymix.knn(queries, points, k=10)[1]
    wide, step = np.asfortranarray(points, np.float64), 64 if points.dtype == np.uint8 else 4
    for top in range(0, len(queries), step):
        some = queries[top : top + step].astype(np.float64)
        if points.dtype == np.uint8:  # Every sum is a small integer, so any order gives the reference.
            squares = (some**2).sum(axis=1)[:, None] + np.einsum("ik,ik->i", wide, wide) - 2 * some @ wide.T
        else:
            squares = reference_squares(some, wide, "euclidean")
        for row, got in zip(squares, indices[top : top + step], strict=True):
            (near,) = np.nonzero(row <= np.partition(row, 9)[9])
            assert (near[np.argsort(row[near], kind="stable")[:10]] == got).all()


def test_the_order_is_the_references_where_an_estimate_cannot_tell(blocks):
    """Permutations of one row are equally far from the origin, but for the rounding of their sums."""
    y = rng(0).permuted(np.tile(rng(1).random(50), (300, 1)), axis=1)
    x = np.zeros((1, 50))
    assert len(np.unique(reference_squares(x, y, "euclidean"))) > 2
    check_knn(x, y, 40)


def test_ties_go_to_the_lowest_index_whatever_k(blocks):
    x, y = f4([[0, 0]]), f4([[1, 0], [0, 1], [-1, 0], [0, -1]])
    assert [check_knn(x, y, k).tolist() for k in (2, 3)] == [[[0, 1]], [[0, 1, 2]]]
    assert (check_knn(np.ones((5, 3), f4), np.ones((5000, 3), f4), 7) == np.arange(7)).all()
    check_radius(np.ones((300, 3), f4), None, 0)


def test_reported_faults():
    far = (1000 + rng(3).random((64, 8))).astype(f4)
    assert (check_knn(far[:1], far, 5) == check_knn(far, far, 5)[:1]).all()
    cloud = f4([4096, -2048, 32]) + f4([[0, 0, 0], [0.125, 0, 0], [0, 0.375, 0]])
    assert check_knn(cloud, None, 2).tolist() == [[1, 2], [0, 2], [0, 1]]
    x = rng(5).random((200, 6)).astype(f4)
    found, indices = cupymix.nearest(x, x)
    assert (found.tolist(), indices.tolist(), found.dtype) == ([0] * 200, list(range(200)), f4)
    assert cupymix.nearest(f4([[1 + 2**-12]]), f4([[1], [1 + 3 * 2**-13]]))[1].tolist() == [1]
    assert (check_knn(f4([[0]]), np.arange(4000, dtype=f4)[:, None], 3000) == np.arange(3000)).all()


def test_a_row_is_left_out_by_index_or_put_first():
    x = f4([[0], [0], [0], [5]])
    assert cupymix.knn(x, k=2)[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    found, indices = cupymix.knn(x, k=4, include_self=True)
    assert indices.tolist() == [[0, 1, 2, 3], [1, 0, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]]
    assert found[3].tolist() == [0, 5, 5, 5]
    assert cupymix.knn(x, k=1, include_self=True)[1].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.skipif(not HAS_WIDE_FLOATS, reason="long double is only float64 here")
@pytest.mark.parametrize("scale", [1e-320, 1e-162, 1e-145, 1e153, 1e200])
def test_the_ends_of_float64(blocks, scale):
    x = rng(0).standard_normal((90, 5))
    extreme = x * np.where(np.arange(90) % 3, scale, 1)[:, None]
    check_knn(extreme, None, 70, wide=True)
    if scale > 1e-300:
        assert (cupymix.knn(extreme, k=3, metric="cosine")[1] == cupymix.knn(x, k=3, metric="cosine")[1]).all()


def test_very_wide_rows_meet_the_default():
    x, y = np.full((1, 300_000), 0.1), np.zeros((1, 300_000))
    assert share_of_tolerance(cupymix.knn(x, y, k=1)[0], distances(x, y, "euclidean", wide=True)) <= 1


def test_no_queries_give_empty_results():
    x, y = np.ones((0, 2)), np.ones((3, 2))
    assert [array.shape for array in (*cupymix.knn(x, y, k=2), *cupymix.nearest(x, y))] == [(0, 2), (0, 2), (0,), (0,)]
    assert [array.tolist() for array in cupymix.radius_neighbors(x, y, radius=np.inf)] == [[], [], [0]]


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
        (lambda: cupymix.nearest(EYE[None], EYE), ValueError, "X must be a matrix"),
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
    monkeypatch.setattr(results, "_host_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match=r"pairs within this radius.*lower the radius"):
        cupymix.radius_neighbors(np.zeros((300, 2)), radius=1)


@pytest.mark.gpu
def test_gpu_arrays_come_back_as_they_went(cupy):
    x = rng(0).standard_normal((50, 4), f4)
    wanted = cupymix.radius_neighbors(x, radius=1.5)
    for got, array in zip(cupymix.radius_neighbors(cupy.asarray(x), radius=1.5), wanted, strict=True):
        assert (got.get() == array).all()
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        _, indices = cupymix.knn(x, torch.from_numpy(x).cuda() + 0, k=3)
        assert (indices.cpu().numpy() == cupymix.knn(x, x, k=3)[1]).all()
    jax = pytest.importorskip("jax")
    _, indices = cupymix.nearest(jax.numpy.asarray(x), x)
    assert isinstance(indices, jax.Array)
    assert indices.tolist() == list(range(50))

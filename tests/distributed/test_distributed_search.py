"""Distances and neighbours on Dask: the reference's answer, for any chunks."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, embeddings
from tests.support.reference import assert_within, distances, reference_order, reference_squares, share_of_tolerance
from tests.support.searches import KINDS, drawn_points

da = pytest.importorskip("dask.array")

from cupymix import distributed  # noqa: E402
from cupymix.distributed import _neighbors  # noqa: E402
from tests.support.dask_clusters import Site  # noqa: E402

f4, rng = np.float32, np.random.default_rng
NO_CLIENT = Site(None)


def drawn_chunks(count, random, most=7):
    """Uneven, and often empty or of one row."""
    cuts = np.sort(random.choice([0, 1, 2, count, *random.integers(0, count + 1, 4)], random.integers(most)))
    return tuple(np.diff([0, *np.minimum(cuts, count), count]).astype(int).tolist())


def assert_exact(site, found, x, y, k, metric="euclidean", include_self=False):
    order = reference_order(reference_squares(x, y, metric), y is None)
    order = (np.column_stack([np.arange(len(x)), order]) if include_self else order)[:, :k]
    values, indices = map(site.get, found)
    np.testing.assert_array_equal(indices, order, strict=True)
    assert share_of_tolerance(values, np.take_along_axis(distances(x, y, metric), order, axis=1), metric) <= 1


@pytest.mark.parametrize("kind", ["all negative", "ties"])
def test_inner_products(site, kind):
    x, y = (side.astype(f4) for side in embeddings.hard_rows(kind, 20, 130, 9, rng(0)))
    found = distributed.knn(site.array(x, (5, 15)), site.array(y, (2, 0, 70, 58)), k=6, metric="inner_product")
    embeddings.assert_exact(map(site.get, found), embeddings.exact_lists(x, y, 6, "inner_product"), "inner_product")


def check_drawn_search(site, seed):
    random, features = rng(seed), [2, 9, 40][seed % 3]
    kind, dtype = random.choice(KINDS.split(",")), random.choice(["f4", "f8"])
    points = drawn_points(kind, 150, features, random).astype(dtype)
    metric = random.choice(["euclidean", "sqeuclidean", "cosine"][: 2 + points.any(axis=1).all()]).item()
    x, y = (points, None) if seed % 4 == 0 else np.split(points, [random.choice([20, 130])])
    k, include_self = int(random.choice([1, 3, 20])), seed % 8 == 0
    x_chunks, y_chunks = (drawn_chunks(len(x if rows is None else rows), random) for rows in (x, y))
    sides = site.array(x, None if seed % 4 == 1 else x_chunks), site.array(y, None if seed % 4 == 2 else y_chunks)
    found = distributed.knn(*sides, k=k, metric=metric, include_self=include_self)
    assert_exact(site, found, x, y, k, metric, include_self)


def test_neighbours_are_exact_for_any_chunks():
    for seed in range(100, 260):
        check_drawn_search(NO_CLIENT, seed)


@pytest.mark.parametrize("seed", range(12))
def test_neighbours_are_exact_on_workers(site, seed):
    check_drawn_search(site, seed)


def test_shards_large_enough_for_trees_give_the_references_order(site):
    points = rng(0).integers(60, size=(100_000, 3)).astype(f4)
    indices = site.get(distributed.knn(site.array(points, 50_000), k=5, include_self=True)[1])
    order = reference_order(reference_squares(points[::1000], points, "euclidean"), False)
    others = order[order != np.arange(0, 100_000, 1000)[:, None]].reshape(100, -1)
    np.testing.assert_array_equal(indices[::1000, 1:], others[:, :4])


def test_ties_go_to_the_lowest_index_when_a_task_takes_chunks_that_are_not_neighbours(site, monkeypatch):
    monkeypatch.setattr(_neighbors.Chunks, "in_task", 4)
    y = rng(0).integers(2, size=(70, 3)).astype(f4)
    for rows in site.dealt(y, 6), site.dealt(y, 20, workers=1):
        assert_exact(site, distributed.knn(y[:9], rows, k=30), y[:9], y, 30)
        assert_exact(site, distributed.knn(rows, k=30), y, None, 30)


def test_shards_are_merged_by_references_that_float32_cannot_tell_apart(site):
    y = f4([[1, 3e-5], [1, 2e-5], [1, 1e-5], [1, 1e-5], [1, 0]])
    found, indices = map(site.get, distributed.knn(f4([[0, 0]]), site.array(y, 1), k=5))
    assert (found.tolist(), indices.tolist()) == ([[1] + [1 + 2**-23] * 4], [[4, 2, 3, 1, 0]])


def test_ties_go_to_the_lowest_index_through_every_level_of_the_tree(site):
    y = np.ones((70, 3), np.uint8)
    assert_exact(site, distributed.knn(y[:2], site.array(y, 3), k=50), y[:2], y, 50)
    assert_exact(site, distributed.knn(site.array(y[:20], 3), k=19), y[:20], None, 19)
    assert_exact(site, distributed.knn(site.array(y[:4], 1), k=1, include_self=True), y[:4], None, 1, include_self=True)


@pytest.mark.parametrize("most_copied", [0, 2**28])
def test_unknown_sizes_and_chunks_split_along_features(site, most_copied, monkeypatch):
    monkeypatch.setattr(_neighbors, "_MOST_COPIED_BYTES", most_copied)
    x = rng(0).standard_normal((200, 5)).astype(f4)
    y = site.array(x, [(50, 0, 1, 149), 2])[site.array(x[:, 0] > 0, (50, 0, 1, 149))]
    found = distributed.nearest(site.array(x, [30, (1, 4)]), y)
    assert_exact(site, [part[:, None] for part in found], x, x[x[:, 0] > 0], 1)
    assert_within(site.get(distributed.cdist(y, site.array(x, [70, 3]))), x[x[:, 0] > 0], x)
    assert np.isnan(y.shape[0]), "the caller's array was changed"


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_each_distance_is_within_its_tolerance(site, metric):
    x, y = (1000 + rng(seed).standard_normal((count, 40)).astype(f4) for seed, count in ((0, 130), (1, 75)))
    result = distributed.cdist(site.array(x, (60, 0, 69, 1)), site.array(y, 50), metric)
    assert (result.chunks, result.dtype) == (((60, 0, 69, 1), (50, 25)), f4)
    assert_within(site.get(result), x, y, metric)
    assert_within(site.get(distributed.cdist(site.array(x, (60, 0, 69, 1)), metric=metric)), x, None, metric)
    assert_within(site.get(distributed.cdist(x, site.array(y, 9), metric, dtype="f8", rtol=1e-9)), x, y, metric, 1e-9)


def test_distances_are_lazy_and_only_the_blocks_that_are_asked_for_are_computed():
    x = rng(0).random((30, 2))
    x[15] = np.nan
    corner = distributed.cdist(da.from_array(x, 10))[:5, -3:]
    assert_within(corner.compute(), x[:5], x[-3:])


def test_no_queries(site):
    y = np.eye(3, dtype=f4)
    found = distributed.knn(site.array(y[:0], -1), site.array(y, 2), k=2)
    assert [(site.get(part).shape, part.dtype) for part in found] == [((0, 2), f4), ((0, 2), np.int64)]
    assert site.get(distributed.cdist(site.array(y, 2), y[:0])).shape == (3, 0)


@pytest.mark.parametrize(
    ("value", "metric", "message"),
    [
        (np.nan, "euclidean", "has NaN at row 73, column 0; drop or fill it"),
        (np.inf, "sqeuclidean", "has infinity at row 73, column 0;"),
        (0, "cosine", "is all zeros in row 73, which"),
        (2**60 + 1, "euclidean", f"has {2**60 + 1} at row 73, column 0,"),
    ],
)
def test_a_bad_value_is_named_by_its_row_in_the_whole_array(site, value, metric, message):
    good = rng(0).integers(1, 9, (100, 3)).astype(type(value))
    bad = good.copy()
    bad[73] = value
    good, bad = site.array(good, 40), site.array(bad, (30, 0, 30, 40))
    for name, sides in ("X", (bad, good)), ("Y", (good, bad)), ("X", (bad, None)):
        with pytest.raises(ValueError, match=f"^{name} {message}"):
            distributed.knn(*sides, k=2, metric=metric)[1].compute()
        with pytest.raises(ValueError, match=f"^{name} {message}"):
            distributed.cdist(*sides, metric).compute()


def test_blocks_that_are_not_as_declared_are_refused():
    short = da.ones((10, 2), chunks=5).map_blocks(lambda block: block[1:], dtype=float)
    with pytest.raises(ValueError, match=r"Y's chunk at row 0 is float64 of shape \(4, 2\), but the array declares"):
        distributed.nearest(np.ones((1, 2)), short)


def test_bad_arguments_are_refused_at_once():
    import dask.dataframe

    x = da.ones((10, 2), chunks=5)
    for call, error, message in [
        (lambda: distributed.knn(x, k=10), ValueError, "k=10 must be from 1 to the number of other points"),
        (lambda: distributed.knn(x, x, k=1, include_self=True), ValueError, "include_self needs Y=None"),
        (lambda: distributed.knn(x, x[:0], k=1), ValueError, "Y has no rows"),
        (lambda: distributed.knn(x, x[:, :1], k=1), ValueError, "X has 2 features but Y has 1"),
        (lambda: distributed.knn(x[0], k=1), ValueError, "X must be a matrix"),
        (lambda: distributed.knn(x * 1j, k=1), TypeError, "X must hold real numbers"),
        (lambda: distributed.knn(x, k=1, metric="l1"), ValueError, "metric must be one of"),
        (lambda: distributed.knn(dask.dataframe.from_dask_array(x), k=1), TypeError, r"pass X.to_dask_array\(\)"),
        (lambda: distributed.nearest(x, None), TypeError, "nearest needs Y"),
        (lambda: distributed.cdist(x, x[:, :1]), ValueError, "X has 2 features but Y has 1"),
        (lambda: distributed.cdist(x, rtol=1e-30), ValueError, "cannot be promised"),
        (lambda: distributed.cdist(x, "cosine"), TypeError, "pass metric='cosine'"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("missing", ["dask", "distributed"])
def test_without_dask_the_import_error_names_the_extra(missing):
    program = f"import sys; sys.modules['{missing}'] = None; import cupymix; cupymix.knn; import cupymix.distributed"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert result.stderr.splitlines()[-1].startswith("ImportError: cupymix.distributed needs the dask extra")
    assert 'pip install ".[dask]"' in result.stderr

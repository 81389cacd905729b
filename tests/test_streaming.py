"""Host arrays that do not fit on the device go there in blocks, with the same promises."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import cupymix
from cupymix._metrics import ANY_WIDTH
from cupymix._pairs import blocks
from cupymix._search import blocks as search_blocks
from tests.support import embeddings
from tests.support.engines import Engine
from tests.support.kmeans_reference import BLOBS, INITS, assert_rounded_means, exact_labels
from tests.support.reference import assert_within, reference_squares
from tests.support.searches import KINDS, Case, drawn_points

f4, rng = np.float32, np.random.default_rng
X = rng(0).standard_normal((330, 12)).astype(f4)


class FromHost(Engine):
    def put(self, array):
        return array

    def get(self, array):
        assert isinstance(array, np.ndarray)
        return array


@pytest.fixture
def cramped(planned, monkeypatch):
    """An engine on host arrays, whose device holds some tens of rows. A test that streams nothing fails."""
    visit_blocks, counts = blocks.visit_blocks, []

    def counted(operand, rows, *arguments):
        counts.append(len(operand.array) / rows)
        visit_blocks(operand, rows, *arguments)

    monkeypatch.setattr("cupymix._cuda.capacity.planned_bytes", lambda device: 50_000)
    monkeypatch.setattr(blocks, "visit_blocks", counted)
    with (engine := FromHost(planned.gpu)).active():
        yield engine
    assert max(counts) > 2


@pytest.mark.parametrize("metric", ANY_WIDTH)
@pytest.mark.parametrize("kind", KINDS.split(","))
def test_neighbours_are_the_references(cramped, kind, metric):
    points = drawn_points(kind, 330, 12, rng(0)).astype(f4) + (metric == "cosine")
    for case in Case([cramped], points[:40], points[40:], metric), Case([cramped], points, None, metric):
        case.knn(1, 4)
        case.radius_of_share(0.05)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_each_block_may_have_a_tree(cramped, metric):
    trees, points = FromHost(cramped.gpu, "tree"), rng(0).integers(1, 9, (1200, 3)).astype(f4)
    for case in Case([trees], points[:40], points[40:], metric), Case([trees], points[:700], None, metric):
        case.knn(1, 4)
        case.radius_of_share(0.01)


@pytest.mark.parametrize("kind", ["all negative", "ties", "lengths apart"])
def test_inner_products_are_merged_largest_first(cramped, kind):
    x, y = (side.astype(f4) for side in embeddings.hard_rows(kind, 5, 330, 12, rng(0)))
    for mask in np.ones(330, bool), np.arange(330) % 50 == 0:
        found = cupymix.knn(x, y, k=9, metric="inner_product", mask=mask)
        embeddings.assert_exact(found, embeddings.exact_lists(x, y, 9, "inner_product", mask), "inner_product")
    index = cupymix.NearestNeighbors(metric="inner_product").fit(y[:300]).add(y[300:310]).add(y[310:])
    embeddings.check_index(cramped, index, None, y, 3)


def test_k_may_be_all_the_points(cramped):
    Case([cramped], X[:3], X).knn(330)
    Case([cramped], X[:140]).knn(139)


def test_ties_that_float32_cannot_tell_apart_are_merged_by_the_reference(cramped):
    y = np.zeros((330, 12), f4)
    y[:, 0], y[:, 1] = 1, 1e-6 * rng(0).permutation(330)
    Case([cramped], np.zeros((2, 12), f4), y).knn(20)


def test_equal_rows_keep_out_of_their_own_lists_or_come_first(cramped):
    Case([cramped], equal := np.ones((330, 12), f4)).knn(3)
    for k in 1, 3:
        distances, indices = cupymix.knn(equal, k=k, include_self=True)
        assert indices.tolist() == [[row, *[other for other in range(3) if other != row]][:k] for row in range(330)]
        assert not distances.any()


@pytest.mark.parametrize("dtype", ["u1", "?", ">f4", "f2", "i8", "f8", np.longdouble, ml_dtypes.bfloat16])
def test_any_dtype_and_strides(cramped, dtype):
    points = np.asfortranarray(abs(9 * X).round().astype(dtype))[::-1]
    Case([cramped], points[:9], points).knn(3)
    assert_within(cupymix.cdist(points[:40], points), points[:40], points)


def test_many_queries_in_few_points_and_no_queries(cramped):
    case = Case([cramped], X, X[:9])
    case.radius_of_share(0.3)
    distances, indices = cupymix.nearest(X, X[:9])
    assert (distances.shape, indices.tolist()) == ((330,), case.knn(2)[:, 0].tolist())
    assert [each.shape for each in cupymix.knn(X[:0], X, k=2)] == [(0, 2)] * 2
    assert [each.tolist() for each in cupymix.radius_neighbors(X[:0], X, radius=1)] == [[], [], [0]]


def test_an_estimator_searches_points_that_it_could_not_prepare(cramped):
    fitted = cupymix.NearestNeighbors(n_neighbors=3).fit(X)
    assert (fitted.kneighbors()[1] == Case([], X).order[:, :3]).all()
    assert (fitted.kneighbors_graph(X[:7]).indices == Case([], X[:7], X).order[:, :3].ravel()).all()


def test_queries_are_halved_until_their_pairs_fit(cramped, monkeypatch):
    whole_search = search_blocks.whole_search

    def search_for_a_few(index, queries, *others):
        if len(queries.array) > 5:
            raise MemoryError
        return whole_search(index, queries, *others)

    monkeypatch.setattr(search_blocks, "whole_search", search_for_a_few)
    Case([cramped], X[:23], X).radius_of_share(0.2)


def test_pairs_too_many_for_the_host_are_refused(cramped, monkeypatch):
    monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match=r"pairs within this radius.*lower the radius"):
        cupymix.radius_neighbors(X, radius=99)


@pytest.mark.parametrize(
    ("dtype", "value", "metric", "message"),
    [
        ("f4", np.nan, "euclidean", "has NaN at row 301, column 0"),
        ("i8", 2**53 + 1, "euclidean", "row 301, column 0"),
        ("f4", 0, "cosine", "all zeros in row 301,"),
    ],
)
def test_a_bad_value_is_named_by_its_row_in_the_whole_array(cramped, dtype, value, metric, message):
    good, out = (20 + 3 * X).astype(dtype), np.full((330, 330), -7, "f4" if dtype == "f4" else "f8")
    bad = good.copy()
    bad[301] = value
    for call in [
        lambda: cupymix.knn(good[:5], bad, k=2, metric=metric),
        lambda: cupymix.knn(good[:0], bad, k=2, metric=metric),
        lambda: cupymix.knn(bad, k=1, include_self=True, metric=metric),
        lambda: cupymix.radius_neighbors(bad, good[:5], radius=1, metric=metric),
        lambda: cupymix.cdist(good, bad, metric, out=out),
        *(lambda init=init: cupymix.KMeans(3, init=init, metric=metric).fit(bad) for init in [*INITS, good[:3]]),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert (out == -7).all()


@pytest.mark.parametrize("metric", ANY_WIDTH)
@pytest.mark.parametrize("order", ["C", "F"])
def test_distances_into_a_mapped_file(cramped, metric, order, tmp_path):
    x = X + f4([[1000], [-1000]] * 165)
    for number, (rows, others) in enumerate([(x, None), (x[:101], x), (x, x[:1])]):
        shape, path = (len(rows), len(rows if others is None else others)), tmp_path / f"{number}.npy"
        out = np.lib.format.open_memmap(path, "w+", f4, shape, fortran_order=order == "F")
        assert cupymix.cdist(rows, others, metric, out=out) is out
        assert_within(np.load(path), rows, others, metric)


def test_every_tiles_repairs_are_counted(cramped):
    with FromHost(cramped.gpu, "float64").active(repair_all=True):
        infos = [cupymix.cdist(X, others, return_info=True) for others in (X[:200], None)]
    assert [info.fallback_count for info in infos] == [330 * 200, 330 * 329]


@pytest.mark.parametrize(("dtype", "weighted"), [("f4", False), ("f8", True)])
@pytest.mark.exhaustive
def test_each_step_has_exact_labels_and_rounded_means(cramped, dtype, weighted):
    x, weights = (1e4 + X).astype(dtype), rng(1).random(len(X)) if weighted else np.ones(len(X))
    centres = x[:9]
    for steps in 1, 2, 3:
        fitted = cupymix.KMeans(9, init=x[:9], max_iter=steps, tol=0).fit(x, None, weights if weighted else None)
        assert_rounded_means(fitted.cluster_centers_, x, exact_labels(x, centres), weights)
        centres = fitted.cluster_centers_
        assert fitted.labels_.tolist() == fitted.predict(x).tolist() == exact_labels(x, centres).tolist()
        assert (fitted.labels_.dtype, fitted.predict(x).dtype, centres.dtype) == (np.int32, np.int32, dtype)
        inertia = reference_squares(x, centres, "euclidean").min(axis=1) @ weights
        assert fitted.inertia_ == pytest.approx(inertia, rel=1e-12)
        assert fitted.score(x, None, weights) == pytest.approx(-inertia, rel=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", [*INITS, np.vstack([BLOBS[:4], [[99.0] * 5] * 2])], ids=[*INITS, "empty_clusters"])
def test_a_fit_is_that_of_points_that_fit(cramped, init, metric, monkeypatch):
    model = cupymix.KMeans(6, init=init, n_init=2, metric=metric, random_state=0)
    streamed = vars(model.fit(BLOBS)).copy()
    monkeypatch.setattr("cupymix._cuda.capacity.planned_bytes", lambda device: 1e9)
    with cupymix.use_device("cpu"):
        model.fit(BLOBS)
    assert streamed["inertia_"] == pytest.approx(model.inertia_, rel=1e-9)
    assert (streamed["labels_"].tolist(), streamed["n_iter_"]) == (model.labels_.tolist(), model.n_iter_)


@pytest.fixture
def mapped(tmp_path):
    def make(rows):
        np.save(tmp_path / "points.npy", rng(0).standard_normal((rows, 128), f4))
        return np.load(tmp_path / "points.npy", mmap_mode="r")

    return make


def work_on(points):
    """Indices and labels, and distances."""
    queries = np.array(points[:32]) + f4(0.1)
    fitted = cupymix.KMeans(32, init=queries, max_iter=2).fit(points)
    found = cupymix.knn(queries, points, k=10)[1], cupymix.radius_neighbors(queries, points, radius=12.5)[1]
    exact = *found, cupymix.nearest(points, queries)[1], fitted.labels_, fitted.predict(points)
    return exact, cupymix.cdist(queries[:2], points)


def assert_same_work(got, expected):
    for each, its_expected in zip(got[0], expected[0], strict=True):
        assert each.size
        np.testing.assert_array_equal(each, its_expected)
    np.testing.assert_allclose(got[1], expected[1], rtol=2e-5)


@pytest.mark.exhaustive
def test_the_host_works_in_a_part_of_a_mapped_files_size(mapped, monkeypatch):
    points = mapped(2**16)
    with cupymix.use_device("cpu"):
        expected = work_on(points)
        monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: points.nbytes // 8)
        tracemalloc.start()
        try:
            got, (_, peak) = work_on(points), tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert_same_work(got, expected)
    assert peak < points.nbytes / 8 + sum(each.nbytes for each in (*got[0], got[1])) + 32 * len(points)


@pytest.mark.gpu
def test_a_pool_of_an_eighth_of_the_data_is_enough(mapped, pool_limit):
    points = mapped(2**20)
    with cupymix.use_device("cuda"):
        expected = work_on(points)
        with pool_limit(points.nbytes / 8) as pool:
            got = work_on(points)
            assert pool.total_bytes()
            matrix = cupymix.cdist(points[:8192])
    assert_same_work(got, expected)
    assert (matrix == matrix.T).all()
    assert_within(matrix[::512], points[:8192:512], points[:8192])


@pytest.mark.gpu
def test_one_side_may_be_on_the_gpu(cupy, monkeypatch):
    monkeypatch.setattr("cupymix._cuda.capacity.planned_bytes", lambda device: 50_000)
    for x, y in (cupy.asarray(X[:9]), X), (X, cupy.asarray(X[:9])):
        indices, hosts = cupymix.knn(x, y, k=3)[1], [cupy.asnumpy(each) for each in (x, y)]
        assert (indices.get() == Case([], *hosts).order[:, :3]).all()
        assert_within(cupymix.cdist(x, y, out=np.empty((len(x), len(y)), f4)), *hosts)
    assert_within(cupymix.cdist(cupy.asarray(X), out=np.empty((330, 330), f4)), X)

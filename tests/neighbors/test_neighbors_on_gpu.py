"""What only the GPU's search has: routes, shortlists, batches, streams and other libraries' arrays."""

import numpy as np
import pytest

import cupymix
from cupymix._search import plan, prepared
from tests.support.batches import Batch
from tests.support.engines import SWEEPS, Engine
from tests.support.searches import Case, drawn_points, forget_plans

pytestmark = pytest.mark.gpu
f4, rng = np.float32, np.random.default_rng


@pytest.mark.parametrize("features", [16, 48, 64, 80, 128, 192, 256, 272, 400])
def test_sweeps_of_every_length_decide_ordinary_queries_alone(features, scanned):
    points = rng(0).standard_normal((2900, features), f4)
    case = Case(SWEEPS, points[:300], points[300:])
    case.knn(1, 10)
    case.radius_of_share(0.001)
    assert scanned == [0] * 6


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_the_frame_follows_the_data(sweeper, scale, scanned):
    points = (1e6 + rng(0).standard_normal((2900, 20))) * scale
    points[[5, 1000, 2000]] *= 1e9
    Case([sweeper], points[:300], points[300:]).knn(1, 10)
    assert scanned == [1, 1]  # the query that is an outlier


def test_each_cloud_has_a_frame_of_its_own_and_only_small_ones_are_scanned(sweeper, scanned):
    scales = f4([1, 1e-9, 1e9, 1])[:, None, None]
    stack = (rng(0).standard_normal((4, 600, 20), f4) + 1e3 * rng(1).random((4, 1, 20), f4)) * scales
    Batch.of_stacks([sweeper], stack).knn(20)
    Batch.of_stacks([sweeper], stack[:, :90], stack[:, 90:]).knn(1)
    Batch([sweeper], stack.reshape(-1, 20), None, [600, 0, 590, 10, 600, 570, 30], None).knn(5)
    assert scanned == [0, 0, 40]


def test_shortlists_that_overflow_move_to_the_scan(sweeper, scanned):
    points = rng(0).standard_normal((90_000, 8), f4)
    points[::2] = points[0]
    points[2:40_000:2, 0] += f4(1e-6) * rng(1).random(19_999, f4)
    case = Case([sweeper], np.vstack([points[1:40:2] - 9 * points[0], points[:40:2]]), points)
    case.knn(1, 5)
    case.radius(1e-3)
    assert scanned == [20, 20, 40]  # A radius takes two passes.


def torch_order(x, y, k):
    """For integers, whose squared distances float64 products give exactly."""
    torch = pytest.importorskip("torch")
    x, y = (torch.as_tensor(rows, device="cuda").double() for rows in (x, y))
    bias = (y * y).sum(1) + torch.arange(len(y), device="cuda").double() / 2**24
    parts = [(bias - 2 * some @ y.T).topk(k, largest=False).indices for some in x.split(max(1, 2**27 // len(y)))]
    return torch.cat(parts).cpu().numpy()


@pytest.mark.parametrize(
    ("n", "m", "features", "k"),
    [
        *[(1, 2**20, 128, 10), (1, 2**20, 3, 1), (40, 2**20, 32, 1), (40, 2**20, 32, 1000), (5000, 300_001, 3, 10)],
        *[(70_001, 1000, 100, 1), (70_001, 2000, 528, 1), (70_001, 40_000, 16, 1), (70_001, 9000, 130, 10)],
        (3000, 100_000, 768, 100),
    ],
)
def test_large_problems(n, m, features, k):
    x, y = (rng(count).integers(0, 200, (count, features), np.uint8) for count in (n, m))
    wanted = torch_order(x, y, k)
    for engine in [Engine(True), SWEEPS[1]]:
        assert (engine.search(cupymix.knn, x, y, k=k)[1] == wanted).all(), engine


@pytest.mark.parametrize("kind", ["normal", "loose blobs", "heavy tails"])
@pytest.mark.parametrize(("m", "features", "k"), [(8192, 128, 1), (4096, 768, 1), (1000, 3, 1), (50_000, 64, 10)])
def test_sweeps_agree_with_the_scan_where_many_are_in_doubt(kind, m, features, k):
    points = drawn_points(kind, 40_000 + m, features, rng(0)).astype(f4)
    x, y = points[m:], points[:m]
    _, wanted = Engine(True, "scan").search(cupymix.knn, x, y, k=k)
    for engine in SWEEPS:
        assert (engine.search(cupymix.knn, x, y, k=k)[1] == wanted).all(), engine


def test_more_rows_than_a_grid_has_in_two_dimensions(cupy):
    many, one = cupy.zeros((2**24 + 1, 1), f4), cupy.full((1, 1), 2, f4)
    found, indices = cupymix.nearest(many, one, metric="sqeuclidean")
    assert (bool((found == 4).all()), bool(indices.any())) == (True, False)
    many[-1] = 1
    assert [array.tolist() for array in cupymix.knn(one, many, k=3)] == [[[1, 2, 2]], [[2**24, 0, 1]]]


def test_a_card_that_fails_the_self_test_scans(sweeper, scanned, monkeypatch):
    monkeypatch.setattr(plan, "rounds_as_modelled", lambda *_: False)
    forget_plans()
    points = rng(0).standard_normal((900, 20), f4)
    try:
        Case([sweeper], points[:100], points[100:]).knn(3)
    finally:
        forget_plans()
    assert scanned == [100]


def test_a_radius_result_too_large_is_refused(cupy):
    with pytest.raises(MemoryError, match=r"pairs within this radius.*lower the radius"):
        cupymix.radius_neighbors(cupy.zeros((10**6, 2), f4), radius=1)
    assert cupymix.knn(cupy.zeros((3, 2), f4), k=1)[1].ravel().tolist() == [1, 0, 0]


def test_a_fit_rounds_its_points_once(cupy, monkeypatch):
    rounded, init = [], prepared.Panels.__init__

    def count_and_init(self, work, rows, *arguments, **options):
        rounded.append(len(rows))
        init(self, work, rows, *arguments, **options)

    monkeypatch.setattr(prepared.Panels, "__init__", count_and_init)
    points = cupy.asarray(rng(0).standard_normal((3000, 30), f4))
    fitted = cupymix.NearestNeighbors().fit(points)
    fitted.kneighbors(points[:500]), fitted.radius_neighbors(points[:600])
    assert rounded == [3000, 500, 600]
    rounded.clear()
    fitted = cupymix.KMeans(200, init=points[:200], max_iter=3).fit(points)
    assert rounded.count(3000) == 1
    rounded.clear()
    fitted.predict(points[:1000]), fitted.predict(points[:1100])
    assert rounded == [200, 1000, 1100]


def test_graph_capture_is_refused(cupy):
    x, stream = cupy.ones((9, 2), f4), cupy.cuda.Stream(non_blocking=True)
    with stream:
        stream.begin_capture()
        try:
            with pytest.raises(ValueError, match="cannot capture"):
                cupymix.knn(x, k=1)
        finally:
            stream.end_capture()


@pytest.mark.parametrize("features", [3, 40])
def test_a_graph_follows_new_points_offsets_and_radii(cupy, features):
    x, offsets, radii = cupy.ones((900, features), f4), cupy.zeros(4, "i4"), cupy.ones(900, "f8")
    options = {"k": 5, "check_finite": False, "include_self": True}
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        # The first call is planned as it goes, and the second is packed.
        ragged = [cupymix.knn(x, x_offsets=offsets, radius=radii, **options)[1] for _ in range(2)]
        crossed = cupymix.nearest(x.reshape(3, 1, 300, -1), x.reshape(1, 2, 450, -1), check_finite=False)[1]
        graph = stream.end_capture()
        for seed, sizes in enumerate([[300, 1, 599], [0, 880, 20]]):
            batch = Batch([], points := rng(seed).standard_normal(x.shape, f4), None, sizes, None)
            x.set(points), offsets.set(batch.offsets["x_offsets"].astype("i4")), radii.set(batch.radii(rng(0)))
            graph.launch()
            assert all((found.get() == batch.lists(5, radii.get(), True)[1]).all() for found in ragged)
            pairs = Batch.of_stacks([], points.reshape(3, 1, 300, -1), points.reshape(1, 2, 450, -1))
            assert (crossed.get() == pairs.lists(1)[1][..., 0]).all()


def test_tensors_in_batches():
    torch, points = pytest.importorskip("torch"), rng(0).standard_normal((2, 5, 200), f4)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        late, stack = (torch.from_numpy(points).cuda() + 0).transpose(1, 2), points.transpose(0, 2, 1)
        assert cupymix.knn(late, k=3)[1].tolist() == Batch.of_stacks([], stack).lists(3)[1].tolist()
        found = cupymix.knn(late[:, None], late, k=3, radius=torch.tensor(0.9, dtype=torch.float64).cuda())[1]
        assert isinstance(found, torch.Tensor)
        assert found.tolist() == Batch.of_stacks([], stack[:, None], stack).lists(3, 0.9)[1].tolist()
        found = cupymix.knn(late[0], k=3, x_offsets=torch.tensor([0, 2, 200], dtype=torch.int32).cuda())[1]
        assert found.tolist() == Batch([], stack[0], None, [2, 198], None).lists(3)[1].tolist()


def test_other_libraries_arrays_and_streams(cupy):
    x = rng(0).standard_normal((900, 24), f4)
    wanted, within = cupymix.knn(x, x, k=3)[1], cupymix.radius_neighbors(x, radius=5)[1]
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        late = torch.from_numpy(x).cuda() + 0
        assert (cupymix.knn(x, late, k=3)[1].cpu().numpy() == wanted).all()
        assert (cupymix.radius_neighbors(late, radius=5)[1].cpu().numpy() == within).all()
        fitted = cupymix.NearestNeighbors(n_neighbors=3).fit(late)
    assert (fitted.kneighbors(cupy.asarray(x))[1].get() == wanted).all()
    assert (fitted.kneighbors(x)[1] == wanted).all()
    jax = pytest.importorskip("jax")
    _, indices = cupymix.nearest(jax.numpy.asarray(x), x)
    assert isinstance(indices, jax.Array)
    assert indices.tolist() == list(range(900))

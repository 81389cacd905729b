"""Cells and the half sweep find what the reference's order says, on data that is awkward for them."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

import cupymix
from cupymix._search import choice
from cupymix._search.routes.cells import Cells
from cupymix._search.routes.filter import Filter
from cupymix._search.routes.half import HalfSweep
from cupymix._search.routes.tree import Tree
from tests.support.batches import Batch
from tests.support.engines import Engine
from tests.support.problems import DATA_SETS
from tests.support.searches import AWKWARD, KINDS, Case, awkward_points, drawn_points

pytestmark = pytest.mark.gpu

f4, rng = np.float32, np.random.default_rng
CELLS, HALF, DENSE = (Engine(True, route) for route in ("cells", "half", "dense"))
BOTH_LOOPS = [CELLS, HALF, Engine(True, "cells", "sm80"), Engine(True, "half", "sm80")]


def blobs(count, features, clusters, spread, random):
    centres = random.uniform(-spread, spread, (clusters, features))
    return centres[random.integers(clusters, size=count)] + random.standard_normal((count, features))


def clustered_points(kind, count, features, random):
    noise, axis = random.standard_normal((count, features)), np.eye(features)[0]
    return {
        # Every centre is one of two rows or between them, so many are equal, and their cells are empty.
        "two rows and their middle": lambda: random.choice([-1, 1, 0], (count, 1), p=[0.49, 0.49, 0.02]) * axis + 5,
        "one cell with nearly all": lambda: noise * np.where(random.random((count, 1)) < 0.97, 1e-6, 1) + 1,
        "clusters inside clusters": lambda: (
            blobs(count, features, 3, 1e4, random) + blobs(count, features, 5, 30, random)
        ),
        "tiny clusters": lambda: blobs(count, features, count // 6, 100, random),
        "sorted": lambda: np.sort(blobs(count, features, 7, 9, random), axis=0),
        "outliers": lambda: blobs(count, features, 9, 9, random) * np.where(random.random((count, 1)) < 0.02, 300, 1),
    }[kind]()


CLUSTERED = "two rows and their middle,one cell with nearly all,clusters inside clusters,tiny clusters,sorted,outliers"
MAKERS = [(clustered_points, CLUSTERED.split(",")), (drawn_points, KINDS.split(",")[2:]), (awkward_points, AWKWARD)]


@pytest.mark.parametrize(
    ("make", "kind"), [pytest.param(make, kind, id=kind) for make, kinds in MAKERS for kind in kinds]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_awkward_points(make, kind, dtype):
    random = rng([*kind.encode(), *dtype.encode()])
    points = make(kind, 2300, random.choice([5, 16, 40]), random).astype(dtype)
    batch = Batch(BOTH_LOOPS, points[:1100])
    batch.knn(3)
    batch.knn(20, include_self=True, radius=batch.radii(random) * 2)
    batch.within(batch.radii(random))
    middles = points[:20] / 2 + points[20:40] / 2
    queries = np.vstack([points[::40], middles, points[:9] * 3 + 1e3, points[:2] - 1e20]).astype(dtype)
    case = Case(BOTH_LOOPS[::2], queries, points)
    case.knn(1, 16, 130)
    case.radius_of_share(0.01)


@pytest.mark.parametrize("count", [256, 257, 1023, 1024, 1025, 1300, 2100])
def test_sizes_around_a_run_and_a_round(count):
    Case([CELLS, HALF], blobs(count, 6, 4, 5, rng(count)).astype(f4), metric="cosine").knn(1, 9)


def test_queries_go_in_batches_and_pieces_if_there_is_little_room(monkeypatch):
    monkeypatch.setattr(choice, "_MOST_CELL_ROOM", 2**16)
    batch = Batch([CELLS], blobs(1500, 12, 6, 4, rng(0)).astype(f4))
    batch.knn(5, include_self=True)
    batch.within(batch.radii(rng(1)))
    batch.restricted(rng(2).random(1500) < 0.7, (rng(3).integers(3, size=1500),) * 2).knn(5)


@pytest.mark.parametrize("engine", BOTH_LOOPS, ids=str)
def test_tight_clusters_and_repeated_rows_leave_nothing_to_the_scan(engine, scanned):
    points = blobs(6000, 32, 5, 1000 if engine.route == "cells" else 1, rng(0)).astype(f4)
    points[::3] = points[1]
    found = engine.search(cupymix.knn, points, k=8, include_self=True)[1]
    assert scanned == [0]
    assert (found == Engine(False).search(cupymix.knn, points, k=8, include_self=True)[1]).all()


@pytest.mark.parametrize("name", DATA_SETS.split())
def test_real_data_agrees_with_the_dense_routes(name, data_folder):
    points = np.load(data_folder / f"{name}.npz")["X"][:60_000]
    wanted = DENSE.search(cupymix.knn, points, k=10)
    radius = float(np.quantile(wanted[0][:, 3], 0.3))
    wanted += DENSE.search(cupymix.radius_neighbors, points, radius=radius)
    for engine in *BOTH_LOOPS, Engine(True):
        found = engine.search(cupymix.knn, points, k=10) + engine.search(
            cupymix.radius_neighbors, points, radius=radius
        )
        assert all((mine == theirs).all() for mine, theirs in zip(found, wanted, strict=True)), engine


@pytest.fixture
def routes(monkeypatch):
    """The route that each search takes."""
    taken, plan = [], choice.Choice.plan
    monkeypatch.setattr(choice.Choice, "plan", lambda self: taken.append(type(found := plan(self))) or found)
    return taken


@pytest.mark.parametrize(("spread", "wanted"), [(0, [HalfSweep, Filter]), (10, [Cells] * 3), (1000, [Cells] * 3)])
def test_a_sample_tells_whether_cells_win(cupy, spread, wanted, routes):
    points = cupy.asarray(blobs(300_000, 64, 40, spread, rng(0)), f4)
    with DENSE.active():
        exact = cupymix.knn(points, k=8, include_self=True)[1]
    assert (cupymix.knn(points, k=8, include_self=True)[1] == exact).all()
    assert (cupymix.knn(points[:50_000], points, k=8)[1] == exact[:50_000]).all()
    assert (cupymix.NearestNeighbors(n_neighbors=8).fit(points).kneighbors(points[:20_000])[1] == exact[:20_000]).all()
    assert routes == wanted


@pytest.mark.parametrize(
    ("metric", "features", "dtype"), [("euclidean", 32, "f4"), ("euclidean", 21, "f8"), ("cosine", 32, "f4")]
)
def test_repeated_searches_after_a_look_at_the_data(metric, features, dtype, routes, monkeypatch):
    """The second call of a shape packs the launches that follow the look, and the third replays them."""
    monkeypatch.setattr(choice, "_LEAST_SURVEYED_TIME", 0)
    engine = Engine(True)
    for seed in range(4):
        queries, points = np.split(rng(seed).standard_normal((2100, features)).astype(dtype), [100])
        points[:: 2 if seed == 3 else len(points)] = points[0]
        Batch([engine], queries, points, metric=metric).knn(5)
        Batch([engine], points, metric=metric).knn(5, include_self=True)
    assert routes == [Filter] * 8
    points = rng(4).standard_normal(points.shape).astype(dtype)
    points[77, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 77, column 3"):
        engine.search(cupymix.knn, queries, points, k=5, metric=metric)


def test_tight_clusters_in_few_features_take_the_tree_and_are_still_checked(cupy, routes):
    queries, points = np.split(blobs(2**20 + 8192, 9, 10, 100, rng(0)).astype(f4), [8192])
    points[::20] = points[0]
    wanted = cKDTree(points).query(queries, 16)[0]
    queries, points = cupy.asarray(queries), cupy.asarray(points)
    distances, indices = cupymix.knn(queries, points, k=16)
    assert routes == [Tree]
    np.testing.assert_allclose(distances.get(), wanted, rtol=1e-5)
    with DENSE.active():
        assert (indices == cupymix.knn(queries, points, k=16)[1]).all()
    queries[77, 3] = np.nan
    with pytest.raises(ValueError, match="77"):
        cupymix.knn(queries, points, k=16)


def test_streamed_blocks_take_cells_within_their_memory(pool_limit, routes):
    points = blobs(1_500_000, 64, 40, 100, rng(0)).astype(f4)
    wanted = DENSE.search(cupymix.knn, points[:9000], points, k=4)[1]
    with pool_limit(2**30), cupymix.use_device("cuda"):
        assert (cupymix.knn(points[:200_000], points, k=4)[1][:9000] == wanted).all()
    assert Cells in routes

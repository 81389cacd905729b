"""The tree finds what the reference's order says, on the GPU and through SciPy's, on data that is awkward for trees."""

import numpy as np
import pytest

import cupymix
from cupymix._pairs.switches import Switches
from cupymix._search import Nearest, Within, tree
from cupymix._search.batch import SearchShape
from cupymix._search.plan import plan_search
from cupymix._search.routes import Tree
from tests.support.batches import Batch
from tests.support.cards import HOPPER
from tests.support.engines import Engine
from tests.support.problems import DATA_SETS
from tests.support.searches import AWKWARD, Case, awkward_points

f4, rng = np.float32, np.random.default_rng
TREE, DENSE = Engine(True, "tree"), Engine(True, "dense")


@pytest.fixture(params=[Engine(False, "tree"), pytest.param(TREE, marks=pytest.mark.gpu)], ids=str)
def trees(request):
    return [request.param]


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_awkward_points(trees, kind, dtype):
    random = rng([*kind.encode(), *dtype.encode()])
    points = awkward_points(kind, 2600, random.choice([1, 2, 3, 3, 6, 9]), random).astype(dtype)
    batch = Batch(trees, points[:700])
    batch.knn(3)
    batch.knn(20, include_self=True)
    queries = np.vstack([points[::40], points[:9] * 3 + 1e3, points[:2] - 1e20]).astype(dtype)
    case = Case(trees, queries, points)
    case.knn(1, 16, 29, 70)
    case.radius_of_share(0.01)


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 63, 65, 1023, 1024, 1025, 2047, 2048, 2049, 4097, 33_000, 66_000])
def test_sizes_around_a_leaf_a_node_and_a_round_of_the_build(trees, count):
    points = rng(count).random((count, 3), f4)
    Case(trees, rng(0).random((40, 3), f4), points).knn(1, min(count, 8))
    if 1 < count < 1100:
        Case(trees, points).knn(min(count - 1, 8))


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_sample_tells_whether_scipys_tree_wins_in_more_features(is_flat):
    points = rng(0).standard_normal((9000, 14), f4) * f4([1, 1, *[1e-3 if is_flat else 1] * 12])
    with Engine(False).active():
        fitted = cupymix.NearestNeighbors(n_neighbors=4).fit(points)
        assert (fitted.kneighbors(points[:2500])[1][:40] == Case([], points[:40], points).order[:, :4]).all()
    assert (fitted._index.on_host().tree is not None) == is_flat


@pytest.mark.gpu
def test_parts_too_large_for_a_block_are_taken_in_pieces(monkeypatch):
    monkeypatch.setattr(tree, "rounds_for", lambda _: 0)
    points = rng(0).random((4500, 2), f4)
    Case([TREE], points[:51], points).knn(5)
    assert (TREE.search(cupymix.knn, points, k=2)[1][:51] == Case([], points[:51], points).order[:, 1:3]).all()


@pytest.mark.gpu
def test_only_stragglers_go_to_the_scan(scanned):
    points = awkward_points("stray", 20_000, 3, rng(0)).astype(f4)
    points[::4] = points[1]
    queries = points[9_900:10_100].copy()
    queries[100] = -1e12
    Case([TREE], queries, points).knn(5)
    Case([TREE], queries[:3], np.tile(points, (3, 1))).radius(100)
    assert scanned == [1, 6]  # A radius takes two passes.


@pytest.mark.gpu
@pytest.mark.parametrize("kind", AWKWARD[:-3])
@pytest.mark.parametrize(("count", "features", "dtype"), [(300_000, 3, "f4"), (70_000, 6, "f8")])
def test_many_points_in_themselves_agree_with_the_dense_routes(kind, count, features, dtype):
    points = awkward_points(kind, count // 10 if kind == "equal" else count, features, rng(0)).astype(dtype)
    for options in {"k": 16}, {"k": 4, "include_self": True}:
        for found, wanted in zip(
            *(engine.search(cupymix.knn, points, **options) for engine in (TREE, DENSE)), strict=True
        ):
            assert (found == wanted).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", DATA_SETS.split())
def test_real_data_agrees_with_the_dense_routes(name, data_folder):
    points = np.load(data_folder / f"{name}.npz")["X"][:, : tree.MOST_FEATURES]
    wanted = DENSE.search(cupymix.knn, points, k=10)
    radius = float(np.median(wanted[0][:, 3]))
    within = DENSE.search(cupymix.radius_neighbors, points[::7], points, radius=radius)
    for engine in TREE, Engine(True):
        found = (
            *engine.search(cupymix.knn, points, k=10),
            *engine.search(cupymix.radius_neighbors, points[::7], points, radius=radius),
        )
        assert all((mine == theirs).all() for mine, theirs in zip(found, (*wanted, *within), strict=True)), engine


@pytest.mark.gpu
@pytest.mark.parametrize("is_flat", [False, True])
def test_a_sample_tells_whether_the_tree_wins_in_more_features(cupy, is_flat, monkeypatch):
    outcomes, wins_trial = [], Tree.wins_trial
    monkeypatch.setattr(Tree, "wins_trial", lambda *given: outcomes.append(wins_trial(*given)) or outcomes[-1])
    points = rng(0).standard_normal((500_000, 14), f4) * f4([1, 1, *[1e-3 if is_flat else 1] * 12])
    found = Engine(True).search(cupymix.knn, points, k=8, include_self=True)[1]
    fitted = cupymix.NearestNeighbors(n_neighbors=8).fit(cupy.asarray(points))
    wanted = DENSE.search(cupymix.knn, points[::500], points, k=8)[1]
    assert (found[::500] == wanted).all()
    assert (fitted.kneighbors(points[::500])[1] == wanted).all()
    assert outcomes == [is_flat] * 2


@pytest.mark.parametrize(
    ("shape", "has_tree"),
    [
        (SearchShape(2**20, 2**20, 3, "float32", Nearest(16), True), True),
        (SearchShape(2**20, 2**20, 2, "float64", Within(), True), True),
        (SearchShape(2**17, 2**17, 3, "float32", Nearest(20), True, 16), True),
        (SearchShape(1, 2**20, 3, "float32", Nearest(1), has_tree=True), True),
        (SearchShape(1, 2**20, 3, "float32", Nearest(1)), False),
        (SearchShape(1024, 1024, 3, "float32", Nearest(20), True), False),
        (SearchShape(2**20, 2**20, 16, "float32", Nearest(16), True), False),
        (SearchShape(2**20, 2**20, 17, "float32", Nearest(16), has_tree=True), False),
    ],
)
def test_the_planner_takes_the_tree_where_any_data_would_repay_it(shape, has_tree):
    assert isinstance(plan_search(shape, HOPPER, Switches()), Tree) == has_tree

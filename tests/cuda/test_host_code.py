"""What each public call asks of a GPU, on a stand-in that records it: launches, allocations and waits."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import cupymix
from cupymix import indexing
from cupymix._pairs.switches import switched
from cupymix._search.survey import Findings, Survey
from cupymix.cluster import _fit, _means
from tests.support.public_calls import CALLS, IN_PLACE, converted, each_call
from tests.support.recording_cuda import recording

# No kernel runs, so a fit finds every cluster empty, and cannot converge.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(_fit, "mean_variance", lambda _: 1.0)  # which kernels would have found
    with recording() as (cupy, record):

        def warm(call, *arguments, **options):
            """The record of a third call, which compiles, tests and packs nothing."""
            call(*arguments, **options)
            call(*arguments, **options)
            record.clear()
            call(*arguments, **options)
            return record

        yield SimpleNamespace(cupy=cupy, record=record, warm=warm, rows=lambda *shape: cupy.ndarray(shape, "f4"))


def counts(record):
    return tuple(len(record.of(kind)) for kind in ("launch", "allocate", "wait"))


# The launches of our kernels and of cuBLAS, the allocations, and the waits. A change here is a change of speed.
COUNTS = {
    "cdist": (2, 2, 1),
    "pdist": (2, 2, 1),
    "nearest": (3, 3, 1),
    "knn": (2, 3, 1),
    "farthest_points": (2, 2, 1),
    "radius_neighbors": (3, 13, 3),
    "NearestNeighbors": (3, 8, 4),
    "KNeighborsTransformer": (3, 8, 4),
    "KNeighborsClassifier": (5, 59, 7),
    "KNeighborsRegressor": (3, 18, 5),
    "KMeans": (19, 28, 14),
    "kmeans": (48, 69, 27),
    "DBSCAN": (4, 38, 2),
    "silhouette_samples": (3, 29, 3),
    "pairwise_distances": (7, 4, 2),
    "pairwise_squared_distances": (9, 8, 3),
    "controlled_squared_distances": (5, 2, 1),
    "direct_squared_distances": (2, 2, 1),
    "Falkon": (63, 138, 34),
    "LogisticFalkon": (119, 257, 44),
    "FalkonPreconditioner": (15, 17, 10),
    "LogisticPreconditioner": (27, 43, 12),
    "GaussianKernel": (18, 38, 9),
    "LaplacianKernel": (18, 38, 9),
    "MaternKernel": (18, 38, 9),
    "LinearKernel": (18, 34, 9),
    "PolynomialKernel": (18, 34, 9),
    "SigmoidKernel": (18, 34, 9),
    "potrf": (4, 3, 2),
    "lauum": (3, 3, 0),
    "trsm": (1, 1, 1),
    "select": (0, 0, 0),
    "select_scatter": (0, 1, 0),
    "gather": (2, 1, 1),
    "scatter": (2, 1, 1),
    "scatter_add": (2, 1, 1),
    "scatter_reduce": (2, 1, 1),
    "Octree": (8, 99, 4),
    "OctreeConv": (6, 24, 1),
    "OctreeDeconv": (6, 24, 1),
    "octree_pad": (4, 15, 1),
    "octree_depad": (4, 15, 1),
    "NeighborTable": (5, 8, 2),
    "neighbor_conv": (5, 8, 2),
    "neighbor_conv_backward": (15, 19, 3),
    "copy_triang": (1, 1, 0),
    "zero_triang": (1, 1, 0),
    "mul_triang": (1, 2, 0),
    "vec_mul_triang": (1, 2, 0),
    "scatter_": (2, 1, 1),
    "scatter_add_": (2, 1, 1),
    "scatter_reduce_": (2, 1, 1),
}


@each_call
def test_every_call_makes_the_launches_allocations_and_waits_that_it_is_known_to(name, card):
    assert counts(card.warm((CALLS | IN_PLACE)[name], converted(card.cupy.asarray))) == COUNTS[name]


@each_call
def test_every_call_frees_its_memory_without_the_garbage_collector(name, card):
    call, arrays = (CALLS | IN_PLACE)[name], converted(card.cupy.asarray)
    call(arrays)
    gc.disable()
    try:
        before = card.record.used_bytes
        call(arrays)
        assert card.record.used_bytes == before
    finally:
        gc.enable()


ROUNDING = "centre choose_scale quantise quantise"
BUILD = "start_parts choose_splits route_members place_children move_members make_leaves join_boxes"
FILTER = "sample_minima set_limits list_hits refine scan merge"


@pytest.mark.parametrize("loop", [None, "sm80"])
@pytest.mark.parametrize(
    ("queries", "points", "features", "options", "launches"),
    [
        (4096, 65536, 128, {"k": 10}, f"{ROUNDING} {FILTER}"),
        (4096, 65536, 128, {"k": 10, "metric": "cosine"}, f"normalise normalise {ROUNDING} {FILTER}"),
        (4096, 65536, 128, {"k": 1}, f"{ROUNDING} closest settle scan merge report_nearest"),
        (256, 65536, 3, {"k": 10}, "convert convert scan merge"),
        (65536, 65536, 3, {"k": 10}, f"convert convert {BUILD} walk walk_with_lists scan merge"),
        (1, 65536, 128, {"k": 10}, "convert convert scan merge"),
        (8, 8192, 128, {"k": 5000}, "convert convert scan report_sorted"),
    ],
    ids=["filter", "cosine", "closest", "few features", "tree", "one query", "sort"],
)
def test_each_route_of_a_search_has_its_launches(queries, points, features, options, launches, loop, card):
    with switched(loop=loop):
        record = card.warm(cupymix.knn, card.rows(queries, features), card.rows(points, features), **options)
    assert " ".join(record.of("launch")) == launches
    assert record.of("wait") == [
        "an event",
        *["a copy", "an event"] * ("sorted" in launches),
    ]  # Events are for the check.


@pytest.mark.parametrize(
    ("route", "sweep", "row_bytes"), [("cells", "keep_cells", 0), ("half", "list_both_ways", 2048)]
)
def test_cells_and_the_half_sweep_take_memory_in_proportion_to_the_points(route, sweep, row_bytes, card):
    x = card.rows(2**18, 64)
    with switched(route):
        record = card.warm(cupymix.knn, x, k=15)
    assert sweep in record.of("launch")
    assert record.peak_bytes - record.used_bytes < (row_bytes * len(x) or 2**29) + 4 * x.nbytes


def test_a_large_search_of_rows_with_no_structure_waits_once_more_and_builds_nothing(card, monkeypatch):
    monkeypatch.setattr(Survey, "findings", lambda self, wait=Survey.findings: wait(self) and Findings())
    record = card.warm(cupymix.knn, card.rows(8192, 128), card.rows(2**20, 128), k=10)
    assert " ".join(record.of("launch")) == f"survey {ROUNDING} {FILTER}"
    assert set(record.of("wait")) == {"an event"}
    assert len(record.of("allocate")) == 5  # two results, the status, the survey's table, and all of a recipe's scratch


@pytest.mark.parametrize(
    ("features", "tightness", "launch"),
    [(9, 0, "list_hits"), (9, 1, "walk"), (30, 0, "list_hits"), (30, 0.5, "keep_cells"), (30, 1, "keep_cells")],
)
def test_a_short_search_builds_only_what_its_clusters_repay(features, tightness, launch, card, monkeypatch):
    monkeypatch.setattr(Survey, "findings", lambda self, wait=Survey.findings: wait(self) and Findings(True, tightness))
    record = card.warm(cupymix.knn, card.rows(8192, features), card.rows(2**20, features), k=16)
    assert {"list_hits", "walk", "keep_cells"} & set(record.of("launch")) == {launch}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("features", [3, 64])
def test_a_batchs_launches_and_memory_do_not_grow_with_its_clouds(ragged, features, card):
    found = []
    for clouds in (2, 16, 4096, 2**16) if ragged else (16, 20):
        x = card.rows(2**16 if ragged else 4096 * clouds, features)
        offsets = card.cupy.arange(0, len(x) + 1, len(x) // clouds) if ragged else None
        points = x if ragged else x.reshape(clouds, -1, features)
        record = card.warm(cupymix.knn, points, k=20, x_offsets=offsets, check_finite=False)
        found.append(record.of("launch"))
        assert (record.of("wait"), record.of("cupy")) == ([], [])
        assert record.peak_bytes - record.used_bytes < 2**28 + 8 * x.nbytes
    assert found == found[:1] * len(found)


def test_a_fitted_index_prepares_its_points_once(card):
    index = cupymix.NearestNeighbors(n_neighbors=10).fit(card.rows(65536, 128))
    assert card.record.used_bytes < 1.3 * 65536 * 128 * 4  # the rows and their codes, and no panels yet
    index.kneighbors(card.rows(4096, 128))
    held = card.record.used_bytes
    assert " ".join(card.warm(index.kneighbors, card.rows(4096, 128)).of("launch")) == f"quantise {FILTER}"
    assert card.record.used_bytes == held


@pytest.mark.parametrize(
    "call",
    [
        lambda x: cupymix.knn(x, k=10),
        lambda x: cupymix.nearest(x, x),
        lambda x: cupymix.radius_neighbors(x, radius=1),
        lambda x: cupymix.KMeans(len(x) // 8, init=x[: len(x) // 8], tol=0).fit(x),
        lambda x: cupymix.falkon.GaussianKernel(1).mmv(x, x, x[:, 0]),
    ],
    ids=["knn", "nearest", "radius_neighbors", "KMeans", "mmv"],
)
def test_scratch_memory_is_a_few_copies_of_the_rows_and_lists_of_bounded_size(call, card):
    record = card.warm(call, x := card.rows(2**18, 64))
    assert 0 < record.peak_bytes - record.used_bytes < 2**29 + 4 * x.nbytes


def test_a_step_of_lloyds_allocates_nothing_and_waits_only_for_the_check_and_the_movement(card, monkeypatch):
    monkeypatch.setattr(_means, "Movement", lambda *_, real=_means.Movement: real(1.0, 0))
    x, found = card.rows(65536, 128), []
    for steps in 5, 6:
        model = cupymix.KMeans(1024, init=x[:1024], tol=0, max_iter=steps)
        found.append(np.array(counts(card.warm(model.fit, x))))
        assert model.n_iter_ == steps
    assert (found[1] - found[0]).tolist() == [12, 0, 2]


@pytest.mark.parametrize("features", [3, 128])
def test_unchecked_calls_never_wait(features, card):
    x, index = card.rows(4096, features), card.cupy.zeros((4096, features), "i8")
    for call in (
        lambda: cupymix.cdist(x, check_finite=False),
        lambda: cupymix.pdist(x, "cosine", check_finite=False),
        lambda: cupymix.knn(x, k=5, mask=x[:, 0] == 0, exclude=(index[:, 0], index[:, 1]), check_finite=False),
        lambda: cupymix.knn(x, k=5000, radius=x[:, 0], check_finite=False),
        lambda: cupymix.nearest(x.reshape(2, 1, -1, features), x.reshape(4, -1, features), check_finite=False),
        lambda: indexing.gather(x, 0, index, check_indices=False),
        lambda: indexing.scatter_add(x, 0, index, x, check_indices=False, deterministic=True),
    ):
        launches, _, waits = counts(card.warm(call))
        assert (launches > 0, waits) == (True, 0)


BATCHES = {
    "stack": lambda a: cupymix.knn(a.x.reshape(2, 20, 3), k=2),
    "moved stack": lambda a: cupymix.nearest(a.x.reshape(2, 1, 20, 3), a.y.reshape(3, 4, 3)),
    "radii": lambda a: cupymix.radius_neighbors(a.y, radius=a.v),
    "offsets": lambda a: cupymix.knn(a.y, k=1, x_offsets=a.index[0]),
    "starts": lambda a: cupymix.farthest_points(a.weights, k=1, start=a.index[0]),
}


@pytest.mark.parametrize("name", [*(name for name in CALLS if COUNTS[name][2]), *BATCHES])
def test_a_call_that_waits_is_refused_under_capture_before_it_reads_anything(name, card):
    call, arrays = (CALLS | BATCHES)[name], converted(card.cupy.asarray)
    with card.cupy.cuda.Stream() as stream:
        stream.is_capturing = lambda: True
        card.record.clear()
        with pytest.raises(ValueError, match="a CUDA graph cannot capture"):
            call(arrays)
    assert (card.record.of("wait"), card.record.of("launch")) == ([], [])


def test_the_stand_in_notices_scratch_memory_that_is_freed_too_soon(card, monkeypatch):
    monkeypatch.setattr("cupymix._cuda.work.Work.scratch", lambda _, size: card.cupy.cuda.alloc(size).ptr)
    with pytest.raises(AssertionError, match="scan is given memory that has been freed"):
        cupymix.knn(card.rows(99, 3), k=2)

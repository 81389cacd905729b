"""The nearest of few points for many queries, which lie in cells."""

import numpy as np
import pytest

import cupymix
from tests.support.altered_kernels import altered
from tests.support.batches import Batch
from tests.support.engines import Engine
from tests.support.recording_cuda import recording
from tests.support.searches import drawn_points

f4, rng = np.float32, np.random.default_rng
CELLS = Engine(True, "query_cells")


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.exhaustive), pytest.param("gpu", marks=pytest.mark.gpu)])
def engines(request):
    if request.param == "gpu":
        return [CELLS, Engine(True, "query_cells", "sm80")]
    request.getfixturevalue("cpu_card")
    return [CELLS]


def far_blobs(rows, features, random):
    return (
        random.uniform(-100, 100, (10, features))[np.arange(rows) % 10] + random.standard_normal((rows, features))
    ).astype(f4)


@pytest.mark.parametrize(("dtype", "metric"), [("f4", "euclidean"), ("f8", "euclidean"), ("f4", "cosine")])
def test_clusters_with_repeats_and_outliers(dtype, metric, engines):
    x = far_blobs(900, 20, random := rng(0)).astype(dtype)
    y = np.vstack([x[:260], x[:40], random.uniform(-1e9, 1e9, (3, 20))]).astype(dtype)
    x[5], x[::7] = 1e12, x[1]
    Batch(engines, x, y, metric=metric).knn(1)


def test_a_cell_may_admit_more_points_than_a_span_holds(engines):
    points = drawn_points("normal", 4500, 9, rng(1)).astype(f4)
    Batch(engines, points[:300], points[300:]).knn(1)


def test_a_point_that_no_cell_admits_is_still_checked(engines):
    x = far_blobs(300, 6, rng(2))
    (y := x[:50].copy())[9, 2] = np.inf
    with pytest.raises(ValueError, match=r"Y has inf.* at row 9, column 2"):
        engines[0].search(cupymix.nearest, x, y)


def test_a_reach_that_is_slightly_too_short_loses_neighbours(engines):
    """The queries lie at either end of their one cell. A point is just beside its centre, and one far beyond an end."""
    x, y = (
        np.float32([-1, 1] * 50)[:, None] * np.eye(5, dtype=f4)[0],
        np.float32([[-0.2], [2.1]]) * np.eye(5, dtype=f4)[0],
    )
    (batch := Batch(engines[:1], x, y)).knn(1)
    with altered("neighbors/cell_admit.cu", "fused(2.f, radius", "fused(1.5f, radius"), pytest.raises(AssertionError):
        batch.knn(1)


def test_lloyds_steps_are_those_of_the_host(engines):
    x = far_blobs(1200, 7, rng(3))
    with cupymix.use_device("cpu"):
        wanted = cupymix.KMeans(140, init=x[:140], max_iter=5, tol=0).fit(x)
    for engine in engines:
        with engine.active():
            found = cupymix.KMeans(140, init=x[:140], max_iter=5, tol=0).fit(x)
            assert (found.predict(x) == wanted.labels_).all()
        assert (found.labels_ == wanted.labels_).all()
        assert (found.cluster_centers_ == wanted.cluster_centers_).all()


def test_a_fit_builds_its_cells_once():
    with recording() as (cupy, record), CELLS.active():
        cupymix.KMeans(1, init=np.ones((1, 8)), max_iter=1, tol=0).fit(cupy.ones((500, 8), f4))
    assert record.of("launch").count("seed_centres") == 1
    assert record.of("launch").count("admit_points") >= 2


@pytest.mark.gpu
@pytest.mark.parametrize("first_centres", ["rows", "equal", "in one blob"])
def test_by_default_few_rows_of_far_blobs_are_left_to_the_scan(first_centres, scanned):
    x = far_blobs(2**17, 128, rng(4))
    x[:512] = {"rows": x[:512], "equal": x[0], "in one blob": x[:5120:10]}[first_centres]
    with cupymix.use_device("cuda"):
        model = cupymix.KMeans(512, init=x[:512], max_iter=1 if first_centres == "equal" else 4).fit(x)
    assert scanned[0] < 0.01 * len(x)
    with cupymix.use_device("cpu"):
        assert (model.labels_[::16] == cupymix.nearest(x[::16], model.cluster_centers_)[1]).all()

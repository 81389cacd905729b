"""Stacks, ragged batches, radii and unchecked values, against the reference order of each cloud alone."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import cupymix
from cupymix._metrics import ANY_WIDTH
from cupymix._search import host_clouds
from cupymix._search.routes import scan, sort
from tests.support.batches import Batch, offsets_of
from tests.support.searches import KINDS, drawn_points, forget_plans

f4, rng = np.float32, np.random.default_rng


@pytest.fixture(params=["one_batch", "many_batches"])
def engines(request, every_searcher, monkeypatch):
    if request.param == "many_batches":
        monkeypatch.setattr(scan, "_SCRATCH_BYTES", 2**12)
        monkeypatch.setattr(host_clouds, "_PAIRS_AT_ONCE", 50)
    forget_plans()
    yield every_searcher
    forget_plans()


def drawn_clouds(sizes, features, random, kind="normal", dtype=f4, places=0):
    """Each cloud is moved by its row of `places`."""
    points = drawn_points(kind, sum(sizes) + 20, features, random)[20:]
    return (points + np.broadcast_to(places, (len(sizes), features)).repeat(sizes, axis=0)).astype(dtype)


@pytest.mark.parametrize("seed", range(16))
def test_drawn_ragged_batches(engines, seed):
    random = rng(seed)
    features, clouds = random.choice([1, 3, 4, 6, 20, 70]), random.integers(2, 9)
    x_sizes, y_sizes = random.choice([0, 1, 2, 5, 17, 33, 128, 257, 400], (2, clouds))
    form = (
        KINDS.split(",")[seed % 8],
        random.choice(["f4", "f4", "f8"]),
        random.choice([0, 1e4]) * random.random((clouds, 1)),
    )
    x, y = (drawn_clouds(sizes, features, random, *form) for sizes in (x_sizes, y_sizes))
    metric = str(random.choice([*ANY_WIDTH]))
    for batch in Batch(engines, x, y, x_sizes, y_sizes, metric), Batch(engines, y, None, y_sizes, None, metric):
        batch.knn(1)
        batch.knn(int(random.choice([2, 5, 20, 40])), include_self=batch.y is None and seed % 2)
        batch.knn(6, radius=(radii := batch.radii(random)))
        batch.within(radii)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_stacks(engines, seed):
    random = rng(seed)
    features, clouds, n, m = (
        random.choice([2, 3, 16, 64]),
        random.integers(2, 5),
        *random.choice([3, 40, 256, 300, 530], 2),
    )
    form = KINDS.split(",")[seed], random.choice(["f4", "f8"]), random.choice([0, 1e4]) * random.random((clouds, 1))
    x, y = (drawn_clouds([size] * clouds, features, random, *form).reshape(clouds, size, -1) for size in (n, m))
    metric = str(random.choice([*ANY_WIDTH]))
    for batch in Batch.of_stacks(engines, x, y, metric), Batch.of_stacks(engines, y, None, metric):
        batch.knn(1)
        batch.knn(min(20, m - 1), include_self=batch.y is None and seed % 2)
        batch.knn(6, radius=(radii := batch.radii(random)))
        batch.knn(1, radius=radii)
        batch.within(radii)


@pytest.mark.parametrize(
    ("x_stack", "y_stack"),
    [
        ((3,), ()),
        ((), (3,)),
        ((1,), (1,)),
        ((2, 3), (2, 1)),
        ((2, 3), (3,)),
        ((2, 1), (1, 3)),
        ((2, 1, 2), (3, 1)),
        ((0,), ()),
    ],
)
def test_stacks_broadcast(every_searcher, x_stack, y_stack):
    x, y = (rng(size).standard_normal((*stack, size, 5), f4) for stack, size in ((x_stack, 19), (y_stack, 130)))
    batch = Batch.of_stacks(every_searcher, x, y)
    batch.knn(1)
    batch.knn(3, radius=(radii := batch.radii(rng(0))))
    batch.within(radii)


def test_a_stack_may_have_any_strides(every_searcher):
    channels_first = rng(0).standard_normal((4, 6, 150), f4)
    Batch.of_stacks(every_searcher, channels_first.transpose(0, 2, 1)).knn(4)
    Batch.of_stacks(every_searcher, channels_first[::-2, :, :8], channels_first[1:3, ::2, 8:16]).knn(2)


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefd", ml_dtypes.bfloat16])
def test_every_dtype(every_searcher, dtype):
    points = np.hstack([rng(0).integers(0, 4, (300, 7)), np.ones((300, 1))]).astype(dtype)
    Batch.of_stacks(every_searcher, points.reshape(2, 150, 8), metric="cosine").knn(3)
    Batch(every_searcher, points, None, [1, 0, 290, 9], None).knn(3)


@pytest.mark.parametrize("features", [3, 20])
def test_one_huge_cloud_among_tiny_ones(every_searcher, features):
    x_sizes, y_sizes = [3] * 40 + [70] + [2] * 40, [4] * 40 + [9000] + [1] * 40
    batch = Batch(
        every_searcher,
        *(drawn_clouds(sizes, features, rng(1)) + f4(sizes[0]) for sizes in (x_sizes, y_sizes)),
        x_sizes,
        y_sizes,
    )
    batch.knn(1)
    batch.knn(10)


@pytest.mark.parametrize("features", [2, 8])
def test_a_hundred_thousand_clouds(every_searcher, features):
    sizes = rng(0).integers(0, 6, 100_000)
    points, offsets = rng(1).integers(0, 3, (sizes.sum(), features)).astype(f4), offsets_of(sizes)
    # Each point against the five rows from its cloud's first on.
    first, ends = offsets[:-1].repeat(sizes)[:, None], offsets[1:].repeat(sizes)[:, None]
    others = first + np.arange(5)
    squares = ((points[:, None] - points[others.clip(max=len(points) - 1)]) ** 2).sum(axis=2)
    squares[(others >= ends) | (others == np.arange(len(points))[:, None])] = np.inf
    wanted = np.where(np.sort(squares) < np.inf, first + squares.argsort(kind="stable"), -1)[:, :3]
    for engine in every_searcher:
        assert (engine.search(cupymix.knn, points, k=3, x_offsets=engine.put(offsets))[1] == wanted).all(), engine


def test_lists_longer_than_all_the_points_end_in_blanks(every_searcher):
    points = f4([[0], [1], [3]])
    Batch(every_searcher, points, None, [2, 1], None).knn(7, include_self=True)
    Batch(every_searcher, points, points[:0], [2, 1], [0, 0]).knn(2)
    Batch(every_searcher, points, points[:0], [2, 1], [0, 0]).within(9)
    Batch(every_searcher, points[:0], points, [0, 0], [2, 1]).knn(2)
    Batch(every_searcher, points[:0], None, [], None).knn(2)
    Batch(every_searcher, points.repeat(20, axis=0), points[:1]).knn(3, radius=2)
    Batch(every_searcher, points[:1]).knn(2, radius=2, include_self=True)


def test_long_lists_under_a_radius_or_in_a_batch(every_searcher):
    points = rng(0).integers(0, 50, (4400, 2)).astype(f4)
    Batch(every_searcher, points[:3], points).knn(sort.MOST_LISTED + 9, radius=f4([3, 40, np.inf]))
    Batch(every_searcher, points[:3], points, [2, 1], [4300, 100]).knn(sort.MOST_LISTED + 9)


@pytest.mark.parametrize(
    "radius", [2, np.float32(2), np.array(2.0), np.full(50, 2, np.uint8), np.float16([2]), [2] * 50]
)
def test_a_radius_is_a_number_or_an_array_on_either_side(planned, radius):
    points = rng(0).integers(0, 9, (50, 2)).astype(f4)
    wanted = Batch([planned], points).within(2.0)
    for x, given in (
        (planned.put(points), radius),
        (planned.put(points), planned.put(radius)),
        (points, planned.put(radius)),
    ):
        with planned.active():
            assert cupymix.radius_neighbors(x, radius=given)[1].tolist() == wanted.tolist()
            graph = cupymix.NearestNeighbors().fit(x).radius_neighbors_graph(radius=given)
        assert graph.indices.tolist() == wanted.tolist()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("features", [3, 40])
def test_unchecked_rows_that_are_not_finite_neither_find_nor_are_found(engines, metric, dtype, features):
    points = (50 + rng(0).standard_normal((600, features))).astype(dtype)
    points[::7, 1], points[3::11, 0], points[5::13, -1], points[1::17] = np.nan, np.inf, -np.inf, 0
    points[280:300] = np.nan
    for batch in (
        Batch(engines, points[:100], points[100:], metric=metric),
        Batch.of_stacks(engines, points.reshape(2, 300, -1), metric=metric),
        Batch(engines, points, None, [1, 279, 20, 300], None, metric),
    ):
        batch.knn(1, check_finite=False)
        batch.knn(8, check_finite=False, include_self=batch.y is None)
    Batch(engines, points[:9], points[:14], metric=metric).knn(14, check_finite=False)


def test_repeated_calls_with_other_values_and_addresses(every_searcher):
    """The second call of a shape packs its launches, and the third replays them."""
    for engine, seed in itertools.product(every_searcher, range(3)):
        points = rng(seed).standard_normal((600, 12), f4)
        sizes = [[300, 0, 300], [20, 500, 80], [0, 0, 600]][seed]
        (ragged := Batch([engine], points, None, sizes, None, "cosine")).knn(5, radius=ragged.radii(rng(seed)))
        Batch.of_stacks([engine], points.reshape(2, 300, 12)).knn(5, include_self=True, check_finite=False)
        Batch([engine], points[:, :11][:90], points[:, 1:][90:]).knn(1)
        with engine.active():
            fitted = cupymix.NearestNeighbors().fit(engine.put(points))
            for queries in points[:40], points[40:80], points[80:120] + 0.0, points[120:160].astype("f8"):
                wanted = Batch([engine], queries, points).lists(5)[1]
                assert (engine.get(fitted.kneighbors(engine.put(queries))[1]) == wanted).all()
    for engine in every_searcher:
        points[77, 3] = np.nan
        with pytest.raises(ValueError, match="X has NaN at row 77, column 3"):
            engine.search(cupymix.knn, points[:, :11][:90], points[:, 1:][90:], k=1)


def test_a_batch_too_large_for_its_device_is_searched_in_parts(planned, monkeypatch):
    monkeypatch.setattr("cupymix._cuda.capacity.planned_bytes", lambda _: 60_000)
    points = rng(0).integers(0, 9, (900, 4)).astype(f4)
    batches = (
        Batch([planned], points, None, [9, 0, 700, 1, 190], None),
        Batch.of_stacks([planned], points[:90].reshape(3, 30, 4), points.reshape(3, 300, 4)),
    )
    for batch in batches:
        batch.on_host = True
        batch.knn(4, radius=(radii := batch.radii(rng(0))), include_self=batch.y is None)
        batch.within(radii)
    points[::5, 2] = np.nan
    (unchecked := Batch([planned], points, None, [200, 700], None)).on_host = True
    unchecked.knn(600, check_finite=False, include_self=True)
    with planned.active(), pytest.raises(ValueError, match="X has NaN at row 200, column 2"):
        cupymix.knn(np.vstack([np.ones((200, 4), f4), points[200:]]), k=1, x_offsets=[0, 200, 900])


@pytest.mark.gpu
@pytest.mark.parametrize("offsets", [[5, 400, 100, 9999], [0, -7, 2**40, 0], [-(2**62), 2**62, 300, 600]])
def test_unchecked_offsets_are_kept_within_the_arrays(sweeper, offsets):
    points = rng(0).standard_normal((600, 8), f4)
    sizes = np.diff([0, *np.maximum.accumulate(np.clip(offsets[1:-1], 0, 600)), 600])
    found = sweeper.search(cupymix.knn, points, k=3, x_offsets=sweeper.put(offsets), check_finite=False)
    assert (found[1] == Batch([], points, None, sizes, None).lists(3)[1]).all()


ROWS, STACK = np.ones((6, 2), f4), np.ones((2, 3, 2), f4)


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "message"),
    [
        (ROWS, None, {"x_offsets": [0, 4, 3, 6]}, ValueError, "x_offsets falls from 4 to 3 at index 2"),
        (ROWS, None, {"x_offsets": np.uint8([0, 4, 3, 6])}, ValueError, "falls from 4 to 3"),
        (ROWS, None, {"x_offsets": [0, 3, 7]}, ValueError, "runs from 0 to 7, but X has 6 rows"),
        (ROWS, None, {"x_offsets": [3, 6]}, ValueError, "runs from 3 to 6.*pass 0 and then the running total"),
        (ROWS, None, {"x_offsets": [0, 3]}, ValueError, "runs from 0 to 3"),
        (ROWS, None, {"x_offsets": [[0, 6]]}, ValueError, r"x_offsets has shape \(1, 2\)"),
        (ROWS, None, {"x_offsets": [0.0, 6.0]}, TypeError, "x_offsets must hold integers"),
        (ROWS, ROWS, {"x_offsets": [0, 6], "y_offsets": [0, 9]}, ValueError, "y_offsets runs .* Y has 6 rows"),
        (ROWS, ROWS, {"x_offsets": [0, 6], "y_offsets": [0, 3, 6]}, ValueError, "2 entries but y_offsets has 3"),
        (ROWS, ROWS, {"x_offsets": [0, 6]}, ValueError, "pass both x_offsets and y_offsets"),
        (ROWS, None, {"y_offsets": [0, 6]}, ValueError, "y_offsets needs Y"),
        (STACK, None, {"x_offsets": [0, 3, 6]}, ValueError, "a stack is cut already"),
        (STACK, None, {"k": 3}, ValueError, "number of other points, which is 2"),
        (STACK, np.ones((3, 3, 2)), {}, ValueError, r"X is a stack of shape \(2,\) and Y of shape \(3,\)"),
        (STACK, STACK[:, :0], {}, ValueError, "Y has no rows"),
        (STACK, STACK * f4([[[1]], [[np.nan]]]), {}, ValueError, "Y has NaN at row 0, column 0 of matrix .1."),
        (ROWS, None, {"radius": [1, 2]}, ValueError, r"radius has shape \(2,\).*\(6,\)"),
        (ROWS, None, {"radius": [1, 1, -2, 1, 1, 1]}, ValueError, "radius must be zero or more, not -2"),
        (ROWS, None, {"radius": np.array(np.nan)}, ValueError, "radius must be zero or more, not nan"),
        (ROWS, None, {"radius": [True] * 6}, TypeError, "radius must be a number"),
    ],
)
def test_bad_input(planned, x, y, options, error, message):
    options = {name: value if name == "k" else planned.put(value) for name, value in options.items()}
    with pytest.raises(error, match=message):
        planned.search(cupymix.knn, x, y, **{"k": 1, **options})

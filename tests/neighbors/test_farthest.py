"""`farthest_points` equals a plain float64 loop."""

import itertools

import numpy as np
import pytest

import cupymix
from cupymix._search import farthest
from tests.support.batches import offsets_of
from tests.support.engines import Engine
from tests.support.searches import AWKWARD, awkward_points

f4, rng = np.float32, np.random.default_rng
ON_GPU = [Engine(True), Engine(True, "tree"), Engine(True, "scan")]


@pytest.fixture(params=[[Engine(False)], pytest.param(ON_GPU, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def engines(request):
    return request.param


def by_a_loop(points, k, start=0):
    points, chosen, squares = points.astype("f8"), [], np.full(len(points), np.inf)
    for _ in range(min(k, len(points))):
        chosen.append(squares.argmax() if chosen else start)
        squares = np.minimum(squares, sum(np.square(points - points[chosen[-1]]).T))
        squares[chosen[-1]] = -1
    return np.array(chosen, int)


def sampled(engine, points, **options):
    with engine.active():
        return engine.get(cupymix.farthest_points(engine.put(points), **options))


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_cloud(engines, kind, dtype):
    random = rng([*kind.encode(), *dtype.encode()])
    points = awkward_points(kind, random.integers(900, 5000), random.choice([1, 3, 3, 6, 20]), random).astype(dtype)
    wanted = by_a_loop(points, 80, 17)
    for engine in engines:
        found = sampled(engine, points, k=80, start=17)
        assert (found.dtype, found.tolist()) == (np.int64, wanted.tolist()), engine


def test_every_row_is_picked_once_even_among_repeats(engines):
    points = rng(0).integers(0, 3, (150, 2), np.uint8)
    for engine in engines:
        found = sampled(engine, points, k=150)
        assert (found.tolist(), sorted(found)) == (by_a_loop(points, 150).tolist(), list(range(150)))


@pytest.mark.parametrize("exponent", [-1000, -455, 507, 1000])
def test_a_power_of_two_changes_nothing(engines, exponent):
    points = rng(0).integers(0, 9, (300, 3)) / 10
    for engine in engines:
        assert (sampled(engine, np.ldexp(points, exponent), k=30) == by_a_loop(points, 30)).all()


@pytest.mark.parametrize("in_parts", [False, True])
def test_stacks_and_ragged_batches(engines, in_parts, monkeypatch):
    if in_parts:
        monkeypatch.setattr(farthest, "_BLOCK_VALUES", 0)
        monkeypatch.setattr(farthest, "_SHARED_BYTES", 0)
    points, sizes, starts = rng(0).random((3, 4400), f4).T, [0, 2300, 5, 0, 1, 1100, 994], [0, 9, 4, 7, 0, 1099, 3]
    offsets, stack = offsets_of(sizes), points.reshape(2, 2, -1, 3)
    wanted = np.full((len(sizes), 20), -1)
    for cloud, (first, size, start) in enumerate(zip(offsets, sizes, starts, strict=False)):
        wanted[cloud, :size] = first + by_a_loop(points[first : first + size], 20, start)
    for engine in engines:
        assert (sampled(engine, points, k=20, start=engine.put(starts), offsets=engine.put(offsets)) == wanted).all()
        assert sampled(engine, stack, k=9, start=2).tolist() == [
            [by_a_loop(cloud, 9, 2).tolist() for cloud in row] for row in stack
        ]
        assert sampled(engine, points[:0], k=2, offsets=[0, 0]).tolist() == [[-1, -1]]
        assert sampled(engine, stack[:0], k=2).shape == (0, 2, 2)


def test_repeated_calls_with_other_values_starts_and_offsets(engines):
    for engine, seed in itertools.product(engines, range(4)):
        points, sizes = rng(seed).random((2400, 3), f4), rng(seed).permutation([1100, 1000, 300])
        offsets, starts = offsets_of(sizes), [seed, 9, 0]
        clouds = zip(np.split(points, offsets[1:-1]), starts, offsets, strict=False)
        wanted = [first + by_a_loop(cloud, 9, start) for cloud, start, first in clouds]
        assert (sampled(engine, points, k=9, start=starts, offsets=offsets) == wanted).all()
        wanted = [by_a_loop(cloud, 9, seed // 3) for cloud in points.reshape(2, -1, 3)]
        assert (sampled(engine, points.reshape(2, -1, 3), k=9, start=seed // 3) == wanted).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "features"), [(150_000, 3), (20_000, 64)])
def test_large_clouds(count, features):
    points = rng(0).standard_normal((count, features), f4)
    assert (sampled(Engine(True), points, k=300) == by_a_loop(points, 300)).all()


ROWS = np.eye(3, dtype=f4)


@pytest.mark.parametrize(
    ("points", "options", "error", "message"),
    [
        (ROWS, {"k": 4}, ValueError, "k=4 must be from 1 to the number of points, which is 3"),
        (ROWS[:0], {}, ValueError, "which is 0"),
        (ROWS, {"start": 3}, ValueError, "start=3 must count within its cloud, from 0 to 2"),
        (ROWS, {"start": 1, "offsets": [0, 2, 3]}, ValueError, "start=1 must count within its cloud, from 0 to 0"),
        (ROWS, {"start": 1.0}, TypeError, "start must be an integer"),
        (ROWS, {"start": [0, 1]}, ValueError, r"start has shape \(2,\)"),
        (ROWS, {"offsets": [0, 4]}, ValueError, "offsets runs from 0 to 4"),
        (ROWS[None], {"offsets": [0, 3]}, ValueError, "X must be a matrix"),
        (np.stack([ROWS, ROWS * np.nan]), {}, ValueError, r"X has NaN at row 0, column 0 of matrix \[1\]"),
    ],
)
def test_bad_input(planned, points, options, error, message):
    with pytest.raises(error, match=message):
        sampled(planned, points, **{"k": 1, **options})

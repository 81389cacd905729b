"""Clustered rows, prepared about local centres: on a card and also on the CPU, which has the sm80 loop."""

import numpy as np
import pytest

import cupymix
from cupymix._pairs import local_centres
from cupymix.distances import SegmentSums, _cuda
from tests.support import adversaries
from tests.support.adversaries import tight_clusters
from tests.support.altered_kernels import altered
from tests.support.engines import Engine
from tests.support.reference import assert_within, distances

f4, rng = np.float32, np.random.default_rng


@pytest.fixture
def engines(tile_loops):
    return [Engine(True, "local_centres", loop) for loop in tile_loops]


@pytest.mark.parametrize(("features", "metric"), [(37, "euclidean"), (300, "sqeuclidean"), (50, "cosine")])
@pytest.mark.parametrize("count", [2, 14])
def test_pairs_within_a_cluster_need_no_repair(count, features, metric, engines):
    x, y = tight_clusters(count, features)
    for engine in engines:
        for other in y, None:
            found = engine.info(x, other, metric)
            assert_within(found.distances, x, other, metric)
            assert found.fallback_count == 0


def test_whole_tiles_other_layouts_and_types(engines):
    x, y = tight_clusters(5, 40, rows=(256, 128))
    shifted = x + np.float64(1e9), y + np.float64(1e9)
    for engine in engines:
        assert_within(engine.cdist(x, y), x, y)
        assert_within(engine.cdist(x), x)
        assert_within(engine.pdist(x), x)
        assert_within(engine.cdist(*shifted, rtol=1e-5), *shifted, rtol=1e-5)
        integers = engine.info(x.astype("i2"), y.astype("i2"))
        assert_within(integers.distances, x.astype("i2"), y.astype("i2"))
        assert integers.route == "one_product"


@pytest.mark.parametrize("share", [0.05, 0.25, 0.7], ids=["few pairs", "fans", "whole tiles"])
def test_repair_and_offsets_take_turns_in_shared_memory(share, engines):
    """Equal rows are rejected about any centre. On a card, each team has several tiles."""
    x, y = tight_clusters(9, 40, rows=(300, 140) if len(engines) == 1 else (4000, 3500))
    for side in x, y:
        side[rng(0).random(len(side)) < share] = x[0]
    for engine in engines:
        found = engine.info(x, y)
        assert_within(found.distances, x, y)
        assert found.fallback_count == (found.distances == 0).sum()


@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
def test_pairs_on_either_side_of_the_threshold(kind, engines, record_property):
    """Each cluster gets several centres, so some neighbours have different ones."""
    random = rng(0)
    rows = kind(128, 24, random) - kind(128, 24, random)
    shifts = 10 * rows[random.integers(4, size=128)]
    near = [adversaries.with_neighbours(rows, np.geomspace(1e-3, 1, 128)[::step], random) for step in (1, -1)]
    x, y = shifts + rows, np.vstack(shifts + near)
    for engine in engines:
        found = engine.info(f4(x), f4(y), "sqeuclidean")
        record_property("at the threshold, local centres", assert_within(found.distances, f4(x), f4(y), "sqeuclidean"))
        assert 0 < found.fallback_fraction < 0.5


@pytest.mark.parametrize("far", [1e12, 5e16, 1e17, 3e17, 1e19, 1e30, 3e38])
def test_clusters_and_strays_near_the_end_of_the_range(far, engines):
    x, y = tight_clusters(3, 20)
    for side in x, y:
        side[::7] = far * rng(0).uniform(0.999, 1, side[::7].shape)
        side[3::7] = -side[::7][: len(side[3::7])]
    for engine in engines:
        assert_within(engine.cdist(x, y), x, y)


def test_sums_over_segments_of_the_columns(engines):
    (x, y), starts = tight_clusters(6, 37), np.array([0, 1, 33, 127, 128, 199])
    y[:20] = x[:20]
    for engine in engines:
        with engine.active():
            found = SegmentSums(engine.put(y), starts, "euclidean", 4e-6, "float32").of(engine.put(x), checks=True)
        np.testing.assert_allclose(found.get(), np.add.reduceat(distances(x, y, "euclidean"), starts, 1), rtol=4.7e-6)


@pytest.fixture
def planned_for_small_sizes(tile_loops, monkeypatch):
    """Engines whose GPU decides as it would for a large matrix."""
    monkeypatch.setattr(local_centres, "_LEAST_WORK", 0)
    monkeypatch.setattr(local_centres, "_TABLE_TIME", 0)
    _cuda._pipeline.cache_clear()
    yield [Engine(True, None, loop) for loop in tile_loops]
    _cuda._pipeline.cache_clear()


def test_local_centres_are_taken_only_where_they_spare_enough(planned_for_small_sizes):
    normal = [rng(seed).standard_normal((150, 64), f4) for seed in (0, 1)]
    repeats = [np.where(rng(0).random((150, 1)) < 0.3, normal[0][0], side) for side in normal]
    apart = tight_clusters(1, 64)[0], tight_clusters(2, 64)[1]
    # With this fault, local centres show in the result.
    with altered("pairs/tabulate.cuh", "[centre] / 2;", "[centre] / 3;"):
        for engine in planned_for_small_sizes:
            for x, y in normal, repeats, apart, tight_clusters(300, 64):
                assert_within(engine.cdist(x, y), x, y)
            with pytest.raises(AssertionError, match="its tolerance"):
                assert_within(engine.cdist(*tight_clusters(10, 64)), *tight_clusters(10, 64))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["patches", "breast_cancer"])
def test_a_default_call_on_real_rows_repairs_few(name, data_folder, cupy):
    if name == "patches":
        image = np.load(data_folder / "coffee_rgb.npz")["X"].reshape(400, 600, 3) / f4(255)
        rows = np.lib.stride_tricks.sliding_window_view(image, (6, 6, 3)).reshape(-1, 108)
    else:
        rows = np.load(data_folder / f"{name}.npz")["X"]
    x = f4(rng(0).choice(rows, 12000) * (1 + 0.01 * rng(1).standard_normal((12000, rows.shape[1]))))
    found = cupymix.cdist(cupy.asarray(x), return_info=True)
    assert_within(found.distances[::40].get(), x[::40], x)
    assert found.fallback_fraction < 0.006

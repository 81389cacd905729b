"""Repair and the summing epilogue, on a card and also on the CPU, which has the sm80 loop."""

import numpy as np
import pytest

from cupymix.distances import SegmentSums
from tests.support.adversaries import tight_clusters
from tests.support.engines import Engine
from tests.support.reference import distances

rng = np.random.default_rng


@pytest.fixture
def engines(tile_loops):
    return [Engine(True, "three_products", loop) for loop in tile_loops]


@pytest.mark.parametrize("clusters", [200, 30, 10, 5, 3, 2])
@pytest.mark.parametrize(("features", "metric"), [(37, "euclidean"), (300, "sqeuclidean"), (20, "cosine")])
def test_every_share_of_rejected_entries_is_repaired(clusters, features, metric, engines):
    x, y = tight_clusters(clusters, features)
    for engine in engines:
        for other in y, None:
            found = engine.info(x, other, metric)
            np.testing.assert_allclose(found.distances, distances(x, other, metric), rtol=1e-5, atol=1e-15)
            assert found.fallback_fraction > 0.4 / clusters


@pytest.mark.parametrize(("features", "dtype"), [(37, "f4"), (70, "f8")])
@pytest.mark.parametrize("share", [0.2, 0.35])
def test_repair_reads_all_the_rows_that_it_needs_where_few_are_close(share, features, dtype, engines):
    random = rng(0)
    x, y = (1000 * random.standard_normal((rows, features)) for rows in (250, 380))
    for side in x, y:
        is_close = random.random(len(side)) < share
        side[is_close] = 3000 + side[is_close] / 1000
    x, y = x.astype(dtype), y.astype(dtype)
    for engine in engines:
        found = engine.info(x, y, rtol=1e-5)
        np.testing.assert_allclose(found.distances, distances(x, y, "euclidean"), rtol=1e-5)
        assert 0.5 < found.fallback_fraction / share**2 < 2


@pytest.mark.parametrize("arc", [2.5, 6])
def test_rows_that_each_reject_other_columns(arc, engines):
    """They lie unevenly on a large circle."""
    random = rng(1)
    angles = arc * random.random(330) ** 3
    rows = random.standard_normal((330, 45))
    rows[:, :2] += 1e4 * np.c_[np.cos(angles), np.sin(angles)]
    x, y = rows[:140].astype("f4"), rows[140:].astype("f4")
    for engine in engines:
        for other in y, None:
            found = engine.info(x, other)
            np.testing.assert_allclose(found.distances, distances(x, other, "euclidean"), rtol=1e-5)
            assert 0.05 < found.fallback_fraction < 0.4


@pytest.mark.parametrize("clusters", [200, 10, 2])
@pytest.mark.parametrize("starts", [[0], [0, 1, 33, 127, 128, 199], range(0, 200, 3)], ids=len)
def test_sums_over_segments_of_the_columns(clusters, starts, engines):
    x, y = tight_clusters(clusters, 37)
    y[5:25] *= np.float32(1e34)  # Their sum is beyond float32.
    wanted = np.add.reduceat(distances(x, y, "euclidean"), starts, axis=1)
    others = [Engine(True, "direct_tiles"), *[Engine(True, "float64")] * (len(engines) > 1)]
    for engine in *engines, *others:
        with engine.active():
            found = SegmentSums(engine.put(y), np.array(starts), "euclidean", 4e-6, "float32").of(
                engine.put(x), checks=True
            )
        np.testing.assert_allclose(found.get(), wanted, rtol=4.7e-6)

"""Shapes around the edges of tiles, stages and repair regimes, on every route and loop."""

import numpy as np
import pytest

import cupymix
from tests.support.reference import assert_within

EDGES = [(1, 1), (5, 127), (128, 128), (129, 63), (257, 65), (64, 384), (383, 130)]


def points(rows, features, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, features), np.float32)


def blobs(rows, features, count, seed=0):
    """Pairs within a blob are far too close for any estimate to vouch for."""
    centres = np.random.default_rng(99).uniform(-1, 1, (count, features))
    rng = np.random.default_rng(seed)
    labels = rng.integers(count, size=rows)
    return (centres[labels] + 1e-5 * rng.standard_normal((rows, features))).astype(np.float32), labels


def rtol_for(engine):
    return 2e-3 if engine.route == "one_product" else None


@pytest.mark.parametrize(("n", "m"), EDGES)
def test_row_counts(engine, n, m):
    x, y, rtol = points(n, 40), points(m, 40, 1), rtol_for(engine)
    y[-1] = x[-1]
    assert_within(engine.cdist(x, y, rtol=rtol), x, y, rtol=rtol)


@pytest.mark.parametrize("n", [1, 2, 127, 128, 129, 256, 385, 516])
def test_triangles(engine, n):
    x, rtol = points(n, 40), rtol_for(engine)
    x[-1] = x[0]
    assert_within(engine.cdist(x, rtol=rtol), x, rtol=rtol)
    assert_within(engine.pdist(x, rtol=rtol), x, rtol=rtol)


@pytest.mark.parametrize("features", [1, 3, 4, 15, 16, 17, 32, 33, 64, 65, 96, 100, 128, 129, 384, 385, 1100])
def test_feature_counts(engine, features):
    x, y, rtol = points(130, features), points(260, features, 1), rtol_for(engine)
    y[::50] = x[:6] * np.float32(1 + 1e-4)
    assert_within(engine.cdist(x, y, rtol=rtol), x, y, rtol=rtol)


@pytest.mark.parametrize("count", [200, 20, 7, 2], ids=["few", "many", "most_staged", "crowded"])
@pytest.mark.parametrize("features", [37, 200])
def test_every_regime_of_repair(expanded, count, features):
    (x, x_labels), (y, y_labels) = blobs(270, features, count), blobs(260, features, count, 1)
    rtol = 1e-7 * 2.4 if expanded.route == "float64" else rtol_for(expanded)
    info = expanded.info(x, y, rtol=rtol)
    assert_within(info.distances, x, y, rtol=rtol)
    close = (x_labels[:, None] == y_labels).sum()
    # With two blobs the centre may lie in one of them, whose pairs then need no repair.
    assert (close if count > 2 else close // 4) <= info.fallback_count <= close
    assert_within(expanded.cdist(x, rtol=rtol), x, rtol=rtol)
    assert_within(expanded.pdist(x, rtol=rtol), x, rtol=rtol)


def test_everything_repaired(expanded):
    x, y = points(200, 70), points(300, 70, 1)
    info = expanded.info(x, y, repair_all=True, rtol=rtol_for(expanded))
    assert_within(info.distances, x, y)
    assert (info.fallback_count, info.fallback_fraction) == (200 * 300, 1)
    assert expanded.info(x, repair_all=True, rtol=rtol_for(expanded)).fallback_count == 200 * 199


@pytest.mark.parametrize("features", [48, 128, 400])
def test_ordinary_data_needs_no_repair(expanded, features):
    x, y, rtol = points(300, features) + 1000, points(200, features, 1) + 1000, rtol_for(expanded)
    info = expanded.info(x, y, rtol=rtol)
    assert_within(info.distances, x, y, rtol=rtol)
    assert (info.route, info.fallback_count) == (expanded.route if expanded.gpu else "numpy", 0)


@pytest.mark.parametrize(
    "view",
    [np.s_[1:201, 4:264], np.s_[1:201, 3:263], np.s_[200:0:-1, 4:264], np.s_[:400:2, :520:2], np.s_[:200, 260:0:-1]],
    ids=["aligned", "unaligned", "upside_down", "spaced", "reversed"],
)
def test_strided_out_is_written_and_nothing_around_it(engine, view):
    x, y, rtol = points(200, 24), points(260, 24, 1), rtol_for(engine)
    y[:3] = x[:3]
    whole = engine.poisoned((400, 520), "f4")
    with engine.active():
        cupymix.cdist(engine.put(x), engine.put(y), out=whole[view], rtol=rtol)
    written = engine.get(whole)
    assert_within(written[view], x, y, rtol=rtol)
    written[view] = -7
    assert (written == -7).all()


@pytest.mark.parametrize(("x_stack", "y_stack"), [((3,), (3,)), ((3,), ()), ((2, 1), (1, 3)), ((3,), None)])
def test_stacks(engine, x_stack, y_stack):
    rng, rtol = np.random.default_rng(0), rtol_for(engine)
    x = (rng.standard_normal((*x_stack, 131, 21)) + rng.uniform(0, 99, (*x_stack, 1, 1))).astype("f4")
    y = None if y_stack is None else rng.standard_normal((*y_stack, 70, 21), "f4")
    got = engine.cdist(x, y, rtol=rtol)
    stack = got.shape[:-2]
    for index in np.ndindex(stack):
        other = None if y is None else np.broadcast_to(y, (*stack, 70, 21))[index]
        assert_within(got[index], np.broadcast_to(x, (*stack, 131, 21))[index], other, rtol=rtol)


@pytest.mark.parametrize(("n", "m", "features"), [(4400, 4300, 24), (2300, 2000, 128), (2100, 2100, 170)])
def test_many_tiles_for_each_block(expanded, n, m, features):
    """Persistent blocks go round their rings, keep Y panels, and end on an odd number of tiles."""
    x, y, rtol = points(n, features), points(m, features, 1), rtol_for(expanded)
    y[::7] = x[: len(y[::7])]
    first = expanded.cdist(x, y, rtol=rtol)
    assert_within(first, x, y, rtol=rtol)
    assert first.tobytes() == expanded.cdist(x, y, rtol=rtol).tobytes()
    assert_within(expanded.cdist(x, rtol=rtol), x, rtol=rtol)

"""Rows that are too wide for one chain of products, and are taken in runs."""

import numpy as np
import pytest

from tests.support import adversaries
from tests.support.altered_kernels import altered
from tests.support.engines import Engine
from tests.support.reference import assert_within

LOOPS = [Engine(True), Engine(True, None, "sm80")]
on_each_loop = pytest.mark.parametrize(
    "engine", [pytest.param(each, id=str(each), marks=pytest.mark.gpu) for each in LOOPS]
)


def near_pairs(rows, features):
    """Shifted rows, and a neighbour of each at a gap from far under the threshold to over it."""
    rng = np.random.default_rng(features)
    x = rng.standard_normal((rows, features))
    return (x + 50).astype("f4"), (adversaries.with_neighbours(x, np.geomspace(1e-9, 2, rows), rng) + 50).astype("f4")


@on_each_loop
@pytest.mark.parametrize(
    ("features", "metric"),
    [(3072, "cosine"), (4099, "sqeuclidean"), (8192, "euclidean"), (65536, "euclidean"), (65536, "cosine")],
)
def test_every_entry_is_within_rtol_and_few_are_recomputed(engine, features, metric, record_property):
    x, y = near_pairs(130 if features < 9999 else 40, features)
    info = engine.info(x, y, metric)
    record_property("wide rows", assert_within(info.distances, x, y, metric))
    assert info.route == "three_products"
    assert len(x) / 2 < info.fallback_count < len(x)


@on_each_loop
def test_layouts_stacks_and_dtypes(engine):
    x = np.vstack(near_pairs(130, 3100))
    assert_within(engine.cdist(x, metric="cosine"), x, metric="cosine")
    assert_within(engine.cdist(x[:256], metric="sqeuclidean"), x[:256], metric="sqeuclidean")
    assert_within(engine.pdist(x[60:200], "sqeuclidean"), x[60:200], metric="sqeuclidean")
    stack = x[:, :3001].reshape(2, 130, -1)[:, :40].astype("f8")
    for found, own in zip(engine.cdist(stack, stack[1], "sqeuclidean", rtol=1e-5), stack, strict=True):
        assert_within(found, own, stack[1], "sqeuclidean", 1e-5)


@on_each_loop
def test_what_only_one_run_holds(engine):
    x = np.random.default_rng(0).integers(0, 3, (40, 3100)).astype("f4")
    for place, value in [(np.s_[:, :9], 0.3), (np.s_[:, -9:], 0.3), (np.s_[3, 5], 1e30), (np.s_[3:9], 2e16)]:
        (y := x.copy())[place] = value
        assert_within(engine.cdist(x, y, "sqeuclidean"), x, y, "sqeuclidean")
    y[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        engine.cdist(x, y, "sqeuclidean")
    assert np.isnan(engine.cdist(x, y, "sqeuclidean", check_finite=False)).any(0).nonzero()[0].tolist() == [7]


@pytest.mark.exhaustive
def test_the_kernels_on_the_cpu_need_every_runs_threshold(cpu_card):
    x, y = near_pairs(33, 3100)
    x[:, :1552] = y[:, :1552] = 0
    assert_within(LOOPS[1].cdist(x, y, "sqeuclidean"), x, y, "sqeuclidean")
    with altered("distances/runs.cu", "run < count;", "run < 1;"), pytest.raises(AssertionError, match="its tolerance"):
        assert_within(LOOPS[1].cdist(x, y, "sqeuclidean"), x, y, "sqeuclidean")

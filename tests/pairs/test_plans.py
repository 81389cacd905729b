"""Plans are pure, so they are tested without a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cupymix._cuda.card import Card
from cupymix._pairs.bounds import run_length
from cupymix._pairs.structs import Divisor
from cupymix._pairs.switches import Switches, current_switches
from cupymix._pairs.tolerance import Accuracy
from cupymix.distances._plan import DistanceProblem, plan_distances
from tests.support.cards import ADA, HOPPER


def plan(features, rtol=1e-5, result="float32", metric="euclidean", rows=5000, card=HOPPER, loop=None):
    problem = DistanceProblem(Accuracy(metric, rtol, result, features), 1, rows, 5000, "FULL", result == "float32")
    return plan_distances(problem, card, Switches(loop=loop))


@pytest.mark.parametrize(
    ("settings", "route", "real"),
    [
        ({"features": 16}, "direct_tiles", "float32"),
        ({"features": 16, "rtol": 3e-7}, "direct_tiles", "float64"),
        ({"features": 17}, "three_products", "float32"),
        ({"features": 768}, "three_products", "float32"),
        ({"features": 768, "rtol": 1e-3}, "one_product", "float32"),
        ({"features": 128, "metric": "cosine"}, "three_products", "float64"),
        ({"features": 128, "rtol": 3e-7}, "float64", "float64"),
        ({"features": 50_000}, "three_products", "float64"),
        ({"features": 2**20}, "float64", "float64"),
        ({"features": 1024, "rtol": 2.5e-6, "card": Card("A100", 80, 108, 164 * 1024)}, "float64", "float64"),
        ({"features": 1024, "rtol": 2.5e-6, "card": ADA}, "direct_tiles", "float32"),
        ({"features": 128, "rtol": 1e-11, "result": "float64"}, "float64", "float64"),
        ({"features": 128, "rtol": 1e-14, "result": "float64"}, "direct_tiles", "float64"),
        ({"features": 128, "rows": 4}, "direct_pairs", "float32"),
    ],
    ids=str,
)
def test_routes(settings, route, real):
    chosen = plan(**settings)
    assert (chosen.route, chosen.compute_dtype) == (route, real)


@pytest.mark.parametrize("capability", [80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_default_float32_calls_stay_on_fp16_tensor_cores_at_any_usual_width(capability, metric):
    for features in [*np.geomspace(17, 65535, 25).astype(int).tolist(), 3072, 65536]:
        chosen = plan(features, metric=metric, card=Card("a card", capability, 100, 100 * 1024))
        assert chosen.route == "three_products"
        assert chosen.runs - 1 < features / run_length(features, chosen.runs) <= chosen.runs
        # Claims of tiles are counted once for a call, and so cannot serve several runs.
        assert chosen.runs == 1 or not dict(chosen.loop.constants).get("CLAIMED")


def test_local_centres_are_considered_only_where_they_can_pay():
    assert plan(128, rows=20_000).local.least_gain < 0.1 < plan(128, rows=20_000, card=ADA).local.least_gain
    assert plan(30, rows=20_000).local.least_gain > plan(128, rows=20_000).local.least_gain
    assert plan(128).local is None
    assert plan(4000, rows=500, card=ADA).local is None
    assert plan(4000, rows=500).local is not None
    assert plan(8192, rows=20_000).local is None


def test_each_card_gets_a_loop_that_it_can_run():
    assert plan(128).loop.name == "sm90"
    assert plan(128, loop="sm80").loop.name == "sm80"
    for features, rtol in [(128, 1e-5), (128, 3e-7)]:
        assert 2 * (plan(features, rtol, card=ADA).loop.shared_bytes + 1024) <= ADA.shared_bytes
    with pytest.raises(ValueError, match="needs a Hopper GPU, not RTX 4090"):
        plan(128, card=ADA, loop="sm90")


def test_the_variable_chooses_the_loop(monkeypatch):
    monkeypatch.setenv("CUPYMIX_MAINLOOP", "sm80")
    assert current_switches().loop == "sm80"
    monkeypatch.setenv("CUPYMIX_MAINLOOP", "sm70")
    with pytest.raises(ValueError, match="sm90, sm80, not 'sm70'"):
        current_switches()


@given(st.integers(1, 2**31 - 1) | st.integers(1, 300) | st.integers(0, 30).map(lambda bits: 2**bits + 1))
def test_divisors_are_exact_at_the_ends_of_their_range(value):
    divisor, last = Divisor.of(value), 2**31 - 1
    for dividend in (0, value - 1, value, last // value * value - 1, last // value * value, last):
        assert dividend * divisor.multiplier >> divisor.shift == dividend // value

"""The search's limits, under both models of the tensor cores, and the plans that size its lists."""

import itertools

import numpy as np
import pytest

from cupymix._cuda.card import Card
from cupymix._pairs.switches import Switches
from cupymix._search import Nearest, Within, structs
from cupymix._search.batch import SearchShape
from cupymix._search.bounds import MOST_SCORED_FEATURES, score_errors
from cupymix._search.plan import plan_search
from cupymix._search.routes.closest import Closest
from cupymix._search.routes.filter import Filter
from cupymix._search.routes.sweep import MINIMA
from cupymix.cluster._means import limb_units
from tests.support import adversaries
from tests.support.emulator import AMPERE, HOPPER
from tests.support.reference import reference_squares
from tests.support.searches import Case

rng = np.random.default_rng
CARDS = [Card("Hopper", 90, 132, 228 * 1024), Card("Ada", 89, 128, 100 * 1024)]


def rounded(rows):
    halves = rows.astype(np.float16)
    norms = (halves.astype("f8") ** 2).sum(axis=1)
    return halves, norms.astype("f4").astype("f8"), np.linalg.norm(rows - halves, axis=1)


def share_of_window(x, y, model):
    """By the formulas of docs/search.md: how far any nearer point's score is above a point's own."""
    errors = score_errors(x.shape[1], model.block)
    (x_halves, x_norms, x_residuals), (y_halves, y_norms, y_residuals) = rounded(x), rounded(y)
    scores = (y_norms - 2 * model.multiply(x_halves, y_halves).astype("f8")).astype("f4").astype("f8")
    ratio = (np.maximum(y_residuals - errors.residual_floor, 0) / np.sqrt(np.maximum(y_norms, 1e-300))).max()
    by_distance = y_norms.max() > 4 * x_norms
    y_bound = np.where(by_distance, x_norms, y_norms.max())
    arithmetic = errors.arithmetic * (x_norms + (1 + by_distance) * y_bound) + errors.arithmetic_floor
    margin = 2 * (x_residuals + ratio * np.sqrt(y_bound) + 2 * errors.residual_floor)
    growth = 1 + 4 * by_distance * (errors.arithmetic + ratio)
    scores = np.take_along_axis(scores, reference_squares(x, y, "euclidean").argsort(axis=1), axis=1).T
    squares = scores + x_norms + arithmetic
    assert (squares >= 0).all()
    windows = growth * (np.sqrt(squares) + margin) ** 2 - squares + 2 * arithmetic
    return float(((np.maximum.accumulate(scores) - scores) / windows).max())


def misleading_points(count):
    """Row 0 is nearest the origin, but all its values round up and all the others' round down."""
    values = np.full((count, 8), 1 + 2.0**-11 - 2.0**-20)
    values[0] += 2.0**-19
    values[1:, 0] += 2.0**-10
    # Each feature is mostly zero, so that the centre is the origin.
    points = np.zeros((count, 32, 8), "f4")
    points[np.arange(count), np.arange(count) % 32] = values
    return points.reshape(count, -1)


@pytest.mark.parametrize("model", [AMPERE, HOPPER], ids=["ampere", "hopper"])
@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("features", [3, 40, 200])
def test_no_nearer_point_is_beyond_a_limit(model, kind, features, record_property):
    random = rng(features)
    seeds = kind(12, features, random)
    seeds = seeds / np.linalg.norm(seeds, axis=1).max() * 10.0 ** random.uniform(-6, 2, (12, 1))
    x, y = (
        adversaries.with_neighbours(seeds.repeat(copies, axis=0), 10.0 ** random.uniform(-7, -1, 12 * copies), random)
        for copies in (2, 20)
    )
    share = share_of_window(x, y, model)
    assert 0 < share <= 1
    record_property("emulated scores", share)


def test_the_limit_is_nearly_reached(record_property):
    share = share_of_window(np.zeros((1, 256)), misleading_points(64).astype("f8"), HOPPER)
    assert 0.8 < share <= 1
    record_property("emulated scores", share)


@pytest.mark.parametrize("count", [64, 200, 900])
def test_points_whose_rounding_misleads_are_still_found(every_searcher, count):
    assert Case(every_searcher, np.zeros((1, 256), "f4"), misleading_points(count)[::-1]).knn(1, 2)[0, 0] == count - 1


def test_the_arithmetic_error_is_small_enough_for_the_kernels_looseness():
    assert score_errors(MOST_SCORED_FEATURES, 8).arithmetic < 1 / 256


@pytest.mark.parametrize("count", [1, 2, 3, 128, 1000, 2**20, 2**31 - 2**16])
def test_the_scattered_order_visits_each_point_once(count):
    order = structs.StridePermutation.of(count)
    places = np.unique(np.r_[0, count - 1, rng(0).integers(count, size=5000)]).astype(np.uint64)
    remainders = (places * order.stride - (places * order.fraction >> 32) * count).astype(np.uint32)
    assert (np.minimum(remainders, remainders - np.uint32(count)) == places * order.stride % count).all()
    assert np.gcd(order.stride, count) == 1


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_plans_cover_the_points_in_bounded_memory(card):
    counts, goals = (1, 127, 700, 8193, 2**17, 10**7), (0, 1, 10, 4096)
    for n, m, features, k in itertools.product(counts, counts, (2, 128, 3000), goals):
        shape = SearchShape(n, m, features, "float32", Nearest(k := min(k, m)) if k else Within())
        plan = plan_search(shape, card, Switches("sweep"))
        queries = min(n, plan.batch_size)
        assert plan.batch_size % 256 == 0
        assert plan.list_count(queries) * k * structs.NEIGHBOUR_BYTES < 2**29
        if not plan.uses_panels:
            assert k > 1
            continue
        spans = (plan.cut(queries) if type(plan) is Closest else plan.sweeps(queries, shape.panels)).spans
        assert (spans.count * spans.panels + spans.longer, spans.panels > 0) == (shape.panels, True)
        if type(plan) is Closest:
            assert spans.panels + (spans.longer > 0) <= 32
            assert spans.count * queries * (structs.SPAN_BEST_BYTES + structs.CONTENDERS_BYTES) < 2**30
        else:
            assert queries * plan.capacity * structs.HIT_BYTES < 2**30
            assert not k or MINIMA * plan.sample_cut(queries).spans.count >= 2 * k


def test_few_queries_fill_the_card():
    plan = plan_search(SearchShape(40, 2**20, 128, "float32", Nearest(10)), CARDS[0], Switches())
    assert (type(plan), plan.sweeps(40, plan.shape.panels).blocks) == (Filter, pytest.approx(132, abs=2))


@pytest.mark.parametrize(
    ("greatest", "least", "fits"),
    [(1.5, 2.0**-44, True), (1.5, 0.99 * 2.0**-44, False), (0, 0, True), (1e30, 1e30, False), (np.nan, 1, False)],
)
def test_exact_sums_are_for_values_that_three_limbs_hold(greatest, least, fits):
    units = limb_units(greatest, least)
    assert (units is not None) == fits
    if fits and least:
        assert greatest < 2**22 * units[0]
        assert np.spacing(np.float32(least)) == units[2]

"""The host's arithmetic against exact fractions, and the bounds against emulated tensor cores."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cupymix._metrics import ANY_WIDTH
from cupymix._pairs import self_test
from cupymix._pairs.bounds import float64_bound, half_bound, local_bound, run_length, scaled_length
from cupymix._pairs.rounding import round_up, sqrt_up
from cupymix._pairs.tolerance import Accuracy, checked_accuracy
from tests.support import adversaries, emulator
from tests.support.reference import distances

U, U64 = Fraction(1, 2**24), Fraction(1, 2**53)
MODELS = pytest.mark.parametrize("model", [emulator.AMPERE, emulator.HOPPER], ids=["ampere", "hopper"])

accuracies = st.builds(
    Accuracy,
    st.sampled_from([*ANY_WIDTH]),
    st.floats(-6.6, 0.5).map(lambda exponent: 10**exponent),
    st.sampled_from(["float32", "float64"]),
    st.integers(1, 300) | st.integers(1, 2**17),
)


@given(st.fractions(), st.integers(-300, 300))
def test_directed_rounding_gives_the_neighbouring_floats(value, exponent):
    value *= Fraction(2) ** exponent
    below, above = -round_up(-value), round_up(value)
    assert Fraction(below) <= value <= Fraction(above)
    assert above == (below if Fraction(below) == value else math.nextafter(below, math.inf))


@given(st.integers(0, 2**40))
def test_square_roots_are_rounded_up(value):
    assert (sqrt_up(value) - Fraction(1, 2**32)) ** 2 <= value <= sqrt_up(value) ** 2


@given(accuracies, st.sampled_from(["float32", "float64"]))
def test_the_tolerance_on_squares_leaves_room_for_the_later_steps(accuracy, arithmetic):
    tau, rtol = accuracy.on_squares(arithmetic), Fraction(accuracy.rtol)
    later = U if (arithmetic, accuracy.result) == ("float64", "float32") else 0
    power = 1
    if accuracy.metric == "euclidean":
        later, power = (1 + later) * (1 + (2 * U if arithmetic == "float32" else 2 * U64)) - 1, 2
    assert 0 < tau <= Fraction(1, 2)
    assert (1 + tau) * (1 + later) ** power <= (1 + rtol) ** power
    assert (1 - later) ** power / (1 + tau) >= max(1 - rtol, 0) ** power


def slack_of(accuracy, arithmetic, theta, u, runs=1):
    tau, of_sum = accuracy.on_squares(arithmetic), (runs - 1) * u
    return tau / (1 + tau) - theta - (1 + theta) * ((2 * u + u * u) * (1 + of_sum) + of_sum)


@given(accuracies, st.sampled_from([1, 3]), st.sampled_from([8, 16]), st.sampled_from([1, 1, 2, 64]))
def test_half_weights_are_never_below_what_the_argument_needs(accuracy, parts, block, runs):
    bound, features = half_bound(accuracy, parts, block, runs), run_length(accuracy.features, runs)
    if bound is None:
        assert slack_of(accuracy, "float32", 0, U, runs) < U
        return
    theta = Fraction(bound.theta)
    slack = slack_of(accuracy, "float32", theta, U, runs)
    assert runs * features >= accuracy.features
    assert runs * 8 * bound.weights.greatest_norm < np.finfo(np.float32).max
    assert slack > 0
    # Each weight, as the error that it stands for.
    error = {name: Fraction(weight) * slack / (1 + theta) for name, weight in dataclasses.asdict(bound.weights).items()}
    gamma = 10 * U * (math.ceil(features / 16) * 16 // block)
    assert error["residual"] * (1 + theta) >= 2 * (1 + 1 / theta)
    assert error["rounding"] >= 1
    if parts == 1:
        assert error["norm"] >= gamma + 8 * U
    else:
        # 2 a b <= w a^2 + b^2 / w holds for any two weights whose product is at least 1.
        assert error["x_low"] * error["y_whole_error"] >= 1
        assert (error["constant"] - 1) * error["low"] >= ((2 * gamma + 10 * U) * 4096) ** 2
    assert Fraction(bound.weights.inverse_length) * scaled_length(features, parts) >= 1


@given(accuracies, st.sampled_from([8, 16]))
def test_local_weights_are_never_below_what_the_argument_needs(accuracy, block):
    bound, tau = local_bound(accuracy, block), accuracy.on_squares("float32")
    slack = tau / (1 + tau) - 12 * U
    if bound is None:
        assert slack < 2 * U
        return
    error = {name: Fraction(weight) * slack for name, weight in dataclasses.asdict(bound.weights).items()}
    gamma = 10 * U * (math.ceil(accuracy.features / 16) * 16 // block)
    in_float64 = 4 * (accuracy.features + 8) * U64
    assert (error["residual"] - 2) * (error["norm"] - 4 * U - in_float64) >= 1
    assert error["x_low"] * error["y_whole_error"] >= 1
    assert (error["constant"] - 1) * error["low"] >= (2 * gamma * 4096) ** 2


@given(accuracies)
def test_float64_weights_are_never_below_what_the_argument_needs(accuracy):
    bound, r = float64_bound(accuracy), accuracy.features
    theta = Fraction(bound.theta)

    def gamma(n):
        return n * U64 / (1 - n * U64)

    arithmetic = (2 * gamma(r + 2) * (1 + gamma(r)) + gamma(r) + U64) / (1 - gamma(r))
    needed = (1 + theta) * arithmetic + 2 * (1 + 1 / theta) * gamma(1) ** 2 / (1 - gamma(r))
    assert Fraction(bound.weights.norm) * slack_of(accuracy, "float64", theta, U64) >= needed


@pytest.mark.parametrize("metric", ANY_WIDTH)
@pytest.mark.parametrize("result", ["float32", "float64"])
@pytest.mark.parametrize("features", [1, 2, 128, 10**6, 2**30])
def test_the_default_is_met_at_any_width_and_a_refusal_names_one_that_is(metric, result, features):
    if (metric, result, features) != ("cosine", "float64", 2**30):
        assert checked_accuracy(metric, None, result, features).allows_direct("float64")
    with pytest.raises(ValueError, match="cannot be promised") as refusal:
        checked_accuracy(metric, 1e-16, result, features)
    least = float(str(refusal.value).split("use rtol=")[1].split()[0])
    assert checked_accuracy(metric, least, result, features).rtol == least
    with pytest.raises(ValueError, match="cannot be promised"):
        checked_accuracy(metric, least * 0.97, result, features)


def emulated_errors(model, kind, features, parts, weights=None, runs=1, rows=24):
    """Errors as shares of their bound, and those of the accepted entries as shares of the tolerance."""
    accuracy = Accuracy("sqeuclidean", 1e-5 if parts == 3 else 2e-3, "float32", features)
    bound, rng = half_bound(accuracy, parts, model.block, runs), np.random.default_rng(features)
    x = kind(rows, features, rng)
    y = adversaries.with_neighbours(x, 2 * bound.typical_share * np.geomspace(1e-3, 4, len(x)), rng)
    x, y = x.astype(np.float32), np.vstack([y, x, -x, kind(rows, features, rng)]).astype(np.float32)
    estimates, thresholds = emulator.estimate_in_runs(
        model, x, y, weights or bound.weights, parts, run_length(features, runs)
    )
    exact = distances(x, y, "sqeuclidean")
    errors, accepted = abs(estimates - exact), estimates > thresholds
    slack = float(slack_of(accuracy, "float32", Fraction(bound.theta), U, runs))
    bounds = thresholds * slack + (bound.theta + (runs + 1.001) * float(U)) * abs(estimates)
    with np.errstate(all="ignore"):
        return errors / bounds, (errors / (accuracy.rtol * exact))[accepted]


@MODELS
@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("features", [1, 17, 128, 768])
@pytest.mark.parametrize("parts", [1, 3])
def test_emulated_estimates_are_within_their_bounds(model, kind, features, parts, record_property):
    of_bound, of_tolerance = emulated_errors(model, kind, features, parts)
    assert len(of_tolerance) > 0
    assert of_bound.max() <= 1
    assert of_tolerance.max() <= 1
    record_property(f"emulated estimates, {parts} product(s)", float(of_bound.max()))


@MODELS
@pytest.mark.parametrize(
    ("kind", "features", "runs"), [*((kind, 3000, 2) for kind in adversaries.KINDS), (adversaries.gaussian, 65536, 64)]
)
def test_emulated_sums_of_runs_are_within_their_bounds(model, kind, features, runs, record_property):
    of_bound, of_tolerance = emulated_errors(model, kind, features, 3, runs=runs, rows=3)
    assert max(of_bound.max(), of_tolerance.max()) <= 1
    record_property("emulated estimates, in runs", float(of_bound.max()))


def errors_about_local_centres(model, kind, features, **changed_weights):
    """As `emulated_errors`. The centres lie at all distances, and a row's need not be its nearest."""
    accuracy, rng = Accuracy("sqeuclidean", 1e-5, "float32", features), np.random.default_rng(features)
    bound, rows = local_bound(accuracy, model.block), kind(24, features, rng)
    centres = np.float32(adversaries.with_neighbours(rows, np.geomspace(1e-4, 1e6, len(rows)), rng) - rows)
    near = adversaries.with_neighbours(rows, 2 * bound.typical_share * np.geomspace(1e-3, 4, len(rows))[::-1], rng)
    x, y = np.float32(centres + rows), np.float32(np.vstack([centres + near, centres + near, centres - rows, rows]))
    y_centres = np.vstack([centres, np.float32(centres + 2 * rows), centres, 0 * centres])
    weights = dataclasses.replace(bound.weights, **changed_weights)
    estimates, thresholds = emulator.estimate_locally(model, x, y, centres, y_centres, weights)
    exact = distances(x, y, "sqeuclidean")
    errors, accepted = abs(estimates - exact), estimates > thresholds
    bounds = thresholds * float(slack_of(accuracy, "float32", 10 * U, U)) + 12 * float(U) * abs(estimates)
    return errors / bounds, errors[accepted] / (accuracy.rtol * exact[accepted])


@MODELS
@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("features", [1, 17, 128, 768])
def test_emulated_estimates_about_local_centres_are_within_their_bounds(model, kind, features, record_property):
    of_bound, of_tolerance = errors_about_local_centres(model, kind, features)
    assert max(of_bound.max(), of_tolerance.max()) <= 1
    record_property("emulated estimates, local centres", float(of_bound.max()))


def test_the_emulator_exposes_a_local_bound_that_is_too_small():
    of_bound, _ = errors_about_local_centres(emulator.HOPPER, adversaries.gaussian, 1, norm=0, residual=0, constant=0)
    assert of_bound.max() > 1


@pytest.mark.parametrize(("parts", "kind"), [(1, adversaries.one_large_feature), (3, adversaries.gaussian)])
def test_the_emulator_exposes_a_bound_that_is_too_small(parts, kind):
    weights = half_bound(Accuracy("sqeuclidean", 1e-5 if parts == 3 else 2e-3, "float32", 128), parts, 8).weights
    shrunk = {name: getattr(weights, name) / 20 for name in ("constant", "x_low", "y_whole_error", "norm", "rounding")}
    of_bound, _ = emulated_errors(emulator.AMPERE, kind, 128, parts, dataclasses.replace(weights, **shrunk))
    assert of_bound.max() > 1


@MODELS
def test_the_self_test_passes_both_models_and_comes_near_their_limit(model):
    findings = self_test.examine(model.multiply, model.block)
    assert findings.passed
    assert findings.rounding > 0.75


@pytest.mark.parametrize(
    "model",
    [emulator.AMPERE, emulator.Model(16, 24), emulator.Model(16, 13), emulator.Model(16, 40, sum_bits=23)],
    ids=["smaller_blocks", "one_bit_less", "many_bits_less", "short_sums"],
)
def test_the_self_test_fails_cards_that_round_worse_than_assumed(model):
    assert not self_test.examine(model.multiply, 16).passed


def test_the_self_test_fails_a_loop_that_writes_nothing():
    assert not self_test.examine(lambda x, y: np.full((len(x), len(y)), np.nan, np.float32), 8).passed

"""The engine's parts on a real card: flags, square roots, prepared points and the self-test."""

import functools

import numpy as np
import pytest

import cupymix
from cupymix._cuda import kernel, sources
from cupymix._cuda.arena import Layout
from cupymix._cuda.card import card_of
from cupymix._cuda.launches import Launch
from cupymix._pairs import loops, self_test, structs
from cupymix._pairs.bounds import half_bound
from cupymix._pairs.prepare import Preparer
from cupymix._pairs.rows import RowReader, View
from cupymix._pairs.switches import switched
from cupymix._pairs.tolerance import Accuracy
from cupymix.distances import _cuda, _plan
from tests.support import adversaries, emulator
from tests.support.reference import assert_within

pytestmark = pytest.mark.gpu


@pytest.fixture
def elementwise(cupy, monkeypatch):
    """Runs a C expression of x over an array, through the product's loader."""
    files = sources.Source.files

    def run(expression, values, flag_set="strict"):
        real = {4: "float", 8: "double"}[values.itemsize]
        code = f"""#include "common/ptx.cuh"
        extern "C" __global__ void apply({real}* at) {{
          {real}& x = at[blockIdx.x * 32 + threadIdx.x];
          x = {expression};
        }}"""
        headers = files(sources.Source.of("common/ptx.cuh"))
        monkeypatch.setattr(sources.Source, "files", lambda _: {"apply.cu": code.encode(), **headers})
        array = cupy.asarray(values)
        apply = kernel.Kernel(sources.Source.of("apply.cu", flag_set), "apply", array.device.id, 0)
        Launch(apply, (len(values) // 32,), 32, (structs.ProbeArguments(array.data.ptr),)).queue()
        return array.get()

    return run


def test_the_strict_set_keeps_subnormals_and_the_fast_set_does_not(elementwise):
    values = np.full(32, 1e-22, np.float32)
    assert (elementwise("x * x", values) == values * values).all()
    assert values[0] * values[0] > 0
    assert (elementwise("x * x", values, "fast") == 0).all()


def test_the_strict_set_never_fuses(elementwise):
    values = np.full(32, 1 + 2**-12, np.float32)
    assert (elementwise("x * x - 1", values) == 2**-11).all()
    assert (elementwise("x * x - 1", values, "fast") == 2**-11 + 2**-24).all()


def test_float32_roots_are_within_their_bound_for_every_significand(elementwise, record_property):
    every = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)
    values = np.hstack([every, np.geomspace(2.0**-126, 2.0**127, 2**16).astype(np.float32)])
    error = abs(elementwise("square_root(x)", values) / np.sqrt(values.astype(np.float64)) - 1).max() / 2**-23
    record_property("float32 square root", float(error))
    assert error <= 1


def test_float64_roots_are_within_their_bound_for_every_seed(elementwise, record_property):
    """The seed depends on the upper word alone, so this covers each of them."""
    rng = np.random.default_rng(0)
    upper = np.arange(0x3FF00000, 0x40100000, dtype=np.uint64) << np.uint64(32)
    lower = [np.uint64(0), np.uint64(2**32 - 1), rng.integers(2**32, size=len(upper), dtype=np.uint64)]
    values = np.hstack(
        [*((upper | word).view(np.float64) for word in lower), np.geomspace(2.0**-1004, 2.0**1021, 2**16)]
    )
    error = abs(elementwise("square_root(x)", values) / np.sqrt(values.astype(np.longdouble)) - 1).max() / 2**-52
    record_property("float64 square root", float(error))
    assert error <= 1
    assert (elementwise("square_root(x)", np.zeros(32)) == 0).all()


def prepared_on_card(cupy, x, y, weights, parts):
    """The centre, and for each operand its parts and terms, as the kernels left them."""
    arrays, layout, real = [cupy.asarray(x), cupy.asarray(y)], Layout(), x.dtype.name
    status, device = layout.reserve(64), arrays[0].device.id
    views = tuple(View.of(array.dtype, array.shape, array.strides, True) for array in arrays)
    reader = RowReader(views, real, layout, device, normalise=False, inspect=False)
    centres = layout.size
    schedule = loops.plan_schedule(1, len(x), len(y), triangular=False, order=loops.TileOrder())
    preparer = Preparer(schedule, 1, x.shape[1], real, parts, weights, layout, device)
    scratch = cupy.asarray(np.zeros(layout.size, np.uint8))
    base, addresses = scratch.data.ptr, [array.data.ptr for array in arrays]
    reporter = structs.Reporter(base + status)
    for launch in reader.launches(addresses, base, reporter) + preparer.launches(
        reader.pairs(addresses, base), base, reporter
    ):
        launch.queue()

    memory, padded = scratch.get(), -(-x.shape[1] // 16) * 16
    yield np.frombuffer(memory, real, padded, centres)
    for is_y in (False, True):
        count = 1 if parts == 1 else 2 + is_y
        panel = np.frombuffer(memory, np.float16, count * padded * 128, preparer.panels(0)[is_y])
        by_slot = panel.reshape(count, -1, 128, 8).swapaxes(1, 2).reshape(count, 128, padded)
        terms = np.frombuffer(memory, np.float32, 3 * 128, preparer.terms(0)[is_y]).reshape(3, 128)
        yield by_slot[:, np.argsort(self_test.slot_rows(is_y=is_y))], terms


@pytest.mark.parametrize("kind", adversaries.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize(("features", "dtype"), [(5, "f4"), (128, "f4"), (1200, "f4"), (70, "f8")])
@pytest.mark.parametrize("parts", [1, 3])
def test_prepared_points_meet_the_assumptions_of_the_bound(cupy, kind, features, dtype, parts):
    rng = np.random.default_rng(0)
    x, y = (kind(128, features, rng).astype(dtype) * rng.choice([-1, 1], (128, 1)).astype(dtype) for _ in "xy")
    weights = half_bound(Accuracy("euclidean", 1e-5 if parts == 3 else 1e-3, "float32", features), parts, 8).weights
    centre, *operands = prepared_on_card(cupy, x, y, weights, parts)

    for is_y, rows, (stored, (norm, share, unit)) in zip((False, True), (x, y), operands, strict=True):
        unit = unit.astype(np.float64) / (-2 if is_y else 1)
        high, low, whole = stored[-1], stored[-2] if parts == 3 else 0 * stored[0], stored[0]
        v = (np.pad(rows, ((0, 0), (0, -features % 16))).astype(np.longdouble) - centre) / unit[:, None]
        assert (np.frexp(unit)[0] * 2**12 % 1 == 0).all()
        assert parts == 1 or (high == np.rint(high)).all()
        assert (np.sqrt(emulator.squared_lengths(high)) + 2 * np.sqrt(emulator.squared_lengths(low)) < 4096).all()

        # Less the allowance for the kernel's own roundings, which the exact figures here do not need.
        exact = type(weights)(**{**vars(weights), "residual": weights.residual / (1 + 1 / 128)})
        needed = emulator.required_share(exact, v, high, low, whole, unit, norm, is_y=is_y)
        unmeasured_norm = weights.rounding * 2.0**-24 * norm * (8 if parts == 1 else 0.1)
        assert (share >= needed - unmeasured_norm).all()
        assert (share <= 1.05 * needed + unmeasured_norm).all()


SMALLER_CARDS_LOOPS = [loops.ampere_loop(stage_steps=1, stages=5), loops.ampere_loop(stage_steps=2, stages=4)]


@pytest.mark.parametrize("requested", [None, "sm80"])
@pytest.mark.parametrize("steps", [24, 144])
def test_the_card_rounds_as_modelled(cupy, requested, steps, record_property):
    device = cupy.cuda.Device().id
    loop = loops.plan_loop(card_of(device), 3, steps, requested)
    multiply = functools.partial(self_test.multiply_on_card, loop, device)
    findings = self_test.examine(multiply, self_test.product_block(card_of(device)))
    record_property("the card's rounding", findings.rounding)
    assert findings.passed
    assert findings.rounding > 0.1


@pytest.fixture
def fresh_plans():
    def forget():
        _cuda._pipeline.cache_clear()
        self_test.rounds_as_modelled.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize("loop", SMALLER_CARDS_LOOPS, ids=["100KB", "164KB"])
@pytest.mark.parametrize("features", [17, 100])
def test_the_loop_settings_of_smaller_cards(cupy, loop, features, monkeypatch, fresh_plans):
    if 2 * loop.shared_bytes > card_of(cupy.cuda.Device().id).shared_bytes:
        pytest.skip("this card is smaller still")
    monkeypatch.setattr(_plan, "plan_loop", lambda *_: loop)
    x = np.random.default_rng(0).standard_normal((300, features), "f4")
    info = cupymix.cdist(cupy.asarray(x), cupy.asarray(x[::2]), return_info=True)
    assert (info.route, info.fallback_count) == ("three_products", 150)
    assert_within(info.distances.get(), x, x[::2])


def test_a_card_that_fails_the_self_test_gets_one_warning_and_the_direct_formula(cupy, monkeypatch, fresh_plans):
    monkeypatch.setattr(self_test, "product_block", lambda _: 256)
    x = np.random.default_rng(0).standard_normal((200, 40), "f4")
    with pytest.warns(RuntimeWarning, match="do not round as"):
        info = cupymix.cdist(cupy.asarray(x), return_info=True)
    assert info.route == "direct"
    assert_within(info.distances.get(), x)
    assert cupymix.cdist(cupy.asarray(x[:150]), return_info=True).route == "direct"


@pytest.mark.parametrize("loop", [None, "sm80"])
def test_integers_need_one_product_until_a_fraction_appears(cupy, loop):
    x = np.random.default_rng(0).integers(256, size=(300, 128)).astype("f4")
    for route in ("one_product", "three_products"):
        with switched(loop=loop):
            info = cupymix.cdist(cupy.asarray(x), return_info=True)
        assert info.route == route
        assert_within(info.distances.get(), x)
        x[299, 5] += 0.3

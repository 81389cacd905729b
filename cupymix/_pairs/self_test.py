"""Tests, on the card in hand, the one assumption under the bounds: how its tensor cores round."""

import ctypes
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.arena import Arena
from cupymix._cuda.card import Card, card_of
from cupymix._cuda.driver import relaxed_capture
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import using_stream
from cupymix._pairs import structs
from cupymix._pairs.bounds import OCTET, STEP, tensor_core_error
from cupymix._pairs.loops import TILE, Loop, TileOrder, plan_schedule

Halves = NDArray[np.float16]
Multiply = Callable[[Halves, Halves], NDArray[np.float32]]

_FEATURES = 256


def product_block(card: Card) -> int:
    """Products that the card adds at a time. Cards that nobody has measured get the worse model."""
    return 16 if card.capability // 10 in (9, 10, 12) else 8


@dataclass(frozen=True)
class Findings:
    """The largest errors seen, as shares of what the model allows."""

    rounding: float
    integer_sums: float

    @property
    def passed(self) -> bool:
        return self.rounding <= 1 and self.integer_sums <= 1


def _rounding_vectors(rng: np.random.Generator) -> tuple[Halves, Halves]:
    """One large product followed by many just under each likely cut; then wide exponents and subnormals."""
    x, y = (rng.standard_normal((TILE, _FEATURES)) * 2.0 ** rng.integers(-22, 6, (TILE, _FEATURES)) for _ in "xy")
    x[-16:] = abs(x[-16:]) % 2.0**-14
    y[-32:] = abs(y[-32:])
    x[:16] = 2.0 ** -np.arange(6, 14).repeat(2)[:, None] * (1 - 2.0**-11)
    x[:16:2] *= -1
    y[:8] = 2.0 ** -np.arange(7, 15)[:, None]
    x[:16, 0] = y[:8, 0] = 1
    return x.astype(np.float16), y.astype(np.float16)


def _integer_vectors(rng: np.random.Generator) -> tuple[Halves, Halves]:
    """A first step that leaves a fraction in the odd rows, then integers whose sums come close to 2^24."""
    directions = rng.standard_normal((TILE, _FEATURES))
    directions[:32] = abs(directions[:32])
    directions[:8, STEP] = 2.0 ** np.arange(4, 12)
    directions[:, :STEP] = 0
    y = np.trunc(directions * 4090 / np.linalg.norm(directions, axis=1, keepdims=True))
    x = y * rng.choice([-1, 1], (TILE, 1))
    x[1::2, 0], y[:, 0] = rng.uniform(-1, 1, TILE // 2), 1
    return x.astype(np.float16), y.astype(np.float16)


def examine(multiply: Multiply, block: int) -> Findings:
    """Tests the rounding of `multiply`, which gives the inner products of two sets of TILE rows."""
    rng = np.random.default_rng(0)

    def errors(x: Halves, y: Halves) -> NDArray[np.float64]:
        found = abs(multiply(x, y) - x.astype(np.float64) @ y.astype(np.float64).T)
        return np.nan_to_num(found, nan=np.inf)

    x, y = _rounding_vectors(rng)
    x_size, y_size = (np.maximum(abs(part.astype(np.float64)), 2.0**-14) for part in (x, y))
    rounding = errors(x, y) / (float(tensor_core_error(_FEATURES, block)) * (x_size @ y_size.T))

    # The fraction may be lost, and nothing else.
    lost = errors(*_integer_vectors(rng))
    return Findings(float(rounding.max()), np.inf if lost[::2].any() else float(lost.max()))


def probe_source(loop: Loop) -> Source:
    return loop.source("pairs/probe.cu")


def slot_rows(*, is_y: bool) -> NDArray[np.int64]:
    """The row in each slot of a panel; see kernels/common/panels.cuh."""
    slot = np.arange(TILE)
    if is_y:
        return slot // 16 * 16 + slot // 2 % 4 * 4 + slot // 8 % 2 * 2 + slot % 2
    return slot // 16 % 4 * 32 + slot % 8 * 4 + slot // 64 * 2 + slot // 8 % 2


def multiply_on_card(loop: Loop, device: int, x: Halves, y: Halves) -> NDArray[np.float32]:
    """Inner products through the real main loop, on a stream of their own in case the caller's is captured."""
    import cupy

    kernel = load_kernel(probe_source(loop), "probe", device, loop.shared_bytes)
    with relaxed_capture(), using_stream(cupy.cuda.Stream(non_blocking=True)), Arena(device):
        x_panel, y_panel = (
            cupy.asarray(np.ascontiguousarray(rows[slot_rows(is_y=is_y)].reshape(TILE, -1, OCTET).swapaxes(0, 1)))
            for rows, is_y in ((x, False), (y, True))
        )
        status = cupy.asarray(np.zeros(ctypes.sizeof(structs.Status), np.uint8))
        products = cupy.asarray(np.full((TILE, TILE), np.nan, np.float32))
        schedule = plan_schedule(1, TILE, TILE, triangular=False, order=TileOrder())
        operands = structs.Product(x_panel.data.ptr, y_panel.data.ptr, status.data.ptr, schedule, x.shape[1] // STEP, 0)
        grid = (loop.blocks(1, card_of(device)),)
        Launch(kernel, grid, loop.threads, (operands, structs.ProbeArguments(products.data.ptr))).queue()
        return np.asarray(products.get())


@functools.cache
def rounds_as_modelled(loop: Loop, device: int) -> bool:
    card = card_of(device)
    findings = examine(functools.partial(multiply_on_card, loop, device), product_block(card))
    if not findings.passed:
        warnings.warn(
            f"the tensor cores of {card.name} do not round as cupymix's bounds assume ({findings}), so it uses the "
            "direct formula, which is as accurate but slower. Please report this card",
            RuntimeWarning,
            stacklevel=2,
        )
    return findings.passed

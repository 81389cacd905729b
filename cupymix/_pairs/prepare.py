"""Centring, scaling, splitting and bounding points, for a main loop (kernels/pairs/prepare.cu)."""

import dataclasses
import functools
from typing import Any

from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import Layout
from cupymix._pairs import structs
from cupymix._pairs.bounds import OCTET, STEP, Weights, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.rounding import ceil_div
from cupymix._pairs.rows import C_TYPES

_FEATURES_PER_CENTRE_BLOCK = 4


def prepare_source(real: str, parts: int) -> Source:
    return Source.of("pairs/prepare.cu", REAL=C_TYPES[real], PARTS=parts)


def panel_steps(features: int, parts: int) -> int:
    """MMA steps in a panel. `parts` is 0 for float64."""
    return parts * ceil_div(features, STEP) if parts else ceil_div(features, OCTET)


def _lanes_per_row(octets: int, panels: int, multiprocessors: int) -> int:
    """About four octets a lane, so that a row's second reading hits the cache; fewer if the card would idle."""
    lanes = 2
    while lanes < 16 and (4 * lanes < octets or (lanes < octets and panels * lanes < 4 * multiprocessors)):
        lanes *= 2
    return lanes


class Preparer:
    def __init__(
        self,
        schedule: structs.Schedule,
        matrices: int,
        features: int,
        real: str,
        parts: int,
        weights: Weights,
        layout: Layout,
        device: int,
    ) -> None:
        self._source = prepare_source(real, parts)
        self._schedule, self._matrices, self._device = schedule, matrices, device
        self._padded = padded_features(features, parts)
        self._steps = panel_steps(features, parts)
        self._small_steps = self._steps * 2 // 3 if parts == 3 else 0
        self._coefficients = structs.Coefficients(*dataclasses.astuple(weights))
        self._panel_counts = schedule.row_panels, schedule.column_panels
        self._all_panels = matrices * sum(self._panel_counts)
        self._lanes = _lanes_per_row(self._padded // OCTET, self._all_panels, card_of(device).multiprocessors)

        row_bytes, terms_bytes = (self._padded * 2 * parts, 12) if parts else (self._padded * 8, 24)
        self.centres = layout.reserve(matrices * self._padded * 8)
        self.panels = [layout.reserve(matrices * count * TILE * row_bytes) for count in self._panel_counts]
        self.terms = [layout.reserve(matrices * count * TILE * terms_bytes) for count in self._panel_counts]

    @functools.cached_property
    def _kernels(self) -> Any:
        return [load_kernel(self._source, name, self._device) for name in ("centre", "prepare")]

    def launch(
        self, pairs: structs.RowPairs, scratch: int, reporter: structs.Reporter
    ) -> tuple[structs.Product, tuple[int, int]]:
        """Returns the main loop's operands, and the addresses of X's and Y's terms."""
        centre, prepare = self._kernels
        centres = scratch + self.centres
        centring = structs.Centring(pairs, centres, self._matrices, self._padded)
        centre.launch((self._matrices * self._padded // _FEATURES_PER_CENTRE_BLOCK,), 128, centring)

        panels = scratch + self.panels[0], scratch + self.panels[1]
        terms = scratch + self.terms[0], scratch + self.terms[1]
        x_panels = self._matrices * self._panel_counts[0]
        shape = self._panel_counts, x_panels, self._padded // OCTET, self._lanes
        job = structs.Preparation(pairs, centres, panels, terms, reporter, self._coefficients, *shape)
        prepare.launch((self._all_panels * self._lanes,), TILE, job)
        return structs.Product(*panels, reporter.status, self._schedule, self._steps, self._small_steps), terms

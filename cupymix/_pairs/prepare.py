"""Centring, scaling, splitting and bounding points, for a main loop (kernels/pairs/prepare.cu)."""

import dataclasses

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs import structs
from cupymix._pairs.bounds import OCTET, STEP, Weights, padded_features
from cupymix._pairs.loops import TILE
from cupymix._pairs.rows import C_TYPES

_FEATURES_PER_CENTRE_BLOCK = 4
_WARPS, _WARP_SLOTS = 8, 8
_FEATURE_BYTES = {0: (8, 8), 1: (2, 2), 3: (4, 6)}  # of X and of Y, by parts


def prepare_source(compute_dtype: str, parts: int) -> Source:
    return Source.of("pairs/prepare.cu", REAL=C_TYPES[compute_dtype], PARTS=parts)


def panel_steps(features: int, parts: int) -> int:
    """MMA steps in a tile. `parts` is 0 for float64."""
    return parts * ceil_div(features, STEP) if parts else ceil_div(features, OCTET)


def _warps_per_slot(octets: int, compute_dtype: str, slots: int, multiprocessors: int) -> int:
    """Chooses enough warps that a row fits in their registers, and more if the card would idle.

    See kernels/pairs/slot.cuh.
    """
    octets_per_warp = 16 if compute_dtype == "float32" else 8
    warps = 1
    while warps < _WARPS and (
        warps * octets_per_warp < octets or (4 * warps < octets and slots * warps < 128 * multiprocessors)
    ):
        warps *= 2
    return warps


class Preparer:
    centres_per_matrix = 1

    def __init__(
        self,
        schedule: structs.Schedule,
        matrices: int,
        features: int,
        compute_dtype: str,
        parts: int,
        weights: Weights,
        layout: Layout,
        device: int,
    ) -> None:
        self._source = prepare_source(compute_dtype, parts)
        self._schedule, self._matrices, self._device = schedule, matrices, device
        self._padded = padded_features(features, parts)
        self._steps = panel_steps(features, parts)
        self._small_steps = self._steps * 2 // 3 if parts == 3 else 0
        self._coefficients = structs.Coefficients(*dataclasses.astuple(weights))
        self._panel_counts = schedule.row_panels, schedule.column_panels

        feature_bytes, terms_bytes = _FEATURE_BYTES[parts], 12 if parts else 24
        slots = [matrices * count * TILE for count in self._panel_counts]
        self._warps = _warps_per_slot(self._padded // OCTET, compute_dtype, sum(slots), card_of(device).multiprocessors)
        self._blocks = sum(slots) * self._warps // (_WARPS * _WARP_SLOTS)
        self._centres = layout.reserve(matrices * self.centres_per_matrix * self._padded * 8)
        self._panels = [layout.reserve(slots[side] * self._padded * feature_bytes[side]) for side in (0, 1)]
        self._terms = [layout.reserve(slots[side] * terms_bytes) for side in (0, 1)]

    def panels(self, scratch: int) -> tuple[int, int]:
        return scratch + self._panels[0], scratch + self._panels[1]

    def terms(self, scratch: int) -> tuple[int, int]:
        return scratch + self._terms[0], scratch + self._terms[1]

    def product(self, scratch: int, status: int) -> structs.Product:
        return structs.Product(*self.panels(scratch), status, self._schedule, self._steps, self._small_steps)

    def launches(self, pairs: structs.RowPairs, scratch: int, reporter: structs.Reporter) -> list[Launch]:
        """Finds each matrix's centre, which also clears the status, and prepares the rows about it."""
        centres = scratch + self._centres
        centring = structs.Centring(pairs, centres, reporter.status, self._matrices, self._padded)
        blocks = self._matrices * self._padded // _FEATURES_PER_CENTRE_BLOCK
        first = Launch(load_kernel(self._source, "centre", self._device), (blocks,), 128, (centring,))
        return [first, self.launch_about(centres, pairs, scratch, reporter)]

    def launch_about(self, centres: int, pairs: structs.RowPairs, scratch: int, reporter: structs.Reporter) -> Launch:
        """Prepares each matrix about a given centre, which is padded as the panels are."""
        buffers = centres, self.panels(scratch), self.terms(scratch)
        shape = self._panel_counts, self._matrices * self._panel_counts[0], self._padded // OCTET, self._warps
        preparation = structs.Preparation(pairs, *buffers, reporter, self._coefficients, *shape)
        return Launch(load_kernel(self._source, "prepare", self._device), (self._blocks,), 32 * _WARPS, (preparation,))

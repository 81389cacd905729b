"""Which main loop runs, with what settings, over which tiles."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.structs import Divisor, Schedule

TILE = 128
TEAM_THREADS = 128
LOOP_NAMES = ("sm90", "sm80")

# Every setting in this file was measured on an H100.
_BAND_BYTES = 12 * 2**20  # of Y panels, that stay in L2 while the result streams through it
_FEW_STEPS = 9  # up to which loads cost too little to order tiles by
_KEPT_STEPS = 30  # the longest X panel that the sm90 loop can keep


@dataclass(frozen=True)
class Loop:
    """A main loop and its constants, which kernels/common/loop_sm90.cuh and loop_sm80.cuh describe."""

    name: str
    constants: tuple[tuple[str, int], ...]
    threads: int
    shared_bytes: int

    def source(self, path: str, **constants: int | str) -> Source:
        mine = {"LOOP": f"LOOP_{self.name.upper()}", "SHARED_BYTES": self.shared_bytes, **dict(self.constants)}
        return Source.of(path, "strict", **mine, **constants)  # type: ignore[arg-type]

    def blocks(self, tiles: int, card: Card) -> int:
        if self.name == "sm90":
            return min(tiles, card.multiprocessors)
        return 2 * tiles if self.name == "float64" else tiles


def hopper_loop(*, stage_steps: int, buffers: int, claimed: bool) -> Loop:
    constants = {"STAGE_STEPS": stage_steps, "BUFFERS": buffers, "CLAIMED": claimed}
    return Loop("sm90", tuple(constants.items()), 3 * TEAM_THREADS, 227 * 1024)


def _one_team_bytes(stage_bytes: int, term_bytes: int) -> int:
    """The stages or the epilogue's workspace, which share memory; two panels' terms; and a few counters."""
    return max(stage_bytes, 32 * 1024) + 2 * 3 * TILE * term_bytes + 128


def ampere_loop(*, stage_steps: int, stages: int) -> Loop:
    constants = {"STAGE_STEPS": stage_steps, "STAGES": stages}
    return Loop("sm80", tuple(constants.items()), TEAM_THREADS, _one_team_bytes(stage_steps * stages * 8192, 4))


def float64_loop(*, stage_steps: int, stages: int, hopper_shape: bool) -> Loop:
    constants = {"STAGE_STEPS": stage_steps, "STAGES": stages, "HOPPER_SHAPE": hopper_shape}
    return Loop("float64", tuple(constants.items()), TEAM_THREADS, _one_team_bytes(stage_steps * stages * 12288, 8))


def requested_loop() -> str | None:
    name = os.environ.get("CUPYMIX_MAINLOOP") or None
    if name is not None and name not in LOOP_NAMES:
        raise ValueError(f"CUPYMIX_MAINLOOP must be one of {', '.join(LOOP_NAMES)}, not {name!r}")
    return name


def plan_loop(card: Card, parts: int, steps: int, requested: str | None) -> Loop:
    """Chooses the card's main loop.

    `parts` is 0 for float64. Asking for sm80 also gives float64 the instructions that Ampere has.
    """
    if requested == "sm90" and not card.is_hopper:
        raise ValueError(f"CUPYMIX_MAINLOOP=sm90 needs a Hopper GPU, not {card.name}; unset it")
    on_hopper = card.is_hopper and requested != "sm80"
    if parts == 0:
        return float64_loop(stage_steps=1, stages=3, hopper_shape=on_hopper)
    if not on_hopper:
        # As much as lets two blocks share a multiprocessor.
        if card.shared_bytes >= 200 * 1024:
            return ampere_loop(stage_steps=4, stages=3)
        if card.shared_bytes >= 160 * 1024:
            return ampere_loop(stage_steps=2, stages=4)
        return ampere_loop(stage_steps=1, stages=5)
    # Short tiles are bound by their stores: small stages keep more loads in flight among them.
    if steps <= _KEPT_STEPS:
        return hopper_loop(stage_steps=3, buffers=13, claimed=True)
    # Long tiles are bound by their loads, which are cheaper when neighbouring blocks make them in step.
    return hopper_loop(stage_steps=4, buffers=8, claimed=False)


class TileOrder(NamedTuple):
    band: int = 2**31  # column panels that are swept together
    run: int = 1


def plan_order(loop: Loop, steps: int, *, ragged: bool, triangular: bool) -> TileOrder:
    """Chooses the order of the tiles.

    `ragged` means that neighbouring tiles write to the same sectors, which is slow unless they do so together.
    """
    panels_in_l2 = _BAND_BYTES // (steps * (8192 if loop.name == "float64" else 4096))
    if steps <= _FEW_STEPS or (ragged and panels_in_l2 >= 64):
        return TileOrder(band=3 * panels_in_l2)  # Whole rows are the fastest to write.
    if loop.name == "sm90" and steps <= _KEPT_STEPS:
        return TileOrder(band=4, run=4) if triangular else TileOrder(band=8, run=8)
    return TileOrder(band=32 if panels_in_l2 >= 32 else 16)


def plan_schedule(matrices: int, rows: int, columns: int, *, triangular: bool, order: TileOrder) -> Schedule:
    row_panels, column_panels = ceil_div(rows, TILE), ceil_div(columns, TILE)
    height, width = row_panels, column_panels
    if triangular:
        height, width = ceil_div(row_panels, 2), row_panels | 1
    band = min(order.band, width)
    divisors = map(Divisor.of, (height * width, band * height, band, width % band or band))
    tiles = matrices * height * width
    return Schedule(tiles, row_panels, column_panels, triangular, width // band, *divisors, order.run)

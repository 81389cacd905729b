"""Which sweeping loop runs, and how its work is cut up. See kernels/common/sweep.cuh."""

import dataclasses
import functools
from ctypes import Structure
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs import structs
from cupymix._pairs.loops import TILE, Loop, TileOrder, plan_loop, plan_schedule
from cupymix._pairs.resident import CheckedWork

# Every setting in this file was measured on an H100.
_KEPT_STEPS = 16  # the longest panel of X that stays in shared memory on Hopper
_BAND_BYTES = 14 * 2**20  # of X panels that are read again and again, and so must stay in L2
_SWEEP_OVERHEAD = 0.5  # in tiles


def sweep_loop(card: Card, steps: int, requested: str | None, *, parts: int = 1, column_terms: int = 1) -> Loop:
    """The sweeping form of the tile loop for this card. `steps` are those of one part."""
    loop = plan_loop(card, 1, steps, requested)
    constants = dict(loop.constants)
    if loop.name == "sm90":
        kept = steps * (2 if parts == 3 else 1) <= _KEPT_STEPS
        # Three products leave less room for Y, which smaller buffers use better.
        constants = {"STAGE_STEPS": 8 if kept and parts == 1 else 4, "KEPT_STEPS": steps * kept}
    constants |= {"PARTS": parts, "COLUMN_TERMS": column_terms}
    return dataclasses.replace(loop, constants=tuple(constants.items()))


@functools.cache
def with_column_terms(loop: Loop, count: int) -> Loop:
    return dataclasses.replace(loop, constants=tuple((dict(loop.constants) | {"COLUMN_TERMS": count}).items()))


def teams_of(loop: Loop) -> int:
    """The teams in a block, each with a panel of X."""
    return 2 if loop.name == "sm90" else 1


class SweepPlan(NamedTuple):
    order: structs.Schedule
    spans: structs.Spans
    blocks: int


@functools.lru_cache(maxsize=1024)
def plan_sweeps(loop: Loop, card: Card, steps: int, rows: int, panels: int, least_spans: int = 1) -> SweepPlan:
    """Shares out `rows` of X against the first `panels` of Y, which are at least `least_spans`, among blocks."""
    teams = teams_of(loop)
    groups, at_once = ceil_div(rows, teams * TILE), card.multiprocessors * 2 // teams
    band, constants = groups, dict(loop.constants)
    if not constants.get("KEPT_STEPS"):
        band = max(1, _BAND_BYTES // (teams * min(constants["PARTS"], 2) * steps * 4096))
    if band < min(groups, at_once):
        least_spans = max(least_spans, min(panels, ceil_div(at_once, band)))

    def duration(spans: int) -> float:
        return ceil_div(groups * spans, at_once) * (panels / spans + _SWEEP_OVERHEAD)

    # Each span costs every row some memory, so more must bring a real gain.
    choices = range(least_spans, min(panels, least_spans + at_once) + 1)
    best = min(map(duration, choices))
    spans = next(spans for spans in choices if duration(spans) <= 1.01 * best)
    order = plan_schedule(1, spans * TILE, groups * TILE, triangular=False, order=TileOrder(band=band))
    return SweepPlan(order, structs.Spans(spans, *divmod(panels, spans)), loop.blocks(order.tiles, card))


def cut_ranges(loop: Loop, card: Card, rows: int, spans: int) -> SweepPlan:
    """Shares out `rows` of X, whose panels each have their own range of Y. A range's spans run side by side."""
    groups = ceil_div(rows, teams_of(loop) * TILE)
    order = plan_schedule(1, spans * TILE, groups * TILE, triangular=False, order=TileOrder(band=1))
    return SweepPlan(order, structs.Spans(spans), loop.blocks(order.tiles, card))


def queue_sweep(
    work: CheckedWork,
    loop: Loop,
    kernel: tuple[Source, str],
    cut: SweepPlan,
    sweeps: structs.Sweeps,
    arguments: Structure,
) -> None:
    """Launches a sweeping kernel, given by its source and name. `sweeps` need have only the operands."""
    sweeps.status, sweeps.order, sweeps.spans = work.status, cut.order, cut.spans
    work.launch(*kernel, cut.blocks, loop.threads, sweeps, arguments, shared_bytes=loop.shared_bytes)

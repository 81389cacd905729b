"""The route of a kernel product on the GPU, and the blocks of rows that fit in memory. Pure, so it needs no GPU."""

import dataclasses
import functools
import math
from fractions import Fraction
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._cuda.staging import SLOTS
from cupymix._pairs.bounds import STEP, Weights, half_bound
from cupymix._pairs.loops import TEAM_THREADS, TILE, Loop, plan_loop
from cupymix._pairs.prepare import prepare_source
from cupymix._pairs.rounding import round_up
from cupymix._pairs.rows import C_TYPES, convert_source
from cupymix._pairs.self_test import probe_source, product_block
from cupymix._pairs.sweeps import SweepPlan, cut_ranges, plan_sweeps, sweep_loop
from cupymix._pairs.switches import Switches
from cupymix._pairs.tolerance import UNIT_ROUNDOFF, Accuracy, direct_error
from cupymix.falkon._formulas import PROFILES

TOLERANCE = 1e-5  # of a kernel value in float32, absolute
PROFILE_ERROR = 1e-6  # the part of it that evaluating the profile may take

LEAST_BLOCK_ROWS = FRAME_RUN = 2 * TILE  # A local frame's rows are padded to whole runs.

_RELATIVE_STEEPNESS = 0.37  # see kernels/falkon/thresholds.cu
_FEW_FEATURES = 4
_BLOCKS_PER_MULTIPROCESSOR = 32  # on the direct route, so that the last ones leave little idle
_LEAST_SPAN_PANELS, _MOST_FRAME_SPANS = 4, 8
_HOST_BLOCK_BYTES, _MATRIX_BLOCK_BYTES = 2**26, 2**28
_SMALL_BYTES = 2**16  # for statuses, and the pool's rounding


class ProductProblem(NamedTuple):
    rows: int
    centres: int
    features: int
    targets: int
    real: str  # of the result
    nu: float | None  # None for a kernel of inner products
    framed: bool
    on_host: bool  # the rows
    local_frames: int = 0


class SquareErrorBounds(NamedTuple):
    """An estimate d is within share_error (t_x + t_y) + relative_error d of the squared distance."""

    weights: Weights
    share_error: float
    relative_error: float
    usual: float  # the first term, over the sum of the two norms


@functools.lru_cache(maxsize=256)
def estimate_errors(features: int, block: int) -> SquareErrorBounds | None:
    """From the bound of `cdist`, whose test is that the two terms come to less than tau / (1 + tau) of d."""
    accuracy, unit = Accuracy("sqeuclidean", TOLERANCE, "float32", features), UNIT_ROUNDOFF["float32"]
    if not (bound := half_bound(accuracy, 3, block)):
        return None
    tau, relative = accuracy.on_squares("float32"), (1 + Fraction(bound.theta)) * (1 + unit) ** 2 - 1
    share_error = round_up(tau / (1 + tau) - relative)
    # One more rounding is the scale's own.
    return SquareErrorBounds(bound.weights, share_error, round_up(relative + unit), bound.typical_share * share_error)


@dataclasses.dataclass(frozen=True)
class Route:
    name: str  # "sweep", "direct" or "matrix"
    real: str  # of the rows
    profile: str = ""
    targets: int = 1  # in one pass
    few_features: int = 0
    loop: Loop | None = None
    tile_loop: Loop | None = None  # which tests the card's rounding
    errors: SquareErrorBounds | None = None
    thread_rows: int = 4  # with few features

    def source(self) -> Source:
        constants: dict[str, int | str] = {"REAL": C_TYPES[self.real], "PROFILE": self.profile, "TARGETS": self.targets}
        if self.loop:
            return self.loop.source("falkon/swept.cu", **constants)
        return Source.of(
            "falkon/direct.cu", "strict", FEATURES=self.few_features, THREAD_ROWS=self.thread_rows, **constants
        )

    def threshold_source(self) -> Source:
        return Source.of("falkon/thresholds.cu", PROFILE=self.profile)

    def all_sources(self) -> set[Source]:
        sources = {convert_source(self.real), *([self.source()] if self.profile else [])}
        if self.tile_loop:
            sources |= {prepare_source(self.real, 3), self.threshold_source(), probe_source(self.tile_loop)}
        return sources


def _even_share(targets: int, most: int) -> int:
    return ceil_div(targets, ceil_div(targets, most))


def plan_route(problem: ProductProblem, card: Card, switches: Switches) -> Route:
    features, real = problem.features, "float64" if problem.framed else problem.real
    if problem.nu is None:
        return Route("matrix", real)
    profile, errors = PROFILES[problem.nu], estimate_errors(features, product_block(card))
    # Half the tolerance must be left for the errors that do not shrink with the distance.
    can_sweep = problem.real == "float32" and errors and 2 * errors.usual * _RELATIVE_STEEPNESS <= TOLERANCE / 2
    wanted = switches.route or ("direct" if features <= _FEW_FEATURES and not problem.framed else "sweep")
    if errors and can_sweep and wanted == "sweep":
        tile_loop, steps = plan_loop(card, 1, 1, switches.loop), ceil_div(features, STEP)
        # As many as the registers allow.
        targets = _even_share(problem.targets, 3 if tile_loop.name == "sm90" and profile != "MATERN_5_2" else 2)
        loop = sweep_loop(card, steps, switches.loop, parts=3, column_terms=2 + targets)
        if switches.repair_all:
            errors = errors._replace(weights=dataclasses.replace(errors.weights, floor=math.inf))
        return Route("sweep", real, profile, targets, 0, loop, tile_loop, errors)
    # Scaling a square rounds twice more.
    if _RELATIVE_STEEPNESS * (direct_error(features, "float32") + 2**-22) > TOLERANCE - PROFILE_ERROR:
        real = "float64"
    targets, few_features = _even_share(problem.targets, 4), features * (features <= _FEW_FEATURES)
    # Measured on an H100. For other cards the compiler allows itself fewer registers, and 16 rows spill.
    thread_rows = (16 if card.is_hopper else 8) if real == "float32" and targets == 1 else 4
    return Route("direct", real, profile, targets, few_features, thread_rows=thread_rows)


class DirectCut(NamedTuple):
    blocks: int
    spans: int
    span_panels: int


def cut_directly(route: Route, card: Card, rows: int, columns: int) -> DirectCut:
    groups = ceil_div(rows, TEAM_THREADS * route.thread_rows if route.few_features else TILE)
    panels, wanted = ceil_div(columns, TILE), ceil_div(_BLOCKS_PER_MULTIPROCESSOR * card.multiprocessors, groups)
    span_panels = max(_LEAST_SPAN_PANELS, panels // wanted)
    spans = ceil_div(panels, span_panels)
    return DirectCut(groups * spans, spans, span_panels)


def cut_sweeps(route: Route, card: Card, features: int, rows: int, columns: int) -> SweepPlan:
    assert route.loop
    return plan_sweeps(route.loop, card, ceil_div(features, STEP), rows, ceil_div(columns, TILE))


def cut_frames(route: Route, card: Card, rows: int, frames: int) -> SweepPlan:
    """Frames differ in size, so an average one is cut into enough sweeps to fill the card by itself."""
    assert route.loop
    return cut_ranges(
        route.loop, card, rows, min(ceil_div(card.multiprocessors * FRAME_RUN * frames, rows), _MOST_FRAME_SPANS)
    )


class Memory(NamedTuple):
    """In bytes, for blocks of some length."""

    each: int  # of a block that is prepared
    shared: int  # by all blocks


def block_memory(problem: ProductProblem, route: Route, card: Card, rows: int) -> Memory:
    centres, features, itemsize = problem.centres, problem.features, 4 if route.real == "float32" else 8
    row_bytes = 16 * ceil_div(features * itemsize, 16)
    slots = sum(2 * TILE * ceil_div(count, 2 * TILE) for count in (rows, centres))
    each = rows * row_bytes + _SMALL_BYTES // 8
    if frames := problem.local_frames:  # Both sides are copied. Vectors and the spans' sums are as long as the copies.
        slots += frames * FRAME_RUN * (1 + ceil_div(centres, FRAME_RUN))
        each += slots * (row_bytes + 64 + 8 * (_MOST_FRAME_SPANS * route.targets + 3 * problem.targets))
    # The centres as they arrive and as they are kept; vectors in float64; and the test of a frame.
    shared = _SMALL_BYTES + centres * (8 * features + row_bytes) + 8 * (rows + centres) * (3 * problem.targets + 1)
    shared += (rows + centres) * features * problem.framed
    if problem.on_host:
        shared += (1 if rows >= problem.rows else SLOTS) * rows * features * itemsize
    if route.name == "matrix":
        return Memory(each, shared + rows * centres * itemsize)
    both_ways = (rows, centres), (centres, rows)
    if route.name == "sweep":
        padded = STEP * ceil_div(features, STEP)
        each += slots * (10 * padded + 24 + 4 * (2 + route.targets)) + 16 * padded
        sums = max(cut_sweeps(route, card, features, *shape).spans.count * shape[0] for shape in both_ways)
    else:
        each += slots * route.targets * itemsize
        sums = max(cut_directly(route, card, *shape).spans * shape[0] for shape in both_ways)
    return Memory(each, shared + 8 * route.targets * (sums + max(rows, centres)))


def least_bytes(problem: ProductProblem, route: Route, card: Card) -> int:
    return sum(block_memory(problem, route, card, min(problem.rows, LEAST_BLOCK_ROWS)))


class Blocks(NamedTuple):
    rows: int
    kept: bool  # whether all fit at once, so that each is prepared only once


def plan_blocks(problem: ProductProblem, route: Route, card: Card, usable: int) -> Blocks:
    """`usable` is at least `least_bytes`."""
    rows = min(problem.rows, 2**30)
    if problem.on_host:  # Short enough to overlap with their copies, and long enough to repay preparing the centres.
        rows = min(rows, max(_HOST_BLOCK_BYTES // (4 * problem.features), 2 * problem.centres, LEAST_BLOCK_ROWS))
    if route.name == "matrix":
        rows = min(rows, max(_MATRIX_BLOCK_BYTES // (8 * problem.centres), LEAST_BLOCK_ROWS))
    while True:
        count = ceil_div(problem.rows, rows)
        rows = min(rows, LEAST_BLOCK_ROWS * ceil_div(problem.rows, count * LEAST_BLOCK_ROWS))
        memory = block_memory(problem, route, card, rows)
        if sum(memory) <= usable or rows <= LEAST_BLOCK_ROWS:
            return Blocks(rows, count * memory.each + memory.shared <= usable)
        rows = LEAST_BLOCK_ROWS * max(1, 3 * rows // (4 * LEAST_BLOCK_ROWS))

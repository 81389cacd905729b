"""The choices of route that shapes alone cannot make. They wait for the GPU, so only checked calls have them."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar

from cupymix._cuda import capacity
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import compile_all
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.switches import current_switches
from cupymix._search.batch import SLOT_RUN, SearchShape
from cupymix._search.cells import Kept
from cupymix._search.gpu import GpuSearch, Rules
from cupymix._search.hiding import CopyNumbers
from cupymix._search.plan import tree_on_trial, usable_plan
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes import Scan, Tree
from cupymix._search.routes.cells import Cells
from cupymix._search.routes.closest_in_cells import ClosestInCells
from cupymix._search.routes.half import RADIUS_CAPACITY, HalfSweep
from cupymix._search.routes.sweep import pair_time
from cupymix._search.survey import Findings, Survey

_TRIED_QUERIES = 512
# Cells' scratch is twice the points' bytes and so many for each query, counting the queries within a range.
_QUERY_ROOM, _LEAST_QUERIES, _MOST_QUERIES, _MOST_CELL_ROOM = 1536, 2**18, 2**20, 2**32
_CELL_POINTS, _CELL_RANKS = 1024, 16  # in an average cell: at least so many, and so many times the rank
_FORCED_CELL_POINTS, _FORCED_BLOCK_POINTS = 100, 512  # so that small tests have many cells and rounds

# Estimates, from the speed of an H100's sweeps and memory. Times are in nanoseconds.
_LEAST_CELL_POINTS = 2**15
_LEAST_HALVED_POINTS, _LEAST_HALVED_FEATURES, _BLOCK_POINTS = 2**15, 33, 4096
_LEAST_SURVEYED_TIME = 1.5e6  # of a sweep
_LEAST_DOUBTED_WORK = 2**36  # pairs times features, which the scan takes 8 ms for
_CELLS_TIME = 0.6e6  # that the launches of building cells, of their trial or of a search by them each take
_TIGHT_SLOWDOWN = 4  # of a sweep in tight clusters, whose neighbours one frame cannot tell apart
_CODE_TIME, _SCAN_TIME, _QUERIES_IN_A_PASS = 0.35e-3, 2.5e-3, 32  # for a feature of a point
_MOST_WASTED_SHARE = 0.03  # of a sweep's time, that may be spent on what the survey does not promise will pay
# What cells cost a query, in pairs of a sweep: for a pair, for a cell, and whatever it keeps.
_PAIR_COST, _CELL_COST, _QUERY_COST = 1.15, 400, 40_000

_kept_shares: ContextVar[list[float] | None] = ContextVar("cupymix_kept_shares", default=None)


@contextlib.contextmanager
def watching_cells() -> Iterator[list[float]]:
    """Yields a list, to which each search by cells in the `with` block adds the share of pairs that its trial kept."""
    token = _kept_shares.set(shares := list[float]())
    try:
        yield shares
    finally:
        _kept_shares.reset(token)


def _sweep_time(shape: SearchShape) -> float:
    return max(shape.queries, SLOT_RUN) * shape.points * pair_time(shape)


def _reading_time(shape: SearchShape) -> float:
    """Of a pass over the points that reads each, and sorts or rounds it."""
    return 0.2e6 + shape.points * (0.2 + 0.035 * shape.steps)


def _cell_count(shape: SearchShape) -> int:
    """Few queries do not repay the assignment to many centres."""
    if current_switches().route == "cells":
        return ceil_div(shape.points, _FORCED_CELL_POINTS)
    return min(shape.points // max(_CELL_POINTS, _CELL_RANKS * shape.rank), 4 * math.isqrt(shape.queries))


def _build_time(shape: SearchShape) -> float:
    return _CELLS_TIME + 2 * _reading_time(shape) + 2 * shape.points * _cell_count(shape) * pair_time(shape)


def _wants_survey(shape: SearchShape, points: PreparedPoints | None) -> bool:
    return not (points and points.findings) and _sweep_time(shape) > _LEAST_SURVEYED_TIME


def _wants_cells(shape: SearchShape, points: PreparedPoints | None) -> bool:
    findings = not shape.by_product and points and points.findings
    if not (points and findings) or shape.points < _LEAST_CELL_POINTS or (findings.cells_lose and shape.rank):
        return False
    if points.cells:
        is_fine = points.cells.count * _CELL_RANKS * shape.rank <= 2 * shape.points
        return is_fine and (findings.is_tight or _sweep_time(shape) > _CELLS_TIME)
    if _cell_count(shape) < 16:
        return False
    if not findings.has_structure:
        return _build_time(shape) < _MOST_WASTED_SHARE * _sweep_time(shape)
    slowdown = 1 + (_TIGHT_SLOWDOWN - 1) * findings.tightness
    return _build_time(shape) + 2 * _CELLS_TIME < slowdown * _sweep_time(shape)


def _cells_beat_reading(shape: SearchShape, points: PreparedPoints | None) -> bool:
    """Whether a few queries should take the cells that a fit has built, and not a pass over the codes or the rows."""
    if not (points and points.cells and points.cells.kept and points.findings and shape.rank):
        return False
    # Codes about one centre cannot tell the points of a tight cluster apart, and leave the query to the scan.
    value_time = _CODE_TIME if shape.has_codes and not points.findings.is_tight else _SCAN_TIME
    reading = shape.points * shape.features * value_time * ceil_div(shape.queries, _QUERIES_IN_A_PASS)
    return reading * (1 - points.cells.kept.points / shape.points) > 2 * _CELLS_TIME


def _wants_query_cells(dense: Scan, points: PreparedPoints | None, device: int) -> bool:
    """Whether to put the queries in cells: for a long search, unless a survey has found no tight clusters."""
    shape, is_tight = dense.shape, not (points and points.findings) or points.findings.is_tight
    is_long = is_tight and shape.queries * shape.points * shape.features >= _LEAST_DOUBTED_WORK
    return bool(is_long or current_switches().route) and ClosestInCells.could_replace(dense, device)


def _can_halve(shape: SearchShape) -> bool:
    return shape.is_self and not (shape.is_masked or shape.excludes or shape.by_product)


def _wants_half(shape: SearchShape) -> bool:
    return _can_halve(shape) and shape.points >= _LEAST_HALVED_POINTS and shape.features >= _LEAST_HALVED_FEATURES


def may_take_tree(shape: SearchShape, device: int) -> bool:
    """Whether a choice may end with the tree, which does not inspect values as a sweep's rounding does."""
    return Tree.outruns_a_sweep(shape) or bool(tree_on_trial(shape, device))


def is_open(shape: SearchShape, points: PreparedPoints | None, device: int) -> bool:
    """Whether there is anything to choose, for these points as an earlier search has left them."""
    if tree_on_trial(shape, device):
        return True
    if shape.has_table:
        return False
    if _wants_query_cells(dense := usable_plan(shape, device), points, device):
        return True
    uses_panels = dense.uses_panels
    if forced := current_switches().route:
        return uses_panels and forced in ("cells", "half")
    if not uses_panels:
        return _cells_beat_reading(shape, points)
    return _wants_survey(shape, points) or _wants_cells(shape, points) or _wants_half(shape)


class Choice:
    """Chooses the plan of a search for which `is_open`. It leaves with the points what it has built and learnt."""

    def __init__(
        self, work: CheckedWork, shape: SearchShape, queries: PreparedPoints, points: PreparedPoints, rules: Rules
    ) -> None:
        self._work, self._shape, self._queries, self._points, self._rules = work, shape, queries, points, rules
        self._dense, self._forced = usable_plan(shape, work.device), current_switches().route

    def plan(self) -> Scan:
        if (trial := tree_on_trial(self._shape, self._work.device)) and self.tree_wins(trial):
            return trial
        if self._shape.has_table or not (self._dense.uses_panels or _cells_beat_reading(self._shape, self._points)):
            return self._dense
        if not trial and self._tree_beats_cells():
            return usable_plan(self._shape._replace(has_tree=True), self._work.device)
        return self.cells() or self._query_cells() or self._half_sweep() or self._dense

    def tree_wins(self, plan: Scan) -> bool:
        """Builds the tree for its plan and tries it. The points keep it only if it wins."""
        assert isinstance(plan, Tree)
        wins = GpuSearch(self._work, plan, self._queries, self._points, self._rules).try_out(plan.wins_trial)
        self._points.tree = self._points.tree if wins else None
        return wins

    def _tree_beats_cells(self) -> bool:
        """Whether tight clusters are better left to the tree, which is the quicker to build."""
        is_possible = not (self._forced or self._points.cells) and Tree.outruns_a_sweep(self._shape)
        return is_possible and self._survey().is_tight

    def _survey(self) -> Findings:
        """Looks at the points, and numbers their copies if they have any or it costs next to nothing."""
        work, shape, points = self._work, self._shape, self._points
        if not self._forced and points.findings:
            return points.findings
        survey = Survey(work, self._queries.rows, points.rows, layout := points.as_one_cloud(shape.queries))
        is_long = self._forced or _reading_time(shape) < _MOST_WASTED_SHARE * _sweep_time(shape)
        points.findings = survey.findings()
        if is_long or points.findings.has_repeats:
            points.copies, points.identity = CopyNumbers(work, points.rows, layout), object()
        return points.findings

    def _sample(self) -> tuple[SearchShape, PreparedPoints, Rules]:
        step = ceil_div(len(self._queries.rows), _TRIED_QUERIES)
        queries = PreparedPoints(self._queries.rows[::step])
        return self._shape._replace(queries=len(queries.rows)), queries, self._rules.of_every(step)

    def _cells_plan(self, shape: SearchShape, kept: Kept | None) -> Cells:
        cells, size = self._points.cells, 16 * self._points.rows.vectors * len(self._points.rows)
        wanted = 2 * size + _QUERY_ROOM * min(max(shape.queries, _LEAST_QUERIES), _MOST_QUERIES)
        room = int(min(wanted, _MOST_CELL_ROOM, capacity.planned_bytes(self._work.device) // 8))
        return Cells(
            shape, self._work.card, self._dense.loop, room, cells.count if cells else _cell_count(self._shape), kept
        )

    def cells(self) -> Cells | None:
        """Returns the cells' plan if they win. The points keep new cells only then."""
        work, shape, points, findings = self._work, self._shape, self._points, self._survey()
        if not (self._forced == "cells" and not shape.by_product if self._forced else _wants_cells(shape, points)):
            return None
        compile_all(Cells.sources(shape, self._dense.loop), work.card.architecture)
        is_usual, earlier = shape.rank and not shape.excludes, points.cells
        if not (kept := earlier and is_usual and earlier.kept):
            sample, queries, rules = self._sample()
            plan = self._cells_plan(sample, None)
            kept = GpuSearch(work, plan, queries, points, rules).try_out(plan.trial)
        assert points.cells
        # In one frame, tight clusters leave a sweep so many candidates that it is far slower than its pairs.
        cost = _PAIR_COST * kept.points + _CELL_COST * kept.cells + _QUERY_COST
        if self._forced or cost < shape.points * (2 if findings.is_tight else 0.5 if _wants_half(shape) else 0.9):
            points.cells.kept = kept if is_usual else points.cells.kept
            points.panels = points.panels if earlier else None
            if (shares := _kept_shares.get()) is not None:
                shares.append(kept.points / shape.points)
            return self._cells_plan(shape, kept)
        points.cells, points.findings = earlier, findings._replace(cells_lose=findings.cells_lose or bool(is_usual))
        return None

    def _query_cells(self) -> ClosestInCells | None:
        return ClosestInCells(self._dense) if _wants_query_cells(self._dense, self._points, self._work.device) else None

    def _half_sweep(self) -> HalfSweep | None:
        """Returns its plan if all the lists fit at once, and within a radius few would overflow."""
        work, shape = self._work, self._shape
        is_tight = self._points.findings and self._points.findings.is_tight  # The short lists would overflow.
        if not (_can_halve(shape) if self._forced else _wants_half(shape) and not is_tight):
            return None
        plan = HalfSweep(shape, work.card, self._dense.loop, _FORCED_BLOCK_POINTS if self._forced else _BLOCK_POINTS)
        if shape.queries * plan.query_bytes > capacity.planned_bytes(work.device) / 6:
            return None
        if not (shape.rank or self._forced):
            sample, queries, rules = self._sample()
            trial = usable_plan(sample._replace(is_self=False), work.device)
            counts = GpuSearch(work, trial, queries, self._points, rules).try_out(trial.count)
            if int((counts > RADIUS_CAPACITY // 2).sum()) > len(counts) // 200:
                return None
        compile_all(plan.sources(shape, plan.loop), work.card.architecture)
        return plan

"""Chooses the route of a search on the GPU, and sizes its lists. Pure, so it needs no GPU."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE, Loop, plan_loop
from cupymix._pairs.prepare import panel_steps
from cupymix._pairs.rounding import ceil_div
from cupymix._pairs.rows import C_TYPES, convert_source
from cupymix._pairs.self_test import probe_source
from cupymix._pairs.sweeps import SweepPlan, plan_sweeps, sweep_loop
from cupymix._pairs.switches import Switches
from cupymix.neighbors import _structs
from cupymix.neighbors._bounds import MOST_SCORED_FEATURES

MOST_POINTS = 2**31 - 2**16  # on either side, since kernels count them in 32 bits
MOST_LISTED = 4096  # For more neighbours than this, all the points are sorted.
SCAN_QUERIES = 32  # in a block
BUNDLES = 4  # in a panel; see kernels/neighbors/findings.cuh

_SCRATCH_BYTES = 2**28  # for the lists of one batch of queries
_SPAN_PANELS = 32  # that `Contenders` can name
_RADIUS_CAPACITY = 2048

# Measured on an H100.
_FEW_FEATURES = 4  # up to which the scan is nearly as fast as a sweep, and leaves far fewer candidates
_FEW_CENTRES = 4096  # among which one product tells the nearest even with few features
_MANY_CENTRES = 2**17  # above which a limit from a sample is the cheaper way to one neighbour
_FEW_QUERIES = 16  # for which rounding the points would take longer than scanning them
_SMALL_WORK = 2**22  # pairs times features
_HIT_COST = 2000  # of listing a bundle, over that of one MMA step for one pair
_SCAN_BLOCKS, _SETTLING_WARPS = 4, 32  # on a multiprocessor


class Problem(NamedTuple):
    queries: int
    points: int
    features: int
    real: str
    k: int  # 0 for a radius
    skips_self: bool = False

    @property
    def rank(self) -> int:
        """Of the score that sets a limit. A query that is left out may take one place."""
        return self.k and self.k + self.skips_self

    @property
    def goal(self) -> str:
        return "KeepNearest" if self.k else "KeepWithin"

    @property
    def steps(self) -> int:
        return panel_steps(self.features, 1)

    @property
    def panels(self) -> int:
        return ceil_div(self.points, TILE)


class Sources(NamedTuple):
    scan: Source
    report: Source
    quantise: Source
    refine: Source
    settle: Source
    filter: Source
    closest: Source


@functools.cache
def rows_source(name: str, real: str, **constants: int | str) -> Source:
    return Source.of(f"neighbors/{name}.cu", "strict", REAL=C_TYPES[real], **constants)


@functools.lru_cache(maxsize=256)
def sources_of(real: str, features: int, goal: str, loop: Loop) -> Sources:
    chunk_features = features if features <= 4 else min(1 << (features - 1).bit_length(), 32)
    return Sources(
        scan=rows_source("scan", real, GOAL=goal, CHUNK_FEATURES=chunk_features),
        report=rows_source("report", real),
        quantise=rows_source("quantise", real),
        refine=rows_source("refine", real, GOAL=goal),
        settle=rows_source("settle", real),
        filter=loop.source("neighbors/filter.cu"),
        closest=loop.source("neighbors/closest.cu"),
    )


def _sweeps(problem: Problem, route: str, loop: Loop, card: Card, queries: int) -> SweepPlan:
    least_spans = ceil_div(problem.panels, _SPAN_PANELS) if route == "closest" else 1
    return plan_sweeps(loop, card, problem.steps, queries, problem.panels, least_spans)


@dataclass(frozen=True)
class Plan:
    problem: Problem
    card: Card
    route: str  # "scan", "closest" or "filter"
    loop: Loop
    tile_loop: Loop  # with the same instructions, for the self-test
    sources: Sources
    batch: int  # queries at a time
    scan_shares: int  # blocks that a scan aims for
    query_bytes: int  # of a query's lists
    sample_panels: int = 0
    capacity: int = 0  # of a query's list of hits

    def all_sources(self) -> set[Source]:
        """For any row counts, so that new counts compile nothing."""
        return {*self.sources, convert_source(self.problem.real), probe_source(self.tile_loop)}

    def sweeps(self, queries: int) -> SweepPlan:
        return _sweeps(self.problem, self.route, self.loop, self.card, queries)

    def sample_sweeps(self, queries: int) -> SweepPlan:
        # With four minima for each neighbour, few of the nearest hide behind one another.
        least_spans = min(self.sample_panels, self.problem.rank)
        return plan_sweeps(self.loop, self.card, self.problem.steps, queries, self.sample_panels, least_spans)

    def settled_by_warp(self, queries: int) -> int:
        """Enough that a warp finds a query in doubt for most lanes, if that still fills the card."""
        return 32 * min(ceil_div(queries, 32 * _SETTLING_WARPS * self.card.multiprocessors), 16)

    def list_count(self, queries: int) -> int:
        """Lists of k neighbours, which a scan keeps for each query and share."""
        return max(queries, self.scan_shares * min(queries, SCAN_QUERIES))


def can_sweep(problem: Problem) -> bool:
    """A limit needs a point from each of `rank` bundles, and is of little use unless there are more."""
    has_bundles = problem.rank <= 1 or BUNDLES * (problem.points // TILE) >= 2 * problem.rank
    return has_bundles and problem.features <= MOST_SCORED_FEATURES


def _repays_sweep(problem: Problem) -> bool:
    if problem.features <= _FEW_FEATURES and (problem.rank != 1 or problem.points > _FEW_CENTRES):
        return False
    return problem.queries > _FEW_QUERIES and problem.queries * problem.points * problem.features > _SMALL_WORK


def _sample_panels(problem: Problem) -> int:
    """A sample of share s costs s of a sweep, and leaves about rank / s hits for each query."""
    share = math.sqrt(_HIT_COST * problem.rank / (max(problem.steps, 4) * problem.points))
    return min(problem.panels, max(math.ceil(max(share, 1 / 32) * problem.panels), problem.rank))


def _capacity(problem: Problem, sample_panels: int) -> int:
    """The hits follow a gamma distribution. This is six deviations above its mean, and a half more for ties."""
    bundles, rank = BUNDLES * problem.panels, problem.rank
    if not rank:
        return min(bundles, _RADIUS_CAPACITY)
    return min(bundles, 128 + math.ceil(1.5 * (rank + 6 * math.sqrt(rank)) * problem.panels / sample_panels))


@functools.lru_cache(maxsize=1024)
def plan_search(problem: Problem, card: Card, switches: Switches) -> Plan:
    """The switches' route may be "scan" or "sweep"."""
    wants_sweep = switches.route == "sweep" or (switches.route != "scan" and _repays_sweep(problem))
    route = "closest" if problem.rank == 1 and problem.points <= _MANY_CENTRES else "filter"
    route = route if wants_sweep and can_sweep(problem) else "scan"
    loop, tile_loop = sweep_loop(card, problem.steps, switches.loop), plan_loop(card, 1, 1, switches.loop)
    list_bytes = _structs.NEIGHBOUR_BYTES * max(problem.k, 1)
    sample_panels = capacity = 0
    query_bytes = list_bytes
    if route == "closest":
        spans = _sweeps(problem, route, loop, card, problem.queries).spans.count
        query_bytes += (_structs.VERDICT_BYTES + _structs.CONTENDERS_BYTES) * spans
    elif route == "filter":
        sample_panels = _sample_panels(problem) if problem.k else 0
        capacity = _capacity(problem, sample_panels)
        query_bytes += _structs.HIT_BYTES * capacity + 4 * BUNDLES * problem.rank

    # Equal batches, of whole pairs of panels.
    batches = ceil_div(problem.queries, max(_SCRATCH_BYTES // query_bytes, 2 * TILE))
    batch = 2 * TILE * ceil_div(problem.queries, batches * 2 * TILE)
    scan_shares = min(_SCAN_BLOCKS * card.multiprocessors, max(1, _SCRATCH_BYTES // (4 * SCAN_QUERIES * list_bytes)))
    sources = sources_of(problem.real, problem.features, problem.goal, loop)
    return Plan(
        problem, card, route, loop, tile_loop, sources, batch, scan_shares, query_bytes, sample_panels, capacity
    )

"""Chooses the route of a distance computation. Pure, so it needs no GPU."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix._metrics import METRICS
from cupymix._pairs.bounds import Bound, Weights, float64_bound, half_bound, run_length
from cupymix._pairs.local_centres import LocalPlan, local_sources, plan_local_centres
from cupymix._pairs.loops import Loop, plan_loop
from cupymix._pairs.prepare import panel_steps, prepare_source
from cupymix._pairs.rows import C_TYPES, convert_source
from cupymix._pairs.self_test import probe_source, product_block
from cupymix._pairs.switches import Switches
from cupymix._pairs.tolerance import DEFAULT_RTOL, Accuracy, block_length

# Measured on an H100: up to here the direct formula is bound by writing the result.
FEW_FEATURES = 16

LAYOUTS = ("FULL", "SYMMETRIC", "CONDENSED")  # see kernels/distances/layouts.cuh

# Routes through a main loop, cheapest first, with their fp16 parts.
PARTS = {"one_product": 1, "three_products": 3, "float64": 0}
_ROUTES = (*PARTS, "direct_tiles", "direct_pairs")

# A route is taken if it vouches for pairs whose square is over this share of their squared lengths.
_WORTHWHILE_SHARE = {"one_product": 0.2, "three_products": 0.4, "float64": 0.4}

# Below this, three products hide behind the stores too, and reject far less.
_LEAST_FEATURES_FOR_ONE_PRODUCT = 64

# Rows that are too wide for three products are cut into runs of at most one of these lengths: the first that vouches as
# above for this share, or else the best. A run costs a pass over the result, and each adds a rounding.
_RUN_LENGTHS, _GOOD_SHARE, _MOST_RUNS = (2048, 1024, 4096), 0.25, 256


class DistanceProblem(NamedTuple):
    accuracy: Accuracy
    matrices: int
    rows: int
    columns: int
    layout: str  # one of LAYOUTS
    exact_in_float32: bool


@dataclass(frozen=True)
class Plan:
    route: str  # a key of PARTS, "direct_tiles", "direct_pairs" or "angles"
    compute_dtype: str  # the type of the direct formula
    loop: Loop | None = None
    weights: Weights | None = None
    runs: int = 1  # of features, each with its own products
    local: LocalPlan | None = None  # if the GPU may take local centres

    def source(self, problem: DistanceProblem, *, unit_stride: bool = True) -> Source:
        accuracy = problem.accuracy
        constants: dict[str, int | str] = {
            "REAL": C_TYPES[self.compute_dtype],
            "RESULT": C_TYPES[accuracy.result],
            "METRIC": accuracy.metric.upper(),
            "LAYOUT": problem.layout,
            "UNIT_STRIDE": unit_stride,
        }
        if self.loop:
            return self.loop.source("distances/expanded.cu" if self.runs == 1 else "distances/runs.cu", **constants)
        if self.route != "direct_tiles":
            return Source.of(f"distances/{self.route}.cu", "strict", **constants)
        one_block = accuracy.features <= block_length(accuracy.features)
        return Source.of("distances/direct_tiles.cu", "strict", ONE_BLOCK=one_block, **constants)

    def all_sources(self, problem: DistanceProblem, *, unit_stride: bool = True) -> set[Source]:
        sources = {self.source(problem, unit_stride=unit_stride), convert_source(self.compute_dtype)}
        if self.loop:
            sources.add(prepare_source(self.compute_dtype, PARTS[self.route]))
            if PARTS[self.route]:
                sources.add(probe_source(self.loop))
        return sources.union(local_sources(self.compute_dtype) if self.local else ())


def _share(bound: Bound | None) -> float:
    return bound.typical_share if bound else math.inf


def _runs_for_three_products(accuracy: Accuracy, block: int) -> int:
    shares = {1: _share(half_bound(accuracy, 3, block))}
    if shares[1] <= _WORTHWHILE_SHARE["three_products"]:
        return 1
    for length in _RUN_LENGTHS:
        if (runs := ceil_div(accuracy.features, length)) <= _MOST_RUNS:
            runs = ceil_div(accuracy.features, run_length(accuracy.features, runs))  # so that none is empty
            shares[runs] = _share(half_bound(accuracy, 3, block, runs))
            if shares[runs] <= _GOOD_SHARE:
                break
    return min(shares, key=shares.__getitem__)


def _bound(route: str, accuracy: Accuracy, card: Card) -> tuple[Bound | None, int]:
    """Returns the route's bound, and its number of runs."""
    if not PARTS[route]:
        return float64_bound(accuracy), 1
    runs = _runs_for_three_products(accuracy, product_block(card)) if PARTS[route] == 3 else 1
    return half_bound(accuracy, PARTS[route], product_block(card), runs), runs


def _direct_route(problem: DistanceProblem) -> str:
    fills_tiles = min(problem.rows, problem.columns) > 4 and problem.rows * problem.columns > 1024
    return "direct_tiles" if fills_tiles else "direct_pairs"


def _choose_route(problem: DistanceProblem, card: Card) -> str:
    accuracy, direct = problem.accuracy, _direct_route(problem)
    if direct == "direct_pairs" or accuracy.features <= FEW_FEATURES:
        return direct
    for route, limit in _WORTHWHILE_SHARE.items():
        if route == "one_product" and accuracy.features < _LEAST_FEATURES_FOR_ONE_PRODUCT:
            continue
        if route == "float64" and not card.has_fast_float64 and _direct_type(problem) == "float32":
            continue
        if _share(_bound(route, accuracy, card)[0]) <= limit:
            return route
    return direct


def _direct_type(problem: DistanceProblem) -> str:
    accuracy = problem.accuracy
    narrow = problem.exact_in_float32 and accuracy.result == "float32" and not METRICS[accuracy.metric].on_unit_rows
    return "float32" if narrow and accuracy.allows_direct("float32") else "float64"


def plan_direct(problem: DistanceProblem) -> Plan:
    return Plan(_direct_route(problem), _direct_type(problem))


def plan_distances(problem: DistanceProblem, card: Card, switches: Switches) -> Plan:
    if METRICS[problem.accuracy.metric].on_sphere:
        return Plan("angles", "float64")
    forces_local = switches.route == "local_centres"
    route = "three_products" if forces_local else switches.route
    if route not in _ROUTES:
        route = _choose_route(problem, card)
    if route not in PARTS:
        return Plan(route, _direct_type(problem))
    bound, runs = _bound(route, problem.accuracy, card)
    if bound is None:
        return plan_direct(problem)
    weights = dataclasses.replace(bound.weights, floor=math.inf) if switches.repair_all else bound.weights
    steps = panel_steps(run_length(problem.accuracy.features, runs), PARTS[route])
    loop = plan_loop(card, PARTS[route], steps, switches.loop)
    local = None
    if route == "three_products" and runs == problem.matrices == 1 and not switches.repair_all:
        shape = problem.rows, problem.columns
        local = plan_local_centres(problem.accuracy, *shape, bound, product_block(card), card, forced=forces_local)
    return Plan(route, _direct_type(problem) if PARTS[route] else "float64", loop, weights, runs, local)


def sources_for_any_rows(
    problem: DistanceProblem, card: Card, switches: Switches, *, unit_stride: bool = True
) -> set[Source]:
    """What this problem needs at any row counts. Compiling it all at once means that new counts compile nothing."""
    sources: set[Source] = set()
    for rows in (1, 2**20):
        resized = problem._replace(rows=rows, columns=rows)
        sources |= plan_distances(resized, card, switches).all_sources(resized, unit_stride=unit_stride)
    return sources


def usual_sources(card: Card, switches: Switches) -> set[Source]:
    """What Euclidean distances at the default tolerance need, for narrow, middling and wide rows."""
    sources: set[Source] = set()
    for dtype, features, layout in itertools.product(C_TYPES, (2, 64, 1024), LAYOUTS):
        accuracy = Accuracy("euclidean", DEFAULT_RTOL[dtype], dtype, features)
        sources |= sources_for_any_rows(DistanceProblem(accuracy, 1, 1, 1, layout, dtype == "float32"), card, switches)
    return sources

"""Chooses the route of a search on a GPU."""

import functools

from cupymix._cuda.card import Card, card_of
from cupymix._cuda.kernel import compile_all
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import plan_loop
from cupymix._pairs.rows import convert_source
from cupymix._pairs.self_test import probe_source, rounds_as_modelled
from cupymix._pairs.sweeps import sweep_loop
from cupymix._pairs.switches import Switches, current_switches
from cupymix._search.batch import SearchShape
from cupymix._search.masks import GROUPS_SOURCE
from cupymix._search.routes import ROUTES, Scan, Tree
from cupymix._search.routes.sort import Sort
from cupymix._search.sources import rows_source


def plan_search(shape: SearchShape, card: Card, switches: Switches) -> Scan:
    """The first route that suits the shape. It needs no GPU."""
    route = next(route for route in ROUTES if route.suits(shape, switches.route))
    return route(shape, card, sweep_loop(card, shape.steps, switches.loop))


def all_sources(shape: SearchShape, card: Card, switches: Switches) -> set[Source]:
    """The kernels of every route, so that other numbers of rows compile nothing."""
    loop, dtype = sweep_loop(card, shape.steps, switches.loop), shape.compute_dtype
    shared = {convert_source(dtype), probe_source(plan_loop(card, 1, 1, switches.loop))}
    shared |= {shape.source("quantise"), rows_source("quantise", dtype, by_product=shape.by_product)}
    return shared.union([GROUPS_SOURCE] * shape.has_table, *(route.sources(shape, loop) for route in ROUTES))


@functools.lru_cache(maxsize=1024)
def _usable_plan(shape: SearchShape, device: int, switches: Switches) -> Scan:
    plan = plan_search(shape, card := card_of(device), switches)
    compile_all(all_sources(plan.shape, card, switches), card.architecture)
    if plan.uses_panels and not rounds_as_modelled(plan_loop(card, 1, 1, switches.loop), device):
        return plan_search(shape, card, switches._replace(route="scan"))
    return plan


def usable_plan(shape: SearchShape, device: int) -> Scan:
    """The plan, compiled, and without the tensor cores if they fail their test."""
    return _usable_plan(shape, device, current_switches())


def tree_on_trial(shape: SearchShape, device: int) -> Scan | None:
    """The tree's plan, if only a sample of the queries can tell whether it wins, and is worth the time."""
    if not Tree.is_worth_a_trial(shape) or current_switches().route or type(usable_plan(shape, device)) in (Sort, Tree):
        return None
    return usable_plan(shape._replace(has_tree=True), device)

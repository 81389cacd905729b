"""What a fit builds on a GPU for the searches to come: a tree, cells, 8-bit codes or fp16 panels."""

from typing import Any

import numpy as np

from cupymix._cuda.arguments import ceil_div
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork
from cupymix._pairs.switches import current_switches
from cupymix._search import choice
from cupymix._search.batch import SearchShape
from cupymix._search.codes import PointCodes
from cupymix._search.goals import Nearest
from cupymix._search.gpu import Rules
from cupymix._search.plan import tree_on_trial, usable_plan
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes import Codes, Tree
from cupymix._search.stored import RowStore, storage_of

_USUAL_QUERIES, _MANY_QUERIES, _USUAL_K = 2**12, 2**22, 5  # that a fit prepares for


def prepare_fitted(work: CheckedWork, store: RowStore, count: int, metric: str, dtype: np.dtype[Any]) -> PreparedPoints:
    """Prepares the store's first so many rows, which were given in that dtype."""
    kind, rows, device = METRICS[metric], store.rows[0:count], work.device
    points = PreparedPoints(rows)
    if not store.is_compared:
        points = PreparedPoints.of(work, rows.values, metric, kind.compute_dtype(dtype), inspect=True)
    rows = points.rows
    usual = SearchShape(_USUAL_QUERIES, count, rows.features, rows.compute_dtype, Nearest(min(_USUAL_K, count)))
    usual = usual._replace(by_product=kind.is_product, storage=storage_of(rows))
    # A tree is built once, so it is judged as if for very many queries, of which the points are a fair sample.
    many, in_itself = usual._replace(queries=_MANY_QUERIES), usual._replace(queries=count, is_self=True)
    plan, trial = usable_plan(many, device), tree_on_trial(many, device)
    plan = plan if isinstance(plan, Tree) else usable_plan(usual, device)
    if Codes.repay_memory(count, rows.features, current_switches().route):
        points.codes = PointCodes(work, rows, len(store.rows), by_product=kind.is_product)
    may_cut = plan.uses_panels and choice.is_open(in_itself, None, device)
    if trial or may_cut:
        sample = points.as_queries(work, metric, 1 if trial else ceil_div(count, _USUAL_QUERIES))
        chooser = choice.Choice(work, in_itself, sample, points, Rules(metric))
        has_tree = trial and chooser.tree_wins(usable_plan(in_itself._replace(has_tree=True), device))
        if has_tree or (may_cut and chooser.cells()):
            return points
    # With codes, panels wait for the first search of many queries, which may never come.
    if not points.codes:
        plan.prepare(work, points, points.as_one_cloud(count))
    return points

"""For k-means: rows that are prepared once, and then labelled by the nearest of centres that keep changing."""

from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._metrics import METRICS
from cupymix._pairs.cpu import find_centre
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.switches import current_switches
from cupymix._search import host
from cupymix._search.batch import Outputs, SearchShape
from cupymix._search.cells import QueryCells
from cupymix._search.goals import Nearest
from cupymix._search.gpu import GpuSearch, Rules, group_table
from cupymix._search.hiding import CopyNumbers
from cupymix._search.host_closest import Closest, closest
from cupymix._search.inputs import device_array
from cupymix._search.plan import usable_plan
from cupymix._search.prepared import PreparedPoints, unit_rows
from cupymix._search.reference import Array, compared_rows, metric_values, reference_squares
from cupymix._search.routes import Scan
from cupymix._search.routes.closest_in_cells import ClosestInCells
from cupymix._search.survey import Survey

_MOST_GATHERED = 0.75  # of the rows. Past that, copying them costs more than searching for all.
_LEAST_SURVEYED_PAIRS = 2**25  # of rows and centres. Fewer take too little time, even in the scan, to repay a wait.
_MOST_LIST_BYTES = 128  # for each row


class HostLabeller:
    """Labels float64 rows, as the reference compares them, on the host. Callers silence floating-point warnings."""

    def __init__(self, rows: Array, metric: str) -> None:
        self._metric, self._origin = metric, find_centre(rows, rows)
        self._queries = host.Queries(rows, host.prepare(rows, self._origin, is_y=False))
        self._last: tuple[Array, Closest] | None = None  # Replaced whole, since Dask's threads may share a labeller.

    def labels(self, centres: Array) -> Array:
        """Returns the index of each row's nearest centre."""
        index = host.Index(np.array(compared_rows(centres, self._metric)), self._metric, self._origin)
        found = self._from_last(index) or closest(index, self._queries)
        self._last = index.rows, found
        return found.labels.copy()

    def _from_last(self, index: host.Index) -> Closest | None:
        """Searches again only for the rows whose margins are used up; or returns None if that would not pay."""
        if not (last := self._last) or len(last[0]) != len(index.rows):
            return None
        centres, before = last
        margins = before.margins_after(centres, index.rows)
        if len(unsure := np.flatnonzero(~(margins > 0))) > _MOST_GATHERED * len(margins):
            return None
        labels = before.labels.copy()
        labels[unsure], margins[unsure] = closest(index, self._queries, unsure)
        return Closest(labels, margins)

    def costs(self, labels: Array, centres: Array) -> Array:
        """Each row's distance from its centre, in the metric that k-means sums."""
        pairs = self._queries.rows, compared_rows(centres, self._metric), np.arange(len(labels)), labels
        return metric_values(*reference_squares(*pairs), METRICS[self._metric].as_square)

    def estimated_squares(self, rows: Array) -> Array:
        """Estimates the squared distances from the rows of those numbers to all rows."""
        some = host.prepare(self._queries.rows[rows], self._origin, is_y=True)
        return np.asarray(some.operand @ self._queries.prepared.operand.T)


class DeviceLabeller:
    """Labels rows on a GPU. Centres are the padded arrays of `DeviceRows`.

    The rows and the centres may both be cut into so many equal `problems`. Labels then count through all the centres.
    """

    def __init__(self, work: CheckedWork, rows: DeviceRows, metric: str, problems: int = 1) -> None:
        self.rows, self.problems = rows, problems
        self._work, self._prepared, self._metric = work, PreparedPoints(rows), METRICS[metric]
        self._is_tight = False
        # In the last `label`. Some then have empty clusters and will jump, so the next centres need a `label` too.
        self.met_equal_centres = False
        self._cells: dict[tuple[int, int], QueryCells] = {}
        self._plans: dict[int, Scan] = {}  # by the number of centres

    @classmethod
    def of(
        cls, work: CheckedWork, given: Operand, metric: str, compute_dtype: str, clusters: int, problems: int = 1
    ) -> "DeviceLabeller":
        """Puts the given rows on the GPU, ready for so many centres in all, and queues the check of their values."""
        shape = SearchShape(
            len(given.array), clusters, given.array.shape[1], compute_dtype, Nearest(1), clouds=problems
        )
        plan = usable_plan(shape, work.device)
        inspect = not (plan.inspects_values and _keeps_panels(plan))
        rows = PreparedPoints.of(work, device_array(given), metric, compute_dtype, inspect=inspect).rows
        (labeller := cls(work, rows, metric, problems)).prepare(clusters)
        return labeller

    def _plan(self, clusters: int) -> Scan:
        if clusters not in self._plans:
            rows, device = self.rows, self._work.device
            shape = SearchShape(
                len(rows), clusters, rows.features, rows.compute_dtype, Nearest(1), clouds=self.problems
            )
            plan = usable_plan(shape, device)
            in_cells = (self._is_tight or current_switches().route) and ClosestInCells.could_replace(plan, device)
            self._plans[clusters] = ClosestInCells(plan, self._cells) if in_cells else plan
        return self._plans[clusters]

    def _batch_size(self, plan: Scan) -> int:
        """Returns the rows in a batch. Kept panels are padded for each problem, so no batch can begin within them."""
        return len(self.rows) if self.problems > 1 and self._prepared.panels else plan.batch_size

    def prepare(self, clusters: int) -> bool:
        """Rounds the rows, if so many centres are swept. Returns whether the rows are then labelled in one batch."""
        if _keeps_panels(plan := self._plan(clusters)) and not self._prepared.panels:
            if table := group_table(self._work, plan):
                table.write(slice(0, len(self.rows)))
            self._prepared.rounded(self._work, table.layout(len(self.rows)) if table else None, as_queries=True)
        return self._batch_size(plan) >= len(self.rows)

    def _prepared_centres(self, centres: Array) -> PreparedPoints:
        rows = DeviceRows(centres, self.rows.features)
        return PreparedPoints(unit_rows(self._work, rows) if self._metric.on_unit_rows else rows)

    def _search(self, centres: PreparedPoints) -> GpuSearch:
        plan = self._plan(len(centres.rows))
        return GpuSearch(self._work, plan, self._prepared, centres, Rules(self._metric.as_square))

    def _queue_labels(self, centres: PreparedPoints, labels: Array) -> GpuSearch:
        search = self._search(centres)
        search.fill_nearest(Outputs((None, labels)), self._batch_size(self._plan(len(centres.rows))))
        return search

    def _survey(self, centres: PreparedPoints) -> None:
        """Waits to learn whether the rows need cells, and whether some centres repeat others."""
        work, layout = self._work, centres.as_one_cloud(len(self.rows))
        # First centres may all lie in one cluster, so as many of the rows stand for the later ones.
        of_rows = Survey(work, self.rows, self.rows, self._prepared.as_one_cloud(len(self.rows)), len(centres.rows))
        if Survey(work, self.rows, centres.rows, layout).findings().has_repeats:
            centres.copies = CopyNumbers(work, centres.rows, layout)
        if of_rows.findings().is_tight and not self._is_tight:
            self._is_tight, self._plans = True, {}
            if not self._plan(len(centres.rows)).uses_panels:
                self._prepared.panels = None

    def label(self, centres: Array, labels: Array) -> None:
        """Queues the search for each row's nearest centre, by the route that suits these centres."""
        prepared, plan = self._prepared_centres(centres), self._plan(len(centres))
        if self.problems == 1 and plan.hides_copies and len(centres) * len(self.rows) >= _LEAST_SURVEYED_PAIRS:
            self._survey(prepared)
        self.met_equal_centres = prepared.copies is not None
        self.prepare(len(centres))
        self._queue_labels(prepared, labels)

    def label_again(self, centres: Array, labels: Array) -> Any:
        """The same for as many centres as the last `label` had, with no wait.

        To repeat the step, hold what this returns: it has the centres' panels or tree.
        """
        return self._queue_labels(self._prepared_centres(centres), labels)

    def queue_costs(self, labels: Array, centres: Array, costs: Array) -> None:
        """Queues each row's distance from its centre, in the metric that k-means sums."""
        self._search(self._prepared_centres(centres)).measure(costs, labels)


def _keeps_panels(plan: Scan) -> bool:
    """Whether rows are rounded once for all steps. Several problems then make one batch, which needs short lists."""
    is_short = plan.batch_size >= plan.shape.queries or plan.query_bytes <= _MOST_LIST_BYTES
    return plan.uses_panels and (plan.shape.clouds == 1 or is_short)

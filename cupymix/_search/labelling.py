"""For k-means: rows that are prepared once, and then labelled by the nearest of centres that keep changing."""

from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._metrics import METRICS
from cupymix._pairs.cpu import find_centre
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._search import host
from cupymix._search.batch import Outputs, SearchShape
from cupymix._search.goals import Nearest
from cupymix._search.gpu import GpuSearch, Rules
from cupymix._search.host_closest import Closest, closest
from cupymix._search.inputs import device_array
from cupymix._search.plan import usable_plan
from cupymix._search.prepared import PreparedPoints, unit_rows
from cupymix._search.reference import Array, compared_rows, metric_values, reference_squares
from cupymix._search.routes import Scan

_MOST_GATHERED = 0.75  # of the rows. Past that, copying them costs more than searching for all.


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
    """Labels rows on a GPU. Centres are the padded arrays of `DeviceRows`."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, metric: str) -> None:
        self.rows, self._work, self._prepared, self._metric = rows, work, PreparedPoints(rows), METRICS[metric]

    @classmethod
    def of(cls, work: CheckedWork, given: Operand, metric: str, compute_dtype: str, clusters: int) -> "DeviceLabeller":
        """Puts the given rows on the GPU, ready for so many centres, and queues the check of their values."""
        shape = SearchShape(len(given.array), clusters, given.array.shape[1], compute_dtype, Nearest(1))
        inspect = not usable_plan(shape, work.device).inspects_values
        rows = PreparedPoints.of(work, device_array(given), metric, compute_dtype, inspect=inspect).rows
        (labeller := cls(work, rows, metric)).prepare(clusters)
        return labeller

    def _plan(self, clusters: int) -> Scan:
        shape = SearchShape(len(self.rows), clusters, self.rows.features, self.rows.compute_dtype, Nearest(1))
        return usable_plan(shape, self._work.device)

    def prepare(self, clusters: int) -> bool:
        """Rounds the rows, if so many centres are swept. Returns whether the rows are then labelled in one batch."""
        if (plan := self._plan(clusters)).uses_panels:
            self._prepared.rounded(self._work, as_queries=True)
        return plan.batch_size >= len(self.rows)

    def _search(self, centres: Array) -> GpuSearch:
        rows = DeviceRows(centres, self.rows.features)
        prepared = PreparedPoints(unit_rows(self._work, rows) if self._metric.on_unit_rows else rows)
        return GpuSearch(self._work, self._plan(len(centres)), self._prepared, prepared, Rules(self._metric.as_square))

    def queue_labels(self, centres: Array, labels: Array) -> Any:
        """Queues the search for each row's nearest centre.

        Call `prepare` first. To repeat the step, hold what this returns: it has the centres' panels or tree.
        """
        (search := self._search(centres)).fill_nearest(Outputs((None, labels)))
        return search

    def queue_costs(self, labels: Array, centres: Array, costs: Array) -> None:
        """Queues each row's distance from its centre, in the metric that k-means sums."""
        self._search(centres).measure(costs, labels)

"""The points that are searched, prepared at most once for the host and once for a GPU."""

from typing import Any

import numpy as np

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of, to_host
from cupymix._arrays.points import narrowest_float
from cupymix._cuda import capacity
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, InvalidValue, read_rows
from cupymix._search import choice, host
from cupymix._search.batch import SearchShape
from cupymix._search.goals import Nearest
from cupymix._search.gpu import Rules
from cupymix._search.inputs import device_array, explain_refusal, repays_copy, row_bytes
from cupymix._search.plan import tree_on_trial, usable_plan
from cupymix._search.prepared import PreparedPoints
from cupymix._search.reference import compared_rows
from cupymix._search.routes import Tree
from cupymix._search.scope import Clouds

_LIST_BYTES, _ALL_LISTS_BYTES = 2**14, 2**29  # of a search's scratch on a GPU: for a query, and at most

_USUAL_QUERIES, _MANY_QUERIES, _USUAL_K = 2**12, 2**22, 5  # that a fit prepares for


class Index:
    """The points that are searched. They stay in the caller's array, unless `fitted` has copied them."""

    def __init__(self, points: Operand, metric: str, *, is_reused: bool = True) -> None:
        self.points, self.metric, self.is_reused = points, metric, is_reused
        self.features = METRICS[metric].compared_features(points.array.shape[1])
        self._on_host: host.Index | None = None
        self._on_gpu: dict[tuple[int, str], PreparedPoints] = {}
        self._is_fitted = self._awaits_preparing = False

    @classmethod
    def fitted(cls, points: Operand, metric: str) -> "Index":
        """Checks, copies and prepares the points, where queries as many as they are would be searched."""
        index = cls(points, metric)
        if points.device is None:
            index.check()
            index.points = Operand("the fitted X", None, Kind.NUMPY, points.array.copy(), None)
        index._prepare()
        index._is_fitted = True
        return index

    def prepare_if_restored(self) -> None:
        """Does what `fitted` did before the index was saved. It waits until now, so that loading needs no GPU."""
        if self._awaits_preparing:
            self._prepare()
            self._awaits_preparing = False

    def _prepare(self) -> None:
        if not self.fits(None, 1, device := self.wanted_device(None)):
            return  # Each search prepares the points, in blocks.
        if device is None:
            self.on_host()
            return
        with OnDevice(device, [points := self.points]) as stream:
            try:
                self._prepare_on_gpu(CheckedWork(device, stream))
            except InvalidValue:
                raise explain_refusal([points], self.metric) from None
            stream.synchronize()  # Later searches may be on other streams.

    def _prepare_on_gpu(self, work: CheckedWork) -> None:
        points = self.points
        if points.device is not None:
            own = read_rows(work, device_array(points), narrowest_float(points.array.dtype), copy=True)
            self.points = Operand("the fitted X", None, Kind.CUPY, own.values, points.device)
        compute_dtype = METRICS[self.metric].compute_dtype(points.array.dtype)
        count, features = len(points.array), self.features
        usual = SearchShape(_USUAL_QUERIES, count, features, compute_dtype, Nearest(min(_USUAL_K, count)))
        # A tree is built once, so it is judged as if for very many queries, of which the points are a fair sample.
        many = usual._replace(queries=_MANY_QUERIES)
        plan, trial = usable_plan(many, work.device), tree_on_trial(many, work.device)
        plan = plan if isinstance(plan, Tree) else usable_plan(usual, work.device)
        in_itself = usual._replace(queries=count, is_self=True)
        may_cut = plan.uses_panels and choice.is_open(in_itself, None, work.device)
        inspect = bool(trial) or not plan.inspects_values
        prepared = PreparedPoints.of(work, self.array_on(work.device), self.metric, compute_dtype, inspect=inspect)
        chooser = choice.Choice(work, in_itself, PreparedPoints(prepared.rows), prepared, Rules(self.metric))
        has_tree = trial and chooser.tree_wins(usable_plan(in_itself._replace(has_tree=True), work.device))
        if not (has_tree or (may_cut and chooser.cells())):
            plan.prepare(work, prepared, prepared.as_one_cloud(count))
        work.finish()
        self.keep(work, compute_dtype, prepared)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the points alone, so it loads on a machine without a GPU."""
        return restored, (to_host(self.points).array, self.metric)

    def wanted_device(self, queries: Operand | None, clouds: Clouds | None = None) -> int | None:
        """Where a search would be fastest, whether or not it fits."""
        if (device := device_of([self.points] if queries is None else [queries, self.points])) is not None:
            return device
        (points, features), count = self.points.array.shape, len((queries or self.points).array)
        if clouds and count:  # the points that a query meets, on average
            x_sizes, y_sizes = map(np.diff, clouds.offsets_on_host(count, points))
            points = int(x_sizes @ y_sizes) // count
        repays = repays_copy(count, points, features) or (bool(self._on_gpu) and not self._on_host)
        return device_for_host_data(repays_copy=repays)

    def fits(self, queries: Operand | None, k: int, device: int | None) -> bool:
        """Whether the device has room to search its own arrays and the whole of the host's."""
        sides = [self.points] if queries is None else [queries, self.points]
        if not (on_host := [side for side in sides if side.device is None]):
            return True
        compute_dtype = METRICS[self.metric].compute_dtype(*(side.array.dtype for side in sides))
        needed = sum(len(side.array) * row_bytes(side, self.metric, compute_dtype, device) for side in on_host)
        if device is not None:
            needed += 16 * len(sides[0].array) * k + min(_LIST_BYTES * len(sides[0].array), _ALL_LISTS_BYTES)
        return needed <= capacity.planned_bytes(device)

    def device_for(self, queries: Operand | None, k: int = 1) -> int | None:
        """Chooses the device for a search of the whole arrays.

        Host arrays that do not fit on the GPU stay where they are.
        """
        device = self.wanted_device(queries)
        is_bound = self.points.device is not None or (queries is not None and queries.device is not None)
        return device if device is None or is_bound or self.fits(queries, k, device) else None

    def is_on(self, device: int | None) -> bool:
        """Whether the device holds the points already."""
        if device is None:
            return self._on_host is not None
        return self.points.device == device or any(its_device == device for its_device, _ in self._on_gpu)

    def check(self) -> None:
        METRICS[self.metric].check(self.points)

    def on_host(self) -> host.Index:
        if self._on_host is None:
            self.check()
            with np.errstate(all="ignore"):
                self._on_host = host.Index(compared_rows(self.points.array, self.metric), self.metric)
        return self._on_host

    def kept(self, device: int, compute_dtype: str) -> PreparedPoints | None:
        return self._on_gpu.get((device, compute_dtype))

    def array_on(self, device: int) -> Any:
        """The points as a CuPy matrix, from rows that the GPU has already if it can."""
        narrow = self.kept(device, "float32")
        return narrow.rows.values if narrow else device_array(self.points)

    def keep(self, work: CheckedWork, compute_dtype: str, prepared: PreparedPoints) -> None:
        """Keeps checked points for later searches. A fitted index keeps no copy that only wider queries need."""
        if self._is_fitted:
            work.stream.synchronize()  # The points may next be used, or freed, on another stream.
        if not self._is_fitted or compute_dtype == METRICS[self.metric].compute_dtype(self.points.array.dtype):
            self._on_gpu[work.device, compute_dtype] = prepared


def restored(points: Any, metric: str) -> Index:
    """The fitted index of saved points. Pickles name this function."""
    index = Index(Operand("the fitted X", None, Kind.NUMPY, points, None), metric)
    index._is_fitted = index._awaits_preparing = True
    return index

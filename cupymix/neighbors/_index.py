"""The points that are searched, prepared at most once for the host and once for a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice, device_dtype, device_for_host_data, device_of, to_device, to_host
from cupymix._arrays.points import check_values, may_be_inexact, narrowest_real
from cupymix._cuda import capacity
from cupymix._cuda.staging import order_of
from cupymix._pairs.resident import CheckedWork, DeviceRows, Refused, read_rows
from cupymix.neighbors import _twin
from cupymix.neighbors._cuda import Side, usable_plan
from cupymix.neighbors._panels import Frame, Panels, unit_rows
from cupymix.neighbors._plan import MOST_POINTS, Problem

_LIST_BYTES, _ALL_LISTS_BYTES = 2**14, 2**29  # of a search's scratch on a GPU: for a query, and at most

_USUAL_QUERIES, _USUAL_K = 2**12, 2  # that a fit prepares for


def check_rows(operand: Operand, metric: str) -> None:
    check_values(operand, finite=True, nonzero_rows=metric == "cosine")


def check_searchable(name: str, count: int) -> None:
    if not count:
        raise ValueError(f"{name} has no rows, so there is nothing to search")


def explain_refusal(operands: list[Operand], metric: str) -> ValueError:
    """Raises the error that names the value, unless that has changed since a kernel refused it."""
    for operand in operands:
        check_rows(operand, metric)
    return ValueError("X or Y held a value that is not finite, and changed while it was being read")


@contextlib.contextmanager
def located_errors(operands: list[Operand], metric: str) -> Iterator[None]:
    """If the work on a block refuses a value, finds it again to say where it is in the whole array."""
    try:
        yield
    except (Refused, ValueError) as error:
        try:
            unlocated = explain_refusal(operands, metric)
        except ValueError as located:
            raise located from None
        if isinstance(error, Refused):
            raise unlocated from None
        raise


def compared_real(metric: str, *dtypes: np.dtype[Any]) -> str:
    return "float64" if metric == "cosine" else narrowest_real(*dtypes)


def row_bytes(operand: Operand, metric: str, real: str, device: int | None) -> int:
    """At most, for a row's copies, its rounded or centred form, and what a search or a fit keeps of it."""
    features, given = operand.array.shape[1], device_dtype(operand.array.dtype).itemsize
    if device is None:
        return int(24 * features + 64)
    return int(features * (given + np.dtype(real).itemsize * (1 + (metric == "cosine")) + 2) + 160)


def block_row_bytes(operand: Operand, metric: str, real: str, device: int | None) -> int:
    """The same for a block, beside its staging. A GPU reads rows that arrive in its own form where they land."""
    whole, array = row_bytes(operand, metric, real, device), operand.array
    if device is None:
        return whole
    staged = device_dtype(array.dtype)
    size: int = array.shape[1] * staged.itemsize
    in_form = staged == real and size % 16 == 0 and order_of(array) == "C"
    return whole - size * (1 + in_form)


def device_array(operand: Operand) -> Any:
    if len(operand.array) > MOST_POINTS:
        raise ValueError(f"{operand.name} has {len(operand.array)} rows, and a GPU takes {MOST_POINTS}; pass blocks")
    if operand.device is None and may_be_inexact(operand.array.dtype):
        check_values(operand, finite=False, nonzero_rows=False)
    return to_device(operand)


def compared_rows(work: CheckedWork, array: Any, metric: str, real: str, *, inspect: bool) -> DeviceRows:
    """The rows that the reference subtracts."""
    if metric == "cosine":
        return unit_rows(work, read_rows(work, array, narrowest_real(array.dtype)))
    return read_rows(work, array, real, inspect=inspect)


def repays_copy(queries: int, points: int, features: int) -> bool:
    """Whether the twin would take longer than moving the rows, and starting CuPy."""
    return queries >= 16 and queries * points * (features + 64) >= 2**30


class Index:
    """It reads the caller's array whenever it needs to, unless it is made by `fitted`."""

    def __init__(self, points: Operand, metric: str) -> None:
        check_searchable(points.name, len(points.array))
        self.points, self.metric = points, metric
        self._on_host: _twin.Index | None = None
        self._on_gpu: dict[tuple[int, str], Side] = {}
        self._is_fitted = self._awaits_preparing = False

    @classmethod
    def fitted(cls, points: Operand, metric: str) -> "Index":
        """Checks, copies and prepares the points, where queries as many as they are would be searched."""
        index = cls(points, metric)
        if points.device is None:
            check_rows(points, metric)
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
            except Refused:
                raise explain_refusal([points], self.metric) from None
            stream.synchronize()  # Later searches may be on other streams.

    def _prepare_on_gpu(self, work: CheckedWork) -> None:
        points = self.points
        if points.device is not None:
            own = read_rows(work, device_array(points), narrowest_real(points.array.dtype), copy=True)
            self.points = Operand("the fitted X", None, Kind.CUPY, own.values, points.device)
        real = compared_real(self.metric, points.array.dtype)
        count, features = points.array.shape
        problem = Problem(_USUAL_QUERIES, count, features, real, _USUAL_K)
        sweeps = usable_plan(problem, work.device).route != "scan"
        side = self.on_gpu(work, real, inspect=not sweeps)
        if sweeps:
            side.panels = Panels(work, side.rows, Frame(work, side.rows), of_queries=False)
        work.finish()
        self.keep(work, real, side)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the points alone, so it loads on a machine without a GPU."""
        return restored, (to_host(self.points).array, self.metric)

    def wanted_device(self, queries: Operand | None) -> int | None:
        """Where a search would be fastest, whether or not it fits."""
        if (device := device_of([self.points] if queries is None else [queries, self.points])) is not None:
            return device
        (points, features), count = self.points.array.shape, len((queries or self.points).array)
        repays = repays_copy(count, points, features) or (bool(self._on_gpu) and not self._on_host)
        return device_for_host_data(repays_copy=repays)

    def fits(self, queries: Operand | None, k: int, device: int | None) -> bool:
        """Whether the device has room to search its own arrays and the whole of the host's."""
        sides = [self.points] if queries is None else [queries, self.points]
        if not (on_host := [side for side in sides if side.device is None]):
            return True
        real = compared_real(self.metric, *(side.array.dtype for side in sides))
        needed = sum(len(side.array) * row_bytes(side, self.metric, real, device) for side in on_host)
        if device is not None:
            needed += 16 * len(sides[0].array) * k + min(_LIST_BYTES * len(sides[0].array), _ALL_LISTS_BYTES)
        return needed <= capacity.planned_bytes(device)

    def device_for(self, queries: Operand | None, k: int = 1) -> int | None:
        """For a search of the whole arrays. Host arrays that do not fit on the GPU stay where they are."""
        device = self.wanted_device(queries)
        is_bound = self.points.device is not None or (queries is not None and queries.device is not None)
        return device if device is None or is_bound or self.fits(queries, k, device) else None

    def is_on(self, device: int | None) -> bool:
        """Whether the device holds the points already."""
        if device is None:
            return self._on_host is not None
        return self.points.device == device or any(its_device == device for its_device, _ in self._on_gpu)

    def check(self) -> None:
        check_rows(self.points, self.metric)

    def on_host(self) -> _twin.Index:
        if self._on_host is None:
            self.check()
            with np.errstate(all="ignore"):
                self._on_host = _twin.Index(self.points.array, self.metric)
        return self._on_host

    def on_gpu(self, work: CheckedWork, real: str, *, inspect: bool) -> Side:
        """A search may add panels to what it gets. They are shared with other searches only by `keep`."""
        if kept := self._on_gpu.get((work.device, real)):
            return Side(kept.rows, kept.panels)
        narrow = self._on_gpu.get((work.device, "float32"))
        array = narrow.rows.values if narrow else device_array(self.points)
        return Side(compared_rows(work, array, self.metric, real, inspect=inspect))

    def keep(self, work: CheckedWork, real: str, side: Side) -> None:
        """After a search that nothing refused. A fitted index keeps no copy that only wider queries need."""
        if self._is_fitted:
            work.stream.synchronize()  # The points may next be used, or freed, on another stream.
        if not self._is_fitted or real == compared_real(self.metric, self.points.array.dtype):
            self._on_gpu[work.device, real] = side


def restored(points: Any, metric: str) -> Index:
    """Pickles name this function."""
    index = Index(Operand("the fitted X", None, Kind.NUMPY, points, None), metric)
    index._is_fitted = index._awaits_preparing = True
    return index

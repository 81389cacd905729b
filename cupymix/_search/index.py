"""The points that are searched, prepared at most once for the host and once for a GPU."""

from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_for_host_data, device_of
from cupymix._cuda import capacity
from cupymix._cuda.holds import StreamUsers
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork
from cupymix._search import host
from cupymix._search.inputs import repays_copy, row_bytes
from cupymix._search.prepared import PreparedPoints
from cupymix._search.reference import compared_rows
from cupymix._search.scope import Clouds

_LIST_BYTES, _ALL_LISTS_BYTES = 2**14, 2**29  # of a search's scratch on a GPU: for a query, and at most


class Index:
    """The points that are searched, which stay in the caller's array. `FittedIndex` has a copy of its own."""

    def __init__(self, points: Operand, metric: str, *, is_reused: bool = True) -> None:
        self.points, self.metric, self.is_reused = points, metric, is_reused
        self.features = METRICS[metric].compared_features(points.array.shape[1])
        self._on_host: host.Index | None = None
        self._on_gpu: dict[tuple[int, str], StreamUsers[PreparedPoints]] = {}

    def prepare_if_restored(self) -> None:
        """Only a fitted index is ever saved."""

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

    def kept(self, device: int, compute_dtype: str, stream: Any) -> PreparedPoints | None:
        """What earlier searches have prepared, if anything, for use on that stream."""
        if own := self._on_gpu.get((device, compute_dtype)):
            return own.used_on(stream)
        narrow = self._on_gpu.get((device, "float32"))
        return narrow.used_on(stream).for_float64_queries() if narrow else None

    def keep(self, work: CheckedWork, compute_dtype: str, prepared: PreparedPoints) -> None:
        """Keeps checked points for later searches."""
        if self.is_reused:
            earlier = self._on_gpu.get(key := (work.device, compute_dtype))
            self._on_gpu[key] = StreamUsers(prepared, work.device, work.stream, earlier)

"""A fitted index: its own copy of the points, to which rows can be added.

An index never changes its points. Adding makes a longer one, which shares the memory if that has room. So a search
needs no lock, and an addition that fails leaves nothing behind.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import OnDevice, device_dtype, device_of, to_host
from cupymix._arrays.points import narrowest_float
from cupymix._cuda.holds import StreamUsers
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, InvalidValue
from cupymix._search.fitting import prepare_fitted
from cupymix._search.index import Index
from cupymix._search.inputs import device_array, explain_refusal
from cupymix._search.prepared import PreparedPoints
from cupymix._search.stored import RowStore, as_bits

_GROWTH = 1.25  # of the memory, when added rows do not fit


def _own(array: Any, device: int | None = None) -> Operand:
    return Operand("the fitted X", None, Kind.NUMPY if device is None else Kind.CUPY, array, device)


def _common_dtype(pieces: Sequence[Operand]) -> np.dtype[Any]:
    """The dtype that holds all the pieces' values, where the first one lies."""
    dtypes = {piece.array.dtype for piece in pieces if piece.device is not None or pieces[0].device is None}
    if pieces[0].device is not None:
        dtypes |= {device_dtype(piece.array.dtype) for piece in pieces if piece.device is None}
    return dtypes.pop() if len(dtypes) == 1 else np.dtype(narrowest_float(*dtypes))


@dataclass
class _Room:
    """Memory that indexes share. Only one that has all the `used` rows may add to it, since a copy may have done so."""

    capacity: int
    used: int
    on_host: Any = None
    on_gpu: RowStore | None = None


class FittedIndex(Index):
    """Points that have been checked, copied and prepared. They stay where they came from: host or GPU."""

    def __init__(self, points: Operand, metric: str, room: _Room | None = None) -> None:
        super().__init__(points, metric)
        self._room, self._awaits_preparing = room or _Room(len(points.array), len(points.array)), False

    @classmethod
    def of(cls, pieces: Sequence[Operand], metric: str, growth: float = 1) -> "FittedIndex":
        """Fits the rows of all the pieces, in memory for `growth` times as many."""
        count, first = sum(len(piece.array) for piece in pieces), pieces[0]
        index = cls(first, metric, room := _Room(int(count * growth), count))
        if first.device is None:
            for piece in pieces:
                METRICS[metric].check(piece)
            room.on_host = np.empty((room.capacity, first.array.shape[1]), _common_dtype(pieces))
            arrays = [to_host(piece).array for piece in pieces]
            index.points = _own(np.concatenate(arrays, out=room.on_host[:count], casting="unsafe"))
            index._prepare()
        else:
            index._prepare_on_gpu(device_of(pieces), pieces)
        return index

    def prepare_if_restored(self) -> None:
        """Does what a fit did before the index was saved. It waits until now, so that loading needs no GPU."""
        if self._awaits_preparing:
            self._prepare()
            self._awaits_preparing = False

    def _prepare(self) -> None:
        """Prepares points on the host, where queries as many as they are would be searched."""
        if not self.fits(None, 1, device := self.wanted_device(None)):
            return  # Each search prepares the points, in blocks.
        if device is None:
            self.on_host()
        else:
            self._prepare_on_gpu(device, [self.points])

    def _prepare_on_gpu(self, device: Any, pieces: Sequence[Operand]) -> None:
        room, dtype, count = self._room, _common_dtype(pieces), 0
        dtype = device_dtype(dtype) if self.points.device is None else dtype
        with OnDevice(device, pieces) as stream:
            work = CheckedWork(device, stream)
            store = RowStore(work, room.capacity, pieces[0].array.shape[1], dtype, self.metric)
            try:
                for piece in pieces:
                    count += len(store.write(work, count, device_array(piece)))
                prepared = prepare_fitted(work, store, count, self.metric, dtype)
                work.finish()
            except InvalidValue:
                raise explain_refusal([*reversed(pieces)], self.metric) from None
            if self.points.device is not None:
                self.points = _own(store.rows[0:count].values, device)
            room.on_gpu = store if store.is_compared or self.points.device is not None else None
            self.keep(work, prepared.rows.compute_dtype, prepared)

    def keep(self, work: CheckedWork, compute_dtype: str, prepared: PreparedPoints) -> None:
        """Keeps nothing that only wider queries need."""
        work.stream.synchronize()  # The points may next be used on another stream.
        if compute_dtype == METRICS[self.metric].compute_dtype(self.points.array.dtype):
            super().keep(work, compute_dtype, prepared)

    def with_rows(self, added: Operand) -> "FittedIndex":
        """Returns the index of these points and then the added ones. Callers take turns."""
        room, own, count = self._room, self.points, len(self.points.array)
        device_of([own, added])
        if not len(added.array):
            return self
        total = count + len(added.array)
        if room.used != count or total > room.capacity or _common_dtype([own, added]) != own.array.dtype:
            return self.of([own, added], self.metric, _GROWTH)
        longer = FittedIndex(own, self.metric, room)
        if added.device is None or own.device is None:
            METRICS[self.metric].check(added)
        if own.device is None:
            room.on_host[count:total] = to_host(added).array
            longer.points = _own(room.on_host[:total])
            with np.errstate(all="ignore"):
                longer._on_host = self._on_host and self._on_host.extended(longer.points.array, room.capacity)
        if room.on_gpu:
            longer._add_on_gpu(self, room.on_gpu, added if own.device is not None else _own(room.on_host[count:total]))
        room.used = total
        return longer

    def _add_on_gpu(self, shorter: "FittedIndex", store: RowStore, added: Operand) -> None:
        """Writes the added rows and their codes. Any other structure is built again by a search that it would repay."""
        count, device = len(shorter.points.array), store.rows.array.device.id
        earlier = shorter._on_gpu.get(key := (device, store.rows.compute_dtype)) if store.is_compared else None
        with OnDevice(device, [added]) as stream:
            work, codes = CheckedWork(device, stream), earlier.value.codes if earlier else None
            try:
                rows = store.write(work, count, device_array(added))
                if codes:
                    codes.write(work, count, rows)
                if not store.is_compared:
                    PreparedPoints.of(work, rows.values, self.metric, "float64", inspect=True)
                stream.synchronize()  # The rows may next be used on another stream.
                work.finish()
            except InvalidValue:
                raise explain_refusal([added], self.metric) from None
            rows = store.rows[0 : count + len(rows)]
            if self.points.device is not None:
                self.points = _own(rows.values, device)
            if store.is_compared:
                self._on_gpu[key] = StreamUsers(PreparedPoints(rows, codes=codes), device, stream, earlier)

    def points_on_host(self) -> Any:
        points = self.points
        if points.device is None:
            return points.array
        return to_host(points._replace(array=as_bits(points.array))).array.view(points.array.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the points alone, so it loads on a machine without a GPU."""
        return restored, (self.points_on_host(), self.metric)


def restored(points: Any, metric: str) -> FittedIndex:
    """The fitted index of saved points. Pickles name this function."""
    index = FittedIndex(_own(points), metric)
    index._awaits_preparing = True
    return index

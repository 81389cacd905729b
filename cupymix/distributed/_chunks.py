"""Points as chunks of whole rows: on the client, where each chunk is; on a worker, the chunk itself."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.points import take_points
from cupymix._metrics import METRICS
from cupymix.distributed import _tasks


def is_distributed(name: str, value: Any) -> bool:
    if is_dask_collection(value) and not isinstance(value, da.Array):
        remedy = f"{name}.to_dask_array()" if hasattr(value, "to_dask_array") else "a Dask array"
        raise TypeError(f"{name} is a Dask {type(value).__name__}; pass {remedy}")
    return isinstance(value, da.Array)


def with_known_sizes(array: da.Array, *, keep: bool) -> da.Array:
    """Unknown sizes take a pass over the data. With `keep`, its blocks stay in memory for the next."""
    if not any(map(math.isnan, array.shape)):
        return array
    return (_tasks.persisted(array) if keep else array.copy()).compute_chunk_sizes()


def take_rows(name: str, value: Any, *, keep: bool) -> da.Array:
    """Any matrix of points, as a Dask array of known sizes whose chunks are whole rows. Its values are not checked."""
    if not is_distributed(name, value):
        array = take_points(name, value, stacks=False).array
        return da.from_array(array, ("auto" if len(array) else -1, -1), name=False, asarray=False)
    array = with_known_sizes(value, keep=keep)
    take_points(name, np.broadcast_to(np.empty((), array.dtype), array.shape), stacks=False)
    take_points(name, array._meta.reshape(0, 1), stacks=False)  # which refuses sparse blocks
    return array.rechunk({1: -1})


def as_operand(name: str, rows: da.Array) -> Operand:
    """For code that reads only the shape and dtype. Results that take its kind are NumPy's."""
    return Operand(name, rows, Kind.NUMPY, rows, None)


def meta_of(dtype: Any, axes: int, *inputs: da.Array) -> Any:
    """Results have CuPy blocks if any input does."""
    return module_of(*(array._meta for array in inputs)).empty((0,) * axes, dtype)


class Place(NamedTuple):
    """Of a chunk in the whole array."""

    name: str
    first_row: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def take(self, block: Any) -> Operand:
        """Dask does not hold blocks to what their array declares, and indices would then be wrong in silence."""
        points = take_points(self.name, block, stacks=False)
        if (points.array.shape, points.array.dtype) != (self.shape, self.dtype):
            raise ValueError(
                f"{self.name}'s chunk at row {self.first_row} is {points.array.dtype} of shape {points.array.shape}, "
                f"but the array declares {self.dtype} of shape {self.shape}; correct its chunks and dtype"
            )
        return points

    @contextlib.contextmanager
    def whole_array_rows(self) -> Iterator[None]:
        """An error about a row of the chunk names its row in the whole array."""
        try:
            yield
        except ValueError as error:
            message = re.sub(r"(?<= row )\d+", lambda row: str(self.first_row + int(row[0])), str(error), count=1)
            raise ValueError(message) from None


def places_of(name: str, rows: da.Array) -> list[Place]:
    tops = itertools.accumulate(rows.chunks[0], initial=0)
    return [
        Place(name, int(top), (int(size), *map(int, rows.shape[1:])), rows.dtype)
        for top, size in zip(tops, rows.chunks[0], strict=False)
    ]


def place_array(name: str, rows: da.Array) -> da.Array:
    """For lazy operations: each block holds the place of one chunk."""
    places = np.fromiter(places_of(name, rows), object)
    return da.from_array(places, 1, name=False)


def check_chunk(place: Place, block: Any, metric: str | None = None) -> None:
    points = place.take(block)
    with place.whole_array_rows():
        METRICS[metric or "euclidean"].check(points)


@contextlib.contextmanager
def explained_by(metric: str | None, *chunks: tuple[Place, Any]) -> Iterator[None]:
    """If the work refuses a value, finds it again to say where it is in the whole array."""
    try:
        yield
    except ValueError:
        try:
            for place, block in chunks:
                check_chunk(place, block, metric)
        except ValueError as located:
            raise located from None
        raise


def _pick(place: Place, block: Any, rows: Any) -> Any:
    array = place.take(block).array
    return as_numpy(array[module_of(array).asarray(rows)])


class Chunks:
    """The chunks that have rows. They are computed, and stay on their workers for as long as this lasts."""

    def __init__(self, name: str, rows: da.Array, *, stay: bool = True) -> None:
        """Chunks that need not stay have no homes, and are not waited for."""
        self.array, self._filled = rows, [size > 0 for size in rows.chunks[0]]
        self.places = list(itertools.compress(places_of(name, rows), self._filled))
        self.blocks = list(itertools.compress(_tasks.blocks_of(rows), self._filled))
        self.homes: list[_tasks.Home] = _tasks.homes_of(self.blocks) if stay else [None] * len(self.blocks)
        self.sizes = tuple(place.shape[0] for place in self.places)

    @property
    def in_task(self) -> int:
        """How many may share a task. A GPU does one in about a task's delay; a CPU worker's threads each want one."""
        return 1 if isinstance(self.array._meta, np.ndarray) else _tasks.FAN_IN

    def start(self, function: Callable[..., Any], *columns: Any) -> list[_tasks.Handle]:
        """function(place, block, ...) for each chunk, on its worker."""
        return _tasks.start_each(function, self.homes, self.places, self.blocks, *columns)

    def beside(self, values: da.Array | None) -> list[_tasks.Handle]:
        """Values for each row, cut as the chunks are."""
        if values is None:
            return [None] * len(self.blocks)
        return _tasks.blocks_of(values.rechunk((self.sizes, *values.shape[1:])))

    def collect(self, rows: Any, pick: Callable[..., Any] = _pick, *columns: list[Any]) -> Any:
        """A few rows, in the order given, on the client. pick(place, block, its rows, ...) finds them."""
        rows = np.asarray(rows)
        owners = np.searchsorted([place.first_row for place in self.places], rows, "right") - 1
        order, (asked, counts) = np.argsort(owners, kind="stable"), np.unique(owners, return_counts=True)
        wanted = [
            some - self.places[chunk].first_row
            for chunk, some in zip(asked, np.split(rows[order], counts.cumsum()[:-1]), strict=True)
        ]
        everything: list[list[Any]] = [self.homes, self.places, self.blocks, *columns]
        homes, places, blocks, *others = ([column[chunk] for chunk in asked] for column in everything)
        found = np.concatenate(_tasks.gather(_tasks.start_each(pick, homes, places, blocks, wanted, *others)))
        return found[np.argsort(order)]

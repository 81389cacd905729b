"""Vectors with a value for each point, which stay beside their chunks as Dask arrays of NumPy blocks."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from cupymix._arrays.operand import take
from cupymix._arrays.placement import to_host
from cupymix._estimators import check_some_weight, checked_weights
from cupymix.distributed import _tasks
from cupymix.distributed._chunks import Chunks, Place, is_distributed, place_array, with_known_sizes


def _on_host(block: Any) -> Any:
    return to_host(take("a block", block)).array


def on_hosts(array: da.Array) -> da.Array:
    return array.map_blocks(_on_host, meta=np.empty((0,) * array.ndim, array.dtype))


def spread(values: Any, rows: da.Array) -> da.Array:
    """Values on the host for each of the rows, in the workers' memory, and cut as the rows are.

    Empty chunks are left out, since some of Dask's reductions fail on them.
    """
    chunks = (tuple(filter(None, rows.chunks[0])) or (0,), *values.shape[1:])
    is_lazy = isinstance(values, da.Array)
    return _tasks.persisted(values.rechunk(chunks) if is_lazy else da.from_array(values, chunks, name=False))


def _checked_weights(block: Any, at: Any) -> Any:
    place: Place = at[0]
    with place.whole_array_rows():
        return checked_weights(block, place.shape[0])


def take_weights(sample_weight: Any, rows: da.Array) -> da.Array | None:
    """Checked, in float64, and in the workers' memory."""
    if not is_distributed("sample_weight", sample_weight):
        weights = checked_weights(sample_weight, len(rows))
        return None if weights is None else spread(weights, rows)
    given = with_known_sizes(sample_weight, keep=True)
    if given.shape != (len(rows),):
        raise ValueError(f"sample_weight has shape {given.shape}, but X has {len(rows)} rows; give each row one weight")
    arguments = given, "i", place_array("sample_weight", given), "i"
    options = {"adjust_chunks": {"i": given.chunks[0]}, "align_arrays": False, "meta": np.empty(0)}
    return spread(da.blockwise(_checked_weights, "i", *arguments, **options), rows)


def take_fitting_weights(sample_weight: Any, rows: da.Array) -> da.Array | None:
    check_some_weight(weights := take_weights(sample_weight, rows))
    return weights


def _zeros(dtype: Any, place: Place) -> Any:
    return np.zeros(place.shape[0], dtype)


def _least(count: int, place: Place, values: Any) -> tuple[Any, Any]:
    rows = np.argsort(values, kind="stable")[:count]
    return values[rows], rows + place.first_row


class _Ranking:
    """A stable argsort, of which only the start can be had."""

    def __init__(self, chunks: Chunks, values: da.Array) -> None:
        self._chunks, self._values = chunks, values

    def __getitem__(self, start: slice) -> Any:
        chunks = self._chunks
        found = _tasks.start_each(_least, chunks.homes, start.stop, chunks.places, chunks.beside(self._values))
        values, rows = map(np.concatenate, zip(*_tasks.gather(found), strict=True))
        return rows[np.argsort(values, kind="stable")[start]]


def _by_block(function: Any, vector: da.Array, *arguments: Any) -> tuple[Any, ...]:
    return tuple(dask.compute(*(dask.delayed(function)(block, *arguments) for block in vector.to_delayed())))


class ShardedNumpy:
    """The `xp` of sharded points. It is NumPy, but for the functions that would bring a whole vector to the client."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def empty_like(self, _: Any) -> None:
        """A task may have to be run again, so none writes over an array."""

    def zeros(self, _: int, dtype: Any) -> da.Array:
        chunks = self._chunks
        blocks = _tasks.start_each(_zeros, chunks.homes, dtype, chunks.places)
        return _tasks.as_array(blocks, (chunks.sizes,), np.empty(0, dtype))

    def argsort(self, vector: da.Array, kind: str = "stable") -> _Ranking:
        return _Ranking(self._chunks, vector)

    def cumsum(self, vector: da.Array) -> da.Array:
        return vector.cumsum(axis=0)

    def searchsorted(self, vector: da.Array, values: Any, side: str) -> Any:
        return sum(_by_block(np.searchsorted, vector, values, side))

    def bincount(self, vector: da.Array, minlength: int) -> Any:
        return da.bincount(vector, minlength=minlength).compute()

    def flatnonzero(self, short: Any) -> Any:
        return np.flatnonzero(np.asarray(short))

    def unique(self, values: Any) -> Any:
        return np.unique(np.concatenate(_by_block(np.unique, values)) if isinstance(values, da.Array) else values)

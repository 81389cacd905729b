"""Clusters' means on the GPU: from exact running sums where the values allow, and else summed afresh in order."""

import ctypes
import functools
import math
from ctypes import Structure, c_double, c_float, c_int32, c_int64, c_uint32
from typing import Any

import numpy as np

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import PinnedStruct
from cupymix._cuda.work import Work
from cupymix._groups.reduce import Reducer
from cupymix._groups.sort import Sorter
from cupymix._pairs.resident import DeviceRows
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.structs import Rows
from cupymix.cluster._points import Averages, Movement

EXACT_SOURCE = Source.of("cluster/exact_sums.cu", REAL="float")

_THREADS, _PIECE_MOVES, _LISTED_BY_THREAD = 128, 64, 8  # as in the kernels
_BLOCKS_PER_MULTIPROCESSOR = 32  # measured on an H100


class MovementReport(Structure):
    _fields_ = fields(c_double, "squared_shift") + fields(c_int64, "empty_clusters")


class Averaging(Structure):
    _fields_ = fields(Pointer, "centres earlier_centres cluster_weights squared_shifts movements") + fields(
        c_int32, "vectors clusters to_float32 needs_lengths"
    )


class Summing(Structure):
    _fields_ = (
        fields(Rows, "rows") + fields(Pointer, "weights labels members sums total_weights") + fields(c_int64, "vectors")
    )


class Sizes(Structure):
    _fields_ = fields(c_uint32, "greatest complement_of_least")


class Ledger(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(Pointer, "labels entered_labels moves sorted_moves move_count totals counts sizes")
        + fields(c_float * 3, "units")
        + fields(c_int32, "vectors")
    )


@functools.cache
def _reports(problems: int) -> type[Structure]:
    return type("Reports", (Structure,), {"_fields_": fields(MovementReport * problems, "by_problem")})


@functools.cache
def ordered_source(compute_dtype: str) -> Source:
    return Source.of("cluster/ordered_sums.cu", REAL=C_TYPES[compute_dtype])


def limb_units(greatest: float, least: float) -> tuple[float, ...] | None:
    """For float32 values whose sizes, but for zeros, lie between these. None if three limbs cannot hold them."""
    top = math.frexp(greatest)[1]
    if not math.isfinite(greatest) or abs(top) > 50 or math.frexp(least)[1] - 24 < top - 68:
        return None
    return tuple(2.0 ** (top - bits) for bits in (22, 45, 68))


class Averager:
    """A step's movement must be read, if at all, before the next step is queued."""

    def __init__(
        self, work: Work, rows: DeviceRows, weights: Any, problems: int, *, to_float32: bool, needs_lengths: bool
    ) -> None:
        self._work, self._rows, self._weights, self._options = work, rows, weights, (to_float32, needs_lengths)
        self._problems, self._report = problems, PinnedStruct(_reports(problems))
        self._ledgers: dict[int, tuple[Ledger, Memory]] = {}  # by the number of clusters
        self._sizes = self._find_sizes() if rows.compute_dtype == "float32" and weights is None else None

    def _find_sizes(self) -> PinnedStruct[Sizes]:
        work, rows, sizes = self._work, self._rows, PinnedStruct(Sizes)
        with work.step():
            job = Ledger(rows.struct, sizes=work.scratch(ctypes.sizeof(Sizes), zeroed=True), vectors=rows.vectors)
            blocks = max(self._blocks(len(rows) * rows.vectors), ceil_div(rows.vectors, _THREADS))
            work.launch(EXACT_SOURCE, "find_sizes", blocks, _THREADS, job)
            sizes.copy_from(job.sizes, work.stream)
        return sizes

    def _blocks(self, threads: int) -> int:
        return min(ceil_div(threads, _THREADS), _BLOCKS_PER_MULTIPROCESSOR * self._work.card.multiprocessors)

    @functools.cached_property
    def _units(self) -> tuple[float, ...] | None:
        if self._sizes is None:
            return None
        sizes = self._sizes.wait()
        least = ~sizes.complement_of_least % 2**32 if sizes.greatest else 0
        return limb_units(*np.array([sizes.greatest, least], np.uint32).view(np.float32).tolist())

    def average(self, labels: Any, centres: Any, earlier: Any) -> Averages:
        """Queues the centres' move to their clusters' means, and their copy to `earlier`. Call it in `work.step()`."""
        import cupy

        work, rows, clusters = self._work, self._rows, len(centres)
        totals = cupy.empty(clusters)
        outputs = earlier.data.ptr, totals.data.ptr, work.scratch(8 * clusters), self._report.address
        averaging = Averaging(centres.data.ptr, *outputs, rows.vectors, clusters, *self._options)
        if self._units:
            source, sums = EXACT_SOURCE, self._update_exact_sums(labels, clusters, self._units)
        else:
            source, sums = ordered_source(rows.compute_dtype), self._sum_in_order(labels, clusters)
        work.launch(source, "divide_sums", ceil_div(clusters, 4), _THREADS, sums, averaging)
        threads = min(32 * ceil_div(clusters, 32 * self._problems), 1024)
        work.launch(source, "sum_movement", self._problems, threads, averaging)
        work.do(self._report.writers_are_queued)
        return Averages(centres, totals, self._movement)

    def sums(self, labels: Any, clusters: int) -> tuple[Any, Any]:
        """Queues each cluster's sum and weight, afresh and in order. Call it inside `work.step()`."""
        import cupy

        sums, totals = cupy.empty((clusters, self._rows.array.shape[1])), cupy.empty(clusters)
        job, runtime = self._sum_in_order(labels, clusters), cupy.cuda.runtime
        for to, address in (sums, job.sums), (totals, job.total_weights):
            runtime.memcpyAsync(to.data.ptr, address, to.nbytes, runtime.memcpyDeviceToDevice, self._work.stream.ptr)
        # The sums of empty clusters were not written.
        return cupy.where(totals[:, None] > 0, sums[:, : self._rows.features], 0), totals

    def _movement(self) -> Movement:
        words = np.frombuffer(bytes(self._report.wait()), np.int64)
        return Movement(words[::2].view(np.float64), words[1::2])

    def _sum_in_order(self, labels: Any, clusters: int) -> Structure:
        work, rows, source, layout = self._work, self._rows, ordered_source(self._rows.compute_dtype), Layout()
        sum_bytes = 8 * 16 // rows.array.itemsize
        sorter = Sorter(layout, len(rows), clusters)
        reducer = Reducer(layout, len(rows) // self._problems, rows.vectors, sum_bytes, self._problems)
        scratch, weights = work.scratch(layout.size), 0 if self._weights is None else self._weights.data.ptr
        totals = work.scratch(sum_bytes * clusters * rows.vectors), work.scratch(8 * clusters, zeroed=True)
        job = Summing(rows.struct, weights, labels.data.ptr, scratch + sorter.unsorted, *totals, rows.vectors)
        work.launch(source, "list_members", ceil_div(len(rows), _THREADS), _THREADS, job)
        work.queue(sorter.launches(scratch, work.device))
        work.queue(reducer.launches(source, job, scratch + sorter.sorted, scratch, work.device))
        return job

    def _open_ledger(self, clusters: int, units: tuple[float, ...]) -> tuple[Ledger, Memory]:
        rows, layout = self._rows, Layout()
        sizes = {"entered_labels": 4 * len(rows), "move_count": 4, "counts": 8 * clusters}
        sizes["totals"] = 8 * len(units) * clusters * rows.array.shape[1]
        offsets = {name: layout.reserve(size) for name, size in sizes.items()}
        memory = self._work.zeroed(layout.size)
        addresses = {name: memory.address + offset for name, offset in offsets.items()}
        return Ledger(rows.struct, units=units, vectors=rows.vectors, **addresses), memory

    def _update_exact_sums(self, labels: Any, clusters: int, units: tuple[float, ...]) -> Structure:
        work, rows, most_moves = self._work, self._rows, 2 * len(labels)
        if clusters not in self._ledgers:
            self._ledgers[clusters] = self._open_ledger(clusters, units)
        job = self._ledgers[clusters][0]
        sorter = Sorter(layout := Layout(), most_moves, clusters)
        scratch = work.scratch(layout.size)
        job.labels, job.moves, job.sorted_moves = labels.data.ptr, scratch + sorter.unsorted, scratch + sorter.sorted
        work.launch(EXACT_SOURCE, "list_moves", ceil_div(len(rows), _LISTED_BY_THREAD * _THREADS), _THREADS, job)
        work.queue(sorter.launches(scratch, work.device, job.move_count))
        blocks = self._blocks(ceil_div(most_moves, _PIECE_MOVES) * rows.vectors)
        work.launch(EXACT_SOURCE, "enter_moves", blocks, _THREADS, job)
        return job

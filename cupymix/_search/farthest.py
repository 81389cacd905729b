"""Farthest-point sampling of clouds that lie one after another, on a GPU or the host."""

import math
import sys
from collections.abc import Sequence
from ctypes import Structure, c_double, c_int64, c_uint32
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of
from cupymix._arrays.points import narrowest_float
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import WAITS
from cupymix._metrics import METRICS
from cupymix._pairs.recipes import ran_from_recipe
from cupymix._pairs.resident import CheckedWork, DeviceRows, InvalidValue, read_rows
from cupymix._pairs.switches import current_switches
from cupymix._search import structs
from cupymix._search.batch import GroupLayout, SearchShape
from cupymix._search.bounds import scan_growth
from cupymix._search.goals import Nearest
from cupymix._search.groups import GroupTable
from cupymix._search.host_farthest import fill_samples
from cupymix._search.inputs import device_array, explain_refusal, row_bytes
from cupymix._search.reference import Array
from cupymix._search.scope import Clouds
from cupymix._search.sources import rows_source
from cupymix._search.tree import LEAF, PointTree, Tree, leaf_count

CLAIM_BYTES = 16

_INDEX = np.dtype(np.int64)
_THREADS, _HELD_POINTS, _SHARED_BYTES = 1024, 4, 80 * 1024
# Measured on an H100.
_MOST_TREE_FEATURES, _LEAST_TREE_POINTS, _LEAST_TREE_SAMPLES = 6, 2049, 64
_BLOCK_VALUES = 2**17  # in a cloud with no tree, beyond which a launch for each sample is faster than one block


class Sampling(Structure):
    _fields_ = (
        fields(structs.Search, "search")
        + fields(Pointer, "starts")
        + fields(c_int64, "start")
        + fields(Pointer, "claims part_claims indices")
        + fields(c_int64, "first_step end_step")
        + fields(c_uint32, "k parts counts_within_clouds")
    )


class LeafClaims(Structure):
    _fields_ = fields(Tree, "tree") + fields(Pointer, "of_points of_leaves") + fields(c_double, "growth")


def _source(rows: DeviceRows) -> Source:
    return rows_source(
        "farthest", rows.compute_dtype, **{"FEATURES": rows.features} if rows.features <= _MOST_TREE_FEATURES else {}
    )


class _Plan(NamedTuple):
    """How a GPU samples some clouds. With the forms of the arrays, it settles every launch."""

    compute_dtype: str
    clouds: int
    largest: int  # of the clouds
    is_stack: bool
    start: int  # of every cloud, unless an array has their own
    has_tree: bool

    def has_parts(self, features: int) -> bool:
        """Whether several blocks may share a cloud, so that each sample takes a launch."""
        return not self.has_tree and self.largest * features > _BLOCK_VALUES

    def queue(self, work: CheckedWork, arrays: Sequence[Any]) -> None:
        """Queues the sampling. `arrays` are the points, any offsets and starts, and the indices."""
        points, offsets, starts, indices = arrays
        with work.step():
            rows, k = read_rows(work, points, self.compute_dtype, inspect=True), indices.shape[-1]
            count, layout = len(rows), GroupLayout.lone(len(rows), len(rows))
            if self.clouds > 1:
                sizes = count, count, rows.features, self.compute_dtype
                shape = SearchShape(*sizes, Nearest(1), clouds=self.clouds, is_ragged=not self.is_stack)
                least = self.largest if self.is_stack else min(self.largest, _THREADS)
                (table := GroupTable(work, shape, [offsets] * 2, (least, least))).write(slice(0, count))
                layout = table.layout(count)
            search = structs.Search(rows.against(rows), layout.groups, work.status)
            job = Sampling(search, start=self.start, indices=indices.data.ptr, end_step=k, k=k, parts=1)
            job.claims, job.counts_within_clouds = work.scratch(CLAIM_BYTES * count), self.is_stack
            job.starts = 0 if starts is None else starts.data.ptr
            if self.has_tree:
                self._queue_in_tree(work, rows, job, PointTree(work, rows, layout, self.largest))
            else:
                self._queue_every_point(work, rows, job)

    def _queue_in_tree(self, work: CheckedWork, rows: DeviceRows, job: Sampling, tree: PointTree) -> None:
        leaves = LeafClaims(tree.struct, growth=scan_growth(rows.features))
        leaves.of_points = work.scratch(CLAIM_BYTES * LEAF * tree.leaves)
        # A cloud's leaves may begin and end inside a run of 32.
        fits = CLAIM_BYTES * (leaf_count(self.largest, tree.struct.rounds, 1) + 3 * LEAF) <= _SHARED_BYTES
        leaves.of_leaves = 0 if fits else work.scratch(CLAIM_BYTES * tree.leaves, zeroed=True)
        shared = _SHARED_BYTES * fits
        work.launch(_source(rows), "farthest_in_tree", self.clouds, _THREADS, job, leaves, shared_bytes=shared)

    def _queue_every_point(self, work: CheckedWork, rows: DeviceRows, job: Sampling) -> None:
        kernel, largest = load_kernel(_source(rows), "farthest", work.device), self.largest
        held = _HELD_POINTS if rows.features <= _MOST_TREE_FEATURES and rows.compute_dtype == "float32" else 1
        threads = min(_THREADS // 2, 32 * ceil_div(largest, 32 * held))
        if self.has_parts(rows.features):
            filling = 4 * work.card.multiprocessors * largest // len(rows)
            # The last bound makes memory follow the rows, and not the clouds.
            job.parts = max(1, min(ceil_div(largest, threads), filling, len(rows) // self.clouds))
        if job.parts == 1:
            return work.queue([Launch(kernel, (self.clouds,), threads, (job,))])
        job.part_claims = work.scratch(2 * CLAIM_BYTES * self.clouds * job.parts)

        def describe(bases: Any) -> list[Launch]:
            job.first_step, job.end_step = bases[0], bases[0] + 1
            return [Launch(kernel, (self.clouds * job.parts,), threads, (Sampling.from_buffer_copy(job),))]

        sequence = LaunchSequence(describe, bases=1)
        for step in range(min(job.k, largest)):
            sequence.queue([step])
        return None


def _fill(
    points: Operand, offsets: Array | None, starts: Any, indices: Any, device: int, stream: Any, checks: bool
) -> None:
    """Queues the sampling on the current device, and waits for any check. Raises `InvalidValue`."""
    cupy, (count, features), k = sys.modules["cupy"], points.array.shape, indices.shape[-1]
    clouds = indices.size // k
    largest = count // clouds if offsets is None else int(np.diff(offsets).max())
    forced, is_large = current_switches().route, largest >= _LEAST_TREE_POINTS and k >= _LEAST_TREE_SAMPLES
    has_tree = features <= _MOST_TREE_FEATURES and (forced == "tree" if forced else is_large)
    start, own_starts = (starts, None) if isinstance(starts, int) else (0, cupy.asarray(starts))
    plan = _Plan(narrowest_float(points.array.dtype), clouds, largest, offsets is None, start, has_tree)
    arrays = device_array(points), None if offsets is None else cupy.asarray(offsets), own_starts, indices
    if plan.has_parts(features) or not ran_from_recipe(plan, plan.queue, arrays, device, stream, checks=checks):
        plan.queue(work := CheckedWork(device, stream, checks=checks), arrays)
        work.finish()


def farthest(points: Operand, offsets: Array | None, starts: Any, shape: results.Shape, *, checks: bool = True) -> Any:
    """Returns indices of that shape, with a row for each cloud.

    `offsets` and `starts` are checked. Offsets are on the host, and with none the clouds are a stack's. Starts are an
    integer, or int64 values on the host or beside the points. Without `checks` the points must be finite, and a call on
    a GPU never waits.
    """
    (count, features), compute_dtype = points.array.shape, narrowest_float(points.array.dtype)
    if (device := device_of([points])) is None:
        needed = count * row_bytes(points, "euclidean", compute_dtype, 0) + 8 * math.prod(shape)
        device = device_for_host_data(repays_copy=count * (features + 8) * shape[-1] >= 2**26, bytes_needed=needed)
    if device is None:
        METRICS["euclidean"].check(points)
        lists = (indices := results.empty_on_host(shape, _INDEX)).reshape(-1, shape[-1])
        bounds = Clouds(len(lists)).offsets_on_host(count)[0] if offsets is None else offsets
        with np.errstate(all="ignore"):
            fill_samples(np.ascontiguousarray(points.array, np.float64), bounds, np.full(len(lists), starts), lists)
        lists -= bounds[:-1, None] * (offsets is None)
        return results.hand_back(indices, points)
    with OnDevice(device, [points], WAITS if checks else None) as stream:
        owner, indices = results.empty_on_device(shape, _INDEX, points)
        try:
            if count:
                _fill(points, offsets, starts, indices, device, stream, checks)
            else:
                indices.fill(-1)
        except InvalidValue:
            raise explain_refusal([points], "euclidean") from None
        return results.hand_back(indices.get() if points.device is None else owner, points)

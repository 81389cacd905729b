"""Farthest-point sampling of clouds that lie one after another, on a GPU or the host."""

from ctypes import Structure, c_double, c_int64, c_uint32
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of
from cupymix._arrays.points import narrowest_float
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.sources import Source
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, DeviceRows, InvalidValue, read_rows
from cupymix._pairs.switches import current_switches
from cupymix._search import structs
from cupymix._search.batch import GroupLayout, SearchShape
from cupymix._search.bounds import scan_growth
from cupymix._search.goals import Nearest
from cupymix._search.groups import GroupTable
from cupymix._search.inputs import device_array, explain_refusal, row_bytes
from cupymix._search.reference import Array, reference_squares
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


def _on_host(rows: Array, offsets: Array, starts: Array, indices: Array) -> None:
    """All the clouds take each step together. It writes rows of the whole matrix."""
    sizes, points = np.diff(offsets), np.arange(len(rows))
    firsts, clouds = offsets[:-1][sizes > 0], np.arange(np.count_nonzero(sizes)).repeat(sizes[sizes > 0])
    squares, bands, samples = (
        np.full(len(rows), np.inf),
        np.ones(len(rows), np.int8),
        (offsets[:-1] + starts)[sizes > 0],
    )
    indices.fill(-1)
    for step in range(min(indices.shape[1], sizes.max(initial=0))):
        indices[sizes > 0, step] = np.where(step < sizes[sizes > 0], samples, -1)
        new_squares, new_bands = reference_squares(rows, rows, samples[clouds], points)
        is_nearer = (new_bands < bands) | ((new_bands == bands) & (new_squares < squares))
        squares, bands = np.where(is_nearer, new_squares, squares), np.where(is_nearer, new_bands, bands)
        bands[samples] = -2  # under every point that is left
        claims = np.where(bands == np.maximum.reduceat(bands, firsts)[clouds], squares, -1)
        samples = np.minimum.reduceat(
            np.where(claims == np.maximum.reduceat(claims, firsts)[clouds], points, len(rows)), firsts
        )


def _source(rows: DeviceRows) -> Source:
    return rows_source(
        "farthest", rows.compute_dtype, **{"FEATURES": rows.features} if rows.features <= _MOST_TREE_FEATURES else {}
    )


def _queue_parts(work: CheckedWork, rows: DeviceRows, job: Sampling, largest: int) -> None:
    clouds, kernel = job.search.groups.count, load_kernel(_source(rows), "farthest", work.device)
    held = _HELD_POINTS if rows.features <= _MOST_TREE_FEATURES and rows.compute_dtype == "float32" else 1
    threads = min(_THREADS // 2, 32 * ceil_div(largest, 32 * held))
    if largest * rows.features > _BLOCK_VALUES:
        job.parts = min(ceil_div(largest, threads), max(4 * work.card.multiprocessors * largest // len(rows), 1))
        job.parts = max(1, min(job.parts, len(rows) // clouds))  # so that memory follows the rows, and not the clouds
    if job.parts == 1:
        return Launch(kernel, (clouds,), threads, (job,)).queue()
    job.part_claims = work.scratch(2 * CLAIM_BYTES * clouds * job.parts)

    def describe(bases: Any) -> list[Launch]:
        job.first_step, job.end_step = bases[0], bases[0] + 1
        return [Launch(kernel, (clouds * job.parts,), threads, (Sampling.from_buffer_copy(job),))]

    sequence = LaunchSequence(describe, bases=1)
    for step in range(min(job.k, largest)):
        sequence.queue([step])
    return None


def _queue(work: CheckedWork, rows: DeviceRows, offsets: Array, starts: Array, indices: Any, *, is_stack: bool) -> None:
    import cupy

    clouds, k, largest = len(offsets) - 1, indices.shape[-1], int(np.diff(offsets).max())
    forced, is_large = current_switches().route, largest >= _LEAST_TREE_POINTS and k >= _LEAST_TREE_SAMPLES
    has_tree = rows.features <= _MOST_TREE_FEATURES and (forced == "tree" if forced else is_large)
    layout = GroupLayout.lone(len(rows), len(rows))
    if clouds > 1:
        shape = SearchShape(
            len(rows), len(rows), rows.features, rows.compute_dtype, Nearest(1), True, clouds, not is_stack
        )
        sides = [None if is_stack else cupy.asarray(offsets)] * 2
        table = GroupTable(work, shape, sides, (min(largest, _THREADS),) * 2 if not is_stack else shape.largest)
        table.write(slice(0, len(rows)))
        layout = table.layout(len(rows))
    search = structs.Search(rows.against(rows), layout.groups, work.status)
    job = Sampling(search, start=starts.flat[0], indices=indices.data.ptr, end_step=k, k=k, parts=1)
    job.claims, job.counts_within_clouds = work.scratch(CLAIM_BYTES * len(rows)), is_stack
    if (starts != job.start).any():
        job.starts = (starts := cupy.asarray(starts)).data.ptr
    if not has_tree:
        return _queue_parts(work, rows, job, largest)
    tree = PointTree(work, rows, layout, largest)
    leaves = LeafClaims(tree.struct, growth=scan_growth(rows.features))
    leaves.of_points = work.scratch(CLAIM_BYTES * LEAF * tree.leaves)
    # A cloud's leaves may begin and end inside a run of 32.
    fits = CLAIM_BYTES * (leaf_count(largest, tree.struct.rounds, 1) + 3 * LEAF) <= _SHARED_BYTES
    leaves.of_leaves = 0 if fits else work.scratch(CLAIM_BYTES * tree.leaves, zeroed=True)
    return work.launch(
        _source(rows), "farthest_in_tree", clouds, _THREADS, job, leaves, shared_bytes=_SHARED_BYTES * fits
    )


def farthest(points: Operand, offsets: Array, starts: Array, shape: results.Shape, *, is_stack: bool) -> Any:
    """Returns indices of that shape, with a row for each cloud. `offsets` and `starts` are checked, and on the host."""
    (count, features), compute_dtype = points.array.shape, narrowest_float(points.array.dtype)
    if (device := device_of([points])) is None:
        needed = count * row_bytes(points, "euclidean", compute_dtype, 0) + 8 * len(starts) * shape[-1]
        device = device_for_host_data(repays_copy=count * (features + 8) * shape[-1] >= 2**26, bytes_needed=needed)
    if device is None:
        METRICS["euclidean"].check(points)
        lists = (indices := results.empty_on_host(shape, _INDEX)).reshape(-1, shape[-1])
        with np.errstate(all="ignore"):
            _on_host(np.ascontiguousarray(points.array, np.float64), offsets, starts, lists)
        lists -= offsets[:-1, None] * is_stack
        return results.hand_back(indices, points)
    with OnDevice(device, [points]) as stream:
        owner, indices = results.empty_on_device(shape, _INDEX, points)
        if not count:
            indices.fill(-1)
        else:
            with (work := CheckedWork(device, stream)).step():
                _queue(
                    work,
                    read_rows(work, device_array(points), compute_dtype, inspect=True),
                    offsets,
                    starts,
                    indices,
                    is_stack=is_stack,
                )
            try:
                work.finish()
            except InvalidValue:
                raise explain_refusal([points], "euclidean") from None
        return results.hand_back(indices.get() if points.device is None else owner, points)

"""Trees and tables on the current GPU and stream. `_cpu.py` has the same functions for the host."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.arena import Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs.rows import C_TYPES
from cupymix.octree import _structs
from cupymix.octree._cloud import Cloud, Nodes, check_points, node_counts
from cupymix.octree._structs import THREADS, Table, address, launch

TABLES = Source.of("octree/tables.cu")
GROUP_ROWS, PADDED_TO = 32, 256  # see kernels/octree/ordered.cuh

_POINTS_PER_LANE = 16
_RUN_ROWS, _RUN_THREADS = 8192, 1024  # as in sort_runs
# A sort of all the rows makes the host wait. It pays only where there are many, with many patterns of offsets.
_MOST_ROWS_SORTED_IN_RUNS, _FEW_OFFSETS = 2**16, 9


def tree_source(real: str) -> Source:
    return Source.of("octree/tree.cu", REAL=C_TYPES[real])


def _pieces(whole: Any, sizes: list[int]) -> list[Any]:
    return [whole[first:end] for first, end in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _means(values: Any, order: Any, leaf_starts: Any) -> Any:
    import cupy

    means = cupy.empty((len(leaf_starts) - 1, values.shape[1]), values.dtype)
    lanes = min(32, 1 << (len(values) // (_POINTS_PER_LANE * max(len(means), 1))).bit_length())
    job = _structs.Averaging(*map(address, (values, order, leaf_starts, means)), *means.shape, lanes)
    launch(tree_source(values.dtype.name), "average", values.device.id, means.size * lanes, job)
    return means


def build(cloud: Cloud) -> Nodes:
    """It waits once, for the numbers of nodes."""
    import cupy

    points, box, depth, count = cloud.points, cloud.box, cloud.depth, len(cloud.points)
    source, device, blocks = tree_source(points.dtype.name), points.device.id, ceil_div(count, THREADS) or 1
    is_wide = cloud.batch_size << 3 * depth > 2**32
    compact, scaled = cupy.empty(count, "uint64" if is_wide else "uint32"), cupy.empty(points.shape, points.dtype)
    # A row for each depth; and one for a refusal, which then travels with the totals.
    counts = cupy.zeros((depth + 2) * blocks, "int64")
    places = *map(address, (points, cloud.batch_ids, scaled)), address(counts[(depth + 1) * blocks :])
    limits = tuple(box.low.tolist()), tuple(box.high.tolist()), float(box.side), float(cloud.greatest)
    keys = _structs.CompactKeys(address(compact), count, depth, is_wide)
    launch(source, "locate", device, count, _structs.Locating(keys, *places, *limits, cloud.batch_size))

    order = compact.argsort() if count else cupy.empty(0, "int64")
    compact = compact[order]
    keys.data = address(compact)
    launch(source, "count_nodes", device, count, _structs.Counting(keys, address(counts)))
    running = counts.cumsum()
    *occupied, refused = np.diff(running[blocks - 1 :: blocks].get(), prepend=0).tolist()
    if refused:
        check_points(cloud, points.get(), None if cloud.batch_ids is None else cloud.batch_ids.get())
        raise ValueError("a point lay outside the box, and changed while it was being read")

    listed, non_empty = node_counts(cloud, occupied)
    lists = [
        _pieces(cupy.empty(sum(listed), "int64"), listed),
        _pieces(cupy.full(sum(listed), -1, "int32"), listed),
        _pieces(cupy.empty(sum(non_empty), "int32"), non_empty),
    ]
    point_to_leaf, leaf_starts = cupy.empty(count, "int32"), cupy.empty(non_empty[-1] + 1, "int32")
    levels = tuple(_structs.Level(*map(address, level)) for level in zip(*lists, strict=True))
    others = *map(address, (running, order, point_to_leaf, leaf_starts)), cloud.full_depth, cloud.batch_size
    job = _structs.Filling(keys, levels, *others)
    launch(source, "fill_full_depths", device, listed[cloud.full_depth], job, cloud.full_depth + 1)
    launch(source, "fill_depths", device, count, job)
    means = [None if values is None else _means(values, order, leaf_starts) for values in (scaled, *cloud.attributes)]
    return Nodes(lists[0], lists[1], lists[2], point_to_leaf, means)


def descend(table: Any, children: Any, rows: Any) -> Any:
    import cupy

    below = cupy.empty((8 * len(rows), 27), "int32")
    job = _structs.Descending(Table.of(below), *map(address, (table, children, rows)))
    launch(TABLES, "descend", table.device.id, below.size, job)
    return below


class Whole(NamedTuple):
    """A table of every node's 27 neighbours, by its addresses."""

    entries: int
    children: int  # or 0, to keep the empty nodes
    rows: int
    is_wide: bool  # whether it holds int64


def select(table: Any, rows: int, step: int, columns: Sequence[int], children: Any) -> Any:
    return select_from(Whole(address(table), address(children), len(table), False), rows, step, columns)


def select_from(whole: Whole, rows: int, step: int, columns: Sequence[int]) -> Any:
    import cupy

    chosen = cupy.empty((rows, len(columns)), "int32")
    job = _structs.Selecting(Table.of(chosen), *whole, step, tuple(columns))
    launch(TABLES, "select_entries", chosen.device.id, ceil_div(whole.rows, step) * len(columns), job)
    return chosen


def invert(table: Any, count: int, *, may_repeat: bool) -> Any:
    import cupy

    inverse, repeats = cupy.empty((count, table.shape[1]), "int32"), cupy.zeros(1, "int32") if may_repeat else None
    inverse.data.memset_async(0xFF, inverse.nbytes)
    job = _structs.Inverting(Table.of(table), Table.of(inverse), address(repeats))
    launch(TABLES, "invert", table.device.id, table.size, job)
    return None if repeats is not None and repeats.get()[0] else inverse


class OrderedTable(NamedTuple):
    members: _structs.Members
    memory: Memory


def order_rows(table: Any) -> OrderedTable:
    """For a table of at least one row."""
    import cupy

    (rows, offsets), device = table.shape, table.device.id
    places = PADDED_TO * ceil_div(rows, PADDED_TO)
    memory = Memory(4 * (offsets * places + places + places // GROUP_ROWS))
    of_places = memory.address + 4 * offsets * places
    members = memory.address, of_places, of_places + 4 * places, places
    job = _structs.Ordering(Table.of(table), _structs.Ordered(*members))
    if rows <= _MOST_ROWS_SORTED_IN_RUNS or offsets <= _FEW_OFFSETS:
        job.sorted_rows = (sorted_rows := Memory(8 * rows)).address
        Launch(load_kernel(TABLES, "sort_runs", device), (ceil_div(rows, _RUN_ROWS),), _RUN_THREADS, (job,)).queue()
    else:
        job.keys = address(keys := cupy.empty(rows, "uint32"))
        launch(TABLES, "key_rows", device, rows, job)
        job.sorted_rows = address(sorted_rows := keys.argsort())
    launch(TABLES, "arrange", device, places, job)
    del sorted_rows
    return OrderedTable(members, memory)

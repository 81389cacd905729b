"""The tree of boxes over points of few features, on a GPU. kernels/neighbors/tree.cuh describes it."""

import itertools
from ctypes import Structure, c_uint32

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import Rows
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.sources import rows_source

LEAF = 32  # points in a leaf, and children in a node
MOST_FEATURES = 16

# As in kernels/neighbors/tree_build.cu.
_PART_POINTS, _MOST_CHILDREN, _THREADS, _ROUTED_POINTS = 1024, 64, 256, 1024
PART_BYTES = SPLIT_BYTES = 12

_UNEVENNESS = 1.5  # the largest child that a sample's splits usually give, over the mean


class Tree(Structure):
    _fields_ = fields(Pointer, "points boxes origins") + fields(c_uint32 * 6, "first_runs") + fields(c_uint32, "rounds")


class Building(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(structs.Groups, "groups")
        + fields(Tree, "tree")
        + fields(Pointer, "parts children sizes splits members next_members destinations")
        + fields(c_uint32, "count level")
    )


def rounds_for(points: int) -> int:
    """After which a cloud's parts fit in a block's shared memory."""
    rounds, most = 0, 2.0 * _PART_POINTS
    while points > most:
        rounds, most = rounds + 1, most * _MOST_CHILDREN / (_UNEVENNESS if rounds else 2)
    return rounds


def leaf_count(points: int, rounds: int, clouds: int) -> int:
    """Those that stay empty included."""
    return points // LEAF + rounds * (points // _PART_POINTS) + clouds


class PointTree:
    """Queues the build. `largest` bounds the points in a cloud."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout, largest: int) -> None:
        rounds, features = rounds_for(largest), rows.features
        self.leaves = leaf_count(len(rows), rounds, layout.frames)
        runs = [ceil_div(self.leaves, LEAF)]  # of 32 boxes, in each level
        while len(runs) < 2 or runs[-1] > 1:
            runs.append(ceil_div(runs[-1], LEAF))
        self._points = work.memory(LEAF * self.leaves * 16 * ceil_div(features + 1, 4))
        self._boxes = work.memory(LEAF * sum(runs) * 16 * ceil_div(2 * features + 1, 4), zeroed=True)
        self._origins = work.memory(8 * features * layout.frames)
        self.top = len(runs) - 1
        first_runs = 0, *itertools.accumulate(runs[:-1])
        self.struct = Tree(self._points.address, self._boxes.address, self._origins.address, first_runs, rounds)
        with work.step():
            _queue_build(work, rows, Building(rows.struct, layout.groups, self.struct, count=layout.frames), runs)


def _queue_build(work: CheckedWork, rows: DeviceRows, job: Building, runs: list[int]) -> None:
    source, points, warps = rows_source("tree_build", rows.real, FEATURES=rows.features), len(rows), _THREADS // 32

    def launch(name: str, blocks: int) -> None:
        work.launch(source, name, blocks, _THREADS, Building.from_buffer_copy(job))

    if rows.real == "float64":
        launch("find_origins", ceil_div(job.count * rows.features, warps))
    job.parts, job.members = work.scratch(PART_BYTES * job.count, zeroed=True), work.scratch(8 * points)
    launch("start_parts", ceil_div(points, _THREADS))
    if job.tree.rounds:
        job.next_members, job.destinations = work.scratch(8 * points), work.scratch(8 * points)
    for _ in range(job.tree.rounds):
        children = job.count + points // _PART_POINTS
        job.children = work.scratch((PART_BYTES + 4) * children, zeroed=True)
        job.sizes, job.splits = job.children + PART_BYTES * children, work.scratch(SPLIT_BYTES * children)
        launch("choose_splits", job.count)
        launch("route_members", ceil_div(points, _ROUTED_POINTS))
        launch("place_children", ceil_div(job.count, warps))
        launch("move_members", ceil_div(points, _THREADS))
        job.count, job.parts, job.members, job.next_members = children, job.children, job.next_members, job.members
    launch("make_leaves", job.count)
    for level, parents in enumerate(runs[:-1], 1):
        job.level, job.count = level, parents
        launch("make_parents", ceil_div(parents, warps))

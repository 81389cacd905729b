"""The tree of boxes over points of few features, on a GPU. kernels/neighbors/tree.cuh describes it."""

import itertools
from ctypes import Structure, c_int64, c_uint32

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import Rows
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.stored import source_for

LEAF = 32  # points
MOST_FEATURES = 16

# As in kernels/neighbors/tree_build.cu.
_PART_POINTS, _MOST_CHILDREN, _THREADS, _ROUTED_POINTS = 1024, 64, 256, 1024
PART_BYTES, SPLIT_BYTES, LINK_BYTES = 12, 12, 8

_UNEVENNESS = 1.5  # the largest child that a sample's splits usually give, over the mean


class Planes(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "length")


class Tree(Structure):
    _fields_ = (
        fields(Planes, "points boxes") + fields(Pointer, "links origins") + fields(c_uint32, "leaves first_root rounds")
    )


class Building(Structure):
    _fields_ = (
        fields(Rows, "rows")
        + fields(structs.Groups, "groups")
        + fields(Tree, "tree")
        + fields(Pointer, "parts children sizes splits members next_members destinations")
        + fields(c_uint32, "count first_node first_child_node")
    )


def rounds_for(points: int) -> int:
    """The rounds of the build after which a cloud's parts fit in a block's shared memory."""
    rounds, most = 0, 2.0 * _PART_POINTS
    while points > most:
        rounds, most = rounds + 1, most * _MOST_CHILDREN / (_UNEVENNESS if rounds else 2)
    return rounds


def leaf_count(points: int, rounds: int, clouds: int) -> int:
    """The number of leaves, with those that stay empty."""
    return points // LEAF + rounds * (points // _PART_POINTS) + clouds


class PointTree:
    """The tree of some points, whose build is queued at once. `largest` bounds the points in a cloud."""

    def __init__(self, work: CheckedWork, rows: DeviceRows, layout: GroupLayout, largest: int) -> None:
        if not layout.has_table:  # With a mask, it then counts the visible rows.
            rows = rows[0 : layout.groups.lone.points]
        rounds, features = rounds_for(largest), rows.features
        self.leaves = leaf_count(len(rows), rounds, layout.frames)
        # The nodes above the leaves are the parts after each round, from the last round's up to the clouds.
        counts = [layout.frames + done * (len(rows) // _PART_POINTS) for done in range(rounds, -1, -1)]
        *firsts, nodes = itertools.accumulate(counts, initial=self.leaves)
        self._points = work.memory(LEAF * self.leaves * 16 * ceil_div(features + 1, 4))
        self._boxes = work.memory(nodes * 16 * ceil_div(2 * features + 1, 4))
        self._links = work.memory(LINK_BYTES * nodes, zeroed=True)
        self._origins = work.memory(8 * features * layout.frames)
        self.struct = Tree(
            points=Planes(self._points.address, LEAF * self.leaves),
            boxes=Planes(self._boxes.address, nodes),
            links=self._links.address,
            origins=self._origins.address,
            leaves=self.leaves,
            first_root=firsts[-1],
            rounds=rounds,
        )
        with work.step():
            _queue_build(
                work, rows, Building(rows.struct, layout.groups, self.struct), list(zip(firsts, counts, strict=True))
            )


def _queue_build(work: CheckedWork, rows: DeviceRows, job: Building, levels: list[tuple[int, int]]) -> None:
    """Queues the build's kernels.

    `levels` has the first node and the number of nodes in each level, from the leaves' parents up.
    """
    source, points, warps = source_for("tree_build", rows, FEATURES=rows.features), len(rows), _THREADS // 32

    def launch(name: str, blocks: int) -> None:
        work.launch(source, name, blocks, _THREADS, Building.from_buffer_copy(job))

    job.first_node, job.count = levels[-1]
    if rows.compute_dtype == "float64":
        launch("find_origins", ceil_div(job.count * rows.features, warps))
    job.parts, job.members = work.scratch(PART_BYTES * job.count, zeroed=True), work.scratch(8 * points)
    launch("start_parts", ceil_div(points, _THREADS))
    if job.tree.rounds:
        job.next_members, job.destinations = work.scratch(8 * points), work.scratch(8 * points)
    for first_child_node, children in reversed(levels[:-1]):
        job.first_child_node, job.children = first_child_node, work.scratch((PART_BYTES + 4) * children, zeroed=True)
        job.sizes, job.splits = job.children + PART_BYTES * children, work.scratch(SPLIT_BYTES * children)
        launch("choose_splits", job.count)
        launch("route_members", ceil_div(points, _ROUTED_POINTS))
        launch("place_children", ceil_div(job.count, warps))
        launch("move_members", ceil_div(points, _THREADS))
        job.first_node, job.count, job.parts = first_child_node, children, job.children
        job.members, job.next_members = job.next_members, job.members
    launch("make_leaves", job.count)
    for level in levels[: max(job.tree.rounds, 1)]:
        job.first_node, job.count = level
        launch("join_boxes", ceil_div(job.count, warps))

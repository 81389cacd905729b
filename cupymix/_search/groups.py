"""The table of groups of a stack, a ragged batch or a mask, which kernels/neighbors/groups.cu writes."""

import ctypes
from collections.abc import Sequence
from ctypes import Structure, c_int64, c_uint32
from typing import Any

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._pairs.loops import TILE
from cupymix._pairs.resident import CheckedWork
from cupymix._search import structs
from cupymix._search.batch import SLOT_RUN, GroupLayout, SearchShape
from cupymix._search.masks import GROUPS_SOURCE, Visible


class Clouds(Structure):
    _fields_ = fields(Pointer, "offsets") + fields(c_int64, "rows") + fields(Pointer, "visible visible_count")


class Grouping(Structure):
    _fields_ = (
        fields(Clouds, "queries points")
        + fields(Pointer, "table pending")
        + fields(c_uint32, "count first_query end_query least_queries least_points most_parts least_part_tiles")
    )


class GroupTable:
    """The table, in the GPU's memory.

    The host never reads it, and sizes memory and grids by bounds that hold for any offsets.
    """

    def __init__(
        self,
        work: CheckedWork,
        shape: SearchShape,
        offsets: Sequence[Any],
        least_framed: tuple[int, int],
        scan_parts: tuple[int, int] = (1, 1),
        visible: Visible | None = None,
    ) -> None:
        """Allocates the table.

        `least_framed` is a route's. `scan_parts` has the most parts in all, and the fewest tiles in one.
        """
        self._work, self._shape, self._least_framed = work, shape, least_framed
        self._memory = work.memory(ctypes.sizeof(structs.Group) * (shape.clouds + 1))
        x, y = (0 if side is None else side.data.ptr for side in offsets)
        self._job = job = Grouping(
            Clouds(x, shape.queries), Clouds(y, shape.points), self._memory.address, count=shape.clouds
        )
        if visible:
            job.points.visible, job.points.visible_count = visible.address, visible.count_address
        (job.least_queries, job.least_points), (job.most_parts, job.least_part_tiles) = least_framed, scan_parts

    def write(self, rows: slice, pending: int = 0) -> None:
        """Queues the table for a batch of the queries. `pending` has each group's count of those left to the scan."""
        job = Grouping.from_buffer_copy(self._job)
        job.first_query, job.end_query, job.pending = rows.start, rows.stop, pending
        self._work.launch(GROUPS_SOURCE, "plan_groups", 1, min(1024, 32 * (job.count // 32 + 1)), job)

    def layout(self, queries: int) -> GroupLayout:
        """Bounds the frames, slots and panels of a batch of so many queries."""
        shape, (least_queries, least_points) = self._shape, self._least_framed
        frames = max(1, min(shape.clouds, shape.queries // least_queries, shape.points // least_points))
        # A batch may begin and end inside a group.
        runs = max(1, (queries + (SLOT_RUN - 1) * min(frames, queries // least_queries + 2)) // SLOT_RUN)
        panels = (shape.points + (TILE - 1) * frames) // TILE
        if not shape.is_ragged:
            runs, panels = min(runs, frames * ceil_div(least_queries, SLOT_RUN)), frames * shape.panels
        groups = structs.Groups(table=self._memory.address, visible=self._job.points.visible, count=shape.clouds)
        return GroupLayout(groups, frames, SLOT_RUN * runs, panels, has_table=True)

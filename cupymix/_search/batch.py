"""What a route is given: the shape of the search, for its plan, and then one batch of queries at a time."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import TILE
from cupymix._pairs.prepare import panel_steps
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._search import structs
from cupymix._search.goals import Nearest, Within
from cupymix._search.sources import Storage, rows_source

if TYPE_CHECKING:
    from cupymix._search.prepared import PreparedPoints

SLOT_RUN = 2 * TILE  # A group's queries are padded to two panels, which a block on Hopper takes at a time.


class SearchShape(NamedTuple):
    queries: int  # in all the clouds
    points: int  # or with a mask, at least those that it leaves
    features: int
    compute_dtype: str
    goal: Nearest | Within
    is_self: bool = False  # The queries are the points. Each is left out of its own list, or put first.
    clouds: int = 1
    is_ragged: bool = False  # The clouds' sizes are known only on the GPU.
    is_plain: bool = True  # The values are checked, and every query may find every point.
    has_tree: bool = False  # The points' tree is built, and is known to serve them well.
    excludes: bool = False  # by labels
    is_masked: bool = False
    by_product: bool = False  # Points are ranked by inner product, for which boxes and cells bound nothing.
    storage: Storage | None = None  # of the points
    has_codes: bool = False  # The points' 8-bit codes are made, and would be worth reading.

    def source(self, name: str, **constants: int | str) -> Source:
        """The kernel file of that name, for a search of this form."""
        return rows_source(name, self.compute_dtype, self.storage, by_product=self.by_product, **constants)

    @property
    def column_terms(self) -> int:
        """The words that a sweep needs for each point: its norm, and any label."""
        return 3 if self.excludes else 1

    @property
    def has_table(self) -> bool:
        """Whether its groups are in a table on the GPU."""
        return self.clouds > 1 or self.is_ragged

    @property
    def rank(self) -> int:
        """The rank of the score that sets a query's limit, or 0 for a radius. A query itself may take one place."""
        return self.goal.k + (self.is_self and not self.goal.self_first) if isinstance(self.goal, Nearest) else 0

    @property
    def steps(self) -> int:
        """The tensor-core instructions along a row."""
        return panel_steps(self.features, 1)

    @property
    def largest(self) -> tuple[int, int]:
        """The most queries and points that a cloud can have."""
        clouds = 1 if self.is_ragged else self.clouds
        return self.queries // clouds, self.points // clouds

    @property
    def panels(self) -> int:
        """The number of panels that an average cloud's points fill."""
        return ceil_div(self.points, self.clouds * TILE)


class GroupLayout(NamedTuple):
    """A batch's groups, and upper bounds on their frames, their slots for queries and their panels of points."""

    groups: structs.Groups
    frames: int
    slots: int
    panels: int
    has_table: bool = False

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def lone(queries: int, points: int, visible: int = 0) -> "GroupLayout":
        panels, order = ceil_div(points, TILE), structs.StridePermutation.of
        group = structs.Group(
            has_frame=1, queries=queries, points=points, order=order(points), tile_order=order(panels)
        )
        return GroupLayout(
            structs.Groups(visible=visible, lone=group, count=1), 1, SLOT_RUN * ceil_div(queries, SLOT_RUN), panels
        )


class Rounded(NamedTuple):
    """Both sides in fp16."""

    x_panels: int
    ranges: int
    points: structs.Quantising
    errors: structs.ScoreErrorBounds


@dataclass
class Batch:
    """Some of a search's queries, as a route is given them. Its scratch memory lasts for one `work.step()`."""

    work: CheckedWork
    shape: SearchShape
    rows: slice  # among all the queries
    search: structs.Search
    layout: GroupLayout
    queries: DeviceRows  # the batch's own
    points: "PreparedPoints"
    rounded: Rounded | None  # if the route uses panels
    plan_scan: (
        Callable[[int], object] | None
    )  # of a table of groups, given the address of their pending queries' counts
    advance: Callable[[float], None]  # tells a progress bar that such a share of the batch is queued
    refinement: Any = None  # a route's lists of hits, which a second pass uses again

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)


class Outputs(NamedTuple):
    """Where kernels write: contiguous distances, which may be None, indices, and perhaps squares and bands."""

    arrays: Sequence[Any]
    row_length: int = 1
    cloud_points: int = 0  # within which indices count, or 0

    def from_row(self, row: int) -> structs.Results:
        first, distances = row * self.row_length, self.arrays[0]
        return structs.Results(
            *(0 if array is None else array.data.ptr + first * array.itemsize for array in self.arrays),
            row_stride=self.row_length,
            in_float64=distances is not None and distances.itemsize == 8,
            cloud_points=self.cloud_points,
        )

"""What a route is given: the shape of the search, for its plan, and then one batch of queries at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._pairs.loops import TILE
from cupymix._pairs.prepare import panel_steps
from cupymix._pairs.resident import CheckedWork
from cupymix._search import structs
from cupymix._search.goals import Nearest, Within
from cupymix._search.prepared import Panels


class SearchShape(NamedTuple):
    queries: int
    points: int
    features: int
    compute_dtype: str
    goal: Nearest | Within
    skips_self: bool = False  # The queries are the points, and each is left out of its own list.

    @property
    def rank(self) -> int:
        """The rank of the score that sets a query's limit, or 0 for a radius. A query itself may take one place."""
        return self.goal.k + self.skips_self if isinstance(self.goal, Nearest) else 0

    @property
    def steps(self) -> int:
        """The tensor-core instructions along a row."""
        return panel_steps(self.features, 1)

    @property
    def panels(self) -> int:
        return ceil_div(self.points, TILE)


class Rounded(NamedTuple):
    """Both sides in fp16."""

    queries: Panels
    first_query: int  # of the batch, among those
    points: Panels


@dataclass
class Batch:
    """Its scratch memory lasts for one `work.step()`."""

    work: CheckedWork
    rows: slice  # among all the queries
    metric: str
    search: structs.Search
    rounded: Rounded | None  # if the route uses panels
    refinement: structs.Refinement | None = None  # the filter's lists of hits, which a second pass uses again

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)


def results_from(first_row: int, distances: Any, indices: Any) -> structs.Results:
    """Where kernels write. The arrays' rows have one length in memory, and `distances` may be None."""
    addresses = (0 if each is None else each.data.ptr + first_row * each.strides[0] for each in (distances, indices))
    return structs.Results(*addresses, indices.strides[0] // 8, distances is not None and distances.itemsize == 8)

"""Places a search once, and runs it there: on the host, on a GPU, or in blocks."""

from typing import Any

from cupymix._arrays.operand import Operand
from cupymix._search import progress
from cupymix._search.blocks import InBlocks
from cupymix._search.goals import Goal
from cupymix._search.halves import InHalves
from cupymix._search.index import Index
from cupymix._search.on_gpu import whole_search
from cupymix._search.scope import EVERYTHING, Scope


def find_whole(goal: Goal, index: Index, queries: Operand | None, like: Operand) -> tuple[Any, ...]:
    """Searches a Dask worker's chunk. Unlike `find`, it searches host arrays that do not fit on the GPU on the host."""
    return whole_search(index, queries, like, index.device_for(queries, goal.k), EVERYTHING).find(goal)


def find(
    goal: Goal, index: Index, queries: Operand | None, like: Operand | None, scope: Scope = EVERYTHING
) -> tuple[Any, ...]:
    """Returns what the goal asks for, as arrays of the kind of `like`, or NumPy's if that is None.

    No queries means the index's own points, each left out of its own list.
    """
    if progress.is_wanted.get() and not scope.advance:
        with progress.bar(len((queries or index.points).array)) as advance:
            return find(goal, index, queries, like, scope._replace(advance=advance))
    index.prepare_if_restored()
    device = index.wanted_device(queries, scope.clouds)
    if not len(index.points.array) or index.fits(queries, goal.k, device):
        return whole_search(index, queries, like, device, scope).find(goal)
    if scope.clouds:
        return InHalves(index, queries, like, device, scope, find).find(goal)
    return InBlocks(index, queries, like, device, scope).find(goal)

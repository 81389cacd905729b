"""What searches share once their device is chosen: their inputs, and the forms of their results."""

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import OnDevice
from cupymix._arrays.points import narrowest_float
from cupymix._metrics import METRICS
from cupymix._search.goals import Goal, Labels, Nearest, Within, blanks
from cupymix._search.index import Index
from cupymix._search.scope import Scope

INDEX = np.dtype(np.int64)
_SQUARES = np.dtype(np.float64), np.dtype(np.int8)


class Placed(abc.ABC):
    """A search whose device has been chosen. The arguments are those of `find`."""

    def __init__(self, index: Index, queries: Operand | None, like: Operand | None, device: Any, scope: Scope) -> None:
        self.index, self.queries, self.like, self.device, self.scope = index, queries, like, device, scope
        self.inputs = [index.points] if queries is None else [queries, index.points]
        self.count, dtypes = len(self.inputs[0].array), [operand.array.dtype for operand in self.inputs]
        self.dtype, self.compute_dtype = (
            np.dtype(narrowest_float(*dtypes)),
            METRICS[index.metric].compute_dtype(*dtypes),
        )

    def find(self, goal: Goal) -> tuple[Any, ...]:
        """Runs a search that gathers its results on the host, and returns them as arrays of the caller's kind."""
        with np.errstate(all="ignore"):
            found = self._find(goal)
        if (like := self.like) is None or like.device is None:
            return self._handed_back(found)
        with OnDevice(like.device, [like]):
            return tuple(results.copy_as_kind(array, like) for array in found)

    def _find(self, goal: Goal) -> tuple[Any, ...]:
        if isinstance(goal, Labels):
            return self._labels()
        return self._nearest(goal) if isinstance(goal, Nearest) else self._within(goal)

    @abc.abstractmethod
    def _nearest(self, goal: Nearest) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def _within(self, goal: Within) -> tuple[Any, ...]: ...

    def _labels(self) -> tuple[Any, ...]:
        return (self._nearest(Nearest(1, flat=True))[1].astype(np.int32),)

    def _dtypes(self, goal: Nearest | Within) -> tuple[np.dtype[Any], ...]:
        return (self.dtype, INDEX, *_SQUARES) if goal.with_squares else (self.dtype, INDEX)

    def _shape(self, goal: Nearest) -> results.Shape:
        queries = self.scope.shape or (self.count,)
        return queries if goal.flat else (*queries, goal.k)

    def _blank_lists(self, goal: Nearest) -> tuple[tuple[Any, ...], list[Any]]:
        """The results on the host: in their own shape, and with a row for each query."""
        found = tuple(results.empty_on_host(self._shape(goal), dtype) for dtype in self._dtypes(goal))
        for array, blank in zip(found, blanks(self.index.metric), strict=False):
            array.fill(blank)
        return found, [array.reshape(self.count, goal.k) for array in found]

    def _handed_back(self, found: Iterable[Any]) -> tuple[Any, ...]:
        like = self.like
        return tuple([results.hand_back(array, like) for array in found] if like else found)

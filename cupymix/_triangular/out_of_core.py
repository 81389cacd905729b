"""Cholesky and LAUUM of a lower triangle in host memory.

Panels are dealt to workers in turn. A worker keeps one on its device, streams the other columns that it
needs past it, and writes it back. Workers meet only in host memory.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from cupymix._triangular import panels as algorithms
from cupymix._triangular.plan import Cut

Array = NDArray[Any]


class Transport(Protocol):
    def fetched(self, matrix: Array) -> contextlib.AbstractContextManager[Any]: ...
    def store_lower(self, strips: Iterable[tuple[Array, Any]]) -> None: ...


class Worker(NamedTuple):
    tiles: algorithms.Tiles
    transport: Transport
    panel_like: Callable[[Array], Any]  # memory for one panel at a time


OpenWorker = Callable[[], contextlib.AbstractContextManager[Worker]]


class _Stopped(Exception):
    """Another worker has failed."""


class _Progress:
    """For each panel, the column that its worker has reached."""

    def __init__(self, panels: int) -> None:
        self._changed, self._reached = threading.Condition(), [0] * panels
        self.error: BaseException | None = None

    def reach(self, panel: int, column: int) -> None:
        with self._changed:
            self._reached[panel] = column
            self._changed.notify_all()

    def wait(self, panels: Iterable[int] = (), column: int = 0) -> None:
        with self._changed:
            for panel in panels:
                while self._reached[panel] < column and not self.error:
                    self._changed.wait()
            if self.error:
                raise _Stopped

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self.error = self.error or error
            self._changed.notify_all()


class Job:
    """`result` may be `source`, or its transpose for LAUUM. Only lower triangles are used and written."""

    def __init__(self, source: Array, result: Array, cut: Cut) -> None:
        self._source, self._result, self._strip, self._edges = source, result, cut.strip, cut.edges
        self._progress = _Progress(len(cut.edges) - 1)

    def cholesky(self, worker: Worker, number: int) -> None:
        first, panel = self._edges[number], self._load(worker, number)
        for earlier in range(number):
            self._progress.wait([earlier], self._edges[earlier + 1])
            for columns in self._strips(*self._edges[earlier : earlier + 2]):
                with worker.transport.fetched(self._result[first:, columns]) as strip:
                    algorithms.subtract_strip(worker.tiles, panel, strip)
        algorithms.factor(worker.tiles, panel, first)
        self._store(worker, number, panel)
        self._progress.reach(number, self._edges[number + 1])

    def lauum(self, worker: Worker, number: int) -> None:
        (first, end), panel = self._edges[number : number + 2], self._load(worker, number)
        algorithms.multiply_own_rows(worker.tiles, panel)
        for columns in self._strips(end, self._edges[-1]):
            with worker.transport.fetched(self._source[columns.start :, columns]) as strip:
                self._progress.reach(number, columns.stop)
                algorithms.multiply_later_rows(worker.tiles, panel[columns.start - first :], strip)
        self._progress.wait(range(number), end)  # Earlier panels need these columns of the source.
        self._store(worker, number, panel)

    def _strips(self, first: int, end: int) -> Iterator[slice]:
        for left in range(first, end, self._strip):
            self._progress.wait()
            yield slice(left, min(left + self._strip, end))

    def _in_panel(self, number: int, panel: Any) -> Iterator[tuple[tuple[slice, slice], Any]]:
        """Each strip of a panel, from its diagonal down: its place in the whole, and its view."""
        first = self._edges[number]
        for columns in self._strips(first, self._edges[number + 1]):
            left, right = columns.start - first, columns.stop - first
            yield (slice(columns.start, None), columns), panel[left:, left:right]

    def _load(self, worker: Worker, number: int) -> Any:
        first, end = self._edges[number : number + 2]
        panel = worker.panel_like(self._source[first:, first:end])
        for place, view in self._in_panel(number, panel):
            with worker.transport.fetched(self._source[place]) as strip:
                view[...] = strip
        return panel

    def _store(self, worker: Worker, number: int, panel: Any) -> None:
        worker.transport.store_lower((self._result[place], view) for place, view in self._in_panel(number, panel))

    def run(self, operation: str, workers: Sequence[OpenWorker]) -> None:
        """The first worker is this thread. The first error stops them all, and is raised once they have stopped."""
        do_panel, panels = getattr(self, operation), len(self._edges) - 1

        def work(rank: int) -> None:
            try:
                with workers[rank]() as worker:
                    for number in range(rank, panels, len(workers)):
                        do_panel(worker, number)
            except BaseException as error:
                self._progress.fail(error)

        threads = [threading.Thread(target=work, args=(rank,)) for rank in range(1, min(len(workers), panels))]
        for thread in threads:
            thread.start()
        work(0)
        for thread in threads:
            try:
                thread.join()
            except BaseException as interrupt:
                self._progress.fail(interrupt)
                thread.join()
        if self._progress.error:
            raise self._progress.error

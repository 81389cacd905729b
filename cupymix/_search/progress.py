"""A progress bar on standard error, for searches that turn out to be long."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Advance = Callable[[float], None]  # It is told of so many more queries done, from any thread.

is_wanted = ContextVar("cupymix_progress", default=False)

_QUIET_SECONDS = 2


@contextlib.contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """Gives the searches in a `with` block a progress bar, if it is wanted."""
    token = is_wanted.set(bool(wanted))
    try:
        yield
    finally:
        is_wanted.reset(token)


@contextlib.contextmanager
def bar(queries: int) -> Iterator[Advance]:
    """Opens the bar of one search, which shows only once that has been long. Yields the function that moves it."""
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(total=queries, desc="search", unit=" queries", unit_scale=True, delay=_QUIET_SECONDS) as shown:

        def advance(more: float) -> None:
            with lock:
                shown.update(min(more, queries - shown.n))  # A block that runs out of memory is searched again.

        yield advance


def scaled(advance: Advance | None, factor: float) -> Advance | None:
    """Returns the `advance` of a part of a search, whose queries each count as `factor` of the whole's."""
    return advance and (lambda more: advance(more * factor))

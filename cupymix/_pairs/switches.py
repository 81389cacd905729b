"""Private switches, with which tests and benchmarks reach what a plan would not choose."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from cupymix._pairs.loops import requested_loop


class Switches(NamedTuple):
    route: str | None = None  # taken if its bound is open; "local_centres" is three products about those
    loop: str | None = None
    repair_all: bool = False


_NONE = Switches()
_current: ContextVar[Switches | None] = ContextVar("cupymix_switches", default=None)


def current_switches() -> Switches:
    switches = _current.get() or _NONE
    if switches.loop is None and (loop := requested_loop()):
        return switches._replace(loop=loop)
    return switches


@contextlib.contextmanager
def switched(route: str | None = None, loop: str | None = None, repair_all: bool = False) -> Iterator[None]:
    token = _current.set(Switches(route, loop, repair_all))
    try:
        yield
    finally:
        _current.reset(token)

"""What the runner needs of a method."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cupymix.experiments.nodes import Parser


@dataclass(frozen=True)
class Bound:
    """A method with its inputs in place, converted as it wants them."""

    call: Callable[[], Any]  # what is timed; it returns the answer
    metric: str = "euclidean"
    on_host: bool = False  # even when the experiment is on a GPU
    rtol: float | None = None
    with_info: Callable[[], Any] | None = None  # returns an object with distances and fallback_fraction
    checked: Callable[[], Any] | None = None  # gives the answer instead, if the timed call lacks a part of it
    own_figures: Callable[[], dict[str, float]] = dict  # which only the method can tell, by their names in a result row
    is_judged: bool = True  # A floor, such as a copy, has a time but no answer.
    context: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


@dataclass(frozen=True)
class Method:
    bind: Callable[..., Bound]  # from (points, on_gpu, **settings)
    options: Mapping[str, Parser]

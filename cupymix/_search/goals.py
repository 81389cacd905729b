"""What a search is asked to find. `struct` names the goal's struct in kernels/neighbors/goals.cuh."""

import math
from dataclasses import dataclass
from typing import ClassVar

from cupymix._metrics import METRICS


def blanks(metric: str) -> tuple[float, ...]:
    """What a list that runs out ends in: its values, indices, and reference squares and bands."""
    return -math.inf if METRICS[metric].is_product else math.inf, -1, math.inf, 1


@dataclass(frozen=True)
class Nearest:
    """Each query's k nearest points: distances and indices."""

    k: int
    self_first: bool = False  # Each point, as a query, is the first of its own k.
    flat: bool = False  # k is 1, and has no axis in the results.
    with_squares: bool = False  # The reference's squares and bands too, by which results are merged.
    struct: ClassVar[str] = "KeepNearest"


@dataclass(frozen=True)
class Labels:
    """The index of each query's nearest point, in int32, and no distance."""

    k: ClassVar[int] = 1


@dataclass(frozen=True)
class Within:
    """All points within the scope's radius: distances and indices, as in `Nearest`, and last the offsets."""

    with_squares: bool = False
    k: ClassVar[int] = 1  # neighbours for which a query needs room before they are counted
    struct: ClassVar[str] = "KeepWithin"


Goal = Nearest | Labels | Within

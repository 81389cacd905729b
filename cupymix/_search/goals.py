"""What a search is asked to find. `struct` names the goal's struct in kernels/neighbors/goals.cuh."""

from dataclasses import dataclass
from typing import Any, ClassVar

from cupymix._arrays.host_data import checked_integer

# What a list that runs out ends in: its distances, indices, and reference squares and bands.
BLANKS = float("inf"), -1, float("inf"), 1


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


def check_k(k: Any, name: str, points: int | None = None, *, skips_self: bool = False) -> int:
    if (k := checked_integer(k, name)) < 1 or (points is not None and k > points - skips_self):
        limit = "" if points is None else f", which is {points - skips_self}"
        raise ValueError(f"{name}={k} must be from 1 to the number of {'other ' * skips_self}points{limit}")
    return int(k)


def check_include_self(include_self: bool, Y: Any) -> None:
    if include_self and Y is not None:
        raise ValueError("include_self needs Y=None, since a separate Y has no row that is the query itself")


def check_nearest_has_points(Y: Any) -> None:
    if Y is None:
        raise TypeError("nearest needs Y; for each row's nearest other row, use knn(X, k=1)")

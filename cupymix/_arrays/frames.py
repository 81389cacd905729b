"""Data frames' column labels. Columns are paired by position, so labels that disagree must not pass unnoticed."""

import collections
import warnings
from typing import Any


def column_labels(value: Any) -> list[Any] | None:
    """Returns a frame's labels, or None for any other value.

    For pyarrow they are `column_names`, as its `columns` are the data.
    """
    if not hasattr(value, "columns"):
        return None
    return list(value.column_names if hasattr(type(value), "column_names") else value.columns)


def check_same_columns(labels: dict[str, list[Any] | None]) -> None:
    """Takes the labels of two arguments, by name. The same ones in another order are an error, and others a warning."""
    (name, first), (other_name, second) = labels.items()
    if first is None or second is None or len(first) != len(second):
        return
    # By their text, since pandas allows labels such as NaN that do not equal themselves.
    first, second = list(map(str, first)), list(map(str, second))
    if first == second:
        return
    place = next(place for place, label in enumerate(first) if label != second[place])
    clash = f"column {place} is {first[place]!r} in {name}, but {second[place]!r} in {other_name}"
    if collections.Counter(first) == collections.Counter(second):
        raise ValueError(f"Feature names must be in the same order: {clash}; select the columns in one order")
    warnings.warn(f"{clash}, and they are paired by position; rename them, or pass arrays", stacklevel=4)


def check_paired_frames(x: Any, other: Any, other_name: str = "Y") -> None:
    """`check_same_columns` for X and another argument, if both are frames."""
    if hasattr(x, "columns") and hasattr(other, "columns"):
        check_same_columns({"X": column_labels(x), other_name: column_labels(other)})

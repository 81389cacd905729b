"""A target column, as numbers to regress or as labels to classify."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pyarrow import compute

from cupymix._io.choice import has_few_values
from cupymix._io.columns import MISSING, Column
from cupymix._io.features import check_distinct, coded


class Target(NamedTuple):
    classifies: bool
    read: Callable[[Column], Any]  # from this column, or from its like in another file


def _texts(column: Column) -> Any:
    levels, places = coded(column)
    if levels[0] == "":
        raise column.fault(int(places.argmin()), "the value is missing; fill it, or drop the row")
    return np.array(levels, object)[places]


def _text_target(column: Column, classify: bool | None) -> Target:
    levels, rows = coded(column)[0], len(column.cells)
    if not classify:
        check_distinct(column, levels, "--classify")
        if len(levels) > max(2, rows / 2):
            raise ValueError(
                f"the target {column.name!r} has {len(levels)} text values in {rows} rows, too many for classes; "
                "choose another, or set --classify"
            )
    return Target(True, _texts)


def target_of(column: Column, classify: bool | None) -> Target:
    """`classify` is what the user has said, if anything."""
    if getattr(column.cells, "ndim", 1) > 1 and classify:
        raise ValueError(f"the target {column.name!r} has several values in a row, and classes need one")
    if classify is False or getattr(column.cells, "ndim", 1) > 1:
        return Target(False, Column.numbers)
    if column.kind == "text" or (column.kind == "boolean" and column.lines is not None):
        return _text_target(column, classify)
    if column.kind == "boolean":
        return Target(True, lambda each: each.numbers().astype(bool))
    values, cells = column.values, column.text()
    distinct = len(np.unique(values)) if np.isfinite(values).all() else len(cells.unique())
    is_few = distinct == 2 or has_few_values(distinct, len(values))
    if not (is_finite := np.isfinite(values)).all():
        # A word among few numbers is one more label, unless it stands for a gap.
        words = {word.lower().lstrip("+-") for word in cells.filter(~is_finite).unique().to_pylist()}
        is_labels = words.isdisjoint({*MISSING, "inf", "infinity"}) and (classify or is_few)
        return _text_target(column, classify) if is_labels else Target(False, Column.numbers)
    is_whole = not (values % 1).any()
    if not (classify or distinct == 2 or (is_few and is_whole and distinct > 1)):
        return Target(False, Column.numbers)
    if not is_whole:
        return Target(True, lambda each: each.numbers().astype(str))
    if compute.any(compute.match_substring_regex(cells, r"^[-+]?(0\d|\d{16})")).as_py():
        return Target(True, _texts)
    return Target(True, lambda each: each.numbers().astype(np.int64))

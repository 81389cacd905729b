"""The rule for which columns are features, and finding columns by name."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyarrow import compute

from cupymix._io.columns import Column, Table, listed

_MOST_LEVELS, _LEAST_ROWS_A_LEVEL = 20, 10
_LEAST_COUNTED_ROWS = 5  # Fewer may count upward by chance.
_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # as pandas calls an index that it has read back
_ID = re.compile(
    r"(?i:index|level_\d|row|rownames|row.?(id|num(ber)?)|#|(.*[\W_])?(u?id|idx|no\.?|nr)|id[\W_].*)|.*[a-z]I[dD]"
)


class Choice(NamedTuple):
    """What the user has said of the columns, by name."""

    columns: Sequence[str] | None = None  # None leaves them to the rule
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    target: str | None = None
    id: str | None = None


def has_few_values(distinct: int, rows: int) -> bool:
    return distinct <= _MOST_LEVELS and distinct * _LEAST_ROWS_A_LEVEL < rows


def loosely(text: str) -> str:
    """Without what people vary when they type a name again: case, the forms of letters, and marks at its ends."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" #.")


class Names:
    """Finds a table's columns by name, or else by a name that is loosely the same."""

    def __init__(self, table: Table) -> None:
        self._table, self._columns = table, collections.defaultdict(list)
        for column in table.columns:
            self._columns[loosely(column.name)].append(column)

    def get(self, name: str | None) -> Column | None:
        near = [] if name is None else self._columns.get(loosely(name), [])
        if len(found := [column for column in near if column.name == name] or near) > 1:
            raise ValueError(f"{self._table.file} has {len(found)} columns called {name!r}; rename them")
        return found[0] if found else None

    def require(self, *names: str | None) -> None:
        for name in filter(None, names):
            self[name]

    def __getitem__(self, name: str) -> Column:
        if (found := self.get(name)) is None:
            names = [column.name for column in self._table.columns]
            near = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {listed(names)}"
            raise ValueError(f"{self._table.file} has no column {name!r}; {hint}")
        return found


def _role(column: Column, takes_categories: bool) -> str:
    """It is "feature", a reason to leave the column out, or a question."""
    if column.kind == "index" or _INDEX.fullmatch(column.name):
        return "an index"
    rows = len(column.cells)
    if column.kind == "number" and column.values.ndim == 1 and float(column.values[0]).is_integer():
        values = column.values
        if _ID.fullmatch(column.name) and not (np.floor(values) < values).any():
            distinct = compute.count_distinct(column.text()).as_py()
            return "an id" if distinct == rows else "has the name of an id, but its values repeat?"
        first = values.min() if rows >= _LEAST_COUNTED_ROWS else None
        if first in (0, 1) and values.max() == int(first) + rows - 1 and not np.ptp(np.sort(values) - np.arange(rows)):
            return f"counts from {int(first)}, so it may only number the rows?"
    if column.kind in ("number", "boolean"):
        return "feature"
    if takes_categories and is_category(column):
        return "feature"
    return (
        "text" if column.kind == "text" else f"has numbers with a unit or sign, such as {column.text()[0].as_py()!r}?"
    )


def is_category(column: Column) -> bool:
    """Whether it is text with few distinct values, and more than one."""
    is_text = column.kind != "number" and getattr(column.cells, "type", None) == "string"
    return is_text and has_few_values(count := len(column.text().unique()), len(column.cells)) and count > 1


def check_not_in_doubt(column: Column, role: str | None = None) -> None:
    """Raises, with the options that settle it, if the column may or may not be a feature."""
    if (role := role or _role(column, takes_categories=False)).endswith("?"):
        remedy = "remove them" if column.kind != "number" else f"set --include {column.name!r} to use it"
        raise ValueError(
            f"{column.file}: column {column.name!r} {role[:-1]}; {remedy}, or --exclude {column.name!r} to leave it out"
        )


def chosen_columns(table: Table, choice: Choice, *, takes_categories: bool = False) -> tuple[list[Column], str]:
    """The features; and for a note, the others that were left out and why. Every name of the choice must be there."""
    names = Names(table)
    apart = {names[name] for name in (*choice.exclude, choice.target, choice.id) if name is not None}
    given, included = ([names[name] for name in each] for each in (choice.columns or (), choice.include))
    if choice.target is not None and names[choice.target] in given + included:
        raise ValueError(f"{choice.target!r} is the target, so it cannot be among the columns too")
    if given:
        given = [column for column in given if column not in apart or column is names.get(choice.id)]
        roles = dict.fromkeys(given + included, "feature")
    else:
        # A matrix has no index and no names, so all its columns are features.
        candidates = table.columns if table.matrix is None else table.columns[: table.matrix.shape[1]]
        roles = {
            column: "feature" if table.matrix is not None else _role(column, takes_categories)
            for column in candidates
            if column not in apart
        } | dict.fromkeys(included, "feature")
    if len(roles) == 1 and next(iter(roles.values())).startswith("counts"):
        roles = dict.fromkeys(roles, "feature")
    for column, role in roles.items():
        check_not_in_doubt(column, role)
    if not (features := [column for column, role in roles.items() if role == "feature"]):
        shown = listed([column.name[:40] for column in table.columns])
        raise ValueError(f"{table.file} has no column of numbers to use; its columns are {shown}")
    others = [
        (role, [column.name for column in roles if roles[column] == role]) for role in ("an index", "an id", "text")
    ]
    return features, "".join(f"; left out {listed(group)} as {role}" for role, group in others if group)


def columns_note(table: Table, columns: list[Column], remark: str = "") -> str:
    """The line that tells the user which columns are used."""
    is_all = not table.has_names and len(columns) > 1 and columns == table.columns[: len(columns)]
    used = f"columns 1 to {len(columns)}" if is_all else listed([column.name for column in columns], 40)
    return f"{table.file}: using {used}{remark}"

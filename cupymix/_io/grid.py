"""From a grid of text cells to a table: its titles, header and decimal mark. What they leave in doubt is an error."""

import collections
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute

from cupymix._io.columns import MISSING, Column, Options, Table, listed

_PLAIN = re.compile(r"[-+]?(\d+(\.|[.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# Numbers with their thousands set apart count towards a column of numbers, and are then refused.
_GROUPED = r"[-+]?\d{1,3}([., '\xa0\u202f]\d{3})+([.,]\d+)?"
_ANY_NUMBER = re.compile(rf"{_PLAIN.pattern}|{_GROUPED}|[-+]?inf(inity)?|true|false", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(-?[$€£¥] ?)?[-+]?\d[\d.,]*( [^\d\s]{1,8}| ?[%°€$£¥]|[ckm]?[gm])?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 20_000
_YEARS = range(1900, 2101)


class Grid(NamedTuple):
    file: str
    columns: list[Any]  # of text, in Arrow
    lines: Any  # on which each row starts
    heights: Any  # of the rows, in lines
    ragged: dict[int, Any]  # Arrow's rows of another width, by their lines
    delimiter: str
    notes: list[str]


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(cell))


def _kind(cells: Any) -> str:
    """Numbers need only be half of the filled cells. The others will be errors, and no reason to drop a column."""
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    if filled and 2 * len(numbers := [*filter(is_number, filled)]) >= len(filled):
        return "boolean" if {cell.lower() for cell in numbers} <= {"true", "false"} else "number"
    return "number with a unit" if 2 * sum(map(bool, map(_WITH_UNIT.fullmatch, filled))) > len(filled) else "text"


def _numbers_are_names(first: list[str], body: list[list[str]]) -> bool | None:
    """Whether the first row is a header, from the columns of numbers; None if that is in doubt."""
    labels = [int(cell) for cell in first if cell.isdecimal()]
    words = [cell for cell in first if not is_number(cell) and cell.lower() not in MISSING]
    if not (numbers := sum(map(is_number, first))):
        return bool(words) or not first
    below = [cell for row in body for cell, top in zip(row, first, strict=True) if top.isdecimal()]
    whole, steps = [int(cell) for cell in below if cell.lstrip("-").isdecimal()], set(np.diff(labels).tolist())
    if below and len(labels) == numbers:
        if labels == list(range(numbers)) and (len(first) > 1 or not whole):  # as pandas names columns
            return True if not first[0] or (numbers > 2 and not whole) else None
        if all(label in _YEARS for label in labels) and 2 * sum(each in _YEARS for each in whole) < len(below):
            return True if len(steps) == 1 and 0 < abs(min(steps)) <= 10 else None if steps or not whole else False
        if numbers > 2 and min(steps) > 0 and len(body) > 3 and not whole:
            return None
    return None if words else False


def _decimal(grid: Grid, cells: list[str]) -> str:
    marked = [cell for cell in cells if ("," in cell or "." in cell) and _PLAIN.fullmatch(cell)]
    if certain := collections.Counter("," if "," in cell else "." for cell in marked if not _THOUSANDS.fullmatch(cell)):
        return max(".,", key=certain.__getitem__)
    if doubts := [cell for cell in marked if "," in cell or grid.delimiter == ";"]:
        raise ValueError(f"{grid.file}: {doubts[0]} may have decimals or thousands; set --decimal")
    return "."


def _filled_rows(grid: Grid) -> Any:
    empty = rows = np.arange(len(grid.lines))
    for column in grid.columns:
        if len(empty):
            some = column if len(empty) == len(column) else column.take(empty)
            empty = empty[np.asarray(compute.equal(compute.utf8_trim_whitespace(some), ""))]
    if len(empty) == len(rows):
        raise ValueError(f"{grid.file} has no rows")
    return np.delete(rows, empty)


def _count_titles(sample: list[list[str]], over_numbers: list[list[str]], lines: list[int]) -> int:
    """Of the rows of words that start the file, the fullest is the header, unless it fills only its first cell."""

    def is_words(row: int) -> bool:
        return 2 * sum(map(is_number, over_numbers[row])) < min(len(over_numbers[row]), sum(map(bool, sample[row])) + 1)

    words = list(itertools.takewhile(is_words, range(len(sample) - 1)))
    top = max(
        words, key=lambda row: (sum(map(bool, sample[row])), sample[row][0][:1] != "#", lines[row] - row), default=0
    )
    is_title = not any(sample[top][1:]) and any(sample[-1][1:]) and sample[top][0].lower() not in MISSING
    return len(words) if is_title else top


def _has_header(grid: Grid, line: int, over_numbers: list[list[str]], rows: list[list[str]]) -> bool:
    if (has_header := _numbers_are_names(over_numbers[0], over_numbers[1:])) is None:
        raise ValueError(f"{grid.file}, line {line}: this may be a header or data; set --header or --no-header")
    if not has_header and (above := grid.ragged.get(line - 1)) and not above.text.startswith("#"):
        problem = f"{grid.file}, line {line - 1}: it has {above.actual_columns} cells, and the rows {len(rows[0])}"
        if above.actual_columns == 1 and all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in rows):
            raise ValueError(f"{problem}; set --delimiter ';' if they are one column, or else --no-header")
        if above.actual_columns > 1 and abs(above.actual_columns - len(rows[0])) == 1:
            raise ValueError(f"{problem}; mend it if it is a header, or else set --no-header")
    if not has_header or any(map(is_number, over_numbers[0])):
        grid.notes.append(f"{grid.file}: took line {line} as {'the header' if has_header else 'data, with no header'}")
    return has_header


def _account_for_lines(grid: Grid, first_line: int, rows: Any) -> None:
    """Every line that is not one of these rows of data is a title, a comment, empty or an error."""
    for line, row in grid.ragged.items():
        cells = [cell.strip() for cell in row.text.split(grid.delimiter)]
        if not (row.text.startswith("# ") or (line < first_line and 2 * sum(map(is_number, cells)) <= len(cells))):
            widths = f"{row.actual_columns} cells, and the others have {len(grid.columns)}"
            raise ValueError(f"{grid.file}, line {line}: the row has {widths}; it starts {row.text[:20]!r}")
    ends, starts = (grid.lines + grid.heights)[rows[:-1]], grid.lines[rows[1:]]
    if skipped := [line for gap in np.flatnonzero(ends < starts) for line in range(ends[gap], starts[gap])]:
        grid.notes.append(f"{grid.file}: skipped these lines among the rows, which hold no data: {listed(skipped)}")


def table_of(grid: Grid, options: Options) -> Table:
    """The grid's rows of data, as columns with names and kinds."""
    rows = _filled_rows(grid)
    some = rows[: max(10, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(grid.columns)))]
    starts = [column[: some[-1] + 1].to_pylist() for column in grid.columns]
    sample, lines = [[cells[row].strip() for cells in starts] for row in some], grid.lines[some].tolist()
    kinds = [*map(_kind, zip(*sample[1:] or sample, strict=True))]
    numeric = [kind in ("number", "boolean") for kind in kinds]
    over_numbers = [list(itertools.compress(row, numeric)) for row in sample]

    top = _count_titles(sample, over_numbers, lines)
    if min([lines[0], *grid.ragged]) < lines[top]:
        grid.notes.append(f"{grid.file}: left out what is above the table, which starts on line {lines[top]}")
    has_header = _has_header(grid, lines[top], over_numbers[top:], sample) if options.header is None else options.header
    if not len(rows := rows[(start := top + has_header) :]):
        raise ValueError(f"{grid.file} has a header, but no rows")
    if has_header and len(over_numbers[0]) > 1 and _kind(over_numbers[start]) == "text" and any(over_numbers[start]):
        raise ValueError(f"{grid.file}, line {lines[start]}: it holds no numbers; if it gives units, delete it")
    _account_for_lines(grid, lines[top], rows)

    decimal = options.decimal or _decimal(grid, [cell for row in over_numbers[start:] for cell in row])
    names = [re.sub(r"^# *(?=\S)", "", name) if has_header else "" for name in sample[top]]  # NumPy adds the #.
    columns, row_lines, is_index = [], grid.lines[rows], has_header
    for place, (name, cells) in enumerate(zip(names, grid.columns, strict=True)):
        is_index = is_index and not name  # pandas leaves the columns of its index unnamed, and puts them first.
        kind = "index" if is_index else kinds[place] if start == 1 else _kind([row[place] for row in sample[start:]])
        cells = cells.take(rows) if rows[-1] - rows[0] >= len(rows) else cells[rows[0] : rows[-1] + 1]
        columns.append(Column(grid.file, name or str(place + 1), cells, kind, row_lines, decimal))
    with ThreadPoolExecutor(pyarrow.cpu_count()) as pool:
        list(
            pool.map(
                lambda column: column.kind == "number" and column.values, columns if len(rows) > _SAMPLE_ROWS else ()
            )
        )
    return Table(grid.file, columns, has_header, grid.notes)

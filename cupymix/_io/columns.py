"""A table as every format gives it: named columns, whose cells are read as numbers or as text when they are needed."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pyarrow import compute

from cupymix._arrays.points import check_values, take_points

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
MISSING = ("", "na", "n/a", "nan", "-nan", "null", "#n/a", "-", "?")


class Options(NamedTuple):
    """How a file is read. None means to find out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(eq=False)
class Column:
    """One column of a table, which knows its file and lines for errors."""

    file: str
    name: str
    cells: Any  # in Arrow. A NumPy array holds numbers already, and may have several for each row.
    kind: str  # "number", "boolean", "text", "number with a unit" or "index"
    lines: NDArray[Any] | None = None  # of each row, in a text file or spreadsheet
    decimal: str = "."
    _values: NDArray[Any] | None = None

    def fault(self, row: int, problem: str) -> ValueError:
        where = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return ValueError(f"{self.file}, {where}, column {self.name!r}: {problem}")

    def text(self, rows: Any = slice(None)) -> Any:
        """In Arrow, with "" for what is missing."""
        cells = pyarrow.array(self.cells[rows]) if isinstance(self.cells, np.ndarray) else self.cells[rows]
        return compute.utf8_trim_whitespace(cells.cast("string")).fill_null("")

    @property
    def values(self) -> NDArray[Any]:
        """With NaN for each cell that is not a number."""
        self._values = self._converted() if self._values is None else self._values
        return self._values

    def _converted(self) -> NDArray[Any]:
        if isinstance(cells := self.cells, np.ndarray):
            return cells
        if cells.type != "string" and not pyarrow.types.is_boolean(cells.type):
            return np.asarray(cells.to_numpy())
        if self.kind == "boolean":
            truth = compute.index_in(compute.utf8_lower(self.text()), pyarrow.array(["false", "true"]))
            return np.asarray(truth.cast("float64" if cells.type == "string" else "float32").to_numpy())
        if self.decimal == ",":
            cells = compute.replace_substring(compute.replace_substring(cells, ".", "!"), ",", ".")
        with contextlib.suppress(pyarrow.ArrowInvalid):
            return np.asarray(cells.cast("float64").to_numpy())
        is_number = compute.match_substring_regex(cells := compute.utf8_trim_whitespace(cells), _NUMBER)
        return np.asarray(compute.if_else(is_number, cells, None).cast("float64").to_numpy())

    def numbers(self) -> NDArray[Any]:
        """Its values, if all are finite and no whole number is rounded."""
        values = self.values
        if values.dtype.kind not in "biuf" or (self.kind == "text" and self.lines is None):
            raise ValueError(f"{self.file}, column {self.name!r} does not hold numbers")
        if -(2**53) < float(values.min()) <= float(values.max()) < 2**53:
            return values
        if not (is_finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
            row = int(is_finite.argmin())
            cell = str(values[row]) if isinstance(self.cells, np.ndarray) else self.text(slice(row, row + 1))[0].as_py()
            if cell.lower() in MISSING or values.ndim > 1:
                raise self.fault(row, f"the value is missing, or not finite ({cell[:40]!r}); fill it, or drop the row")
            hint = f"; the decimal mark is {self.decimal!r}, and thousands take none" * bool(re.match(r"\d+\W\d", cell))
            raise self.fault(row, f"{cell[:40]!r} is not a finite number{hint}")
        if values.ndim > 1:
            check_values(
                take_points(f"{self.file}, column {self.name!r}", values, stacks=False),
                finite=False,
                nonzero_rows=False,
            )
        elif values.dtype.kind != "f" or getattr(self.cells, "type", None) == "string":
            digits = compute.replace_substring_regex(self.text(), r"^([-+]?\d{16,})([.,]0*)?$|.+", r"\1")
            for row in np.flatnonzero(compute.binary_length(digits)).tolist():
                if int(digits[row].as_py()) != float(values[row]):
                    raise self.fault(
                        row, f"float64 cannot hold {digits[row]} exactly; subtract an offset, or exclude it"
                    )
        return values


class Table(NamedTuple):
    """All the columns of a file, before any is chosen as a feature."""

    file: str
    columns: Sequence[Column]
    has_names: bool  # Otherwise they are called 1, 2 and so on.
    notes: Sequence[str] = ()
    matrix: NDArray[Any] | None = None  # of which the first columns are views, in a file that holds one

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)


def listed(names: Sequence[Any], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)

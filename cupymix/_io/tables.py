"""A table from a file of any format that cupymix reads. Its ending gives the format, and any other is text."""

import contextlib
import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import compute, parquet, types

from cupymix._io import arrays
from cupymix._io.columns import Column, Options, Table, listed
from cupymix._io.delimited import read_grid
from cupymix._io.grid import Grid, table_of

_SPREADSHEETS = (".xlsx", ".xls", ".ods")


def _read_matrix(file: str, path: Path, ending: str, others: Collection[str]) -> Table:
    """`others` may name more arrays of a .npz file, which become columns."""
    matrix, named = arrays.read_arrays(file, path, ending, others)
    columns = [Column(file, str(place), cells, "number") for place, cells in enumerate(matrix.T, 1)]
    kinds = {"b": "boolean", **dict.fromkeys("iuf", "number")}
    for name, cells in named.items():
        columns.append(Column(file, name, cells, kinds.get(cells.dtype.kind, "text")))
    return Table(file, columns, False, (), matrix)


def _arrow_column(file: str, name: str, cells: Any) -> Column:
    """One of lists, as embeddings are stored, has a number for each place in them."""
    is_list = types.is_list(cells.type) or types.is_large_list(cells.type) or types.is_fixed_size_list(cells.type)
    flat = compute.list_flatten(cells) if is_list else cells
    flat = flat.cast(flat.type.value_type) if types.is_dictionary(flat.type) else flat
    is_number = types.is_integer(flat.type) or types.is_floating(flat.type) or types.is_decimal(flat.type)
    kind = "boolean" if types.is_boolean(flat.type) else "number" if is_number else "text"
    # Arrow rounds a decimal correctly only from its digits.
    as_text = types.is_decimal(flat.type) or types.is_large_string(flat.type)
    column = Column(file, name, flat.cast("string") if as_text else flat, kind)
    if not is_list:
        return column
    lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
    if kind == "text" or not lengths.any():
        return Column(file, name, cells, "text")
    # A list that is shorter than the longest has missing values, which are an error only if it is used.
    values = np.full((len(cells), lengths.max()), np.nan) if np.ptp(lengths) else column.values.reshape(len(cells), -1)
    if np.ptp(lengths):
        values[lengths == lengths.max()] = 0
    return Column(file, name, values, "number")


def from_arrow(file: str, table: Any) -> Table:
    if not len(table) or not table.columns:
        raise ValueError(f"{file} has no rows")
    columns = [_arrow_column(file, *pair) for pair in zip(table.column_names, table.columns, strict=True)]
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    for column in columns:
        column.kind = "index" if column.name in index else column.kind
    return Table(file, columns, True)


def _read_spreadsheet(file: str, path: Path, options: Options) -> Table:
    import python_calamine

    try:
        with path.open("rb") as opened, python_calamine.load_workbook(opened) as book:
            if options.sheet not in (None, *book.sheet_names):
                raise ValueError(f"{file} has no sheet {options.sheet!r}; it has {listed(book.sheet_names)}")
            sheets = map(book.get_sheet_by_name, [options.sheet] if options.sheet else book.sheet_names)
            sheet = max(sheets, key=lambda each: each.height * each.width)
            rows, first = sheet.to_python(), (sheet.start or (0, 0))[0] + 1
            notes = [f"{file}: read the sheet {sheet.name!r}; --sheet names another"] * (len(book.sheet_names) > 1)
    except python_calamine.CalamineError as error:
        raise ValueError(f"cannot read {file}: {error}") from error
    columns = [
        pyarrow.chunked_array([[str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in cells]])
        for cells in zip(*rows, strict=True)
    ]
    grid = Grid(file, columns, first + np.arange(len(rows)), np.ones(len(rows), int), {}, "\t", notes)
    return table_of(grid, options)


@contextlib.contextmanager
def _plain_file(path: Path) -> Iterator[Path]:
    """A pipe, standard input or a .gz file is copied into a file that can be mapped and read twice."""
    is_input, is_packed = str(path) == "-", path.suffix.lower() == ".gz"
    if not (is_input or is_packed) and path.is_file():
        yield path
        return
    if is_input and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("- stands for standard input, but no file is piped into it")
    with (
        contextlib.nullcontext(sys.stdin.buffer)
        if is_input
        else (gzip.open if is_packed else open)(path, "rb") as source,
        tempfile.NamedTemporaryFile() as copy,
    ):
        shutil.copyfileobj(source, copy)
        copy.flush()
        yield Path(copy.name)


def read_table(path: Path, options: Options | None = None, arrays_wanted: Collection[str] = ()) -> Table:
    """Every mistake in the file is a ValueError that names it. The path - is standard input."""
    file, options = "standard input" if str(path) == "-" else str(path), options or Options()
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        with _plain_file(path) as plain:
            if ending in _SPREADSHEETS:
                return _read_spreadsheet(file, plain, options)
            if ending in (".parquet", ".pq"):
                with parquet.ParquetFile(plain) as opened:
                    return from_arrow(file, opened.read())
            if ending in arrays.ENDINGS or arrays.is_numpy(plain):
                return _read_matrix(file, plain, ending, arrays_wanted)
            return table_of(read_grid(file, plain.read_bytes(), options), options)
    except (OSError, EOFError, zlib.error, pyarrow.ArrowException) as error:
        raise ValueError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from error

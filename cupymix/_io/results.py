"""A command's result, to standard output or to a file whose name gives its format."""

import contextlib
import csv
import errno
import io
import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pyarrow import parquet

from cupymix._files import replacing
from cupymix._io.text import spreadsheet_text

FORMATS = (".csv", ".tsv", ".npy", ".npz", ".parquet")

_CELLS_AT_ONCE = 2**16


class Part(NamedTuple):
    """A vector or a matrix of a result. All its parts have the same rows."""

    name: str
    values: NDArray[Any]
    headings: Sequence[str] | None = None  # of its columns; by default its name, with a number if there are several

    def columns(self) -> list[str]:
        if self.headings or self.values.ndim == 1:
            return list(self.headings or [self.name])
        return [f"{self.name}_{place + 1}" for place in range(self.values.shape[1])]


def _as_text(values: NDArray[Any]) -> list[list[str]]:
    """Numbers get the fewest digits that give them back."""
    rows = values.reshape(len(values), -1).astype(str).tolist()
    return rows if values.dtype.kind in "biuf" else [list(map(spreadsheet_text, row)) for row in rows]


def _write_text(file: Any, parts: list[Part], delimiter: str, header: bool) -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    names = [name for part in parts for name in part.columns()]
    if header:
        writer.writerow(map(spreadsheet_text, names))
    step = max(1, _CELLS_AT_ONCE // len(names))
    for top in range(0, len(parts[0].values), step):
        texts = (_as_text(part.values[top : top + step]) for part in parts)
        writer.writerows([cell for text in row for cell in text] for row in zip(*texts, strict=True))


def write_result(result: list[Part], path: Path | None, ids: Part | None = None, *, header: bool = True) -> None:
    """`ids` label the rows, in the first column. A .npy file gets the first part of the result alone."""
    parts = [ids, *result] if ids else result
    if path is None:
        return _write_text(sys.stdout, parts, ",", header)
    suffix = path.suffix.lower()
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, _without_objects(result[0].values))
        elif suffix == ".npz":
            np.savez(file, **{part.name: _without_objects(part.values) for part in parts})  # type: ignore[arg-type]
        elif suffix == ".parquet":
            columns = [column for part in parts for column in np.atleast_2d(part.values.T)]
            parquet.write_table(pyarrow.table(columns, [name for part in parts for name in part.columns()]), file)
        else:
            with io.TextIOWrapper(file, "utf-8", newline="") as text:
                _write_text(text, parts, "\t" if suffix == ".tsv" else ",", header)


def _without_objects(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy would pickle them."""
    return values.astype(str) if values.dtype == object else values


@contextlib.contextmanager
def mapped_result(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """An array to fill, which then becomes the .npy file. It may be larger than memory."""
    size, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(path.resolve().parent).free
    if size > free:
        raise OSError(errno.ENOSPC, f"it takes {size / 1e9:.4g} GB, and its disk has {free / 1e9:.4g} GB free", path)
    with replacing(path) as draft:
        array = np.lib.format.open_memmap(draft, "w+", dtype, shape)
        if hasattr(os, "posix_fallocate"):  # A disk that filled up under the map would kill the process.
            with draft.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        yield array
        array.flush()

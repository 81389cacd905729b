"""Matrices in binary files: .npy, .npz, .fvecs and .bvecs. All but .npz are memory-mapped."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMPY_ERRORS = (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
_VECTOR_TYPES = {".fvecs": "<f4", ".bvecs": "u1"}
ENDINGS = (".npy", ".npz", *_VECTOR_TYPES)

Arrays = tuple[NDArray[Any], dict[str, NDArray[Any]]]


def is_numpy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith((b"\x93NUMPY", b"PK\3\4"))


def _read_numpy(path: Path, others: Collection[str]) -> Arrays:
    if not is_numpy(path):
        raise ValueError("it is not a .npy or .npz file; write one with numpy.save")
    if isinstance(loaded := np.load(path, mmap_mode="r", allow_pickle=False), np.ndarray):
        return loaded, {}
    with loaded:
        if len(loaded.files) != 1 and "X" not in loaded.files:
            raise ValueError(f"it holds the arrays {loaded.files}; call the points X")
        points = "X" if "X" in loaded.files else loaded.files[0]
        return np.asarray(loaded[points]), {name: np.asarray(loaded[name]) for name in others if name in loaded.files}


def _read_vectors(path: Path, ending: str) -> NDArray[Any]:
    """Each record is its length, as a 32-bit integer, and then its values."""
    values, size = np.dtype(_VECTOR_TYPES[ending]), path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(4), "little", signed=True)
    if not 0 < length < 2**24 or size % (4 + length * values.itemsize):
        raise ValueError(f"its {size} bytes are not whole records of {length} values; it is cut short, or not {ending}")
    records = np.memmap(path, [("length", "<i4"), ("values", values, (length,))], "r")
    if len(others := np.flatnonzero(records["length"] != length)):
        raise ValueError(f"row {others[0]} has {records['length'][others[0]]} values, and the first {length}")
    return np.asarray(records["values"])


def read_arrays(file: str, path: Path, ending: str, others: Collection[str]) -> Arrays:
    """The points; and by name, those of the `others` that a .npz file has."""
    try:
        points, named = (_read_vectors(path, ending), {}) if ending in _VECTOR_TYPES else _read_numpy(path, others)
    except NUMPY_ERRORS as error:
        raise ValueError(f"cannot read {file}: {error}") from error
    if points.ndim != 2 or not points.size or points.dtype.kind not in "biuf":
        raise ValueError(
            f"{file} holds {points.dtype} of shape {points.shape}; it needs a matrix of real numbers, one point a row"
        )
    for name, array in named.items():
        if array.shape[:1] != points.shape[:1] or array.ndim > 2 or not array.size:
            raise ValueError(f"{file} has {len(points)} rows, but its array {name!r} has the shape {array.shape}")
    return points, named

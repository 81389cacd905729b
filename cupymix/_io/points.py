"""Points from a file."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIGNATURES = (b"\x93NUMPY", b"PK")


def read_points(path: Path) -> NDArray[Any]:
    """A matrix from a .npy file, or from a .npz file that holds one array or calls it X."""
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith(_SIGNATURES):
                raise ValueError("it is not a .npy or .npz file; write one with numpy.save")
        points = _load(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if points.ndim != 2 or not points.size or points.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} holds {points.dtype} of shape {points.shape}; it needs a matrix of real numbers, one point a row"
        )
    return points


def _load(path: Path) -> NDArray[Any]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        if "X" not in loaded.files and len(loaded.files) != 1:
            raise ValueError(f"it holds the arrays {loaded.files}; call the points X")
        return np.asarray(loaded["X" if "X" in loaded.files else loaded.files[0]])

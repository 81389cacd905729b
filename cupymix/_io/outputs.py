"""Whether a file may be written: it must not be an input, nor hold something of another kind."""

import codecs
import contextlib
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

from cupymix._files import check_writable, is_stream

_SIGNATURES = {b"\x93NUMPY": ".npy", b"PAR1": ".parquet", b"\x89PNG": ".png", b"%PDF": ".pdf"}


def _kind_of(path: Path) -> str:
    """From its content: "model", "text", a format's ending, or "other"."""
    with path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"PK\3\4"):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            start += " ".join(archive.namelist()).encode()
        return "model" if b"model.json" in start else ".npz" if b".npy" in start else "other"
    if known := [kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)]:
        return known[0]
    if start.startswith((b"<?xml", b"<svg")):
        return ".svg" if b"<svg" in start else "other"
    return "text" if b"\0" not in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "other"


def _is_same_file(path: Path, other: Path) -> bool:
    if os.path.realpath(path) == os.path.realpath(other):
        return True
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(0) if str(other) == "-" else other.stat())
    return False


def check_output(path: Path, others: Iterable[Path] = (), *, is_model: bool = False, start: bytes = b"") -> None:
    """`others` are the job's other files. An old file must be of the kind to be written, and begin with `start`."""
    if (path.is_file() or not path.exists()) and any(_is_same_file(path, other) for other in others):
        raise ValueError(f"writing {path} would write over another file of this command; choose another name")
    check_writable(path)
    if path.is_file() and not is_stream(path) and path.stat().st_size and os.access(path, os.R_OK):
        ending = path.suffix.lower()
        kind = "model" if is_model else "text" if ending in (".csv", ".tsv", ".json") else ending
        with path.open("rb") as file:
            if _kind_of(path) != kind or file.read(len(start)) != start:
                what = "a table of results" if start else "a model" if is_model else f"a {ending} file"
                raise ValueError(f"{path} holds something else than {what}; choose another name, or delete it first")

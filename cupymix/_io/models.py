"""Estimators in files: a ZIP archive of `model.json` and numbered .npy arrays. docs/files.md has the format."""

import functools
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda import capacity
from cupymix._files import replacing
from cupymix._io.arrays import NUMPY_ERRORS
from cupymix._io.estimators import model_of, state_of
from cupymix._io.outputs import check_output
from cupymix._io.values import decode, encode

FORMAT, VERSION = "cupymix model", 2

_DOCUMENT = "model.json"
_MOST_DOCUMENT_BYTES = 2**26
# `save` does not compress, so these allow for any archiver that later does.
_MOST_EXPANSION = 1000
_FREE_VALUES, _MOST_VALUES_A_BYTE = 2**17, 4  # in the JSON


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes one of cupymix's estimators, fitted or not, to a file that `load` reads on any machine.

    A Falkon or neighbour model contains rows that it was fitted on. An old model keeps its mode and owner, and is
    replaced only by a whole new one.

    Raises:
        ValueError: If the file holds something else than a model.
    """
    (name, state), arrays = state_of(estimator), list[NDArray[Any]]()
    content = {key: encode(value, arrays) for key, value in state.items()}
    document = json.dumps({"format": FORMAT, "version": VERSION, "estimator": name, **content})
    if len(document) > _MOST_DOCUMENT_BYTES:
        raise ValueError("the estimator's parameters are too long to save; give large ones as arrays, not lists")
    check_output(Path(path), is_model=True)
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, taken: set[str], number: int) -> NDArray[Any]:
    """Each is read once at most, so the arrays take no more memory than the archive unpacks to."""
    member, npy = archive.getinfo(f"{number}.npy"), np.lib.format
    if member.filename in taken:
        raise ValueError(f"{member.filename} is named twice")
    taken.add(member.filename)
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if file.tell() + size != member.file_size or (not size and max(shape, default=0) > _FREE_VALUES):
            raise ValueError(f"{member.filename} is not of the size that it states")
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))


class _Refused(ValueError):
    """With a message that needs nothing added."""


def _document(path: Path, archive: zipfile.ZipFile) -> dict[str, Any]:
    size, unpacked = path.stat().st_size, sum(member.file_size for member in archive.infolist())
    if unpacked > (most := min(capacity.host_memory(), _MOST_DOCUMENT_BYTES + _MOST_EXPANSION * size)):
        raise _Refused(
            f"{path} unpacks to {unpacked / 1e9:.3g} GB; the most for it on this machine is {most / 1e9:.3g}"
        )
    document = None
    if _DOCUMENT in archive.namelist() and (member := archive.getinfo(_DOCUMENT)).file_size <= _MOST_DOCUMENT_BYTES:
        with archive.open(member) as file:
            text = file.read(member.file_size)  # With no size, all that it holds is unpacked, whatever it states.
        values, most = (
            sum(map(text.count, (b",", b"[", b"{"))),
            _FREE_VALUES + _MOST_VALUES_A_BYTE * member.compress_size,
        )
        if values > most:
            raise _Refused(f"{path} unpacks to {values} values; the most for a file of its size is {most}")
        document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Refused(f"{path} is not a cupymix model; write one with cupymix.save")
    if document["version"] not in range(1, VERSION + 1):
        raise _Refused(
            f"{path} has format version {document['version']!r}, and this cupymix reads up to {VERSION}; upgrade it"
        )
    return document


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote, with its arrays in NumPy. No GPU is needed, and nothing in the file is run.

    A model that a command fitted on scaled columns or categories is a scikit-learn `Pipeline`, which applies those
    and then the estimator.

    Raises:
        ValueError: If the file is damaged, is not a model, or comes from a newer cupymix.
    """
    path = Path(path)
    with path.open("rb") as file:
        if file.read(2) != b"PK" or not file.seekable():
            raise ValueError(f"{path} is not a cupymix model in a plain file; write one with cupymix.save")
        try:
            with zipfile.ZipFile(file) as archive:
                document, read_array = _document(path, archive), functools.partial(_read_array, archive, set())
                return model_of(
                    document["estimator"], {key: decode(value, read_array) for key, value in document.items()}
                )
        except _Refused as refusal:
            raise ValueError(str(refusal)) from None
        except (*NUMPY_ERRORS, TypeError, LookupError, AttributeError, RuntimeError, OSError, OverflowError) as error:
            raise ValueError(f"{path} is damaged or cut short ({error!r}); save or copy it again") from error

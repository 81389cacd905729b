"""Estimators in files: a ZIP archive of `model.json` and numbered .npy arrays. docs/files.md has the format."""

import functools
import json
import math
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.placement import to_host
from cupymix._cuda import capacity
from cupymix._files import replacing
from cupymix._io.arrays import NUMPY_ERRORS
from cupymix._io.values import decode, encode
from cupymix._pairs.tolerance import checked_metric
from cupymix.cluster import KMeans
from cupymix.falkon import Falkon, LogisticFalkon
from cupymix.falkon._kernels import Kernel
from cupymix.neighbors import KNeighborsTransformer, NearestNeighbors
from cupymix.neighbors._index import restored

FORMAT, VERSION = "cupymix model", 1

_DOCUMENT = "model.json"
_MOST_DOCUMENT_BYTES = 2**26
_MOST_EXPANSION = 1000  # `save` does not compress, so this allows for any archiver that later does

# What a fitted estimator holds, but for `n_features_in_` and any `feature_names_in_`.
_SEARCH: dict[str, Any] = {"points": np.ndarray, "metric": str}
_FALKON: dict[str, Any] = {
    **dict.fromkeys(("dual_coef_", "components_"), np.ndarray),
    **{"kernel_": Kernel, "intercept_": float | int | np.ndarray, "n_iter_": int, "residual_": float},
    "penalty_": float | int,
}
_FITTED: dict[Any, dict[str, Any]] = {
    KMeans: {"cluster_centers_": np.ndarray, "labels_": np.ndarray, "inertia_": float, "n_iter_": int, "metric": str},
    NearestNeighbors: _SEARCH,
    KNeighborsTransformer: _SEARCH,
    Falkon: _FALKON,
    LogisticFalkon: {**_FALKON, "classes_": np.ndarray},
}


def _fitted_state(estimator: Any) -> dict[str, Any] | None:
    if not hasattr(estimator, "n_features_in_"):
        return None
    names = [*_FITTED[type(estimator)], "n_features_in_", "feature_names_in_"]
    state = {name: getattr(estimator, name) for name in names if name.endswith("_") and hasattr(estimator, name)}
    # Users may have put lists in the place of arrays.
    state = {name: np.asarray(value) if isinstance(value, list | tuple) else value for name, value in state.items()}
    if isinstance(estimator, KMeans):
        state["metric"] = estimator._metric
    elif "points" in names:
        state |= {"points": to_host(estimator._index.points).array, "metric": estimator._index.metric}
    return state


def _parameters(estimator: Any) -> dict[str, Any]:
    """Without functions, which only `fit` calls."""
    parameters = estimator.get_params(deep=False)
    for name in ("callback", "init"):
        if callable(parameters.get(name)):
            warnings.warn(f"{name} is a function, so the saved model has the default in its place", stacklevel=3)
            del parameters[name]
    return dict(parameters)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes one of cupymix's estimators, fitted or not, to a file that `load` reads on any machine.

    The file takes the place of an old one only when it is whole.
    """
    if hasattr(estimator, "_as_ordinary"):  # as those of `cupymix.distributed` do
        estimator = estimator._as_ordinary()
    if type(estimator) not in _FITTED:
        raise TypeError(f"save takes {', '.join(kind.__name__ for kind in _FITTED)}, not {type(estimator).__name__}")
    arrays: list[NDArray[Any]] = []
    content = {"parameters": encode(_parameters(estimator), arrays), "fitted": encode(_fitted_state(estimator), arrays)}
    document = json.dumps({"format": FORMAT, "version": VERSION, "estimator": type(estimator).__name__, **content})
    if len(document) > _MOST_DOCUMENT_BYTES:
        raise ValueError("the estimator's parameters are too long to save; give large ones as arrays, not lists")
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, number: int) -> NDArray[Any]:
    member, npy = archive.getinfo(f"{number}.npy"), np.lib.format
    with archive.open(member) as file:
        shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(
            file
        )
        if file.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"{member.filename} is not of the size that it states")
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))


class _Refused(ValueError):
    """With a message that needs nothing added."""


def _document(path: Path, archive: zipfile.ZipFile) -> dict[str, Any]:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > (most := min(capacity.host_memory(), _MOST_DOCUMENT_BYTES + _MOST_EXPANSION * path.stat().st_size)):
        raise _Refused(
            f"{path} unpacks to {unpacked / 1e9:.3g} GB; the most for it on this machine is {most / 1e9:.3g}"
        )
    document = None
    if _DOCUMENT in archive.namelist() and archive.getinfo(_DOCUMENT).file_size <= _MOST_DOCUMENT_BYTES:
        document = json.loads(archive.read(_DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Refused(f"{path} is not a cupymix model; write one with cupymix.save")
    if document["version"] != VERSION:
        raise _Refused(
            f"{path} has format version {document['version']!r}, and this cupymix reads {VERSION}; upgrade it"
        )
    return document


def _restore(estimator: Any, state: dict[str, Any]) -> None:
    for name, kind in {**_FITTED[type(estimator)], "n_features_in_": int}.items():
        if not isinstance(state[name], kind):
            raise TypeError(f"{name} is a {type(state[name]).__name__}")
        if name.endswith("_"):
            setattr(estimator, name, state[name])
    rows = next(state[name] for name in ("cluster_centers_", "components_", "points") if name in state)
    if rows.shape[1:] != (state["n_features_in_"],) or rows.dtype.kind not in "biufV":
        raise ValueError(f"its points are {rows.dtype} of shape {rows.shape}")
    if "feature_names_in_" in state:
        estimator.feature_names_in_ = state["feature_names_in_"]
    if isinstance(estimator, KMeans):
        checked_metric(state["metric"])
        estimator._metric, estimator._prepared = state["metric"], []
    elif isinstance(estimator, NearestNeighbors | KNeighborsTransformer):
        checked_metric(state["metric"])
        estimator._index, estimator.n_samples_fit_ = restored(rows, state["metric"]), len(rows)
        estimator.effective_metric_, estimator.effective_metric_params_ = state["metric"], {}


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote, with its arrays in NumPy. No GPU is needed, and nothing in the file is run.

    Raises:
        ValueError: If the file is damaged, is not a model, or comes from a newer cupymix.
    """
    path = Path(path)
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a cupymix model; write one with cupymix.save")
        try:
            with zipfile.ZipFile(file) as archive:
                document, read_array = (
                    _document(path, archive),
                    functools.cache(functools.partial(_read_array, archive)),
                )
                kind = {kind.__name__: kind for kind in _FITTED}[document["estimator"]]
                estimator = kind(**decode(document["parameters"], read_array))
                if (state := decode(document["fitted"], read_array)) is not None:
                    # Before penalties were chosen, a model had only the parameter.
                    _restore(estimator, {"penalty_": getattr(estimator, "penalty", None), **state})
        except _Refused as refusal:
            raise ValueError(str(refusal)) from None
        except (*NUMPY_ERRORS, TypeError, LookupError, AttributeError, RuntimeError, OSError) as error:
            raise ValueError(f"{path} is damaged or cut short ({error!r}); save or copy it again") from error
    return estimator

"""The cases of the `falkon` task, and how near a method comes to their answers."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.operand import take
from cupymix._arrays.placement import to_host
from cupymix._io.features import coded
from cupymix.experiments import data
from cupymix.experiments.entry import Entry, Skipped
from cupymix.experiments.method import Bound
from cupymix.experiments.nodes import Node, Parser, one_of, whole_number

Array = NDArray[Any]

_MOST_HELD_OUT = 2**14
_CHECKED_CENTRES = 16

_OPTIONS: dict[str, Parser] = {
    "operation": one_of("dmmv", "ridge", "logistic"),
    "n_components": whole_number(1),
    "sigma": Node.number,
    "penalty": Node.number,
    "standardize": Node.boolean,
}


def _extended(source: data.Source) -> data.Source:
    required = (*source.required, "operation", "n_components")
    return dataclasses.replace(source, options={**source.options, **_OPTIONS}, required=required)


SOURCES = {name: _extended(source) for name, source in data.SOURCES.items()}
FILE = _extended(dataclasses.replace(data.FILE, options={**data.FILE.options, "target": Node.text}))


class KernelCase(NamedTuple):
    operation: str
    x: Array
    centres: Array
    sigma: float
    penalty: float
    y: Array  # the targets; or for `dmmv`, v
    checked: Array  # rows that are held out; or for `dmmv`, a v whose product is cheap to check
    truth: Array  # their targets; or the centres at which that v is not zero


def _stored_targets(entry: Entry) -> Array | None:
    """The column that `target` names, or else a .npz file's y."""
    if not entry.file or not ("target" in entry.settings or entry.file.suffix.lower() == ".npz"):
        return None
    if (column := data.read_file(entry, "y").target) is None:
        return None
    are_labels = column.kind == "text" and entry.settings["operation"] == "logistic"
    if (stored := coded(column)[1] if are_labels else column.numbers()).ndim > 1:
        raise Skipped(f"the target in {entry.file} must hold one number for each of the {len(stored)} rows")
    return stored


def _targets(entry: Entry, x: Array, rng: np.random.Generator) -> Array:
    """The file's; or else a noisy wave along one direction."""
    if (stored := _stored_targets(entry)) is not None:
        return stored[: len(x)]
    along = x @ np.asarray(rng.standard_normal(x.shape[1]), x.dtype)
    wave = np.sin((along - along.mean()) / (along.std() or 1)) + 0.1 * rng.standard_normal(len(x))
    return np.asarray(wave > 0 if entry.settings["operation"] == "logistic" else wave)


def make_case(entry: Entry, seed: int) -> KernelCase:
    settings, rng = entry.settings, np.random.default_rng([seed, 1])
    x = data.make_points(dataclasses.replace(entry, settings={**settings, "y": "self"}), seed).x
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    if settings.get("standardize"):
        spread = x.std(axis=0, dtype=float)
        x = ((x - x.mean(axis=0, dtype=float)) / np.where(spread > 0, spread, 1)).astype(x.dtype)
    operation, size = settings["operation"], settings["n_components"]
    held_out = 0 if operation == "dmmv" else min(len(x) // 5 + 1, _MOST_HELD_OUT)
    if size > len(x) - held_out:
        raise Skipped(f"n_components is more than the {len(x) - held_out} rows to draw from")
    drawn = rng.choice(len(x), held_out + size, replace=False)
    shared = x[drawn[held_out:]], settings.get("sigma", x.shape[1] ** 0.5), settings.get("penalty", 1e-6)
    if operation == "dmmv":
        some, sparse = rng.choice(size, min(size, _CHECKED_CENTRES), replace=False), np.zeros(size, x.dtype)
        sparse[some] = 1
        return KernelCase(operation, x, *shared, rng.standard_normal(size).astype(x.dtype), sparse, some)
    y, aside = _targets(entry, x, rng), drawn[:held_out]
    if operation == "logistic":
        if len(np.unique(y)) != 2:
            raise Skipped("logistic needs a y with two values")
        y = y == y.max()
    return KernelCase(operation, np.delete(x, aside, 0), *shared, np.delete(y, aside), x[aside], y[aside])


class KernelReference:
    def __init__(self, case: KernelCase, seed: int) -> None:
        self._case, self.rows = case, case.truth
        if case.operation == "dmmv":
            from scipy.spatial.distance import cdist

            with np.errstate(all="ignore"):
                columns = np.exp(cdist(case.x, case.centres[case.truth], "sqeuclidean") / (-2 * case.sigma**2))
            self._exact = columns.T @ columns.sum(axis=1)

    def figures(self, bound: Bound) -> dict[str, float | None]:
        assert bound.checked
        case, got = self._case, to_host(take("the result", bound.checked())).array.astype(float).ravel()
        if case.operation == "dmmv":
            return {"worst_error": float(np.nan_to_num(abs(got[case.truth] / self._exact - 1).max(), nan=np.inf))}
        if case.operation == "ridge":
            loss = np.sqrt(np.mean((got - case.truth) ** 2))
        else:
            loss = np.mean(np.logaddexp(0, np.where(case.truth, -got, got)))
        return {"loss": float(loss) if np.isfinite(loss) else np.inf}

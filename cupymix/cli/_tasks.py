"""The commands that go from files of points to an answer. Each imports scikit-learn only if it needs it."""

import functools
import math
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from cupymix import distances
from cupymix._arrays.placement import device_for_host_data
from cupymix._arrays.points import check_values, narrowest_real, take_points
from cupymix._arrays.results import require_host_memory
from cupymix._cuda import capacity
from cupymix._io.choice import Choice, Table
from cupymix._io.results import FORMATS, Result, mapped_result, write_result
from cupymix._io.tables import read_table
from cupymix.cli._parser import note

_IMAGES = (".png", ".svg", ".pdf")
_SIGMA_ROWS = 2000


def _check_set_up(options: Namespace) -> None:
    """All that could lose the work or a file at the end."""
    given = vars(options)
    taken = {given[name].resolve() for name in ("x", "y", "model") if given.get(name)}
    for name, endings in ("output", FORMATS), ("plot", _IMAGES), ("save", None):
        if (path := given.get(name)) is None:
            continue
        if endings and path.suffix.lower() not in endings:
            hint = "; --save keeps the model" * (name == "output" and "save" in given)
            raise ValueError(f"--{name} {path} must end in one of {', '.join(endings)}{hint}")
        if path.resolve() in taken:
            raise ValueError(f"--{name} {path} would write over another file of this command; choose another name")
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"cannot write {path}: it needs to be a file, in a folder that exists and is writable")
        taken.add(path.resolve())
    try:
        device_for_host_data(repays_copy=False)
    except RuntimeError as error:
        raise ValueError(f"{error}; see cupymix info") from None


def _read(path: Path, options: Namespace, *, names: list[str] | None = None, target: str | None = None) -> Table:
    """`names` are the columns of an earlier file. If this one has names too, those are used, in that order."""
    choice = Choice(options.columns, target, options.delimiter, options.decimal, options.header, options.encoding)
    table = read_table(path, choice._replace(wanted=names))
    for text in table.notes:
        note(text)
    with np.errstate(over="ignore"):
        points = table.points.astype(options.dtype) if options.dtype else table.points
    is_cosine = getattr(options, "metric", "") == "cosine"
    check_values(take_points(str(path), points, stacks=False), finite=True, nonzero_rows=is_cosine)
    return table._replace(points=points)


def _like(path: Path, options: Namespace, names: list[str] | None, features: int, source: object) -> Any:
    points = _read(path, options, names=names).points
    if points.shape[1] != features:
        raise ValueError(f"{path} has {points.shape[1]} columns of numbers, and {source} has {features}; use --columns")
    return points


def _both(options: Namespace, target: str | None = None) -> tuple[Table, Any]:
    _check_set_up(options)
    first = _read(options.x, options, target=target)
    return first, _like(options.y, options, first.names, first.points.shape[1], options.x) if options.y else None


def _save(model: Any, table: Table, path: Path | None) -> None:
    if path:
        from cupymix._io.models import save

        if table.names:
            model.feature_names_in_ = np.array(table.names, object)
        save(model, path)


def _predictions(model: Any, points: Any) -> Result:
    if hasattr(model, "kneighbors"):
        found, indices = model.kneighbors(points)
        return {"neighbor": indices, "distance": found}
    if hasattr(model, "cluster_centers_"):
        return {"cluster": model.predict(points)}
    if not hasattr(model, "classes_"):
        return {"prediction": model.predict(points)}
    return {"prediction": model.predict(points), "probability": model.predict_proba(points).max(axis=1)}


def cdist(options: Namespace) -> None:
    table, others = _both(options)
    sides = table.points, table.points if others is None else others
    shape, dtype = tuple(map(len, sides)), np.dtype(narrowest_real(*(side.dtype for side in sides)))
    compute = functools.partial(distances.cdist, table.points, others, options.metric, rtol=options.rtol)
    size = math.prod(shape) * dtype.itemsize
    if size > capacity.planned_bytes(None) and options.output and options.output.suffix.lower() == ".npy":
        with mapped_result(options.output, shape, dtype) as out:
            compute(out=out)
    else:
        require_host_memory(size, "the distances", "write them to --output FILE.npy, or use knn")
        write_result({"distance": compute()}, options.output, header=False)


def knn(options: Namespace) -> None:
    from cupymix import neighbors

    table, searched = _both(options)
    found, indices = neighbors.knn(table.points, searched, k=options.k, metric=options.metric)
    write_result({"neighbor": indices, "distance": found}, options.output)


def kmeans(options: Namespace) -> None:
    from cupymix.cluster import KMeans

    _check_set_up(options)
    if options.plot:
        from cupymix.cli._plot import plot_clusters
    table, settings = _read(options.x, options), {"init": options.init, "metric": options.metric}
    model = KMeans(options.k, random_state=options.seed, verbose=sys.stderr.isatty(), **settings).fit(table.points)
    note(
        f"{options.k} clusters of {len(table.points)} rows in {model.n_iter_} steps, with inertia {model.inertia_:.6g}"
    )
    _save(model, table, options.save)
    if options.plot:
        plot_clusters(table, model.labels_, model.cluster_centers_, options.metric, options.plot)
    write_result({"cluster": model.labels_}, options.output)


def _sigmas(points: Any, sigma: float | None, seed: int) -> Any:
    """One for each column, in its own units, so that the saved model needs no scaler."""
    some = points[np.sort(np.random.RandomState(seed).permutation(len(points))[:_SIGMA_ROWS])].astype(np.float64)
    spreads = np.array([column.std(dtype=np.float64) if np.ptp(column * 1.0) else 1 for column in points.T])
    if sigma is None:
        gaps = distances.pdist(some / spreads)
        sigma = float(np.median(gaps[gaps > 0])) if gaps.any() else 1
    return sigma * spreads


def falkon(options: Namespace) -> None:
    from cupymix.falkon import Falkon, GaussianKernel, LogisticFalkon

    table, new = _both(options, options.target)
    assert table.target is not None
    values, is_text = np.unique(table.target), table.target.dtype.kind not in "biuf"
    classifies = len(values) == 2 and table.target.ndim == 1 and not options.regress
    if is_text and not classifies:
        raise ValueError(
            f"the target {options.target!r} has {len(values)} text values; it needs numbers, or two classes"
        )
    target = table.target
    if classifies and target.dtype.kind == "f":
        target = target.astype(np.int64) if not (values % 1).any() and abs(values).max() < 2**53 else target.astype(str)
    kernel = GaussianKernel(_sigmas(table.points, options.sigma, options.seed))
    settings = {"max_iter": options.max_iter, "random_state": options.seed, "verbose": sys.stderr.isatty()}
    model = (LogisticFalkon if classifies else Falkon)(kernel, options.penalty, options.centers, **settings)
    score = model.fit(table.points, target).score(table.points, target)
    kind, measure = ("a classifier of two classes", "the accuracy") if classifies else ("a regression", "R^2")
    note(f"fitted {kind} on {len(model.components_)} centres; on the rows that it saw, {measure} is {score:.4f}")
    result = _predictions(model, table.points if new is None else new)
    _save(model, table, options.save)
    write_result(result, options.output)


def predict(options: Namespace) -> None:
    from cupymix._io.models import load

    _check_set_up(options)
    model = load(options.model)
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"the model in {options.model} is not fitted")
    names = vars(model).pop("feature_names_in_", None)
    points = _like(options.x, options, None if names is None else list(names), model.n_features_in_, "the model")
    write_result(_predictions(model, points), options.output)

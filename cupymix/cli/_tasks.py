"""The commands that go from files of points to an answer. Each imports scikit-learn only if it needs it."""

import functools
import math
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from cupymix import distances
from cupymix._arrays.points import narrowest_float
from cupymix._arrays.results import require_host_memory
from cupymix._cuda import capacity
from cupymix._io.choice import Names
from cupymix._io.features import Features
from cupymix._io.results import Part, mapped_result, write_result
from cupymix.cli import _inputs
from cupymix.cli._set_up import check_set_up


def save_model(features: Features, estimator: Any, path: Path | None) -> None:
    if path:
        from cupymix._io.estimators import with_features
        from cupymix._io.models import save

        save(with_features(features, estimator), path)


def predictions(model: Any, points: Any) -> list[Part]:
    if hasattr(model, "kneighbors"):
        model.set_params(verbose=sys.stderr.isatty())
    if not hasattr(model, "predict"):
        found, indices = model.kneighbors(points)
        return [Part("neighbor", indices), Part("distance", found)]
    if hasattr(model, "cluster_centers_"):
        return [Part("cluster", model.predict(points))]
    if not isinstance(getattr(model, "classes_", None), np.ndarray):  # A list is that of several outputs.
        return [Part("prediction", model.predict(points))]
    chances, headings = model.predict_proba(points), [f"probability_{label}" for label in model.classes_]
    return [Part("prediction", model.classes_[chances.argmax(axis=1)]), Part("probability", chances, headings)]


def cdist(options: Namespace) -> None:
    check_set_up(options)
    _, inputs, points = _inputs.points_to_compare(options)
    shape, dtype = (len(points[0]), len(points[-1])), np.dtype(narrowest_float(*(side.dtype for side in points)))
    others = points[1] if options.y else None
    compute = functools.partial(distances.cdist, points[0], others, options.metric, rtol=options.rtol)
    size = math.prod(shape) * dtype.itemsize
    if size > capacity.planned_bytes(None) and options.output and options.output.suffix.lower() == ".npy":
        with mapped_result(options.output, shape, dtype) as out:
            compute(out=out)
        return
    require_host_memory(size, "the distances", "write them to --output FILE.npy, or use knn")
    across = inputs[-1].ids()
    result = Part("distance", compute(), across and list(map(str, across.values)))
    write_result([result], options.output, inputs[0].ids(), header=options.id is not None)


def knn(options: Namespace) -> None:
    from cupymix import neighbors
    from cupymix._search import showing_progress

    check_set_up(options)
    _, inputs, points = _inputs.points_to_compare(options, by_second=True)
    ids, searched = inputs[0].ids(), inputs[-1].ids()
    with showing_progress(sys.stderr.isatty()):
        found, indices = neighbors.knn(*points, k=options.k, metric=options.metric)
    measure = "product" if options.metric == "inner_product" else "distance"
    result = [Part("neighbor", searched.values[indices] if searched else indices), Part(measure, found)]
    write_result(result, options.output, ids)


def radius(options: Namespace) -> None:
    from cupymix import neighbors
    from cupymix._search import showing_progress

    check_set_up(options)
    _, inputs, points = _inputs.points_to_compare(options, by_second=True)
    with showing_progress(sys.stderr.isatty()):
        found, indices, offsets = neighbors.radius_neighbors(*points, radius=options.radius, metric=options.metric)
    sides, pairs = np.stack([np.arange(len(points[0])).repeat(np.diff(offsets)), indices]), []
    for name, rows, ids in zip(("query", "neighbor"), sides, (inputs[0].ids(), inputs[-1].ids()), strict=True):
        pairs.append(Part(name, ids.values[rows] if ids else rows))
    if options.output and options.output.suffix.lower() == ".npy":  # which holds one array
        pairs = [Part("pairs", np.column_stack([side.values for side in pairs]))]
    write_result([*pairs, Part("distance", found)], options.output)


def predict(options: Namespace) -> None:
    from cupymix._io.estimators import taken_apart
    from cupymix._io.models import load

    check_set_up(options)
    features, model = taken_apart(load(options.model))
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"the model in {options.model} is not fitted")
    if hasattr(model, "core_sample_indices_"):
        raise ValueError(
            f"the model in {options.model} is DBSCAN, which labels only its own rows; run dbscan on them all"
        )
    features, table = features or Features.of_estimator(model), _inputs.read(options.x, options)
    vars(model).pop("feature_names_in_", None)  # The columns are matched here.
    Names(table).require(options.id, *options.include, *options.exclude)
    given = _inputs.matched_input(table, features, _inputs.choice_of(options), None)
    points = _inputs.final_points(_inputs.unscaled_points(given, features, "the model"), given, features, options)
    write_result(predictions(model, points), options.output, given.ids())

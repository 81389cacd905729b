"""The commands that cluster the rows of a file."""

import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._io.features import Features
from cupymix._io.results import Part, write_result
from cupymix.cli import _inputs
from cupymix.cli._parser import note
from cupymix.cli._set_up import check_set_up
from cupymix.cli._tasks import save_model
from cupymix.cluster import DBSCAN, KMeans, silhouette_score


def _drawing(options: Namespace) -> Callable[[Features, Any, Any], None]:
    """Returns what draws any plot. Call it before the work, since Matplotlib may be missing."""
    if not options.plot:
        return lambda *_: None
    from cupymix.cli._plot import plot_clusters

    def draw(features: Features, points: Any, model: Any) -> None:
        names = [name + ", standardised" * options.standardize for name in features.feature_names()[:2]]
        if model.metric == "haversine":  # as on a map
            points, names = (np.degrees(points) if options.degrees else points)[:, ::-1], names[::-1]
        plot_clusters(points, names, model, options.plot)

    return draw


def _fitted_kmeans(options: Namespace, clusters: int, points: Any) -> KMeans:
    settings = {"init": options.init, "metric": options.metric, "verbose": sys.stderr.isatty()}
    return KMeans(clusters, random_state=options.seed, **settings).fit(points)


def _compare_counts(options: Namespace, points: Any) -> None:
    if options.k[-1] >= len(points):
        raise ValueError(f"a silhouette needs fewer clusters than the {len(points)} rows; lower -k")
    models = (_fitted_kmeans(options, clusters, points) for clusters in options.k)
    figures = [(model.inertia_, silhouette_score(points, model.labels_, metric=options.metric)) for model in models]
    inertias, silhouettes = np.array(figures).T
    note(f"the silhouette is greatest at -k {options.k[silhouettes.argmax()]}")
    parts = [Part("k", np.array(options.k)), Part("inertia", inertias), Part("silhouette", silhouettes)]
    if options.output and options.output.suffix.lower() == ".npy":  # which holds one array
        parts = [Part("figures", np.column_stack([part.values for part in parts]))]
    write_result(parts, options.output)


def kmeans(options: Namespace) -> None:
    check_set_up(options)
    if len(options.k) > 1 and (options.plot or options.save):
        raise ValueError("--plot and --save need one model; give -k one number")
    draw = _drawing(options)
    features, (given,), (points,) = _inputs.points_to_compare(options)
    if len(options.k) > 1:
        _compare_counts(options, points)
        return
    ids, model = given.ids(), _fitted_kmeans(options, options.k[0], points)
    note(f"{options.k[0]} clusters of {len(points)} rows in {model.n_iter_} steps, with inertia {model.inertia_:.6g}")
    save_model(features, model, options.save)
    draw(features, points, model)
    write_result([Part("cluster", model.labels_)], options.output, ids)


def dbscan(options: Namespace) -> None:
    check_set_up(options)
    draw = _drawing(options)
    features, (given,), (points,) = _inputs.points_to_compare(options)
    ids, model = given.ids(), DBSCAN(options.eps, min_samples=options.min_samples, metric=options.metric).fit(points)
    clusters, noise = model.labels_.max() + 1, (model.labels_ < 0).sum()
    advice = "; raise --eps, or lower --min-samples" * (not clusters)
    note(f"{clusters} cluster{'s' * int(clusters != 1)} of {len(points)} rows, with {noise} left as noise{advice}")
    draw(features, points, model)
    write_result([Part("cluster", model.labels_)], options.output, ids)

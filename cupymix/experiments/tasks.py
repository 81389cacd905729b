"""What each task offers and reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from cupymix.experiments import (
    batch_task,
    cluster_methods,
    dask_methods,
    data,
    distance_methods,
    falkon_cases,
    falkon_methods,
    indexing_cases,
    indexing_methods,
    linalg_task,
    neighbor_methods,
    octree_cases,
    octree_methods,
    paper_methods,
    training_task,
)
from cupymix.experiments.entry import Entry, Skipped
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Parser, whole_number
from cupymix.experiments.scoring import Reference
from cupymix.experiments.search_scoring import ClusterReference, NeighborReference


class Judge(Protocol):
    rows: Any  # that are checked

    def figures(self, bound: Bound) -> dict[str, float | None]:
        """By their names in a result row."""


@dataclass(frozen=True)
class Task:
    methods: Mapping[str, Method]
    judge: Callable[[Any, int], Judge]  # from a case and a seed
    figures: tuple[str, ...]  # beside the times; the first is the error that plots show
    case_options: Mapping[str, Parser] = field(default_factory=dict)  # which every case gives to every method
    takes_y: bool = True
    takes_seed: bool = False
    sources: Mapping[str, data.Source] = field(default_factory=lambda: data.SOURCES)
    file_source: data.Source | None = data.FILE
    make_case: Callable[[Entry, int], Any] = data.make_points


def _points_for_k(case: Entry, seed: int) -> data.Points:
    points = data.make_points(case, seed)
    if case.settings["k"] > (count := len(points.x if points.y is None else points.y)):
        raise Skipped(f"k is more than the {count} points")
    return points


def _points_to_cluster(case: Entry, seed: int) -> data.Points:
    return _points_for_k(replace(case, settings={**case.settings, "y": "self"}), seed)


_ERRORS, _K = ("worst_error", "beyond_rtol", "recomputed"), {"k": whole_number(1)}

TASKS = {
    "distances": Task(distance_methods.METHODS, Reference, _ERRORS),
    "paper": Task(paper_methods.METHODS, Reference, _ERRORS),
    "neighbors": Task(
        neighbor_methods.METHODS | dask_methods.NEIGHBOR_METHODS,
        NeighborReference,
        ("wrong", "kept", "megabytes"),
        _K,
        make_case=_points_for_k,
    ),
    "batches": Task(
        batch_task.METHODS,
        batch_task.BatchReference,
        ("wrong", "megabytes"),
        _K,
        takes_y=False,
        sources=batch_task.SOURCES,
        file_source=None,
        make_case=batch_task.make_case,
    ),
    "kmeans": Task(
        cluster_methods.METHODS | dask_methods.CLUSTER_METHODS,
        ClusterReference,
        ("wrong", "inertia", "megabytes"),
        _K,
        takes_y=False,
        takes_seed=True,
        make_case=_points_to_cluster,
    ),
    "indexing": Task(
        indexing_methods.METHODS,
        indexing_cases.IndexingReference,
        ("wrong",),
        sources=indexing_cases.SOURCES,
        file_source=None,
        make_case=indexing_cases.make_case,
    ),
    "falkon": Task(
        falkon_methods.METHODS,
        falkon_cases.KernelReference,
        ("worst_error", "loss", "megabytes"),
        takes_y=False,
        sources=falkon_cases.SOURCES,
        file_source=falkon_cases.FILE,
        make_case=falkon_cases.make_case,
    ),
    "linalg": Task(
        linalg_task.METHODS,
        linalg_task.TriangleReference,
        ("worst_error", "megabytes"),
        sources=linalg_task.SOURCES,
        file_source=None,
        make_case=linalg_task.make_case,
    ),
    "training": Task(
        training_task.METHODS,
        training_task.GradientReference,
        ("worst_error", "torch_megabytes"),
        takes_y=False,
        sources=training_task.SOURCES,
        file_source=None,
        make_case=training_task.make_case,
    ),
    "octree": Task(
        octree_methods.METHODS,
        octree_cases.CloudReference,
        ("worst_error", "megabytes"),
        takes_y=False,
        sources=octree_cases.SOURCES,
        file_source=octree_cases.FILE,
        make_case=octree_cases.make_case,
    ),
}
TASKS["paper_kmeans"] = replace(
    TASKS["kmeans"],
    methods=cluster_methods.PAPER_METHODS,
    figures=("wrong", "inertia", "steps", "ari", "ami", "recomputed"),
)
TASKS["farthest"] = replace(TASKS["batches"], methods=batch_task.FARTHEST_METHODS, judge=batch_task.SampleReference)
TASKS["kmeans_stacks"] = replace(TASKS["batches"], methods=batch_task.KMEANS_METHODS, judge=batch_task.StackReference)

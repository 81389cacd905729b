"""Pairwise distances at tensor-core speed, with every entry inside a proven tolerance."""

import importlib
from typing import TYPE_CHECKING, Any

from cupymix._version import __version__

if TYPE_CHECKING:
    from cupymix._arrays.placement import use_device
    from cupymix._build import build_cuda, get_include
    from cupymix._cuda.autotune import autotune
    from cupymix._io.models import load, save
    from cupymix._pairwise import pairwise_distances, pairwise_squared_distances
    from cupymix.cluster import DBSCAN, KMeans, kmeans, silhouette_samples, silhouette_score
    from cupymix.distances import CdistResult, cdist, pdist
    from cupymix.falkon import Falkon, LogisticFalkon
    from cupymix.neighbors import (
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsTransformer,
        NearestNeighbors,
        farthest_points,
        knn,
        nearest,
        radius_neighbors,
    )
    from cupymix.paper import DistanceResult, controlled_squared_distances, direct_squared_distances

__all__ = [
    "DBSCAN",
    "CdistResult",
    "DistanceResult",
    "Falkon",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LogisticFalkon",
    "NearestNeighbors",
    "__version__",
    "autotune",
    "build_cuda",
    "cdist",
    "controlled_squared_distances",
    "direct_squared_distances",
    "farthest_points",
    "get_include",
    "kmeans",
    "knn",
    "load",
    "nearest",
    "pairwise_distances",
    "pairwise_squared_distances",
    "pdist",
    "radius_neighbors",
    "save",
    "silhouette_samples",
    "silhouette_score",
    "use_device",
]

# Names load at first use, so that importing the package, or asking the command for help, loads nothing else.
_HOMES = {
    "_arrays.placement": "use_device",
    "_build": "build_cuda get_include",
    "_cuda.autotune": "autotune",
    "_io.models": "load save",
    "_pairwise": "pairwise_distances pairwise_squared_distances",
    "cluster": "DBSCAN KMeans kmeans silhouette_samples silhouette_score",
    "distances": "CdistResult cdist pdist",
    "falkon": "Falkon LogisticFalkon",
    "neighbors": "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer NearestNeighbors "
    "farthest_points knn nearest radius_neighbors",
    "paper": "DistanceResult controlled_squared_distances direct_squared_distances",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"cupymix.{home}"), name)
            return globals()[name]
    if name in ("cluster", "distances", "distributed", "falkon", "indexing", "linalg", "neighbors", "octree", "paper"):
        return importlib.import_module(f"cupymix.{name}")
    raise AttributeError(f"module 'cupymix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

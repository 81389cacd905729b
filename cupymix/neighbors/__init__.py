"""Exact neighbours."""

import importlib
from typing import TYPE_CHECKING, Any

from cupymix.neighbors._api import knn, nearest, radius_neighbors
from cupymix.neighbors._farthest import farthest_points

if TYPE_CHECKING:
    from cupymix.neighbors._estimators import KNeighborsTransformer, NearestNeighbors
    from cupymix.neighbors._predictors import KNeighborsClassifier, KNeighborsRegressor

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "farthest_points",
    "knn",
    "nearest",
    "radius_neighbors",
]


def __getattr__(name: str) -> Any:
    """The estimators load scikit-learn, so they wait until they are asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'cupymix.neighbors' has no attribute {name!r}")
    home = "_predictors" if name in ("KNeighborsClassifier", "KNeighborsRegressor") else "_estimators"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)

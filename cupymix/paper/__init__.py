"""The methods of Carson, Chen and Liu, "Computing k-means in mixed precision", as euclimix offers them."""

from typing import TYPE_CHECKING, Any

from cupymix.paper._api import (
    DistanceResult,
    controlled_squared_distances,
    direct_squared_distances,
    pairwise_distances,
    pairwise_squared_distances,
)

if TYPE_CHECKING:
    from cupymix.paper._kmeans import KMeans

__all__ = [
    "DistanceResult",
    "KMeans",
    "controlled_squared_distances",
    "direct_squared_distances",
    "pairwise_distances",
    "pairwise_squared_distances",
]


def __getattr__(name: str) -> Any:
    if name == "KMeans":  # It loads scikit-learn, which the functions do not need.
        from cupymix.paper._kmeans import KMeans

        return KMeans
    raise AttributeError(f"module 'cupymix.paper' has no attribute {name!r}")

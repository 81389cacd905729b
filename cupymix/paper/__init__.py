"""The methods of Carson, Chen and Liu, "Computing k-means in mixed precision", as euclimix offers them."""

from cupymix.paper._api import (
    DistanceResult,
    controlled_squared_distances,
    direct_squared_distances,
    pairwise_distances,
    pairwise_squared_distances,
)

__all__ = [
    "DistanceResult",
    "controlled_squared_distances",
    "direct_squared_distances",
    "pairwise_distances",
    "pairwise_squared_distances",
]

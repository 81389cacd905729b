"""Exact neighbours."""

from cupymix.neighbors._api import knn, nearest, radius_neighbors

__all__ = ["knn", "nearest", "radius_neighbors"]

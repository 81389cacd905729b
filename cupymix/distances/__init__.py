"""Matrices of distances."""

from cupymix.distances._api import CdistResult, cdist, pdist

__all__ = ["CdistResult", "cdist", "pdist"]

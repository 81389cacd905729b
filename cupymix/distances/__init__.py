"""Matrices of distances."""

from cupymix.distances._api import CdistResult, cdist, pdist
from cupymix.distances._segments import SegmentSums as SegmentSums  # for the silhouette, and not for users

__all__ = ["CdistResult", "cdist", "pdist"]

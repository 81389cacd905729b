"""Pairwise distances at tensor-core speed, with every entry inside a proven tolerance."""

from cupymix._arrays.placement import use_device
from cupymix._build import build_cuda
from cupymix._version import __version__
from cupymix.distances import CdistResult, cdist, pdist

__all__ = ["CdistResult", "__version__", "build_cuda", "cdist", "pdist", "use_device"]

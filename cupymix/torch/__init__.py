"""For PyTorch networks: operations on point clouds, and octree convolution, with autograd."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("cupymix.torch needs PyTorch: pip install torch") from error

from cupymix.torch._chamfer import chamfer_distance
from cupymix.torch._clouds import ball_query, knn_gather, knn_points, sample_farthest_points
from cupymix.torch._convert import convert
from cupymix.torch._graph import knn_graph
from cupymix.torch._modules import OctreeConv, OctreeDeconv

__all__ = [
    "OctreeConv",
    "OctreeDeconv",
    "ball_query",
    "chamfer_distance",
    "convert",
    "knn_gather",
    "knn_graph",
    "knn_points",
    "sample_farthest_points",
]

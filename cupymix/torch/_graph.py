"""`knn_graph`, with torch-cluster's signature."""

import math
from typing import Any

import torch

from cupymix import neighbors
from cupymix._operators.operator import Operator
from cupymix._search.inputs import check_k


def _edges(x: Any, k: int, metric: str, loop: bool, offsets: Any = None) -> Any:
    """Returns sources and targets, of shape (2, n, k). A row is its own source where it finds no other."""
    options: dict[str, Any] = {"metric": metric, "include_self": loop, "radius": math.inf, "check_finite": False}
    sources = neighbors.knn(x, k=k, x_offsets=offsets, **options)[1]
    targets = torch.arange(len(x), device=x.device)[:, None].expand_as(sources)
    return torch.stack([torch.where(sources < 0, targets, sources), targets])


@Operator(
    "knn_graph", "(Tensor x, Tensor batch, SymInt k, str metric, bool loop) -> Tensor", capturable=False
).computed_by
def _edges_in_clouds(x: Any, batch: Any, k: int, metric: str, loop: bool) -> Any:
    if (batch[1:] < batch[:-1]).any():
        raise ValueError("batch must be in rising order; sort the rows by it")
    _, clouds, sizes = batch.to(x.device).unique_consecutive(return_inverse=True, return_counts=True)
    edges = _edges(x, k, metric, loop, torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]))
    return edges[:, torch.arange(k, device=x.device) < sizes[clouds, None] - int(not loop)].contiguous()


_edges_in_clouds.set_fake(lambda x, *_: x.new_empty((2, torch.library.get_ctx().new_dynamic_size()), dtype=torch.int64))


def knn_graph(
    x: Any, k: int, batch: Any = None, loop: bool = False, flow: str = "source_to_target", cosine: bool = False
) -> Any:
    """Returns the edges from each row's k nearest to it, as a 2 x E tensor of rows of x.

    A row that is not finite, or zero under `cosine`, is no other row's neighbour, and all its edges come from itself.

    Args:
        x: Points of shape (n, D), or (n,).
        batch: Each row's cloud, in rising order. The call then waits for the GPU, to learn E. None means one cloud.
        loop: Each row is the first of its own k.
        flow: "source_to_target", or "target_to_source" for edges the other way.
        cosine: Search by cosine distance.
    """
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be one of source_to_target, target_to_source, not {flow!r}")
    if batch is not None and batch.shape != x.shape[:1]:
        raise ValueError(f"batch must hold the cloud of each of the {len(x)} rows")
    x, metric = x[:, None] if x.ndim == 1 else x, "cosine" if cosine else "euclidean"
    if (k := min(check_k(k, "k"), len(x) - int(not loop))) < 1:
        return torch.empty(2, 0, dtype=torch.int64, device=x.device)
    if batch is None:
        edges = _edges(x, k, metric, bool(loop)).flatten(1)
    else:
        edges = _edges_in_clouds(x.detach(), batch, k, metric, bool(loop))
    return edges if flow == "source_to_target" else edges.flip(0)

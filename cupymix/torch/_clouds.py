"""Operations on batches of padded point clouds, with PyTorch3D's signatures."""

import math
from typing import Any, NamedTuple

import torch

from cupymix import indexing, neighbors
from cupymix._arrays.tracking import is_tracked
from cupymix._operators.arguments import can_be_read
from cupymix._search.inputs import check_k
from cupymix.torch._sampling import farthest_indices


class Neighbours(NamedTuple):
    dists: Any  # squared, of shape (N, P1, K)
    idx: Any
    knn: Any  # the neighbours themselves, or None


def check_clouds(**clouds: Any) -> None:
    """Raises unless all are batches of as many clouds, with as many features, on one device."""
    for name, points in clouds.items():
        if not torch.is_tensor(points) or points.ndim != 3:
            found = tuple(points.shape) if torch.is_tensor(points) else type(points).__name__
            raise ValueError(f"{name} must be a tensor of shape (clouds, points, features), not {found}")
    if len({(len(points), points.shape[2], points.device) for points in clouds.values()}) > 1:
        found = " and ".join(f"{name} {tuple(points.shape)} on {points.device}" for name, points in clouds.items())
        raise ValueError(f"the clouds must agree in their number, features and device, but are {found}")


def per_cloud(name: str, values: Any, points: Any) -> Any:
    values = torch.as_tensor(values, device=points.device)
    if values.shape != points.shape[:1] or values.is_floating_point():
        raise ValueError(f"{name} must hold one integer for each of the {len(points)} clouds")
    return values


def real_rows(name: str, lengths: Any, points: Any) -> Any:
    """Which rows are not padding, or None if all are. Lengths on a GPU are not read, so as not to wait."""
    if lengths is None:
        return None
    lengths = per_cloud(name, lengths, points)
    if can_be_read(lengths) and ((lengths < 0) | (lengths > points.shape[1])).any():
        raise ValueError(f"{name} must be from 0 to the padded length, which is {points.shape[1]}")
    return torch.arange(points.shape[1], device=points.device) < lengths[:, None]


def take_rows(clouds: Any, index: Any) -> Any:
    """Returns clouds[n, index[n, ...]] for each n, with zeros where an index is out of range or negative."""
    each = index.flatten(1)[..., None].expand(-1, -1, clouds.shape[2])
    return indexing.gather(clouds, 1, each, check_indices=False).reshape(*index.shape, clouds.shape[2])


def _search(p1: Any, p2: Any, lengths1: Any, lengths2: Any, k: int, radius: float) -> tuple[Any, Any, Any]:
    """Returns the squares or None; the indices, with -1 for none; and where a list with no radius has an entry."""
    check_clouds(p1=p1, p2=p2)
    queries, points, k = real_rows("lengths1", lengths1, p1), real_rows("lengths2", lengths2, p2), check_k(k, "K")
    if not (p1.shape[1] and p2.shape[1] and radius >= 0):
        squares, index = None, torch.full((*p1.shape[:2], k), -1, device=p1.device)
    else:
        # Even an infinite radius lets k be more than the points. A finite one is a length, and not a square.
        metric = "sqeuclidean" if radius == math.inf else "euclidean"
        values, index = neighbors.knn(p1, p2, k=k, metric=metric, radius=radius, mask=points, check_finite=False)
        squares = values if metric == "sqeuclidean" else None
    is_due = torch.arange(k, device=p1.device) < (p2.shape[1] if points is None else points.sum(1)[:, None, None])
    if queries is not None:
        index, is_due = torch.where(queries[..., None], index, -1), is_due & queries[..., None]
    return squares, index, is_due


def _with_squares(p1: Any, p2: Any, squares: Any, index: Any, return_nn: bool) -> Neighbours:
    """The search's own `squares`, if it has any, will do where no gradient is wanted."""
    dtype = torch.promote_types(torch.promote_types(p1.dtype, p2.dtype), torch.float32)
    if squares is not None and not is_tracked(p1, p2):
        return Neighbours(
            torch.where(index >= 0, squares, 0).to(dtype), index, take_rows(p2, index) if return_nn else None
        )
    near = take_rows(p2, index)
    # Padding is left out before the squares, so that a NaN there spoils no gradient.
    differences = torch.where(index[..., None] >= 0, p1[:, :, None].to(dtype) - near.to(dtype), 0)
    return Neighbours(differences.square().sum(-1), index, near if return_nn else None)


def knn_points(
    p1: Any,
    p2: Any,
    lengths1: Any = None,
    lengths2: Any = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> Neighbours:
    """The K points of each cloud in p2 that are nearest to each point of that cloud in p1, exactly.

    Args:
        p1, p2: Clouds of shape (N, P1, D) and (N, P2, D).
        lengths1, lengths2: How many rows of each cloud are not padding. None means all.
        norm: Only 2.
        version, return_sorted: Accepted and ignored. Lists are always nearest first.
        return_nn: Return the neighbours' coordinates too.

    Returns:
        Squared distances and indices of shape (N, P1, K), both padded with 0, and the neighbours or None. Where a point
        that is not finite leaves a list short, the distance is NaN.
    """
    if norm != 2:
        raise ValueError(f"cupymix searches by Euclidean distance alone, so norm must be 2, not {norm}")
    squares, index, is_due = _search(p1, p2, lengths1, lengths2, K, math.inf)
    squares, _, near = _with_squares(p1, p2, squares, index, return_nn)
    return Neighbours(torch.where(is_due & (index < 0), math.nan, squares), index.clamp(min=0), near)


def knn_gather(x: Any, idx: Any, lengths: Any = None) -> Any:
    """Returns the rows of x, of shape (N, M, U), that the indices of `knn_points` name, in the shape (N, L, K, U).

    A cloud with fewer than K rows, by its `lengths`, has zeros in the places after those.
    """
    check_clouds(x=x)
    if idx.ndim != 3 or len(idx) != len(x):
        raise ValueError(f"idx has shape {tuple(idx.shape)}; pass that of `knn_points`, for {len(x)} clouds")
    if can_be_read(idx) and (idx >= x.shape[1]).any() and x.shape[1]:
        raise IndexError(f"idx holds {int(idx.max())}, and each cloud has {x.shape[1]} rows")
    counts = x.shape[1] if lengths is None else per_cloud("lengths", lengths, x)[:, None, None]
    return take_rows(x, torch.where(torch.arange(idx.shape[2], device=x.device) < counts, idx, -1))


def ball_query(
    p1: Any,
    p2: Any,
    lengths1: Any = None,
    lengths2: Any = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
) -> Neighbours:
    """`knn_points`, for the points that are nearer than `radius`. Indices are padded with -1, and all else with 0.

    Unlike PyTorch3D's, it keeps the nearest K of those, and not the first K.
    """
    if not radius >= 0:
        raise ValueError(f"radius must be zero or more, not {radius}")
    squares, index, _ = _search(p1, p2, lengths1, lengths2, K, math.nextafter(radius, -1))
    return _with_squares(p1, p2, squares, index, return_nn)


def sample_farthest_points(
    points: Any, lengths: Any = None, K: Any = 50, random_start_point: bool = False
) -> tuple[Any, Any]:
    """Picks K points of each cloud, each the farthest from those before it.

    Args:
        points: Clouds of shape (N, P, D).
        lengths: How many rows of each cloud are not padding. None means all.
        K: An integer, or one for each cloud. Only a tensor of them on a GPU makes the call wait for it.
        random_start_point: Start from a point that PyTorch's generator draws, and not from the first.

    Returns:
        The points picked, of shape (N, max K, D) and padded with 0; and their indices, padded with -1. A cloud
        with a value that is not finite gets points that are NaN.
    """
    check_clouds(points=points)
    real = real_rows("lengths", lengths, points)
    is_each = isinstance(K, list | tuple) or (not isinstance(K, int) and getattr(K, "shape", ()) != ())
    counts = per_cloud("K", K, points) if is_each else None
    k = check_k(max(K.tolist() if hasattr(K, "tolist") else K, default=1) if is_each else K, "K")
    index = farthest_indices(points.detach(), real, k, random_start_point)
    if counts is not None:
        index = torch.where(torch.arange(k, device=index.device) < counts[:, None], index, -1)
    is_spoilt = ~points.isfinite().all(2)
    is_spoilt = (is_spoilt if real is None else is_spoilt & real).any(1, keepdim=True) & (index >= 0)
    picked = take_rows(points, index)
    return torch.where(is_spoilt[..., None], math.nan, picked) if picked.is_floating_point() else picked, index

"""The chamfer distance, with PyTorch3D's signature."""

from typing import Any

import torch

from cupymix._operators.arguments import can_be_read
from cupymix.torch._clouds import check_clouds, knn_gather, knn_points, real_rows
from cupymix.torch._fused_chamfer import Reduction, fused_loss, suits


def _over_points(values: Any, real: Any, reduction: str | None) -> Any:
    """Reduces values that are zero for padding."""
    if reduction == "mean":
        return values.sum(1) / (max(values.shape[1], 1) if real is None else real.sum(1).clamp(min=1))
    return values.sum(1) if reduction == "sum" else values.amax(1) if reduction == "max" else values


def _turns(normals: Any, theirs: Any, real: Any, ignores_sign: bool) -> Any:
    """One less the cosine between each normal and its nearest point's."""
    if real is not None:
        normals = torch.where(real[..., None], normals, 0)
    cosines = torch.nn.functional.cosine_similarity(normals, theirs, dim=2, eps=1e-6)
    turns = 1 - (cosines.abs() if ignores_sign else cosines)
    return turns if real is None else torch.where(real, turns, 0)


def _check_reductions(batch: str | None, points: str | None, has_normals: bool) -> None:
    if batch not in ("mean", "sum", None) or points not in ("mean", "sum", "max", None):
        raise ValueError(
            f"batch_reduction must be mean, sum or None, and point_reduction one of those or max, "
            f"not {batch!r} and {points!r}"
        )
    if points is None and batch is not None:
        raise ValueError("with point_reduction=None, pass batch_reduction=None too")
    if points == "max" and has_normals:
        raise ValueError('point_reduction="max" takes no normals; leave them out')


def _composed(
    x: Any,
    y: Any,
    x_lengths: Any,
    y_lengths: Any,
    how: Reduction,
    both_normals: tuple[Any, Any] = (None, None),
    weights: Any = None,
    norm: int = 2,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """Computes any form of the loss from PyTorch's operations."""
    (both_ways, point_reduction, batch_reduction), has_normals = how, both_normals[0] is not None
    sides, losses, turns = (
        [("x_lengths", x, x_lengths, both_normals[0]), ("y_lengths", y, y_lengths, both_normals[1])],
        [],
        [],
    )
    for (name, own, lengths, normals), (_, other, its_lengths, its_normals) in (sides, sides[::-1])[: 1 + both_ways]:
        real, found = real_rows(name, lengths, own), knn_points(own, other, lengths, its_lengths, norm)
        losses.append(_over_points(found.dists[..., 0], real, point_reduction))
        if has_normals:
            theirs = knn_gather(its_normals, found.idx, its_lengths)[:, :, 0]
            turns.append(_over_points(_turns(normals, theirs, real, abs_cosine), real, point_reduction))

    def over_clouds(ways: list[Any]) -> Any:
        if point_reduction is None:
            ways = ways if weights is None else [way * weights[:, None] for way in ways]
            return tuple(ways) if both_ways else ways[0]
        each = torch.stack(ways).amax(0) if point_reduction == "max" else sum(ways[1:], ways[0])
        each = each if weights is None else each * weights
        if batch_reduction != "mean":
            return each.sum() if batch_reduction else each
        total = max(len(x), 1) if weights is None else torch.where(weights.sum() > 0, weights.sum(), 1)
        return each.sum() / total

    return over_clouds(losses), over_clouds(turns) if has_normals else None


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Any = None,
    y_lengths: Any = None,
    x_normals: Any = None,
    y_normals: Any = None,
    weights: Any = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The squared distance from each point of x to its nearest in y, plus the same from y to x.

    Args:
        x, y: Clouds of shape (N, P1, D) and (N, P2, D).
        x_lengths, y_lengths: How many rows of each cloud are not padding. None means all.
        x_normals, y_normals: Of the clouds' shapes, for a second loss: one less the cosine between nearest normals.
        weights: One for each cloud, zero or more.
        batch_reduction: "mean", "sum" or None.
        point_reduction: "mean" or "sum"; "max", which takes the greater direction; or None, for a pair of tensors.
        norm: Only 2.
        single_directional: From x to y alone.
        abs_cosine: A normal's sign does not count.

    Returns:
        The loss; and that of the normals, or None without both.
    """
    has_normals = x_normals is not None and y_normals is not None
    _check_reductions(batch_reduction, point_reduction, has_normals)
    check_clouds(x=x, y=y)
    if has_normals and (x_normals.shape[:2], y_normals.shape[:2]) != (x.shape[:2], y.shape[:2]):
        raise ValueError("x_normals and y_normals must have a row for each point of x and y")
    if weights is not None and (weights.shape != x.shape[:1] or (can_be_read(weights) and (weights < 0).any())):
        raise ValueError(f"weights must hold a number of zero or more for each of the {len(x)} clouds")

    how = Reduction(not single_directional, point_reduction, batch_reduction)
    is_usual = batch_reduction and point_reduction != "max" and weights is None and not has_normals and norm == 2
    if is_usual and suits(x, y, x_lengths, y_lengths):
        return fused_loss(x, y, x_lengths, y_lengths, how, _composed), None
    normals = (x_normals, y_normals) if has_normals else (None, None)
    return _composed(x, y, x_lengths, y_lengths, how, normals, weights, norm, abs_cosine)

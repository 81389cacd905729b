"""Farthest-point sampling of padded clouds, which never waits for the GPU."""

from typing import Any

import torch

from cupymix._arrays.operand import take
from cupymix._arrays.points import take_points
from cupymix._operators.operator import Operator
from cupymix._search.farthest import farthest


@Operator("farthest_points", "(Tensor clouds, Tensor starts, SymInt k) -> Tensor").computed_by
def _farthest(clouds: Any, starts: Any, k: int) -> Any:
    """The clouds are finite, and have k rows or more. Each start is one of its cloud's."""
    points = take_points("points", clouds.flatten(0, 1), stacks=False)
    return farthest(points, None, take("starts", starts.contiguous()).array, (len(clouds), k), checks=False)


_farthest.set_fake(lambda clouds, starts, k: starts.new_empty((clouds.shape[0], k)))


def farthest_indices(points: Any, real: Any, k: int, starts_at_random: bool) -> Any:
    """Returns k indices for each cloud, padded with -1. `real` says which rows are not padding, or is None."""
    clouds, rows, features = points.shape
    if not clouds or not rows:
        return torch.full((clouds, k), -1, device=points.device)
    sizes = rows if real is None else real.sum(1)
    starts = torch.zeros(clouds, dtype=torch.int64, device=points.device)
    if starts_at_random:
        starts = (torch.rand(clouds, dtype=torch.float64, device=points.device) * sizes).long()
    points = points.nan_to_num(0, 0, 0)
    if real is not None:
        # A copy of the first sample is at no distance, and loses ties by its index, so it comes after all real rows.
        points = torch.where(real[..., None], points, points.gather(1, starts[:, None, None].expand(-1, 1, features)))
    index = _farthest(points, starts, min(k, rows))
    if real is not None:
        index = torch.where(index < sizes[:, None], index, -1)
    return index if k <= rows else torch.nn.functional.pad(index, (0, k - rows), value=-1)

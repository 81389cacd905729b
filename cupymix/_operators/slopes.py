"""Each metric's derivative for single pairs of rows, from their differences in float64."""

from typing import Any

import torch

from cupymix._metrics import METRICS


def block_values(like: Any) -> int:
    """How many float64 values to work on at once: enough to fill a GPU, or few enough to stay in a CPU's cache."""
    return 2**23 if like.is_cuda else 2**18


def unit_rows(rows: Any) -> tuple[Any, Any]:
    """Returns float64 rows over their lengths, and the lengths. No square overflows or underflows."""
    greatest = rows.abs().amax(-1, keepdim=True)
    length = torch.linalg.vector_norm(scaled := rows / greatest, dim=-1, keepdim=True)
    return scaled / length, length * greatest


def through_normalising(gradient: Any, unit: Any, length: Any) -> Any:
    """The gradient of rows, from that of their unit vectors. Zero stays zero, even for a row that has none."""
    across = gradient - unit * (gradient * unit).sum(-1, keepdim=True)
    return torch.where((gradient == 0).all(-1, keepdim=True), 0, across / length)


def _direction(vectors: Any) -> Any:
    """Unit vectors, and zero for zero."""
    return torch.where((vectors == 0).all(-1, keepdim=True), 0, unit_rows(vectors)[0])


def _of_angle(x: Any, y: Any) -> Any:
    """The angle shrinks fastest along the bearing of y. In this form the bearing does not cancel for near points."""
    (latitude, longitude), (its_latitude, its_longitude) = x.unbind(-1), y.unbind(-1)
    turn, its_radius = its_longitude - longitude, its_latitude.cos()
    north = (its_latitude - latitude).sin() + 2 * latitude.sin() * its_radius * (turn / 2).sin().square()
    north, east = _direction(torch.stack([north, its_radius * turn.sin()], -1)).unbind(-1)
    return -torch.stack([north, east * latitude.cos()], -1)


def _slopes(x: Any, y: Any, name: str) -> Any:
    metric = METRICS[name]
    if metric.is_product:
        return y
    if metric.on_sphere:
        return _of_angle(x, y)
    if metric.on_unit_rows:
        unit, length = unit_rows(x)
        return through_normalising(unit - unit_rows(y)[0], unit, length)
    differences = x - y
    if not metric.takes_root:
        return 2 * differences
    return _direction(torch.where(differences.isinf().any(-1, keepdim=True), x / 2 - y / 2, differences))


def pair_gradients(grad: Any, x: Any, y: Any, metric: str) -> Any:
    """grad times the derivative of the metric by x, in float64, for rows that broadcast.

    It is zero where grad is, even for a row that is not finite; and where the distance is, even for an infinite grad.
    """
    grad, slopes = grad.double()[..., None], _slopes(x.double(), y.double(), metric)
    return torch.where((grad == 0) | (slopes == 0), 0, grad * slopes)

"""A point cloud whose arguments have been checked, and the nodes that are built from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.host_data import checked_integer, position
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import to_device, to_host
from cupymix._arrays.points import check_values, narrowest_float, take_points

MOST_DEPTH, MOST_ITEMS = 16, 2**15
MOST_NODES = 2**31 - 1  # at one depth
_MOST_FULL_NODES = 2**28


class Box(NamedTuple):
    """In the dtype in which cells are found."""

    low: NDArray[Any]
    high: NDArray[Any]

    @property
    def side(self) -> Any:
        return (self.high - self.low).max()


class Cloud(NamedTuple):
    """Contiguous arrays, all on the host or all on one GPU."""

    points: Any
    batch_ids: Any  # int64, or None
    attributes: list[Any]  # the normals and the features, or None for either
    box: Box
    depth: int
    full_depth: int
    batch_size: int

    @property
    def greatest(self) -> Any:
        """Of scaled positions, so that the upper faces belong to the last cells."""
        return np.nextafter(self.box.low.dtype.type(2**self.depth), self.box.low.dtype.type(0))


class Nodes(NamedTuple):
    """Lists by depth, and then the leaves' data."""

    keys: list[Any]
    children: list[Any]
    rows: list[Any]  # of the non-empty nodes
    point_to_leaf: Any
    means: list[Any]  # of the scaled positions and the two attributes


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not least <= (number := checked_integer(value, name)) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def take_cloud(points: Any, batch_id: Any, normals: Any, features: Any) -> dict[str, Operand]:
    """Those that are given, by name."""
    given = {"points": points, "normals": normals, "features": features}
    operands = {name: take_points(name, value, stacks=False) for name, value in given.items() if value is not None}
    if "points" not in operands:
        raise TypeError("points must be an array of shape (n, 3), not None")
    count = len(operands["points"].array)
    for name, operand in operands.items():
        shape = operand.array.shape
        if shape != (wanted := (count, shape[1] if name == "features" else 3)):
            raise ValueError(f"{name} has shape {shape}, but needs {wanted}: one row for each point")
    if count > MOST_NODES:
        raise ValueError(f"points has {count} rows; the most is {MOST_NODES}")
    if batch_id is not None:
        operands["batch_id"] = ids = take("batch_id", batch_id)
        if ids.array.shape not in ((count,), (count, 1)):
            raise ValueError(f"batch_id has shape {ids.array.shape}, but there are {count} points; give each one")
        if ids.array.dtype.kind not in "iu" and count:
            raise TypeError(f"batch_id must hold integers, not {ids.array.dtype}; convert it first")
    return operands


def _box(bounds: Any, points: Any, operand: Operand) -> Box:
    if isinstance(bounds, str):
        if not len(points):
            return Box(np.full(3, -1.0), np.ones(3))
        low, high = (np.array(corner.tolist()) for corner in (points.min(axis=0), points.max(axis=0)))
        if not np.isfinite([low, high]).all():
            check_values(operand, finite=True, nonzero_rows=False)
        corners = [low, high if (high > low).any() else np.maximum(low + 1, np.nextafter(low, np.inf))]
    elif bounds is None:
        corners = [np.float64(-1), np.float64(1)]
    elif not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"bounds must be 'auto' or (low, high), each a number or three, not {bounds!r}")
    else:
        corners = [to_host(take("bounds", corner)).array for corner in bounds]
    if any(np.shape(corner) not in ((), (3,)) or corner.dtype.kind not in "iuf" for corner in corners):
        raise ValueError(f"bounds must be 'auto' or (low, high), each a number or three, not {bounds!r}")
    with np.errstate(all="ignore"):
        box = Box(*(np.broadcast_to(corner, 3).astype(points.dtype) for corner in corners))
        if not ((box.low <= box.high).all() and 0 < box.side < np.inf):
            raise ValueError(f"the box from {box.low} to {box.high} needs a positive side, finite in {points.dtype}")
    return box


def placed_cloud(
    operands: dict[str, Operand], xp: Any, depth: Any, full_depth: Any, batch_size: Any, bounds: Any
) -> Cloud:
    """`xp` is NumPy, or CuPy for the current GPU."""
    depth = whole_number(depth, "depth", 0, MOST_DEPTH)
    full_depth = whole_number(full_depth, "full_depth", 0, depth)
    if isinstance(bounds, str) and bounds != "auto":
        raise ValueError(f"bounds must be 'auto' or (low, high), not {bounds!r}")

    def placed(name: str, dtype: str | None = None) -> Any:
        if (operand := operands.get(name)) is None:
            return None
        return xp.ascontiguousarray(
            operand.array if xp is np else to_device(operand), dtype or narrowest_float(operand.array.dtype)
        )

    points, ids = placed("points", "float64" if isinstance(bounds, str) else None), placed("batch_id", "int64")
    attributes = [placed("normals"), placed("features")]
    for name, values in zip(("normals", "features"), attributes, strict=True):
        if values is not None and not xp.isfinite(values).all():
            check_values(operands[name], finite=True, nonzero_rows=False)
    if batch_size is None:
        batch_size = min(max(int(ids.max()), 0) + 1, MOST_ITEMS) if ids is not None and len(ids) else 1
    batch_size = whole_number(batch_size, "batch_size", 1, MOST_ITEMS)
    if (cells := batch_size * 8**full_depth) > _MOST_FULL_NODES:
        raise ValueError(f"full_depth={full_depth} lists {cells} cells, and the most is {_MOST_FULL_NODES}; lower it")
    box = _box(bounds, points, operands["points"])
    return Cloud(points, None if ids is None else ids.reshape(-1), attributes, box, depth, full_depth, batch_size)


def check_points(cloud: Cloud, points: NDArray[Any], batch_ids: NDArray[Any] | None) -> None:
    """Takes the cloud's arrays as they are on the host."""
    if (outside := ~((points >= cloud.box.low) & (points <= cloud.box.high))).any():
        check_values(take("points", points), finite=True, nonzero_rows=False)
        row, axis = divmod(int(outside.argmax()), 3)
        raise ValueError(
            f"points has {points[row, axis]} at {position((row, axis))}, outside the box from {cloud.box.low[axis]} "
            f"to {cloud.box.high[axis]}; scale the points, or pass bounds='auto'"
        )
    if batch_ids is not None and (bad := (batch_ids < 0) | (batch_ids >= cloud.batch_size)).any():
        row = int(bad.argmax())
        raise ValueError(f"batch_id has {batch_ids[row]} at row {row}; it must be from 0 to {cloud.batch_size - 1}")


def node_counts(cloud: Cloud, occupied: list[int]) -> tuple[list[int], list[int]]:
    """Listed and non-empty nodes by depth, from the numbers of cells that hold a point."""
    full = [cloud.batch_size * 8**depth for depth in range(cloud.full_depth + 1)]
    non_empty = full[:-1] + occupied[cloud.full_depth :]
    listed = full + [8 * count for count in occupied[cloud.full_depth : -1]]
    if max(listed) > MOST_NODES:
        raise ValueError(f"the tree would have {max(listed)} nodes at one depth; the most is {MOST_NODES}")
    return listed, non_empty

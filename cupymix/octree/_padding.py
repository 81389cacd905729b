"""Between features with a row for every node, and those with a row for each non-empty one."""

from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import checked_number, plain_scalar
from cupymix._arrays.placement import device_of, on_device_or_host, to_device
from cupymix._arrays.points import take_points
from cupymix.octree._cloud import whole_number
from cupymix.octree._tree import Octree


def checked_tree(octree: Any) -> Octree:
    if not isinstance(octree, Octree):
        raise TypeError(f"octree must be made by Octree.from_points, not a {type(octree).__name__}")
    return octree


def _move_rows(data: Any, octree: Any, depth: int, fill: float | None) -> Any:
    features, tree = take_points("data", data, stacks=False), checked_tree(octree)
    depth, operands = whole_number(depth, "depth", 0, tree.depth), [features, tree._like]
    counts = int(tree.nnum[depth]), int(tree.nnum_nempty[depth])
    rows_in, rows_out = counts if fill is None else counts[::-1]
    if len(features.array) != rows_in:
        nodes = "nodes" if fill is None else "non-empty nodes"
        raise ValueError(f"data has {len(features.array)} rows, but depth {depth} has {rows_in} {nodes}")
    device, like = device_of(operands), results.leading_operand(operands)
    with on_device_or_host(device, operands, uncapturable=None):
        source, rows = features.array if device is None else to_device(features), tree._non_empty_rows(depth, device)
        owner, out = results.empty_beside((rows_out, source.shape[1]), source.dtype, like)
        # As integers, which any library moves unchanged.
        bits = f"u{source.itemsize}" if source.itemsize <= 8 else source.dtype
        if fill is None:
            out.view(bits)[...] = source.view(bits)[rows]
        else:
            out.view(bits)[...] = np.array(fill, source.dtype).view(bits).item()
            out.view(bits)[rows] = source.view(bits)
    return results.hand_back(owner, like)


def octree_pad(data: Any, octree: Octree, depth: int, val: float = 0) -> Any:
    """From a row for each non-empty node to one for every node. Empty ones get `val`."""
    checked_number(val, "val")
    return _move_rows(data, octree, depth, plain_scalar(val))


def octree_depad(data: Any, octree: Octree, depth: int) -> Any:
    """Keeps the rows of the non-empty nodes."""
    return _move_rows(data, octree, depth, None)

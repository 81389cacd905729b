"""Trees and tables on the host. `_cuda.py` has the same functions for a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix.octree._cloud import Cloud, Nodes, check_points, node_counts

Array = NDArray[Any]

# For each sibling and offset, the place along each axis among the six cells of three parents.
_PLACES = np.indices((2, 2, 2)).reshape(3, 8, 1) + np.indices((3, 3, 3)).reshape(3, 1, 27) + 1
_PARENT_OFFSETS, _SIBLINGS = np.tensordot([9, 3, 1], _PLACES // 2, 1), np.tensordot([4, 2, 1], _PLACES % 2, 1)


def _public_keys(compact: Array, depth: int) -> Array:
    return np.asarray(compact >> 3 * depth << 48 | compact & (1 << 3 * depth) - 1)


def build(cloud: Cloud) -> Nodes:
    check_points(cloud, cloud.points, cloud.batch_ids)
    last, full_depth = cloud.depth, cloud.full_depth
    scaled = np.minimum((cloud.points - cloud.box.low) / cloud.box.side * 2**last, cloud.greatest)
    cells = scaled.astype(np.int64)
    compact = np.zeros(len(cells), np.int64) if cloud.batch_ids is None else cloud.batch_ids << 3 * last
    for bit in range(last):
        compact |= (cells >> bit & 1) @ [4, 2, 1] << 3 * bit
    leaves, point_to_leaf, counts = np.unique(compact, return_inverse=True, return_counts=True)
    occupied = [leaves]
    for _ in range(last):
        parents = occupied[0] >> 3
        occupied.insert(0, parents[np.diff(parents, prepend=-1) > 0])

    def means(values: Array) -> Array:
        sums = np.column_stack([np.bincount(point_to_leaf, column, len(leaves)) for column in values.T])
        return np.asarray(sums / counts[:, None], values.dtype)

    leaf_data = [None if values is None else means(values) for values in (scaled, *cloud.attributes)]
    nodes = Nodes([], [], [], point_to_leaf.astype(np.int32), leaf_data)
    for depth, count in enumerate(node_counts(cloud, list(map(len, occupied)))[0]):
        listed = np.arange(count) if depth <= full_depth else (8 * occupied[depth - 1][:, None] + np.arange(8)).ravel()
        rows = listed if depth < full_depth else np.searchsorted(listed, occupied[depth])
        nodes.keys.append(_public_keys(listed, depth))
        nodes.children.append(np.full(count, -1, np.int32))
        nodes.children[-1][rows] = np.arange(len(rows))
        nodes.rows.append(rows.astype(np.int32))
    return nodes


def _through(children: Array, entries: Array) -> Array:
    return np.asarray(np.append(children, np.int32(-1))[entries])


def descend(table: Array, children: Array, rows: Array) -> Array:
    """The table of all nodes one depth further down."""
    ranks = _through(children, table[rows])[:, _PARENT_OFFSETS]
    return np.where(ranks < 0, -1, 8 * ranks + _SIBLINGS.astype(np.int32)).reshape(-1, 27)


def select(table: Array, rows: int, step: int, columns: Sequence[int], children: Array | None) -> Array:
    """So many rows: each `step`-th, or with children and a step of 1 the non-empty ones. Children give the entries."""
    taken = table[children >= 0] if children is not None and step == 1 else table[::step]
    chosen = np.ascontiguousarray(taken[:rows, list(columns)])
    return chosen if children is None else _through(children, chosen)


def invert(table: Array, count: int, *, may_repeat: bool) -> Array | None:
    """For each of `count` rows and each offset, the row that has it as a neighbour there; None if two do."""
    inverse, (rows, offsets) = np.full((count, table.shape[1]), -1, np.int32), np.nonzero(table >= 0)
    inverse[table[rows, offsets], offsets] = rows
    return None if may_repeat and np.count_nonzero(inverse >= 0) < len(rows) else inverse

"""The octree of a batch of point clouds."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix._arrays.points import narrowest_float
from cupymix._arrays.results import leading_operand
from cupymix.octree._cloud import MOST_ITEMS, Nodes, placed_cloud, take_cloud, whole_number
from cupymix.octree._handles import Handle
from cupymix.octree._kept import Kept, engine_on, made_at_once, module_on, shared_as, stand_in
from cupymix.octree._table import NeighborTable
from cupymix.octree._windows import COLUMNS, Window

_CENTRE = 13
_WHOLE = Window("333", 1, False)


class Octree:
    """Made by `from_points` or `merge`. Its arrays are of the points' kind, and must not be changed.

    Attributes:
        keys, children: By depth: each node's key, and its rank among the non-empty nodes or -1.
        nnum, nnum_nempty: By depth, in NumPy arrays: how many nodes there are, and how many are not empty.
        point_to_leaf: For each point, the rank of its leaf.
        points, normals, features: By depth, and None but at the last: each non-empty leaf's mean position in cells,
            unit normal and mean features.
    """

    def __init__(self, nodes: Nodes, full_depth: int, like: Operand) -> None:
        self._nodes, self._like, self._kept = nodes, stand_in(like), Kept()
        self.depth, self.full_depth, self.batch_size = len(nodes.keys) - 1, full_depth, len(nodes.keys[0])
        self.nnum, self.nnum_nempty = (np.array(list(map(len, each))) for each in (nodes.keys, nodes.rows))
        self._own_nodes()
        self._handle = Handle.of(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._handle = Handle.of(self)

    @classmethod
    def from_points(
        cls,
        points: Any,
        depth: int,
        *,
        full_depth: int = 2,
        batch_id: Any = None,
        batch_size: int | None = None,
        bounds: Any = None,
        normals: Any = None,
        features: Any = None,
    ) -> "Octree":
        """Builds the tree where the points lie.

        Args:
            points: Of shape (n, 3).
            depth: Up to 16. Leaves are 2^depth to a side of the box.
            full_depth: Down to here, every cell is listed.
            batch_id, batch_size: Each point's cloud, from 0, and the number of clouds.
            bounds: The box, as (low, high), each a number or three; or "auto" to fit it to the points. The default
                is (-1, 1). Cells are cubes, so its longest side sets their size. A point outside is refused.
            normals, features: A row for each point, to be averaged over each leaf.
        """
        operands = take_cloud(points, batch_id, normals, features)
        given = list(operands.values())
        device = device_of(given)
        with on_device_or_host(device, given):
            xp = module_on(device)
            cloud = placed_cloud(operands, xp, depth, full_depth, batch_size, bounds)
            nodes: Nodes = engine_on(device).build(cloud)
            if (real := narrowest_float(operands["points"].array.dtype)) != cloud.points.dtype:
                nodes.means[0] = xp.minimum(nodes.means[0].astype(real), 2.0**cloud.depth * (1 - 2.0**-24))
            if (sums := nodes.means[1]) is not None:
                wide = sums.astype("float64")
                lengths = xp.sqrt((wide * wide).sum(axis=1))[:, None]
                sums[...] = wide / xp.maximum(lengths, 1e-300)
            return cls(nodes, cloud.full_depth, leading_operand(given))

    @classmethod
    def merge(cls, trees: Sequence["Octree"]) -> "Octree":
        """The batch of all the trees' clouds, in order."""
        if not trees or not all(isinstance(tree, Octree) for tree in trees):
            raise TypeError("merge needs a list of at least one Octree")
        if len({tree._form() for tree in trees}) > 1:
            raise ValueError("the trees must have the same depths, device and kinds of leaf data")
        whole_number(sum(tree.batch_size for tree in trees), "the number of clouds", 1, MOST_ITEMS)
        first, xp = trees[0], module_on(trees[0]._like.device)

        def joined(arrays: list[Any], steps: list[int], *, keeps_absent: bool = False) -> Any:
            starts = np.cumsum([0, *steps[:-1]]).tolist()
            moved = [array + start for array, start in zip(arrays, starts, strict=True)]
            return xp.concatenate(
                [xp.where(a < 0, a, b) for a, b in zip(arrays, moved, strict=True)] if keeps_absent else moved
            )

        with on_device_or_host(first._like.device, [tree._like for tree in trees]):
            parts, nodes = [tree._own_nodes() for tree in trees], Nodes([], [], [], None, [])
            for depth in range(first.depth + 1):
                listed, non_empty = ([len(getattr(part, name)[depth]) for part in parts] for name in ("keys", "rows"))
                nodes.keys.append(
                    joined([part.keys[depth] for part in parts], [tree.batch_size << 48 for tree in trees])
                )
                nodes.children.append(joined([part.children[depth] for part in parts], non_empty, keeps_absent=True))
                nodes.rows.append(joined([part.rows[depth] for part in parts], listed))
            means = [
                None if each[0] is None else xp.concatenate(each)
                for each in zip(*(p.means for p in parts), strict=True)
            ]
            nodes = nodes._replace(point_to_leaf=joined([part.point_to_leaf for part in parts], non_empty), means=means)
            return cls(nodes, first.full_depth, first._like)

    def _form(self) -> tuple[Any, ...]:
        widths = (None if means is None else means.shape[1] for means in self._nodes.means)
        return self.depth, self.full_depth, self._like.device, *widths

    def _at_home(self) -> contextlib.AbstractContextManager[Any]:
        return on_device_or_host(self._like.device, [self._like], uncapturable=None)

    def _own_nodes(self) -> Nodes:
        nodes: Nodes = self._kept.get("nodes", self._like.device, lambda: self._nodes)
        return nodes

    def _shared(self, name: str) -> Any:
        """One of the lists in `Nodes`, in the caller's kind."""
        with self._at_home():
            arrays = getattr(self._own_nodes(), name)
            if name == "point_to_leaf":
                return shared_as(arrays, self._like)
            return list(self._kept.get(name, None, lambda: [shared_as(array, self._like) for array in arrays]))

    @property
    def keys(self) -> Any:
        return self._shared("keys")

    @property
    def children(self) -> Any:
        return self._shared("children")

    @property
    def point_to_leaf(self) -> Any:
        return self._shared("point_to_leaf")

    @property
    def points(self) -> Any:
        return [None] * self.depth + [self._shared("means")[0]]

    @property
    def normals(self) -> Any:
        return [None] * self.depth + [self._shared("means")[1]]

    @property
    def features(self) -> Any:
        return [None] * self.depth + [self._shared("means")[2]]

    def _non_empty_rows(self, depth: int, device: int | None) -> Any:
        """`device` is its own, or any if it is on the host, and must be the current one."""
        if device == self._like.device:
            return self._own_nodes().rows[depth]
        return self._kept.get(("rows", depth), device, lambda: module_on(device).asarray(self._own_nodes().rows[depth]))

    def nempty_index(self, depth: int) -> Any:
        """The rows of the non-empty nodes."""
        return self._shared("rows")[whole_number(depth, "depth", 0, self.depth)]

    def _whole_table(self, depth: int) -> Any:
        device = self._like.device

        def make() -> Any:
            if depth:
                nodes, above = self._own_nodes(), depth - 1
                return engine_on(device).descend(self._whole_table(above), nodes.children[above], nodes.rows[above])
            roots = np.full((self.batch_size, 27), -1, np.int32)
            roots[:, _CENTRE] = range(self.batch_size)
            return module_on(device).asarray(roots)

        return self._kept.get(("whole", depth), device, make)

    def _table(self, depth: int, window: Window) -> NeighborTable:
        device = self._like.device

        def make() -> NeighborTable:
            with self._at_home(), made_at_once(device):
                nodes, entries = self._own_nodes(), self._whole_table(depth)
                if window != _WHOLE:
                    children = nodes.children[depth] if window.nempty else None
                    choice = window.table_rows(self, depth), window.stride**3, COLUMNS[window.kernel], children
                    entries = engine_on(device).select(entries, *choice)
                reach = int((self.nnum_nempty if window.nempty else self.nnum)[depth])
                table = NeighborTable._from_tree(entries, self._like, reach, mirrored=window.is_mirrored)
                if window == _WHOLE:
                    table._kept.share("entries", device, self._kept, ("whole", depth))
                return table

        table: NeighborTable = self._kept.get((depth, window), None, make)
        return table

    def neighbor_table(self, depth: int, kernel: str = "333", stride: int = 1, nempty: bool = False) -> NeighborTable:
        """Each node's neighbours. With stride 2, those of each first sibling. The table is made once, and kept.

        Args:
            kernel: "333", "222", "311", "131", "113", "331", "313" or "133".
            nempty: Count only non-empty nodes, by their ranks.
        """
        return self._table(whole_number(depth, "depth", 1, self.depth), Window.of(kernel, stride, nempty))

    def get_neigh(self, depth: int, kernel: str = "333", stride: int = 1, nempty: bool = False) -> Any:
        """The entries of `neighbor_table`."""
        return self.neighbor_table(depth, kernel, stride, nempty).entries

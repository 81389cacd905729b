"""Neighbour tables, with the forms that the convolution derives from them."""

from typing import Any

import numpy as np

from cupymix._arrays.host_data import position
from cupymix._arrays.library import as_numpy
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix.octree import _cuda
from cupymix.octree._cloud import MOST_NODES
from cupymix.octree._kept import Kept, engine_on, made_at_once, module_on, shared_as, stand_in


class NeighborTable:
    """For each output row and offset, the input row that lies there, or -1.

    The entries are copied. What the kernels derive from them is made at first use and kept, so pass the same
    table to every call.
    """

    def __init__(self, entries: Any) -> None:
        given = take("the table", entries)
        array = given.array
        if array.ndim != 2 or not array.shape[1] or len(array) > MOST_NODES:
            raise ValueError(
                f"the table must have a row for each output and a column for each offset, not {array.shape}"
            )
        if array.dtype.kind not in "iu":
            raise TypeError(f"the table must hold integers, not {array.dtype}")
        with on_device_or_host(device_of([given]), [given], "it checks the table; make a NeighborTable before it"):
            least, greatest = (int(array.min()), int(array.max())) if array.size else (-1, -1)
            if least < -1 or greatest >= MOST_NODES:
                raise _out_of_range(array, least if least < -1 else greatest, "an entry is a row, or -1")
            self._hold(array.astype("int32", order="C"), given, greatest + 1)

    def _hold(self, entries: Any, like: Operand, reach: int, *, of_tree: bool = False, mirrored: bool = False) -> None:
        self._entries, self._like, self._kept = entries, stand_in(like), Kept()
        self._reach = reach  # the rows that the input needs
        self._of_tree = of_tree  # so no two rows have the same neighbour at the same offset
        self._mirrored = mirrored  # see `_is_own_inverse`
        self._on(like.device)

    @classmethod
    def _from_tree(cls, entries: Any, like: Operand, reach: int, *, mirrored: bool = False) -> "NeighborTable":
        """From contiguous int32 entries that need no check. Their GPU must be the current one."""
        table = cls.__new__(cls)
        table._hold(entries, like, reach, of_tree=True, mirrored=mirrored)
        return table

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._entries), self._entries.shape[1]

    @property
    def entries(self) -> Any:
        """As int32, in the kind of array that was given. Do not change them."""
        with on_device_or_host(self._like.device, [self._like], uncapturable=None):
            return shared_as(self._on(self._like.device), self._like)

    def _check_reach(self, rows: int, name: str) -> None:
        """Its GPU, if it is on one, must be the current one."""
        if self._reach > rows:
            with made_at_once(self._like.device):
                entries = self._on(self._like.device)
                if entries.size and (greatest := int(entries.max())) >= rows:
                    raise _out_of_range(entries, greatest, f"{name} has only {rows} rows")

    def _on(self, device: int | None) -> Any:
        """`device` is its own, or any if it is on the host. Here and below, it must be the current one."""
        return self._kept.get("entries", device, lambda: module_on(device).asarray(self._entries))

    def _ordered(self, device: int) -> _cuda.OrderedTable:
        found: _cuda.OrderedTable = self._kept.get("ordered", device, lambda: _cuda.order_rows(self._on(device)))
        return found

    def _is_own_inverse(self, rows: int) -> bool:
        """For so many input rows, and with the offsets reversed."""
        return self._mirrored and rows == len(self._entries)

    def _inverse(self, rows: int, device: int | None) -> "NeighborTable | None":
        """From each of so many input rows to the output row that reads it, by offset. None if that is not unique."""

        def make() -> NeighborTable | None:
            entries = engine_on(device).invert(self._on(device), rows, may_repeat=not self._of_tree)
            return None if entries is None else self._from_tree(entries, take("the table", entries), self.shape[0])

        found: NeighborTable | None = self._kept.get(("inverse", rows), device, make)
        return found


def _out_of_range(entries: Any, value: int, rule: str) -> IndexError:
    on_host = as_numpy(entries)
    return IndexError(f"the table has {value} at {position(tuple(np.argwhere(on_host == value)[0]))}, but {rule}")

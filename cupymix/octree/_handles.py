"""An octree as numbers, since a compiled PyTorch graph takes no other objects and should serve tree after tree."""

import itertools
import weakref
from typing import Any, NamedTuple

import numpy as np

_numbers = itertools.count()


class _Owner(bytearray):
    """The memory of a handle's number. Whatever array or tensor shares it keeps the tree alive."""

    tree: Any


_owners: weakref.WeakValueDictionary[int, _Owner] = weakref.WeakValueDictionary()


class Handle(NamedTuple):
    """The counts are the tree's, as Python's integers."""

    number: Any  # an array of one int64
    depth: int
    nnum: list[int]
    nnum_nempty: list[int]

    @classmethod
    def of(cls, tree: Any) -> "Handle":
        owner = _Owner(8)
        # A copy that has no handle, since a cycle would leave the tree's memory to the garbage collector.
        owner.tree = object.__new__(type(tree))
        vars(owner.tree).update(vars(tree))
        number = np.frombuffer(owner, np.int64)
        number[0] = key = next(_numbers)
        _owners[key] = owner
        return cls(number, tree.depth, tree.nnum.tolist(), tree.nnum_nempty.tolist())


def tree_of(number: Any) -> Any:
    if (owner := _owners.get(int(number))) is None:
        raise RuntimeError("the octree of this step no longer exists; keep it until the backward pass has run")
    return owner.tree

"""Tables and rows from either kind of octree: ours, or ocnn's, which a network may change as it runs."""

import sys
import weakref
from typing import Any

import torch

from cupymix._arrays.operand import Kind, Operand, take
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix.octree import NeighborTable, Octree, _cuda
from cupymix.octree._windows import COLUMNS, Window
from cupymix.torch._views import View, is_plain, on_its_stream

_tables: weakref.WeakKeyDictionary[Any, dict[tuple[int, Window], Any]] = weakref.WeakKeyDictionary()


def check_tree(octree: Any) -> None:
    if not isinstance(octree, Octree) and not hasattr(octree, "neighs"):
        raise TypeError(f"octree must be cupymix's or ocnn's Octree, not a {type(octree).__name__}")


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _asked_for(octree: Any, depth: int, window: Window) -> NeighborTable:
    entries = take("the table", octree.get_neigh(depth, *window).to(torch.int32).contiguous())
    with on_device_or_host(entries.device, [entries]):
        return NeighborTable._from_tree(entries.array, entries, 0, mirrored=window.is_mirrored)


def _selected(octree: Any, depth: int, window: Window) -> NeighborTable | None:
    """In one launch, where ocnn's own `get_neigh` waits for the GPU several times. None for an unusual tree."""
    if type(octree) is not getattr(sys.modules.get("ocnn.octree"), "Octree", None):
        return None
    whole, children = octree.neighs[depth], octree.children[depth]
    device, count = whole.get_device(), int(octree.nnum[depth])
    for tensor, shape, dtypes in (whole, (count, 27), (torch.int32, torch.int64)), (children, (count,), [torch.int32]):
        if not (
            is_plain(tensor, device) and tensor.shape == shape and tensor.dtype in dtypes and tensor.is_contiguous()
        ):
            return None
    like, ranks = Operand("the table", whole, Kind.TORCH, None, device), View.of(children) if window.nempty else None
    device_of([like])  # which refuses a card that is too old
    with on_its_stream(device):
        choice = window.table_rows(octree, depth), window.stride**3, COLUMNS[window.kernel], ranks
        return NeighborTable._from_tree(_cuda.select(View.of(whole), *choice), like, 0, mirrored=window.is_mirrored)


def table_of(octree: Any, depth: int, window: Window) -> NeighborTable:
    if isinstance(octree, Octree):
        return octree._table(depth, window)
    if octree.neighs[depth] is None:
        raise ValueError(f"the octree has no neighbours at depth {depth}; call its construct_all_neigh first")
    # Growing or splitting a tree replaces these, and then the table is made again.
    origins = [octree.neighs[depth], *[octree.children[depth]] * window.nempty]
    versions, kept = [(id(tensor), _version(tensor)) for tensor in origins], _tables.setdefault(octree, {})
    if (depth, window) not in kept or kept[depth, window][0] != versions:
        table = _selected(octree, depth, window) or _asked_for(octree, depth, window)
        kept[depth, window] = versions, table, origins  # Holding them keeps their ids from being used again.
    found: NeighborTable = kept[depth, window][1]
    return found


def non_empty_rows(octree: Any, depth: int, device: Any) -> Any:
    rows = octree.nempty_index(depth)
    return (rows if isinstance(rows, torch.Tensor) else torch.from_dlpack(rows)).to(device, torch.int64)

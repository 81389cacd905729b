"""Tables and rows from either kind of octree: ours, or ocnn's, which a network may change as it runs."""

import sys
import weakref
from typing import Any

import torch

from cupymix._arrays.operand import take
from cupymix._arrays.placement import on_device_or_host
from cupymix._cuda.arena import outside_capture
from cupymix._operators.addresses import on_its_stream, tensor_stand_in
from cupymix.octree import NeighborTable, Octree, _cuda
from cupymix.octree._windows import COLUMNS, Window
from cupymix.torch._tensors import is_plain

_tables: weakref.WeakKeyDictionary[Any, dict[tuple[int, Window], Any]] = weakref.WeakKeyDictionary()


def check_tree(octree: Any) -> None:
    if not isinstance(octree, Octree) and not hasattr(octree, "neighs"):
        raise TypeError(f"octree must be cupymix's or ocnn's Octree, not a {type(octree).__name__}")


def check_device(data: Any, table: NeighborTable) -> None:
    if table._like.device is not None and not data.is_cuda:
        raise ValueError(f"data is on {data.device}, but the octree is on a GPU; move them to one device")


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
    source = _cuda.Whole(
        whole.data_ptr(), children.data_ptr() if window.nempty else 0, count, whole.dtype.itemsize == 8
    )
    with on_its_stream(device), outside_capture():
        entries = _cuda.select_from(source, window.table_rows(octree, depth), window.stride**3, COLUMNS[window.kernel])
        return NeighborTable._from_tree(entries, tensor_stand_in(device), 0, mirrored=window.is_mirrored)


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

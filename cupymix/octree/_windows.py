"""The shapes of convolution that an octree offers, and which rows a layer of each reads and writes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cupymix.octree._cloud import whole_number

_SPANS = {"1": (1,), "2": (1, 2), "3": (0, 1, 2)}  # of the three places along an axis
COLUMNS = {
    name: tuple(9 * x + 3 * y + z for x in _SPANS[name[0]] for y in _SPANS[name[1]] for z in _SPANS[name[2]])
    for name in ("333", "222", "311", "131", "113", "331", "313", "133")
}


class Window(NamedTuple):
    kernel: str
    stride: int
    nempty: bool

    @classmethod
    def of(cls, kernel: Any, stride: Any, nempty: Any) -> "Window":
        """`kernel` is a name, or sizes of which the last repeats."""
        if not isinstance(kernel, str):
            sizes = list(kernel) if isinstance(kernel, Iterable) else [kernel]
            kernel = "".join(map(str, sizes + sizes[-1:] * (3 - len(sizes))))
        if kernel not in COLUMNS:
            raise ValueError(f"the kernel must be one of {', '.join(COLUMNS)}, not {kernel!r}")
        return cls(kernel, whole_number(stride, "stride", 1, 2), bool(nempty))

    @property
    def is_mirrored(self) -> bool:
        return self.stride == 1 and self.kernel != "222"

    def table_rows(self, octree: Any, depth: int) -> int:
        """`octree` may be ocnn's."""
        if self.stride == 2:
            return int(octree.nnum[depth]) // 8
        return int((octree.nnum_nempty if self.nempty else octree.nnum)[depth])


class LayerRows(NamedTuple):
    """The rows that a layer reads and writes at one depth."""

    table_depth: int
    in_rows: int
    out_rows: int  # before any padding
    padded_depth: int | None  # where the table has rows only for non-empty nodes, but the features have all


def layer_rows(window: Window, transposed: bool, octree: Any, depth: Any) -> LayerRows:
    """`octree` may be ocnn's."""
    rises = int(window.stride == 2 and transposed)
    depth = whole_number(depth, "depth, for this layer and octree,", 1 - rises, octree.depth - rises)
    if window.stride == 1:
        rows = window.table_rows(octree, depth)
        return LayerRows(depth, rows, rows, None)
    fine, counts = depth + rises, octree.nnum_nempty if window.nempty else octree.nnum
    out_rows = counts[fine] if transposed else octree.nnum_nempty[fine - 1]
    return LayerRows(fine, int(counts[depth]), int(out_rows), None if window.nempty else fine - 1)


def check_features(name: str, shape: tuple[int, ...], rows: int, channels: int, window: Window) -> None:
    if tuple(shape) != (rows, channels):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but needs {(rows, channels)}: with nempty={window.nempty}, a row "
            f"for each {'non-empty ' * window.nempty}node at that depth"
        )


def weight_shape(window: Window, transposed: bool, in_channels: Any, out_channels: Any) -> tuple[int, int, int]:
    first, second = (
        whole_number(value, name, 1, 2**20)
        for name, value in (("in_channels", in_channels), ("out_channels", out_channels))
    )
    return (len(COLUMNS[window.kernel]), *((second, first) if transposed else (first, second)))


def initial_bound(shape: tuple[int, int, int]) -> float:
    """Weights start uniform within plus and minus this."""
    return float(np.sqrt(6 / (shape[0] * (shape[1] + shape[2]))))

"""A convolution of CuPy arrays that differs from an earlier one only in addresses skips its checks and planning.

They take longer than the kernels do, up to some hundred thousand rows.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cupymix._arrays.operand import Kind
from cupymix._cuda import autotune
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.work import Memory
from cupymix.octree._structs import address
from cupymix.octree._table import NeighborTable


@dataclass
class Recipe:
    """`describe` takes the addresses of the scratch memory, data, weights, bias, ordered table and result."""

    scratch_bytes: int
    describe: Callable[[Sequence[int]], list[Launch]]

    def queue(self, *addresses: int) -> None:
        scratch = Memory(self.scratch_bytes)
        for launch in self.describe((scratch.address, *addresses)):
            launch.queue()

    @functools.cached_property
    def packed(self) -> LaunchSequence:
        return LaunchSequence(self.describe, 6)


class Repeat:
    """The calls of one form. The first that succeeds leaves its recipe."""

    recipe: Recipe | None = None

    def run(self, data: Any, weights: Any, table: NeighborTable, bias: Any) -> Any:
        """None if the whole call has to be made."""
        if not (recipe := self.recipe):
            return None
        cupy = sys.modules["cupy"]
        try:
            out, scratch = cupy.empty((table.shape[0], weights.shape[2]), data.dtype), Memory(recipe.scratch_bytes)
        except MemoryError:
            return None  # It has the better message.
        entries = table._ordered(data.device.id).struct.entries
        recipe.packed.queue((scratch.address, data.data.ptr, weights.data.ptr, address(bias), entries, out.data.ptr))
        return out


def repeat_of(data: Any, weights: Any, table: Any, bias: Any, allow_tf32: Any, split_k: Any) -> Repeat | None:
    """None unless the form below settles every check and plan."""
    cupy = sys.modules.get("cupy")
    arrays = (data, weights) if bias is None else (data, weights, bias)
    if not cupy or type(table) is not NeighborTable or table._like.kind is not Kind.CUPY:
        return None
    device = cupy.cuda.runtime.getDevice()
    form: list[Any] = [device, table.shape, bool(allow_tf32), split_k]
    for array in arrays:
        if type(array) is not cupy.ndarray or array.device.id != device:
            return None
        form += array.shape, array.strides, array.dtype
    if table._like.device != device or type(split_k) not in (int, type(None)) or data.ndim != 2:
        return None
    if table._reach > len(data) or data.data.ptr % 16:
        return None
    return autotune.remembered(tuple(form), Repeat)

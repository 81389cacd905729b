"""A convolution of CuPy arrays that differs from an earlier one only in addresses skips its checks and planning.

They take longer than the kernels do, up to some hundred thousand rows.
"""

import sys
from typing import Any

from cupymix._arrays.operand import Kind
from cupymix._cuda import autotune, holds
from cupymix._cuda.streams import is_capturing
from cupymix.octree._gemm import are_whole_vectors, rows_as_they_are
from cupymix.octree._structs import address
from cupymix.octree._table import NeighborTable


class Repeat:
    """The calls of one form. The first that succeeds leaves its recipe."""

    recipe: Any = None

    def run(self, data: Any, weights: Any, table: NeighborTable, bias: Any) -> Any:
        """None if the whole call has to be made."""
        cupy, rows = sys.modules["cupy"], table.shape[0]
        # The whole call has an arena, which keeps a graph's memory safe and makes room on a full card.
        if not (recipe := self.recipe) or is_capturing(cupy.cuda.get_current_stream()):
            return None
        try:
            if holds.pending:
                holds.release_finished(data.device.id, holds.CHECKED_BY_CALL)
            ordered, out = table._ordered(data.device.id).members, cupy.empty((rows, weights.shape[2]), data.dtype)
            recipe.queue(ordered, rows, rows_as_they_are(data), weights.data.ptr, address(bias), out.data.ptr)
        except MemoryError:
            return None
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
    if table._reach > len(data) or not are_whole_vectors(data):
        return None
    return autotune.remembered(tuple(form), Repeat)

"""Points that are too many for a device's memory, taken a block of rows at a time. The device None is the host."""

from collections.abc import Callable
from typing import Any

from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import device_dtype, to_device
from cupymix._arrays.points import check_values
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.pipes import UPLOAD_SLOTS, Uploads

MOST_STAGED_BYTES = 2**27  # in a block. Larger ones would only take longer to start overlapping.


def rows_in_block(operand: Operand, room: float, row_bytes: int) -> int:
    """Returns the rows in each of equal blocks that fit the room.

    Working on a row takes `row_bytes` beside its staging.
    """
    count, features = operand.array.shape
    staged = features * device_dtype(operand.array.dtype).itemsize
    most = max(1, int(min(room / (row_bytes + UPLOAD_SLOTS * staged), MOST_STAGED_BYTES / staged)))
    return ceil_div(count, ceil_div(count, most)) if count else 1


def as_block(name: str, array: Any, device: int | None) -> Operand:
    return Operand(name, array, Kind.NUMPY if device is None else Kind.CUPY, array, device)


def visit_blocks(operand: Operand, rows: int, device: int | None, use: Callable[[int, Operand], None]) -> None:
    """Calls use(first row, block on the device) for each block in order.

    A GPU must be the current one, and `use` must not keep a block.
    """
    array = operand.array
    blocks = [array[top : top + rows] for top in range(0, len(array), rows)]

    def use_block(number: int, block: Any) -> None:
        use(number * rows, as_block(operand.name, block, device))

    if operand.device == device:
        for number, block in enumerate(blocks):
            use_block(number, block)
        return
    if array.itemsize > 8:  # The GPU will see only what float64 keeps.
        check_values(operand, finite=False, nonzero_rows=False)
    if len(blocks) == 1:
        use_block(0, to_device(operand))
    elif blocks:
        with Uploads(blocks[0].size, device_dtype(array.dtype)) as uploads:
            uploads.visit(blocks, use_block)

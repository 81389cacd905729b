"""Cuts a result into chunks, so that scratch memory stays under 512 MB at any size.

kernels/include/cupymix/src/chunks.cuh cuts alike, since cuBLAS's rounding can depend on the shape.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div

SIDE = 64
MAX_FEATURES = 2**18  # so that one tile of quantised rows fits in an operand's share

_PRODUCT_BYTES = 2**28
_OPERAND_BYTES = 2**26
_COLUMNS = 2**15  # leaves a chunk enough rows for cuBLAS to be fast


def _whole_tiles(count: int) -> int:
    return max(ceil_div(count, SIDE), 1) * SIDE


class Chunks(NamedTuple):
    n: int
    m: int
    padded_features: int
    rows: int  # these two are multiples of SIDE
    columns: int

    @classmethod
    def of(cls, n: int, m: int, features: int, product_bytes: int = 4) -> "Chunks":
        entries = _PRODUCT_BYTES // product_bytes
        padded = 8 * ceil_div(features, 8)
        most_rows = max(_OPERAND_BYTES // (4 * padded + 28) // SIDE, 1) * SIDE
        columns = min(_whole_tiles(m), most_rows, _COLUMNS if n > SIDE else most_rows)
        rows = min(_whole_tiles(n), most_rows, max(entries // columns // SIDE, 1) * SIDE)
        return cls(n, m, padded, rows, min(columns, entries // rows))

    def corners(self) -> Iterator[tuple[int, int]]:
        for left in range(0, self.m, self.columns):
            for top in range(0, self.n, self.rows):
                yield top, left

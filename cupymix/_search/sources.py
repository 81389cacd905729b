"""The search's kernel files."""

import functools
from typing import NamedTuple

from cupymix._cuda.sources import Source
from cupymix._pairs.rows import C_TYPES

# The dtypes that a fitted index keeps as they are, by their names in kernels/neighbors/stored.cuh.
STORED_TYPES = {"float16": "Half", "bfloat16": "Bfloat", "int8": "i8", "uint8": "u8", "int16": "short", "uint16": "u16"}
STORED_TYPES |= {"int32": "int", "uint32": "u32", "float32": "float"}


class Storage(NamedTuple):
    """How rows are held that are not yet what the reference compares."""

    dtype: str
    has_lengths: bool  # by which they are divided


@functools.cache
def rows_source(
    name: str, dtype: str, storage: Storage | None = None, *, by_product: bool = False, **constants: int | str
) -> Source:
    """The file of that name, for points that are compared in that dtype."""
    if storage:
        constants |= {"STORED": STORED_TYPES[storage.dtype], "HAS_LENGTHS": int(storage.has_lengths)}
    if by_product:
        constants["PRODUCTS"] = 1
    return Source.of(f"neighbors/{name}.cu", "strict", REAL=C_TYPES[dtype], **constants)

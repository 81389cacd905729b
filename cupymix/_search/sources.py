"""The search's kernel files."""

import functools

from cupymix._cuda.sources import Source
from cupymix._pairs.rows import C_TYPES


@functools.cache
def rows_source(name: str, dtype: str, **constants: int | str) -> Source:
    """The file of that name, for rows of that dtype."""
    return Source.of(f"neighbors/{name}.cu", "strict", REAL=C_TYPES[dtype], **constants)

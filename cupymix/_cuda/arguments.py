"""Helpers for kernels' arguments: the ctypes mirrors of their structs, and the sizes of their grids."""

from ctypes import c_uint64
from typing import Any

Pointer = c_uint64


def fields(ctype: Any, names: str) -> list[tuple[str, Any]]:
    """The `_fields_` of a struct's members of one type, whose names are separated by spaces."""
    return [(name, ctype) for name in names.split()]


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)

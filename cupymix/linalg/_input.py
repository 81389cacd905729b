"""Checks on the arguments of `cupymix.linalg`."""

from typing import Any

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import take_real
from cupymix._arrays.results import check_writable


def take_square(a: Any, *, written: bool, remedy: str = "pass a NumPy, CuPy or PyTorch array") -> Operand:
    matrix = take_real("a", a)
    shape, dtype = matrix.array.shape, matrix.array.dtype
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"a must be one square matrix, but has shape {shape}")
    if written:
        check_writable(matrix, [], remedy)
        if dtype not in (np.float32, np.float64):
            raise TypeError(f"a holds {dtype}, but only native float32 and float64 can be changed in place; convert it")
    return matrix


def flag(value: Any, name: str) -> bool:
    """A string such as "L" would count as true."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def lower_of(a: Any, upper: Any) -> Any:
    """The view in which the named triangle is the lower one."""
    return a.T if flag(upper, "upper") else a

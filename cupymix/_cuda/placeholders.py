"""All that a launch needs to know of an array."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np


class Placeholder:
    """Stands for a CuPy array of one form, at any address. It does not own the memory."""

    def __init__(self, address: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.data, self.dtype, self.itemsize = SimpleNamespace(ptr=address), dtype, dtype.itemsize
        self.shape, self.strides, self.nbytes = shape, strides, math.prod(shape) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Placeholder":
        shape = rows.stop - rows.start, *self.shape[1:]
        return Placeholder(self.data.ptr + rows.start * self.strides[0], self.dtype, shape, self.strides)

"""Which library an array is from, for code that serves several."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._cuda.streams import using_stream


def is_from(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, with nothing imported to find out.

    A library that is not imported cannot have made the value. Nor can one that another thread has only begun to
    import, and that still lacks the class.
    """
    if (library := sys.modules.get(module)) is not None:
        for name in classes:
            if isinstance(value, getattr(library, name, ())):
                return True
    return False


def is_sparse(value: Any) -> bool:
    return is_from(value, "scipy.sparse", "sparray", "spmatrix")


def module_of(*arrays: Any) -> Any:
    """CuPy if any of them is its array, and else NumPy."""
    return np if all(isinstance(array, np.ndarray) for array in arrays) else sys.modules["cupy"]


def as_numpy(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    if array.flags.c_contiguous:
        return np.asarray(array.get())
    # Copying a strided array makes CuPy forget a stream that was set by `use`.
    with array.device, using_stream(sys.modules["cupy"].cuda.get_current_stream()):
        return np.asarray(array.get())

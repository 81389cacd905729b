"""An estimator's parameters and attributes as JSON and plain arrays, so that loading them runs no code."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from cupymix import falkon
from cupymix._arrays.library import is_sparse
from cupymix._arrays.operand import take
from cupymix._arrays.placement import to_host

_KERNELS = {name: getattr(falkon, name) for name in falkon.__all__ if name.endswith("Kernel")}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}


def encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """All that JSON lacks becomes {kind: content}. Arrays are added to the list, and stand as their places in it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        items = [encode(item, arrays) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"dict": [encode(list(pair), arrays) for pair in value.items()]}
    if type(value) in _KERNELS.values():
        return {"kernel": [type(value).__name__, encode(value.get_params(), arrays)]}
    if isinstance(value, np.random.RandomState):
        if (name := value.get_state(legacy=False)["bit_generator"]) not in _BIT_GENERATORS:
            raise TypeError(f"a RandomState on {name} cannot be saved; use a seed, or one of NumPy's generators")
        return {"random_state": encode(value.get_state(legacy=False), arrays)}
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = encode(value.tolist(), inner := list[NDArray[Any]]())
        if inner:
            raise TypeError("an array of arrays cannot be saved; stack them")
        return {"objects": items}
    if not (is_sparse(value) or any(hasattr(value, name) for name in ("__array__", "__dlpack__"))):
        raise TypeError(f"a {type(value).__name__} cannot be saved")
    array = value.toarray() if is_sparse(value) else to_host(take("an array", value)).array
    if array.dtype.type.__module__ == "ml_dtypes":
        arrays.append(array.astype(np.float32))
        return {"narrow_array": [len(arrays) - 1, array.dtype.name]}
    arrays.append(array)
    return {"array": len(arrays) - 1}


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    random = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
    random.set_state(state)
    return random


def decode(value: Any, read_array: Callable[[int], NDArray[Any]]) -> Any:
    """What does not come from `encode` raises ValueError, TypeError, LookupError or AttributeError."""
    if isinstance(value, list):
        return [decode(item, read_array) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    # Each of these would make a Python object of every value in an array.
    if kind in ("tuple", "dict") and not isinstance(content, list):
        raise TypeError(f"a {kind} is not a list")
    makers: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "tuple": tuple,
        "dict": dict,
        "kernel": lambda pair: _KERNELS[pair[0]](**pair[1]),
        "random_state": _random_state,
        "objects": lambda items: np.array(items, object),
        "array": read_array,
        "narrow_array": lambda pair: read_array(pair[0]).astype(np.dtype(getattr(ml_dtypes, pair[1]))),
    }
    return makers[kind](decode(content, _no_array if kind == "objects" else read_array))


def _no_array(number: int) -> NDArray[Any]:
    raise TypeError(f"array {number} is among objects")

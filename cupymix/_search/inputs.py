"""A search's arguments: their checks, the memory that their rows take, and their way to a GPU."""

from typing import Any

import numpy as np

from cupymix._arrays.host_data import checked_integer
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_dtype, to_device
from cupymix._arrays.points import check_values, may_be_inexact
from cupymix._cuda.staging import order_of
from cupymix._cuda.streams import CaptureRefusal
from cupymix._metrics import METRICS, require_distance
from cupymix._pairs.resident import InvalidValue

MOST_POINTS = 2**31 - 2**16  # on either side, since kernels count them in 32 bits
CHECK_WAITS = "it waits for the GPU; call it before the capture, or pass check_finite=False to knn or nearest"


def check_k(k: Any, name: str, points: int | None = None, *, skips_self: bool = False) -> int:
    if (k := checked_integer(k, name)) < 1 or (points is not None and k > points - skips_self):
        limit = "" if points is None else f", which is {points - skips_self}"
        raise ValueError(f"{name}={k} must be from 1 to the number of {'other ' * skips_self}points{limit}")
    return int(k)


def check_include_self(include_self: bool, Y: Any, metric: str) -> None:
    if include_self:
        require_distance(metric, "include_self", "a row need not be its own best match, so pass X as Y too")
    if include_self and Y is not None:
        raise ValueError("include_self needs Y=None, since a separate Y has no row that is the query itself")


def check_nearest_has_points(Y: Any) -> None:
    if Y is None:
        raise TypeError("nearest needs Y; for each row's nearest other row, use knn(X, k=1)")


def check_searchable(name: str, count: int) -> None:
    if not count:
        raise ValueError(f"{name} has no rows, so there is nothing to search")


def explain_refusal(operands: list[Operand], metric: str) -> ValueError:
    """Raises the error that names the value, unless that has changed since a kernel refused it."""
    for operand in operands:
        METRICS[metric].check(operand)
    return ValueError("X or Y held a value that is not finite, and changed while it was being read")


class LocatedErrors:
    """If the work on a part refuses a value, finds it again to say where it is in the whole array."""

    def __init__(self, operands: list[Operand], metric: str) -> None:
        self._operands, self._metric = operands, metric

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and isinstance(error, InvalidValue | ValueError) and not isinstance(error, CaptureRefusal):
            try:
                unlocated = explain_refusal(self._operands, self._metric)
            except ValueError as located:
                raise located from None
            if isinstance(error, InvalidValue):
                raise unlocated from None


def row_bytes(operand: Operand, metric: str, compute_dtype: str, device: int | None) -> int:
    """An upper bound on a row's bytes: its copies, its rounded or centred form, and what a search or fit keeps."""
    features, given = operand.array.shape[1], device_dtype(operand.array.dtype).itemsize
    if device is None:
        return int(24 * features + 64)
    return int(features * (given + np.dtype(compute_dtype).itemsize * (1 + (METRICS[metric].on_unit_rows)) + 2) + 160)


def block_row_bytes(operand: Operand, metric: str, compute_dtype: str, device: int | None) -> int:
    """The same for a block, beside its staging. A GPU reads rows that arrive in its own form where they land."""
    whole, array = row_bytes(operand, metric, compute_dtype, device), operand.array
    if device is None:
        return whole
    staged = device_dtype(array.dtype)
    size: int = array.shape[1] * staged.itemsize
    in_form = staged == compute_dtype and size % 16 == 0 and order_of(array) == "C"
    return whole - size * (1 + in_form)


def device_array(operand: Operand) -> Any:
    if len(operand.array) > MOST_POINTS:
        raise ValueError(f"{operand.name} has {len(operand.array)} rows, and a GPU takes {MOST_POINTS}; pass blocks")
    if operand.device is None and may_be_inexact(operand.array.dtype):
        check_values(operand, finite=False, nonzero_rows=False)
    return to_device(operand)


def repays_copy(queries: int, points: int, features: int) -> bool:
    """Whether the CPU would take longer than moving the rows, and starting CuPy."""
    return queries >= 16 and queries * points * (features + 64) >= 2**30

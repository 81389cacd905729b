"""Products with a kernel matrix K that is never held whole: the one thing that the solvers ask of the data."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from cupymix._arrays.placement import device_of
from cupymix._cuda.budget import Budget
from cupymix._triangular.lower import first_worker
from cupymix.falkon._cpu import HostProducts
from cupymix.falkon._cuda import DeviceProducts
from cupymix.falkon._formulas import Formula
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._samples import Samples

_LEAST_ENTRIES_FOR_GPU = 2**24


class Products(Protocol):
    """Arguments are matrices with the same number of columns, on the host or on the products' GPU."""

    def mmv(self, v: Any, out: Any) -> None:
        """out = K v."""

    def dmmv(self, v: Any, between: RowMap) -> Any:
        """K^T between(K v), in float64, where it was computed. v may be None, for 0, if there are offsets."""


def device_for_entries(entries: int, budget: Budget) -> int | None:
    """The GPU on which to compute so many kernel values of host data, or None for the host."""
    return first_worker(budget, repays_copy=entries >= _LEAST_ENTRIES_FOR_GPU)


def device_for_rows(name: str, rows: Samples, entries: int, budget: Budget) -> int | None:
    """The GPU that holds the rows, which the budget must allow; for host rows, as above."""
    if (device := device_of([rows.operand])) is None:
        return device_for_entries(entries, budget)
    budget.check_holds(name, device)
    return device


class _NoProducts:
    """K has no entries."""

    def __init__(self, centres: int, targets: int) -> None:
        self._shape = centres, targets

    def mmv(self, v: Any, out: Any) -> None:
        out[...] = 0

    def dmmv(self, v: Any, between: RowMap) -> Any:
        return np.zeros(self._shape)


@contextlib.contextmanager
def open_products(
    formula: Formula,
    x: Samples,
    y: Samples,
    real: str,
    targets: int,
    device: int | None,
    budget: Budget,
    *,
    repeated: bool = False,
) -> Iterator[Products]:
    """`device` must be the current one. `repeated` says that many products will be asked for."""
    if not (x.count and y.count and targets):
        yield _NoProducts(y.count, targets)
    elif device is None:
        yield HostProducts(formula, x, y, targets, repeated)
    else:
        with contextlib.closing(DeviceProducts(formula, x, y, real, targets, device, budget)) as products:
            yield products

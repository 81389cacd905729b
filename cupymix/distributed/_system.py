"""Falkon's system on a cluster: products summed over the chunks, and the preconditioner on one worker."""

import math
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from cupymix._arrays.placement import on_device_or_host
from cupymix._cuda.budget import Budget
from cupymix.distributed import _tasks
from cupymix.distributed._chunks import Chunks, Place, as_operand
from cupymix.distributed._sums import start_sum
from cupymix.falkon._factors import Factors, Floats, on_host
from cupymix.falkon._formulas import Formula
from cupymix.falkon._products import device_for_entries, device_for_rows, open_products
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._samples import Samples
from cupymix.falkon._setting import Setting


def _check_finite(budget: Budget, place: Place, block: Any) -> None:
    samples = Samples(place.take(block))
    with place.whole_array_rows():
        samples.check_finite(budget)


class ShardedSamples(Samples):
    def __init__(self, rows: da.Array) -> None:
        super().__init__(as_operand("X", rows))
        self.chunks = Chunks("X", rows)

    def host_rows(self, some: Any, real: str) -> Any:
        return self.chunks.collect(some).astype(real)

    def check_finite(self, budget: Budget) -> None:
        _tasks.gather(self.chunks.start(partial(_check_finite, budget)))


class _Basis(NamedTuple):
    """What every worker needs of the fit."""

    formula: Formula
    centres: Any
    real: str
    budget: Budget

    @property
    def samples(self) -> Samples:
        return Samples.of("centers", self.centres)


def send_basis(setting: Setting) -> _tasks.Handle:
    # One card may hold the factors while it computes products.
    budget = setting.budget._replace(share=0.5 if setting.budget.most_bytes < math.inf else 1)
    basis = _Basis(setting.kernel._formula(setting.centres), setting.centres.rows(), setting.real, budget)
    return _tasks.start(partial(_tasks.share, basis), None, None)


def _dmmv(place: Place, block: Any, basis: _Basis, shared: tuple[Any, RowMap], offsets: Any, weights: Any) -> Floats:
    """Preparing the rows again costs little beside the product, and leaves no memory held between steps."""
    (v, between), x, centres, budget = shared, Samples(place.take(block)), basis.samples, basis.budget
    device, targets = device_for_rows("X", x, x.count * centres.count, budget), (offsets if v is None else v).shape[1]
    with (
        on_device_or_host(device, [x.operand]),
        open_products(basis.formula, x, centres, basis.real, targets, device, budget) as products,
    ):
        return on_host(products.dmmv(v, between._replace(offsets=offsets, weights=weights)))


class ShardedProducts:
    """See `Products`. Offsets and weights are Dask arrays."""

    def __init__(self, chunks: Chunks, basis: _tasks.Handle) -> None:
        self._chunks, self._basis = chunks, basis
        self._placed: dict[int, tuple[Any, list[_tasks.Handle]]] = {}

    def _beside_chunks(self, values: da.Array | None) -> list[_tasks.Handle]:
        """Each array is computed and placed only once."""
        if id(values) not in self._placed:
            self._placed[id(values)] = values, self._chunks.beside(values)
        return self._placed[id(values)][1]

    def dmmv(self, v: Any, between: RowMap) -> Any:
        chunks, by_row = self._chunks, map(self._beside_chunks, (between.offsets, between.weights))
        # Bound to the function, since Dask would look for tasks inside a tuple.
        shared = partial(_tasks.share, (v, between._replace(offsets=None, weights=None)))
        columns = chunks.places, chunks.blocks, self._basis, _tasks.start(shared, chunks.homes[0], None), *by_row
        return _tasks.gather(start_sum(chunks, _dmmv, columns))


def _factor(basis: _Basis, epsilon: float | None, weights: Floats, penalty: float) -> Factors:
    centres = basis.samples
    device = device_for_entries(10 * centres.count**2, basis.budget)
    with on_device_or_host(device, []):
        factors = Factors(basis.formula, centres, basis.real, epsilon, device, basis.budget, 0)
        factors.find_a(weights, penalty)
    return factors


def _apply(method: str, steps: tuple[str, ...], factors: Factors, x: Any) -> Floats:
    with on_device_or_host(factors.device, []), np.errstate(all="ignore"):
        return on_host(getattr(factors, method)(x, *steps))


class RemoteFactors:
    """See `Factors`. Only short vectors go to them and come back."""

    def __init__(
        self, home: _tasks.Home, basis: _tasks.Handle, setting: Setting, first_a: tuple[Floats, float]
    ) -> None:
        self.real, self._home = setting.real, home
        self._factors = _tasks.start(_factor, home, basis, setting.epsilon, *first_a)

    def _call(self, method: str, x: Any, steps: tuple[str, ...]) -> Any:
        return _tasks.gather(_tasks.start(partial(_apply, method, steps), self._home, self._factors, x))

    def solve(self, x: Any, *steps: str) -> Any:
        return self._call("solve", x, steps)

    def times(self, x: Any, step: str) -> Any:
        return self._call("times", x, (step,))

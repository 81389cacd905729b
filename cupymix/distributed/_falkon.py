"""`Falkon` for Dask arrays."""

import contextlib
from collections.abc import Iterator
from typing import Any, cast

import dask
import dask.array as da
import numpy as np

from cupymix import falkon
from cupymix._arrays.points import narrowest_float
from cupymix.distributed import _fitted, _tasks
from cupymix.distributed._chunks import Chunks, as_operand, check_chunk, is_distributed, take_rows, with_known_sizes
from cupymix.distributed._system import RemoteFactors, ShardedProducts, ShardedSamples, send_basis
from cupymix.distributed._vectors import on_hosts, spread, take_fitting_weights
from cupymix.falkon._factors import Factors, Floats, check_size
from cupymix.falkon._products import Products
from cupymix.falkon._samples import Samples, common_real
from cupymix.falkon._setting import Data, Setting
from cupymix.falkon._system import System


class Falkon(falkon.Falkon):
    """`cupymix.falkon.Falkon`, whose methods also take Dask arrays. After a fit to one, its attributes are NumPy's.

    `max_gpu_mem` and `devices` apply to each worker.
    """

    def _take(self, X: Any, least_rows: int) -> Samples:
        if not is_distributed("X", X):
            return super()._take(X, least_rows)
        if not len(rows := take_rows("X", X, keep=True)):
            raise ValueError("X has no rows, so there is nothing to fit")
        return ShardedSamples(rows)

    def _targets(self, x: Samples, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        rows = x.operand.array
        if not isinstance(rows, da.Array):
            return super()._targets(x, y, sample_weight)
        weights = take_fitting_weights(sample_weight, rows)
        if not is_distributed("y", y):
            return spread(super()._targets(x, y, None)[0], rows), weights
        y = with_known_sizes(y, keep=True)
        if y.ndim not in (1, 2) or len(y) != x.count or not y.size:
            raise ValueError(f"y has shape {y.shape}, but X has {x.count} rows; give each row a target")
        columns = _tasks.persisted(take_rows("y", y[:, None] if y.ndim == 1 else y, keep=True))
        _tasks.gather(Chunks("y", columns).start(check_chunk))
        wide = on_hosts(columns).astype(np.float64)
        return spread(wide[:, 0] if y.ndim == 1 else wide, rows), weights

    def _rows_with_weight(self, data: Data) -> Any:
        if not isinstance(data.weights, da.Array):
            return super()._rows_with_weight(data)
        return None if data.weights.all() else with_known_sizes(da.flatnonzero(data.weights), keep=True)

    def _device_for_choice(self, x: Samples, centres: Samples) -> int | None:
        """A client leaves the GPUs to its workers."""
        return None if isinstance(x, ShardedSamples) else super()._device_for_choice(x, centres)

    def _check_size(self, x: Samples, size: int, real: str) -> None:
        if isinstance(x, ShardedSamples):
            _tasks.gather(_tasks.start(check_size, x.chunks.homes[0], size, real))
        else:
            super()._check_size(x, size, real)

    @contextlib.contextmanager
    def _system(self, setting: Setting, first_a: tuple[Floats, float] | None) -> Iterator[System]:
        if not (isinstance(x := setting.x, ShardedSamples) and first_a):
            with super()._system(setting, first_a) as system:
                yield system
            return
        basis = send_basis(setting)
        # They have only what the ridge fit calls.
        products = cast(Products, ShardedProducts(x.chunks, basis))
        factors = cast(Factors, RemoteFactors(x.chunks.homes[0], basis, setting, first_a))
        system = System(products, factors, setting.centres.count, x.count, bool(self.fit_intercept))
        system.find_border(*first_a)
        yield system

    def predict(self, X: Any) -> Any:
        """For a Dask array the result is lazy."""
        if not is_distributed("X", X):
            return super().predict(X)
        rows, centres = _fitted.take_samples(self, X), Samples.of("components_", self.components_)
        model = _fitted.as_kind(falkon.Falkon, self, callback=None, centers=None)
        real = common_real(narrowest_float(rows.dtype), centres.real)
        return _fitted.map_method(model, "predict", rows, real, self.dual_coef_.shape[1:])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R^2."""
        if not is_distributed("X", X):
            return super().score(X, y, sample_weight)
        rows = _fitted.take_samples(self, X)
        y, weights = self._targets(Samples(as_operand("X", rows)), y, sample_weight)
        targets, predictions = (each if each.ndim == 2 else each[:, None] for each in (y, on_hosts(self.predict(rows))))
        if targets.shape != predictions.shape:
            raise ValueError(f"y has {targets.shape[1]} targets, but the model predicts {predictions.shape[1]}")
        guesses = predictions, da.average(targets, 0, weights)
        errors, spreads = dask.compute(*(da.average((targets - each) ** 2, 0, weights) for each in guesses))
        # As in scikit-learn, a constant target scores 1 if it is met, and else 0.
        return float(np.mean(1 - np.divide(errors, spreads, out=np.sign(errors), where=spreads > 0)))

    def _as_ordinary(self) -> Any:
        return _fitted.as_kind(falkon.Falkon, self)

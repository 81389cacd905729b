"""The preconditioners, for users who run their own solver."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.host_data import checked_number
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import on_device_or_host, to_host
from cupymix._arrays.points import real_dtype, take_real
from cupymix._cuda.budget import Budget
from cupymix._estimators import checked_count
from cupymix.falkon._factors import Factors, Floats, check_size, checked_epsilon, checked_penalty, on_host
from cupymix.falkon._kernels import Kernel, checked_kernel
from cupymix.falkon._losses import curvature
from cupymix.falkon._products import device_for_rows
from cupymix.falkon._samples import Samples, common_real


def _one_for_each(name: str, value: Any, count: int) -> Floats:
    given = to_host(take_real(name, value)).array
    if given.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} has shape {given.shape}, but there are {count} centres; give one number for each")
    if not np.isfinite(values := np.asarray(given, np.float64).ravel()).all():
        raise ValueError(f"{name} is not finite at row {np.isfinite(values).argmin()}")
    return values


@contextlib.contextmanager
def _finished(device: int | None, operand: Operand) -> Iterator[None]:
    """Waits for the block's work, since the next call may change or free the buffer from another stream."""
    with on_device_or_host(device, [operand]) as stream:
        yield
        if stream:
            stream.synchronize()


class _Preconditioner:
    """Every method takes a vector or a matrix with a row for each centre, and returns a new array of its kind."""

    def __init__(self, kernel: Kernel, pc_epsilon: float | None, max_gpu_mem: Any, devices: Any) -> None:
        self.kernel, self.pc_epsilon, self.max_gpu_mem, self.devices = kernel, pc_epsilon, max_gpu_mem, devices
        self._factors: Factors | None = None
        self._made_from: tuple[Any, ...] = ()

    def _budget(self) -> Budget:
        return Budget.of(self.max_gpu_mem, self.devices)

    def _take_centres(self, centers: Any) -> Samples:
        centres = Samples.of("centers", centers)
        if not centres.count:
            raise ValueError("centers has no rows; give at least one")
        check_size(centres.count, centres.real)
        centres.check_finite(self._budget())
        return centres

    @contextlib.contextmanager
    def _with_t(self, centres: Samples) -> Iterator[Factors]:
        """T is found again only if the centres, the kernel or the settings have changed."""
        formula, budget = checked_kernel(self.kernel)._formula(centres), self._budget()
        epsilon = checked_epsilon(self.pc_epsilon)
        device = device_for_rows("centers", centres, centres.count**2, budget)
        values = centres.host_rows(slice(None), centres.real).tobytes()
        made_from = type(formula), formula, epsilon, device, budget, centres.real, centres.count, values
        with _finished(device, centres.operand):
            if not self._factors or made_from != self._made_from:
                self._factors = None  # Two buffers might not fit.
                self._factors = Factors(formula, centres, centres.real, epsilon, device, budget, 0)
            self._made_from, self._like = made_from, centres.operand
            yield self._factors

    def _ready(self) -> Factors:
        if not self._factors or "A" not in self._factors.diagonals:
            raise RuntimeError("the preconditioner is not initialised; call init first")
        return self._factors

    def _at_home(self, operand: Operand) -> contextlib.AbstractContextManager[Any]:
        factors = self._ready()
        if None not in (factors.device, operand.device) and factors.device != operand.device:
            raise ValueError(f"v is on GPU {operand.device}, but the preconditioner on GPU {factors.device}; move v")
        return _finished(operand.device if factors.device is None else factors.device, operand)

    def _solve(self, v: Any, *steps: str) -> Any:
        factors, vector = self._ready(), take_real("v", v)
        if len(shape := vector.array.shape) not in (1, 2) or shape[0] != factors.size:
            raise ValueError(f"v has shape {shape}, but needs a row for each of the {factors.size} centres")
        with self._at_home(vector):
            solved = factors.solve(vector.array if len(shape) == 2 else vector.array[:, None], *steps)
            real = common_real(factors.real, real_dtype(vector).name)
            return results.copy_as_kind(solved if len(shape) == 2 else solved[:, 0], vector, real)

    def invT(self, v: Any) -> Any:
        """T^-1 v."""
        return self._solve(v, "T")

    def invTt(self, v: Any) -> Any:
        """T^-T v."""
        return self._solve(v, "Tt")

    def invA(self, v: Any) -> Any:
        """A^-1 v."""
        return self._solve(v, "A")

    def invAt(self, v: Any) -> Any:
        """A^-T v."""
        return self._solve(v, "At")

    def apply(self, v: Any) -> Any:
        """T^-1 A^-1 v."""
        return self._solve(v, "A", "T")

    def apply_t(self, v: Any) -> Any:
        """A^-T T^-T v."""
        return self._solve(v, "Tt", "At")

    def _copy_of(self, values: Any) -> Any:
        with self._at_home(self._like):
            return results.copy_as_kind(values, self._like)

    @property
    def fC(self) -> Any:
        """A copy of the buffer: T above the diagonal, and A^T below it."""
        return self._copy_of(self._ready().buffer)

    @property
    def dT(self) -> Any:
        """The diagonal of T."""
        return self._copy_of(self._ready().diagonals["T"])

    @property
    def dA(self) -> Any:
        """The diagonal of A."""
        return self._copy_of(self._ready().diagonals["A"])


class FalkonPreconditioner(_Preconditioner):
    """Upper triangular T and A, with T^T T = k(C, C) + pc_epsilon M I and A^T A = T W T^T / M + penalty I."""

    def __init__(
        self,
        penalty: float,
        kernel: Kernel,
        *,
        pc_epsilon: float | None = None,
        max_gpu_mem: float | None = None,
        devices: Sequence[int] | None = None,
    ) -> None:
        super().__init__(kernel, pc_epsilon, max_gpu_mem, devices)
        self.penalty = penalty

    def init(self, centers: Any, *, weights: Any = None) -> Self:
        """`weights` is the diagonal of W, by default all ones."""
        centres, penalty = self._take_centres(centers), checked_penalty(self.penalty)
        diagonal = np.ones(centres.count) if weights is None else _one_for_each("weights", weights, centres.count)
        if diagonal.min() < 0:
            raise ValueError(f"weights has {diagonal.min()} at row {diagonal.argmin()}; none may be negative")
        with self._with_t(centres) as factors:
            factors.find_a(diagonal / centres.count, penalty)
        return self


class LogisticPreconditioner(_Preconditioner):
    """The same T, and A^T A = T W T^T / n_samples + penalty I, where W is the loss's curvature at the centres."""

    def __init__(
        self,
        kernel: Kernel,
        *,
        pc_epsilon: float | None = None,
        max_gpu_mem: float | None = None,
        devices: Sequence[int] | None = None,
    ) -> None:
        super().__init__(kernel, pc_epsilon, max_gpu_mem, devices)

    def init(self, centers: Any, beta: Any, penalty: float, n_samples: int, *, intercept: float = 0.0) -> Self:
        """The centres' scores are T^T beta + intercept. A later call with the same centres finds only A again."""
        centres, penalty = self._take_centres(centers), checked_penalty(penalty)
        count, beta = checked_count(n_samples, "n_samples"), _one_for_each("beta", beta, centres.count)
        if not math.isfinite(checked_number(intercept, "intercept")):
            raise ValueError(f"intercept must be finite, not {intercept}")
        with self._with_t(centres) as factors:
            scores = on_host(factors.times(beta[:, None], "Tt"))[:, 0] + intercept
            factors.find_a(curvature(scores) / count, penalty)
        return self

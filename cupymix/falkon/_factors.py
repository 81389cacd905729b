"""The two Cholesky factors of Falkon's preconditioner, in one column-major buffer.

T, with T^T T = k(C, C) + eps M I, lies above the diagonal. A, with A^T A = T W T^T + lambda I, lies
transposed below it. Their diagonals take turns.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.results import empty_on_host
from cupymix._cuda import capacity
from cupymix._cuda.budget import Budget
from cupymix._triangular import lower as triangles
from cupymix._triangular.pivots import PivotError
from cupymix._triangular.plan import least_bytes
from cupymix.falkon._formulas import Dot, Formula
from cupymix.falkon._matrix import fill_matrix, least_matrix_bytes
from cupymix.falkon._samples import Samples

Floats = NDArray[np.float64]

_EPSILON = {"float32": 1e-5, "float64": 1e-13}
# Inner products leave most directions with nothing but this, and rounding over it is what their coefficients become.
_LOW_RANK_EPSILON = 1e-10
_MOST_TRIES = 12  # of a factorisation, each with ten times as much on the diagonal

OVERFLOW = "the products with the kernel overflowed; standardise the features"


def checked_penalty(penalty: Any, name: str = "penalty") -> float:
    if not 0 <= (value := checked_number(penalty, name)) < math.inf:
        raise ValueError(f"{name} must be finite and zero or more, not {penalty}")
    return value


def checked_epsilon(pc_epsilon: Any) -> float | None:
    return None if pc_epsilon is None else checked_penalty(pc_epsilon, "pc_epsilon")


def default_epsilon(formula: Formula, real: str, diagonal: Any) -> float:
    """Relative to the kernel's values at equal points, which are 1 for a radial one."""
    with np.errstate(over="ignore"):
        if not math.isfinite(size := float(abs(on_host(diagonal)).mean())):
            raise ValueError(OVERFLOW)
    return max(_EPSILON[real], _LOW_RANK_EPSILON * isinstance(formula, Dot)) * (size or 1)


def check_size(size: int, real: str) -> None:
    if size * size * (itemsize := np.dtype(real).itemsize) > capacity.host_memory():
        raise MemoryError(
            f"{size} centres need a {real} matrix of {size * size * itemsize / 1e9:.4g} GB, more than this machine "
            f"has; use at most {math.isqrt(int(capacity.host_memory()) // itemsize)}"
        )


def least_factor_bytes(centres: Samples, real: str) -> int:
    size, itemsize = centres.count, np.dtype(real).itemsize
    return max(least_matrix_bytes(size, size, centres.features, itemsize), least_bytes(size, itemsize, on_host=True))


class Factors:
    """Its GPU, if it has one, must be the current one for every call."""

    def __init__(
        self,
        formula: Formula,
        centres: Samples,
        real: str,
        epsilon: float | None,
        device: int | None,
        budget: Budget,
        spare: int,
    ) -> None:
        """Finds T. The size must have passed `check_size`. With no `epsilon`, it is raised until that succeeds.

        The buffer goes on the GPU if that leaves a third of its size, and `spare` bytes.
        """
        self.size, self.real, self.device, self.budget = centres.count, real, device, budget
        self._tries = _MOST_TRIES if epsilon is None and formula.is_positive_definite else 1
        shape, size_bytes = (self.size, self.size), self.size**2 * np.dtype(real).itemsize
        spare = max(spare, least_factor_bytes(centres, real))
        if device is not None and budget.require(device, spare, f"{self.size} centres") >= size_bytes + max(
            spare, size_bytes // 3
        ):
            import cupy

            rows, self.budget = cupy.empty(shape, real), budget._replace(held=size_bytes)
        else:
            rows = empty_on_host(shape, np.dtype(real))
        self._hold(rows)
        self.diagonals: dict[str, Any] = {}

        def fill(attempt: int) -> None:
            fill_matrix(formula, centres, centres, rows, device, self.budget)
            self.epsilon = default_epsilon(formula, real, self._diagonal) * 10**attempt if epsilon is None else epsilon
            self._diagonal += self.epsilon * self.size

        self._factor("T", fill, "standardise the features, raise pc_epsilon")
        self._engine.move(self.buffer.T, self.buffer, diagonal=False)

    def _hold(self, rows: Any) -> None:
        self.buffer, self._diagonal = rows.T, rows.reshape(-1)[:: self.size + 1]
        self._xp, self._engine = module_of(rows), triangles.engine_of(rows)

    def __getstate__(self) -> tuple[dict[str, Any], Any]:
        """A Dask worker may spill it to disk. Pickling would part the diagonal from the buffer that it views."""
        derived = "buffer", "_diagonal", "_xp", "_engine"
        return {name: value for name, value in vars(self).items() if name not in derived}, self.buffer.T

    def __setstate__(self, state: tuple[dict[str, Any], Any]) -> None:
        plain, rows = state
        vars(self).update(plain)
        self._hold(np.require(rows, requirements=["C", "W"]) if isinstance(rows, np.ndarray) else rows)

    def __sizeof__(self) -> int:
        return self.buffer.nbytes if self._xp is np else 0

    def _factor(self, name: str, fill: Callable[[int], None], remedy: str) -> None:
        """fill(attempt) puts the matrix in the lower triangle, with more on its diagonal at each attempt."""
        for attempt in range(self._tries):
            fill(attempt)
            try:
                triangles.in_place("cholesky", self.buffer, self.budget, self.device)
            except PivotError as error:
                pivot = error.pivot
            else:
                self.diagonals[name], self._installed = self._diagonal.copy(), name
                return
        remedy = f"it is the preconditioner's {name}, so {remedy} from {self.epsilon:g}"
        raise PivotError(pivot, remedy + ", or use float64" * (self.real == "float32"))

    def find_a(self, weights: Floats, penalty: float) -> None:
        """`weights` is the diagonal of W."""

        def fill(attempt: int) -> None:
            self._lower_of("T")
            self._installed = ""
            self.diagonals.pop("A", None)
            self._engine.move(self.buffer, self.buffer.T, diagonal=False)
            self._engine.scale(self.buffer, np.sqrt(weights).astype(self.real)[:, None])
            triangles.in_place("lauum", self.buffer, self.budget, self.device)
            # A only preconditions, so more on its diagonal changes the speed and not the solution.
            rounding = float(np.finfo(self.real).eps) * float(self._diagonal.max()) * 10**attempt if attempt else 0
            self._diagonal += penalty + rounding

        self._factor("A", fill, f"raise the penalty from {penalty:g}, raise pc_epsilon")

    def _lower_of(self, name: str) -> Any:
        """The view whose lower triangle is the factor's transpose."""
        if self._installed != name:
            self._diagonal[...], self._installed = self.diagonals[name], name
        return self.buffer.T if name == "T" else self.buffer

    def _placed(self, x: Any) -> Any:
        """A copy beside the buffer, in its dtype."""
        if self._xp is np and not isinstance(x, np.ndarray):
            x = x.get()
        return self._xp.asarray(x.astype(self.real, order="F"))

    def solve(self, x: Any, *steps: str) -> Any:
        """Applies the inverse of each of "T", "Tt", "A" or "At" in turn to a matrix. The result lies by the buffer."""
        x = self._placed(x)
        for step in steps if x.size else ():
            self._engine.solve(self._lower_of(step[0]), x, transpose=len(step) == 1)
        return x

    def times(self, x: Any, step: str) -> Any:
        """The product with "T", "Tt" or "A"."""
        x, lower, width = self._placed(x), self._lower_of(step[0]), min(512, 1 + self.size // 32)
        out = self._xp.zeros_like(x)
        for first in range(0, self.size, width):
            columns = slice(first, first + width)
            strip = lower[first:, columns].copy()
            self._engine.clear(strip[: strip.shape[1]].T)
            if len(step) == 1:
                out[columns] = strip.T @ x[first:]
            else:
                out[first:] += strip @ x[columns]
        return out


def on_host(values: Any) -> Floats:
    return np.asarray(as_numpy(values), np.float64)

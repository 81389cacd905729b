"""Kernel functions whose parameters have been checked, and their values."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.library import module_of

# In the order of `Profile` in kernels/falkon/profile.cuh, by Matérn's nu.
PROFILES = {math.inf: "GAUSSIAN", 0.5: "LAPLACIAN", 1.5: "MATERN_3_2", 2.5: "MATERN_5_2"}

# With sigma in this range, a square that leaves float32's range has a kernel value of 0 or 1 anyway.
PLAIN_SIGMAS = 2.0**-30, 2.0**30

_FAR_AWAY = 1e3  # Every profile is 0 from here on.


class Frame(NamedTuple):
    """Coordinates in which sigma is 1. Dividing rounds, so points are first centred, and then kept in float64."""

    origin: tuple[float, ...]
    sigmas: tuple[float, ...]

    def enter(self, rows: Any) -> Any:
        """Changes float64 rows in place."""
        xp = module_of(rows)
        with np.errstate(over="ignore"):
            rows -= xp.asarray(self.origin)
            rows /= xp.asarray(self.sigmas)
        if not xp.isfinite(rows).all():
            raise ValueError("the points divided by sigma are beyond the range of float64; raise sigma")
        return rows


class Radial(NamedTuple):
    nu: float
    sigma: float
    frame: Frame | None = None

    @property
    def is_positive_definite(self) -> bool:
        return True

    @property
    def scale(self) -> float:
        """From a squared distance to the argument of `profile` in kernels/falkon/profile.cuh."""
        if self.nu == math.inf:
            return 1 / (2 * math.log(2) * self.sigma**2)
        return 2 * self.nu / (math.log(2) * self.sigma) ** 2

    def of_squares(self, squares: NDArray[np.float64]) -> NDArray[np.float64]:
        """It may write over its argument."""
        if self.nu == math.inf:
            squares *= -0.5 / self.sigma**2
            return np.asarray(np.exp(squares, out=squares))
        squares *= 2 * self.nu / self.sigma**2
        roots = np.minimum(np.sqrt(squares, out=squares), _FAR_AWAY, out=squares)
        values: NDArray[np.float64] = np.exp(-roots)
        if self.nu > 0.5:
            values *= 1 + roots if self.nu == 1.5 else 1 + roots * (1 + roots / 3)
        return values


class Dot(NamedTuple):
    beta: float
    gamma: float
    degree: int = 1
    tanh: bool = False
    frame: None = None

    @property
    def is_positive_definite(self) -> bool:
        return not self.tanh and min(self.beta, self.gamma) >= 0

    def of_products(self, products: Any) -> Any:
        """In place."""
        products *= self.gamma
        products += self.beta
        if self.degree > 1:
            products **= self.degree
        return module_of(products).tanh(products, out=products) if self.tanh else products


Formula = Radial | Dot

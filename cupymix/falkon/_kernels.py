"""The six kernel functions, and the checks of their parameters."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from cupymix._arrays.host_data import checked_number
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import take_real
from cupymix.falkon import _calls
from cupymix.falkon._formulas import PLAIN_SIGMAS, PROFILES, Dot, Formula, Frame, Radial
from cupymix.falkon._samples import Samples

_ORIGIN_SAMPLES = 64


class Kernel(BaseEstimator):  # type: ignore[misc]
    """Points are dense arrays of any kind, or SciPy sparse matrices. Results are float32 if every argument fits that.

    `max_gpu_mem` is the most bytes to take on the GPU, beside the arguments and the result.
    """

    def _formula(self, centres: Samples) -> Formula:
        raise NotImplementedError

    def __call__(self, X: Any, Y: Any = None, *, max_gpu_mem: float | None = None) -> Any:
        """The matrix K of the kernel's values, with a row for each point of X. Y=None means X."""
        return _calls.matrix(self._formula, X, Y, max_gpu_mem)

    def mmv(self, X: Any, Y: Any, v: Any, *, max_gpu_mem: float | None = None) -> Any:
        """K v, for a vector or a matrix v with a row for each point of Y."""
        return _calls.mmv(self._formula, X, Y, v, max_gpu_mem)

    def dmmv(self, X: Any, Y: Any, v: Any = None, w: Any = None, *, max_gpu_mem: float | None = None) -> Any:
        """K^T (K v + w), where w has a row for each point of X. Either v or w may be left out."""
        return _calls.dmmv(self._formula, X, Y, v, w, max_gpu_mem)


def checked_kernel(kernel: Any) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one of cupymix.falkon's, such as GaussianKernel(sigma=1), not {kernel!r}")
    return kernel


def _radial(nu: float, sigma: Any, centres: Samples) -> Radial:
    if sigma is None or isinstance(sigma, bool | str):
        raise TypeError(f"sigma must be a number, or one for each feature, not {sigma!r}")
    sigmas = to_host(take_real("sigma", sigma)).array.astype(np.float64)
    if sigmas.shape not in ((), (1,), (centres.features,)):
        raise ValueError(f"sigma has shape {sigmas.shape}; it needs one number, or one for each of {centres.features}")
    if len(bad := sigmas[~((sigmas > 0) & (sigmas < math.inf))]):
        raise ValueError(f"sigma must be positive and finite, not {bad[0]}")
    if PLAIN_SIGMAS[0] <= sigmas.min() == sigmas.max() <= PLAIN_SIGMAS[1] or not centres.count:
        return Radial(nu, float(sigmas.min()))
    some = centres.host_rows(slice(None, None, 1 + centres.count // _ORIGIN_SAMPLES), "float64")
    origin = np.sort(some, axis=0)[len(some) // 2]
    return Radial(nu, 1.0, Frame(tuple(origin.tolist()), tuple(sigmas.ravel().tolist())))


class GaussianKernel(Kernel):
    """exp(-r^2 / 2), where r = |(x - y) / sigma|. sigma is a number, or one for each feature."""

    def __init__(self, sigma: Any = 1.0) -> None:
        self.sigma = sigma

    def _formula(self, centres: Samples) -> Formula:
        return _radial(math.inf, self.sigma, centres)


class LaplacianKernel(Kernel):
    """exp(-r), where r = |(x - y) / sigma|. The norm is Euclidean, unlike that of scikit-learn's."""

    def __init__(self, sigma: Any = 1.0) -> None:
        self.sigma = sigma

    def _formula(self, centres: Samples) -> Formula:
        return _radial(0.5, self.sigma, centres)


class MaternKernel(Kernel):
    """Matérn's kernel of r = |(x - y) / sigma|, for nu of 0.5 (Laplacian), 1.5, 2.5 or infinity (Gaussian)."""

    def __init__(self, sigma: Any = 1.0, nu: float = 1.5) -> None:
        self.sigma, self.nu = sigma, nu

    def _formula(self, centres: Samples) -> Formula:
        if (nu := checked_number(self.nu, "nu")) not in PROFILES:
            raise ValueError(f"nu must be 0.5, 1.5, 2.5 or inf, not {self.nu}")
        return _radial(nu, self.sigma, centres)


def _dot(beta: Any, gamma: Any, degree: int = 1, *, tanh: bool = False) -> Dot:
    for name, value in ("beta", beta), ("gamma", gamma):
        if not math.isfinite(checked_number(value, name)):
            raise ValueError(f"{name} must be finite, not {value}")
    return Dot(float(beta), float(gamma), degree, tanh)


class LinearKernel(Kernel):
    """gamma x.y + beta."""

    def __init__(self, beta: float = 0.0, gamma: float = 1.0) -> None:
        self.beta, self.gamma = beta, gamma

    def _formula(self, centres: Samples) -> Formula:
        return _dot(self.beta, self.gamma)


class PolynomialKernel(Kernel):
    """(gamma x.y + beta)^degree."""

    def __init__(self, beta: float = 1.0, gamma: float = 1.0, degree: int = 3) -> None:
        self.beta, self.gamma, self.degree = beta, gamma, degree

    def _formula(self, centres: Samples) -> Formula:
        degree = checked_number(self.degree, "degree")
        if not (degree.is_integer() and 1 <= degree <= 2**24):
            raise ValueError(f"degree must be a whole number from 1 to 2^24, not {self.degree}")
        return _dot(self.beta, self.gamma, int(degree))


class SigmoidKernel(Kernel):
    """tanh(gamma x.y + beta). It is not positive definite, so a fit may need a large `pc_epsilon`."""

    def __init__(self, beta: float = 0.0, gamma: float = 1.0) -> None:
        self.beta, self.gamma = beta, gamma

    def _formula(self, centres: Samples) -> Formula:
        return _dot(self.beta, self.gamma, tanh=True)

"""What a fit starts from: its checked rows and weights, and its parameters as given or chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cupymix._cuda.budget import Budget
from cupymix.falkon._factors import Floats
from cupymix.falkon._kernels import Kernel
from cupymix.falkon._samples import Samples


class Data(NamedTuple):
    """A fit's checked rows. Targets and weights are NumPy's arrays or Dask's."""

    x: Samples
    weights: Any  # None, or with a mean of 1
    columns: int  # of the coefficients
    targets_at: Callable[[Any], Floats]  # what ridge regression would fit in those rows, in columns of a like size


class Setting(NamedTuple):
    """A fit's checked or chosen parameters."""

    x: Samples
    centres: Samples  # on the host
    chosen: Any  # the centres' rows in X, or None if they were given
    start: tuple[Floats, Floats] | None  # the last fit's coefficients and intercept
    kernel: Kernel
    real: str  # of the arithmetic
    targets: int
    penalty: float
    epsilon: float | None
    most_steps: int
    tol: float
    budget: Budget


def column_scales(values: Floats) -> Floats:
    """Powers of two near each column's size. Dividing by them keeps float32 products in range, and rounds nothing."""
    return np.asarray(np.ldexp(1.0, np.frexp(abs(values).max(axis=0, initial=0))[1] - 1))


def relative_weights(weights: Any) -> Any:
    """With a mean of 1, since their scale means nothing; or None if they are all equal."""
    if weights is None or (greatest := float(weights.max())) == float(weights.min()):
        return None
    weights = weights / greatest
    return weights / float(weights.mean())

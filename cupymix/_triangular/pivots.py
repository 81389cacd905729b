"""Failed factorisations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class PivotError(np.linalg.LinAlgError):
    def __init__(self, pivot: int, remedy: str = "check it for NaN, or add a little to its diagonal") -> None:
        super().__init__(pivot, remedy)
        self.pivot = pivot

    def __str__(self) -> str:
        pivot, remedy = self.args
        return (
            f"the Cholesky factorisation failed at pivot {pivot} (counted from 0): the matrix is not positive "
            f"definite; {remedy}"
        )


def check_pivots(failed_minor: int, diagonal: NDArray[Any], first: int = 0) -> None:
    """`failed_minor` is LAPACK's `info`, which may miss NaN and infinity. `first` is the diagonal's first pivot."""
    bad = ~((diagonal > 0) & (diagonal < np.inf))
    if failed_minor:
        bad[failed_minor - 1] = True
    if bad.any():
        raise PivotError(first + int(bad.argmax()))

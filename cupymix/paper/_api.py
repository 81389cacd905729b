"""The four functions of euclimix, with its names, defaults and meanings."""

import math
from dataclasses import dataclass
from typing import Any

from cupymix.paper._call import run
from cupymix.paper._method import Method


@dataclass(frozen=True)
class DistanceResult:
    """What the paper's functions return with `return_info=True`.

    Attributes:
        distances: The squared distances.
        fallback_mask: True where the estimate was rejected and the entry recomputed.
        absolute_bound: The Extended bound on each estimate's error, in float64; None on the index-list path.
        model: What accepted entries rest on: "original_empirical_test", "conditional_library_model" or
            "sequential_fma_model".
        fallback_count: The number of entries recomputed.
    """

    distances: Any
    fallback_mask: Any
    absolute_bound: Any
    model: str
    fallback_count: int

    @property
    def fallback_fraction(self) -> float:
        """The share of entries recomputed, or 0 if there are none."""
        return self.fallback_count / max(math.prod(self.distances.shape), 1)


def _compute(method: Method, X: Any, Y: Any, return_info: bool = False) -> Any:
    outputs, rejected = run(method, X, Y, bool(return_info))
    return DistanceResult(*outputs, method.model, rejected) if return_info else outputs.distances


def pairwise_squared_distances(
    X: Any,
    Y: Any = None,
    *,
    precision: str = "fp16",
    correction: str = "fp64",
    rho: float = 5.0,
    return_info: bool = False,
) -> Any:
    """Squared distances under an empirical test, with no guarantee of accuracy; `cdist` has one.

    This is the paper's index-list path, compiled with fast math.

    Args:
        X: Finite points of shape (n, r), in float32 or a dtype that converts to it without change.
        Y: Points of shape (m, r). None means X.
        precision: "fp16", "bf16" or "fp32". Rows are rounded to it, and norms and inner products stored in it.
        correction: How rejected entries are recomputed: from the original rows in "fp32" or "fp64", or
            "same", from the rounded rows with every operation in the low format.
        rho: The test's safety factor, above 1 and at most 1e6.
        return_info: Return a `DistanceResult`.

    Returns:
        float32 squared distances of shape (n, m), in the inputs' kind of array.
    """
    return _compute(Method.checked("list", precision=precision, correction=correction, rho=rho), X, Y, return_info)


def pairwise_distances(
    X: Any, Y: Any = None, *, precision: str = "fp16", correction: str = "fp64", rho: float = 5.0
) -> Any:
    """Distances under an empirical test, with no guarantee of accuracy; `cdist` has one.

    The square roots of `pairwise_squared_distances`, whose arguments it takes.
    """
    return _compute(Method.checked("list", precision=precision, correction=correction, rho=rho, root=True), X, Y)


def controlled_squared_distances(
    X: Any,
    Y: Any = None,
    *,
    precision: str = "fp16",
    correction: str = "fp64",
    storage: str = "fp32",
    test: str = "extended",
    backend: str = "cublas",
    rho: float = 5.0,
    return_info: bool = False,
) -> Any:
    """Squared distances within 1 / (rho - 1) under the Extended test, 25% by default; `cdist` meets 1e-5.

    This is the paper's mask path, compiled strictly. A rejected entry equals `direct_squared_distances`
    at that correction, rounded to float32.

    Args:
        X: Finite points of shape (n, r), in float32 or a dtype that converts to it without change.
        Y: Points of shape (m, r). None means X.
        precision: "fp16" or "bf16", to which rows are rounded.
        correction: "fp32" or "fp64", in which rejected entries are recomputed.
        storage: The format of norms and inner products: "low", which is `precision`, or "fp32".
        test: "extended", or the empirical "original", which promises nothing.
        backend: "sequential", for which the promise is unconditional, or "cublas", for which it assumes
            that the library's inner products are as accurate as a sequential sum.
        rho: The test's safety factor, above 1 and at most 1e6.
        return_info: Return a `DistanceResult`.

    Returns:
        float32 squared distances of shape (n, m), in the inputs' kind of array.
    """
    method = Method.checked(
        "mask", precision=precision, correction=correction, storage=storage, test=test, backend=backend, rho=rho
    )
    return _compute(method, X, Y, return_info)


def direct_squared_distances(X: Any, Y: Any = None, *, precision: str = "fp64") -> Any:
    """Squared distances within about r roundings unless they underflow or overflow; `cdist` is far faster.

    Subtracts, then accumulates by FMA in feature order. X and Y are as in `pairwise_squared_distances`.
    `precision`, "fp32" or "fp64", is that of the arithmetic and of the result.
    """
    return _compute(Method.checked("direct", precision=precision), X, Y)

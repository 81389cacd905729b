"""`cdist` and `pdist`."""

import math
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike

from cupymix._arrays.tracking import is_tracked
from cupymix._metrics import refuse_metric_as_y
from cupymix.distances._call import Call
from cupymix.distances._requests import request_for


@dataclass(frozen=True)
class CdistResult:
    """What `cdist` returns with `return_info=True`.

    Attributes:
        distances: The result.
        rtol: The relative tolerance that every entry meets.
        route: "direct", "one_product", "three_products" or "float64" on a GPU; "numpy" without one.
        fallback_count: Entries whose estimate failed the test, and that were recomputed directly.
        fallback_fraction: That count over the number of entries, or 0 if there are none.
    """

    distances: Any
    rtol: float
    route: str
    fallback_count: int
    fallback_fraction: float


def cdist(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    check_finite: bool = True,
    return_info: bool = False,
) -> Any:
    """Distances from each row of X to each row of Y, every one within `rtol` of the exact value.

    Args:
        X: Points of shape (..., n, r): a CuPy, NumPy, PyTorch or JAX array, a frame or nested lists.
        Y: Points of shape (..., m, r). Leading axes broadcast. None means X, and makes the result
            symmetric bit for bit.
        metric: "euclidean" (or "l2"), "sqeuclidean", "cosine", or "haversine" for latitudes and longitudes in
            radians, whose distances are angles. Cosine adds 1e-15, absolute, to the tolerance, and haversine 2e-15.
        rtol: The relative tolerance. The default is 1e-5 for float32 results and 1e-11 for float64.
        dtype: float32 or float64. The default is float32 if that holds every value of the inputs' dtypes.
        out: An array of the result's shape and dtype to write to. An error leaves it as it was. For two
            matrices it may be on the host or memory-mapped, and larger than the GPU's memory.
        check_finite: Refuse NaN, infinity and, for cosine, zero rows. If False, such a row spoils
            only its own entries, and a call on GPU arrays never waits, so a CUDA graph can capture it.
        return_info: Return a `CdistResult`, which waits for the GPU.

    Returns:
        Distances of shape (..., n, m), in the inputs' kind of array. They carry the gradient of a tensor that needs
        one, which is zero at distance zero.
    """
    refuse_metric_as_y(Y)
    if not is_tracked(X, Y):
        return _cdist(X, Y, metric, rtol, dtype, out, check_finite, return_info)
    from cupymix._operators.operator import uncompiled
    from cupymix.distances import _operators

    distances = _operators.cdist(X, Y, metric, rtol, dtype, out, check_finite)
    if not return_info:
        return distances
    # An operator returns tensors alone, so the report comes from a second call.
    x, y = (points.detach() if is_tracked(points) else points for points in (X, Y))
    return replace(uncompiled(_cdist, x, y, metric, rtol, dtype, None, False, True), distances=distances)


def _cdist(X: Any, Y: Any, metric: str, rtol: Any, dtype: Any, out: Any, check_finite: bool, return_info: bool) -> Any:
    request, inputs = request_for(X, Y, metric, rtol, dtype)
    distances, outcome = Call(request, inputs, out, check_finite, return_info).run()
    if not return_info:
        return distances
    count = outcome.rejected * (2 if Y is None else 1)
    fraction = count / max(math.prod(request.shape), 1)
    return CdistResult(distances, request.problem.accuracy.rtol, outcome.route, count, fraction)


def pdist(
    X: Any,
    metric: str = "euclidean",
    *,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    check_finite: bool = True,
) -> Any:
    """Distances between the rows of X, of shape (n, r), every one within `rtol` of the exact value.

    Returns the n (n - 1) / 2 pairs i < j in SciPy's condensed order. The other arguments are `cdist`'s.
    """
    if is_tracked(X):
        from cupymix.distances import _operators

        return _operators.pdist(X, metric, rtol, dtype, out, check_finite)
    return Call(*request_for(X, None, metric, rtol, dtype, condensed=True), out, check_finite, False).run()[0]

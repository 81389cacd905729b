"""References that share no code with the product."""

import numpy as np
from scipy.spatial import distance

# Wide enough in range and precision to judge float64 itself, on x86-64 and 64-bit Arm Linux.
HAS_WIDE_FLOATS = np.finfo(np.longdouble).nmant > 52


def distances(x, y, metric, wide=False):
    """The direct formula in float64 or, if `wide`, in long double."""
    x, y = (np.asarray(points).astype(np.longdouble if wide else np.float64) for points in (x, x if y is None else y))
    if metric == "cosine":
        x, y = (points / np.sqrt((points**2).sum(axis=1, keepdims=True)) for points in (x, y))
    if wide:
        squares = np.array([((y - row) ** 2).sum(axis=1) for row in x]).reshape(len(x), len(y))
    else:
        squares = distance.cdist(x, y, "sqeuclidean")
    return {"sqeuclidean": squares, "euclidean": np.sqrt(squares), "cosine": squares / 2}[metric]


def share_of_tolerance(got, exact, metric="euclidean", rtol=None):
    """The largest error over what the promise allows for its entry. Above 1, the promise is broken."""
    assert got.shape == exact.shape
    limits = np.finfo(got.dtype)
    rtol = rtol or {4: 1e-5, 8: 1e-11}[got.itemsize]
    with np.errstate(all="ignore"):
        allowed = np.where(exact < limits.smallest_normal, limits.smallest_subnormal, rtol * exact)
        allowed = allowed + (1e-15 if metric == "cosine" else 0)
        shares = abs(got.astype(exact.dtype) - exact) / allowed
        overflows = np.isinf(exact.astype(got.dtype))
    shares[overflows] = np.where(got[overflows] == np.inf, 0, np.inf)
    shares[np.isnan(got) | np.signbit(got)] = np.inf
    if metric != "cosine":
        shares[(exact == 0) & (got != 0)] = np.inf
    return float(shares.max(initial=0))


def assert_within(got, x, y=None, metric="euclidean", rtol=None, wide=False):
    exact = distances(x, y, metric, wide)
    if got.ndim == 1:
        exact = exact[np.triu_indices(len(x), 1)]
    elif y is None:
        assert got.tobytes() == got.T.tobytes(), "not symmetric"
    share = share_of_tolerance(got, exact, metric, rtol)
    assert share <= 1, f"an entry's error is {share:.3g} times its tolerance"
    return share


def reference_squares(x, y, metric):
    def in_order(term):
        total = 0.0
        for feature in range(x.shape[1]):
            total = total + term(feature) ** 2
        return total

    def unit(rows):
        return rows / np.sqrt(in_order(lambda k: rows[:, k]))[:, None]

    a, b = (np.asfortranarray(rows, np.float64) for rows in (x, x if y is None else y))
    with np.errstate(all="ignore"):
        a, b = (unit(a), unit(b)) if metric == "cosine" else (a, b)
        return in_order(lambda k: a[:, k, None] - b[:, k])


def reference_products(x, y):
    """Inner products, summed in float64 in the order of the features."""
    a, b, total = np.asfortranarray(x, np.float64), np.asfortranarray(y, np.float64), 0.0
    with np.errstate(all="ignore"):
        for feature in range(x.shape[1]):
            total = total + a[:, feature, None] * b[:, feature]
    return total


def unbounded_squares(x, y):
    """`reference_squares` with float64's rounding but long double's range. Each operation is on scaled float64."""
    a, b = (np.asarray(rows, np.float64).astype(np.longdouble) for rows in (x, x if y is None else y))
    a, b = np.broadcast_arrays(a[:, None], b)
    _, exponent = np.frexp(abs(a - b).max(axis=2))
    total = 0.0
    for feature in range(x.shape[1]):
        first, second = (np.ldexp(rows[..., feature], -exponent) for rows in (a, b))
        with np.errstate(all="ignore"):
            total = total + np.where(first == second, 0, first.astype(float) - second.astype(float)) ** 2
    return np.ldexp(total.astype(np.longdouble), 2 * exponent)


def rounded_root(squares):
    """The square root, rounded to float64's precision but in the range of its argument."""
    half = np.frexp(squares)[1] // 2
    return np.ldexp(np.sqrt(np.ldexp(squares, -2 * half).astype(float)).astype(squares.dtype), half)


def reference_order(squares, skip_self):
    order = np.argsort(squares, axis=1, kind="stable")
    return order[order != np.arange(len(order))[:, None]].reshape(len(order), -1) if skip_self else order

"""Rows that are hard for codes and for inner products, and the exact answers of an index of them."""

import numpy as np

from tests.support.reference import reference_products, reference_squares

METRICS = ["euclidean", "cosine", "inner_product"]
HARD_KINDS = ["normal", "all negative", "zero rows", "lengths apart", "one huge feature", "ties", "one long row", "far"]


def hard_rows(kind, queries, points, features, random):
    """Returns float64 queries and points."""
    rows = random.standard_normal((queries + points, features))
    numbers = np.arange(len(rows))[:, None]
    rows = {
        "normal": lambda: rows,
        "all negative": lambda: abs(rows) * np.where(numbers < queries, -1, 1),
        "zero rows": lambda: rows * (numbers % 7 > 0),
        "lengths apart": lambda: rows * 10.0 ** random.uniform(-3, 3, (len(rows), 1)),
        "one huge feature": lambda: rows * np.where(np.arange(features) == 1, 1e5, 1),
        "ties": lambda: random.integers(1, 3, rows.shape) * random.choice([-1.0, 1], (len(rows), 1)),
        "one long row": lambda: rows * np.where(numbers == len(rows) - 5, 1e15, 1),
        "far": lambda: rows + 1e5,
    }[kind]()
    return rows[:queries], rows[queries:]


def exact_lists(x, y, k, metric, allowed=True):
    """Returns the reference's values and indices. `allowed` broadcasts to a bool for each pair."""
    keys = -reference_products(x, y) if metric == "inner_product" else reference_squares(x, y, metric)
    keys = np.pad(np.where(allowed & np.isfinite(keys), keys, np.inf), ((0, 0), (0, k)), constant_values=np.inf)
    indices = keys.argsort(axis=1, kind="stable")[:, :k]
    keys = np.take_along_axis(keys, indices, axis=1)
    values = {"inner_product": np.negative, "cosine": lambda keys: keys / 2, "euclidean": np.sqrt}[metric](keys)
    return values, np.where(keys < np.inf, indices, -1)


def assert_exact(found, wanted, metric):
    """Values are the reference's own: products rounded to nearest, and distances upwards."""
    (values, indices), (exact, order) = found, wanted
    np.testing.assert_array_equal(indices, order)
    with np.errstate(over="ignore"):
        rounded = exact.astype(values.dtype)
    if metric != "inner_product":
        rounded = np.where(rounded < exact, np.nextafter(rounded, np.inf), rounded)
    np.testing.assert_array_equal(values, rounded)


def check_index(engine, index, x, y, k, mask=None):
    """Compares a fitted estimator's lists with those of the points y."""
    with engine.active():
        found = index.kneighbors(engine.put(x), k, mask=engine.put(mask))
    allowed = (True if mask is None else mask) & (~np.eye(len(y), dtype=bool) if x is None else True)
    found = [array if isinstance(array, np.ndarray) else array.get() for array in found]
    metric = index.effective_metric_
    assert_exact(found, exact_lists(y if x is None else x, y, k, metric, allowed), metric)

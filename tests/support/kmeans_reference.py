"""Points to cluster, and the exact labels and means."""

import numpy as np
from sklearn import datasets

from tests.support.reference import reference_squares

INITS = ["k-means++", "k-means||", "random"]
BLOBS = datasets.make_blobs(600, 5, centers=6, random_state=0)[0]


def exact_labels(x, centres, metric="euclidean"):
    return reference_squares(x, centres, metric).argmin(axis=1)


def exact_means(x, labels, weights, clusters):
    wide = x.astype(np.longdouble) * weights[:, None]
    return np.array([wide[labels == label].sum(axis=0) / weights[labels == label].sum() for label in range(clusters)])


def assert_rounded_means(centres, x, labels, weights):
    """Within the rounding of the result, and that of a float64 sum in any order."""
    exact, sizes = (exact_means(values, labels, weights, len(centres)) for values in (x, abs(x)))
    counts = np.bincount(labels)[:, None]
    assert (abs(centres - exact) <= np.spacing(abs(centres)) / 2 + (2 * counts + 2) * 2.0**-53 * sizes).all()

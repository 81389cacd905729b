"""Gradients of distances from each pair's differences, in long double. It shares no code with the product."""

import numpy as np


def _wide(tensor):
    return tensor.detach().double().cpu().numpy().astype(np.longdouble)


def _exact(grad, x, y, squared):
    """Returns each row's gradient, and the sum of the sizes of its terms."""
    gradient, sizes = np.zeros_like(x), np.zeros(len(x), x.dtype)
    for i, row in enumerate(x):
        differences = row - y[grad[i] != 0]
        incoming, lengths = grad[i, grad[i] != 0], np.sqrt((differences**2).sum(axis=1))
        weights = 2 * incoming if squared else incoming / np.where(lengths == 0, 1, lengths)
        gradient[i], sizes[i] = weights @ differences, abs(weights) @ lengths if squared else abs(incoming).sum()
    return gradient, sizes


def row_errors(found, grad, x, y, squared=False):
    """Each row's error, over the sum of its incoming gradients' sizes; for squares, times twice their distances."""
    exact, sizes = _exact(_wide(grad), _wide(x), _wide(y), squared)
    errors = np.sqrt(((_wide(found) - exact) ** 2).sum(axis=1))
    return np.nan_to_num(errors / np.where(errors == 0, 1, np.maximum(sizes, np.longdouble(2) ** -4000)), nan=np.inf)


def _near_duplicates(rng, rows, features):
    x = rng.standard_normal((rows, features))
    gaps = 2.0 ** np.linspace(-24, 1, rows)[:, None]
    return x, (x + gaps * rng.standard_normal(x.shape))[::-1]


def _clusters(rng, rows, features):
    centres = 100 * rng.standard_normal((5, features))
    spreads = 10.0 ** np.arange(-3, 2)[:, None]
    return [centres[c] + spreads[c] * rng.standard_normal((rows, features)) for c in rng.integers(0, 5, (2, rows))]


def _lengths(rng, rows, features):
    return rng.standard_normal((2, rows, features)) * 2.0 ** rng.integers(-30, 30, (2, rows, 1))


# Each takes a generator, rows and features, and gives X and Y.
HARD_ROWS = {
    "normal": lambda rng, *shape: rng.standard_normal((2, *shape)),
    "near_duplicates": _near_duplicates,
    "shifted": lambda *arguments: [1000 + side for side in _near_duplicates(*arguments)],
    "clusters": _clusters,
    "lengths": _lengths,
    "repeats": lambda rng, rows, features: rng.standard_normal((4, features))[rng.integers(0, 4, (2, rows))],
}

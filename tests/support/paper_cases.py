"""Points and options for the paper's methods."""

import itertools

import numpy as np
import pytest

from tests.support import adversaries

f4, rng = np.float32, np.random.default_rng


def every(options):
    combinations = [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]
    return pytest.mark.parametrize("options", combinations, ids=lambda chosen: "-".join(chosen.values()))


def hard_points(features=21):
    """Ordinary rows, close pairs, and rows that overflow or underflow the low formats and float32 itself."""
    kinds = [kind(8, features, rng(0)) for kind in adversaries.KINDS]
    scaled = [scale * rng(1).standard_normal((3, features)) for scale in (1e-44, 1e-39, 1e-22, 1e-7, 1e-4, 200, 1e18)]
    x = np.vstack([*kinds, *scaled, np.zeros((1, features))])
    near = adversaries.with_neighbours(x, np.geomspace(1e-6, 1, len(x))[rng(2).permutation(len(x))], rng(3))
    return x.astype(f4), np.vstack([near, x[::5]]).astype(f4)

"""Drawn problems for distances, and the names of the real data sets."""

import numpy as np
from hypothesis import strategies as st

from cupymix._metrics import ANY_WIDTH
from tests.support import adversaries

DATA_SETS = (
    "sift_photos mnist_5k minilm_sentences cities_latlon diamonds diamonds_carat breast_cancer shuttle coffee_rgb "
    "autzen_lidar"
)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    features = draw(st.integers(1, 40) | st.sampled_from([63, 100, 130, 300]))
    dtype = draw(st.sampled_from(["f4", "f4", "f4", "f8", "f2", "i2"]))
    wide = dtype in ("f4", "f8")
    scale = 10.0 ** draw(st.integers(-30, 24)) if wide and draw(st.booleans()) else 1
    offset = draw(st.sampled_from([0, 1, 1e3, 1e6] if wide else [0, 1e3])) * rng.standard_normal(features)
    kind = draw(st.sampled_from(adversaries.KINDS if wide else [adversaries.gaussian, adversaries.integers]))
    seeds = kind(draw(st.sampled_from([1, 3, 30, 300])), features, rng)

    def operand():
        rows = draw(st.integers(1, 270))
        points = seeds[rng.integers(len(seeds), size=rows)]
        points = adversaries.with_neighbours(points, 10.0 ** rng.uniform(draw(st.integers(-16, 0)), 0, rows), rng)
        if wide and draw(st.booleans()):
            points[rng.integers(rows, size=3)] *= 1e5
        points = ((points + offset) * scale).astype(dtype)
        points[~points.any(axis=1), 0] = 1
        order = draw(st.sampled_from(["C", "F", "spaced", "reversed"]))
        if order in "CF":
            return points.copy(order)
        return points.repeat(2, axis=1)[:, ::2] if order == "spaced" else points[::-1].copy()[::-1]

    x = operand()
    y = draw(st.sampled_from([lambda: None, x.copy, operand]))()
    return x, y, draw(st.sampled_from([*ANY_WIDTH])), draw(st.sampled_from([None, None, 1e-6, 1e-4, 1e-3, 0.3]))

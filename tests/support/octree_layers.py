"""A cloud, and the layers for which ocnn's results are known."""

import numpy as np

from cupymix.octree import (
    OctreeConv,
    OctreeDeconv,
)


def sphere(count):
    directions = np.random.default_rng(0).standard_normal((count, 3))
    return 0.9 * directions / np.linalg.norm(directions, axis=1, keepdims=True)


GOLDEN_LAYERS = {
    "conv": (OctreeConv, [3], 1, False, 4),
    "convne": (OctreeConv, [3], 1, True, 4),
    "down": (OctreeConv, [2], 2, False, 4),
    "up": (OctreeDeconv, [2], 2, True, 3),
}
GOLDEN_RESULTS = ("output", "grad_input", "grad_weights", "grad_bias")

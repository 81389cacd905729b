"""Farthest-point sampling on the host. Callers silence floating-point warnings."""

import numpy as np

from cupymix._search.reference import Array, metric_values, reference_squares


def fill_samples(rows: Array, offsets: Array, starts: Array, indices: Array) -> None:
    """Writes each cloud's samples, as rows of the whole matrix. All the clouds take each step together."""
    indices.fill(-1)
    (filled,) = np.diff(offsets).nonzero()
    if not len(filled):
        return
    firsts, sizes = offsets[filled], np.diff(offsets)[filled]
    samples, clouds = firsts + starts[filled], np.arange(len(filled)).repeat(sizes)
    # Of each point, to the nearest sample so far. A reach is a little over that distance, and -1 for a sample.
    squares, bands, reaches = np.full(len(rows), np.inf), np.ones(len(rows), np.int8), np.full(len(rows), np.inf)
    widest = rows[:, np.ptp(rows, axis=0).argmax()].copy()
    for step in range(min(indices.shape[1], sizes.max())):
        indices[filled, step] = np.where(step < sizes, samples, -1)
        reaches[samples] = -1
        # One feature alone shows that most points are no nearer to the new sample.
        (near,) = (abs(widest - widest[samples].repeat(sizes)) <= reaches).nonzero()
        new_squares, new_bands = reference_squares(rows, rows, samples[clouds[near]], near)
        is_nearer = (new_bands < bands[near]) | ((new_bands == bands[near]) & (new_squares < squares[near]))
        near, new_squares, new_bands = near[is_nearer], new_squares[is_nearer], new_bands[is_nearer]
        squares[near], bands[near] = new_squares, new_bands
        reaches[near] = metric_values(new_squares, new_bands, "euclidean") * (1 + 1e-12) + 1e-320

        # Rounding keeps order, so the farthest point is among those with the greatest reach.
        (tied,) = (reaches == np.maximum.reduceat(reaches, firsts).clip(0).repeat(sizes)).nonzero()
        tied = tied[np.lexsort((-squares[tied], -bands[tied], clouds[tied]))]
        unfinished, leaders = np.unique(clouds[tied], return_index=True)
        samples[unfinished] = tied[leaders]

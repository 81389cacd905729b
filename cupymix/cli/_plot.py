"""A picture of clusters."""

from pathlib import Path
from typing import Any

import numpy as np

from cupymix._files import replacing
from cupymix._io.figures import plain_text
from cupymix._io.text import printable

try:
    import matplotlib
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError('--plot needs Matplotlib; in cupymix\'s folder run pip install ".[plot]"') from error

_MOST_POINTS, _LONGEST_NAME = 20_000, 60


def plot_clusters(points: Any, names: list[str], model: Any, path: Path) -> None:
    """More than two columns are shown along their two principal components, and noise in black."""
    from sklearn.decomposition import PCA

    labels, centres = model.labels_, getattr(model, "cluster_centers_", points[:0])
    clusters = len(centres) or labels.max() + 1
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_POINTS])
    points = points[rows].astype(np.float64)
    if model.metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    if points.shape[1] > 2 and len(points) > 1:
        with np.errstate(all="ignore"):
            projection = PCA(2, random_state=0).fit(points)
        points, centres = ((each - projection.mean_) @ projection.components_.T for each in (points, centres))
        names = ["first principal component", "second principal component"]
    elif points.shape[1] == 1:
        points, centres = np.column_stack([points, labels[rows]]), np.column_stack([centres, range(len(centres))])
        names = [names[0], "cluster"]

    with plain_text():
        figure = Figure((7, 5.5), layout="constrained")
        axes, colours = figure.subplots(), matplotlib.colormaps["tab10" if clusters <= 10 else "tab20"]
        size = float(np.clip(20_000 / len(rows), 2, 24))
        is_noise = labels[rows] < 0
        shades = np.where(is_noise[:, None], [0, 0, 0, 0.5], colours(labels[rows] % colours.N))
        axes.scatter(
            points[:, 0], points[:, 1], np.where(is_noise, size / 2, size), shades, linewidths=0, rasterized=True
        )
        axes.scatter(centres[:, 0], centres[:, 1], 50, "black", marker="x")
        shown = f"{len(rows)} of " * (len(rows) < len(labels))
        axes.set_title(f"{clusters} clusters; {shown}{len(labels)} rows")
        axes.set(xlabel=printable(names[0])[:_LONGEST_NAME], ylabel=printable(names[1])[:_LONGEST_NAME])
        with replacing(path) as draft:
            figure.savefig(draft, dpi=130, format=path.suffix[1:] or "png")

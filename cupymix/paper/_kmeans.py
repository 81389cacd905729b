"""k-means whose labels come from the paper's distances."""

from typing import Any, Self

import numpy as np

from cupymix import cluster
from cupymix._arrays import results
from cupymix._arrays.library import module_of
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import on_device_or_host, to_device, to_host
from cupymix._metrics import METRICS
from cupymix.paper._call import run
from cupymix.paper._method import UNTESTED, Method

_BLOCK_ENTRIES = 2**26  # of the distances that are held at a time


class _Labeller:
    """Labels rows by the index-list path, and counts the entries that it recomputes."""

    def __init__(self, method: Method) -> None:
        self._method, self.entries, self.recomputed = method, 0, 0

    def __call__(self, rows: Any, centres: Any) -> Any:
        xp, step = module_of(rows), max(1, _BLOCK_ENTRIES // len(centres))
        labels, centres = xp.empty(len(rows), np.int64), centres.astype(np.float32)
        for top in range(0, len(rows), step):
            outputs, rejected = run(self._method, rows[top : top + step].astype(np.float32, copy=False), centres, True)
            # Only an estimate that was not tested can be negative.
            squares = xp.maximum(outputs.distances, 0) if self._method.rho == UNTESTED else outputs.distances
            labels[top : top + step] = squares.argmin(axis=1)
            self.entries, self.recomputed = self.entries + squares.size, self.recomputed + rejected
        return labels


class KMeans(cluster.KMeans):
    """Lloyd's k-means on `pairwise_squared_distances`, whose labels have no guarantee; `cupymix.KMeans` has one.

    The seeding, means, stopping rule and inertia are those of `cupymix.KMeans`, and so are the other parameters. So
    with one seed, the two differ by their labels alone. For those, rows and centres are first rounded to float32.

    Args:
        precision, rho: As in `pairwise_squared_distances`.
        correction: As there; or None for the baseline, which accepts every estimate that has not overflowed.

    Attributes:
        recomputed_: The share of the fit's distances that were recomputed.
    """

    metric = "euclidean"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        precision: str = "fp16",
        correction: str | None = "fp64",
        rho: float = 5.0,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_clusters, self.precision, self.correction, self.rho = n_clusters, precision, correction, rho
        self.init, self.n_init, self.max_iter, self.tol = init, n_init, max_iter, tol
        self.verbose, self.random_state = verbose, random_state

    def _labeller(self) -> _Labeller:
        correction = "fp32" if self.correction is None else self.correction
        method = Method.checked("list", precision=self.precision, correction=correction, rho=self.rho)
        return _Labeller(method._replace(rho=UNTESTED) if self.correction is None else method)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored."""
        self._fit(X, sample_weight, labeller := self._labeller())
        self.recomputed_ = labeller.recomputed / labeller.entries
        return self

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre by the paper's distances, with ties going to the lowest label."""
        samples = self._samples(X)
        centres: Operand = to_host(self._centres(samples.array.shape[1]))
        METRICS["euclidean"].check(samples)
        with on_device_or_host(samples.device, [samples]), np.errstate(over="ignore"):
            labels = self._labeller()(samples.array, centres.array if samples.device is None else to_device(centres))
            return results.copy_as_kind(labels, samples, np.int32)

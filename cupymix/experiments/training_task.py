"""The `training` task: a forward and a backward pass in PyTorch, with cupymix's functions or with PyTorch's own."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cupymix.distances import cdist
from cupymix.experiments import peers
from cupymix.experiments.data import Points, Source
from cupymix.experiments.entry import Entry
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import one_of, whole_number

_CHECKED_ROWS = 16
_EDGE_WIDTHS, _EDGES, _CLASSES = (64, 64, 128, 256), 20, 40  # as in DGCNN's classifier, by Wang and others (2019)

_OPTIONS = {
    "loss": one_of("cdist", "cdist_in_itself", "chamfer", "dgcnn"),
    **dict.fromkeys(("clouds", "rows", "features"), whole_number(1)),
}
SOURCES = {"step": Source(None, _OPTIONS, ("loss", "rows", "features"))}


class Step(NamedTuple):
    loss: str
    x: NDArray[np.float32]  # (clouds, rows, features), as is y
    y: NDArray[np.float32]
    weights: NDArray[np.float32]  # The gradient that comes in for the pair (i, j) is weights[i + j].


def make_case(entry: Entry, seed: int) -> Step:
    rng, rows = np.random.default_rng(seed), entry.settings["rows"]
    x, y = rng.standard_normal((2, entry.settings.get("clouds", 1), rows, entry.settings["features"]), np.float32)
    return Step(entry.settings["loss"], x, y, rng.standard_normal(2 * rows, np.float32))


class GradientReference:
    """Checks the gradient of the first cloud's first rows of X, relative to the longest of those."""

    def __init__(self, step: Step, seed: int) -> None:
        self._step, self.rows = step, range(0 if step.loss == "dgcnn" else min(_CHECKED_ROWS, step.x.shape[1]))

    def _exact(self) -> NDArray[np.float64]:
        loss, x, y, weights = self._step
        x, y = x[0].astype(float), (x if loss == "cdist_in_itself" else y)[0].astype(float)
        if loss == "chamfer":
            gradient, nearest = x - y[KDTree(y).query(x)[1]], KDTree(x).query(y)[1]
            np.add.at(gradient, nearest, x[nearest] - y)
            return np.asarray(2 * gradient[self.rows] / (len(x) * len(self._step.x)))
        lengths = np.linalg.norm(differences := x[self.rows, None] - y, axis=2)
        incoming = weights[np.add.outer(self.rows, range(len(y)))] * (1 + (loss == "cdist_in_itself"))
        return np.asarray(np.einsum("ij,ijk->ik", incoming / np.where(lengths, lengths, 1), differences))

    def figures(self, bound: Bound) -> dict[str, float | None]:
        if not self.rows:
            return {}
        exact, found = self._exact(), bound.call()[0].reshape(self._step.x.shape)[0, : len(self.rows)].cpu().numpy()
        return {"worst_error": float(np.linalg.norm(found - exact, axis=1).max() / np.linalg.norm(exact, axis=1).max())}


class _Functions(NamedTuple):
    cdist: Callable[..., Any]
    chamfer: Callable[[Any, Any], Any]
    neighbours: Callable[[Any, int], Any]  # each point's k nearest, of shape (clouds, rows, k, features)


def _ours(_torch: Any) -> _Functions:
    from cupymix.torch import chamfer_distance, knn_gather, knn_points

    return _Functions(
        cdist,
        lambda x, y: chamfer_distance(x, y)[0],
        lambda x, k: knn_gather(x, knn_points(x.detach(), x.detach(), K=k).idx),
    )


def _theirs(torch: Any) -> _Functions:
    def chamfer(x: Any, y: Any) -> Any:
        distances = torch.cdist(x, y)
        return distances.min(2).values.square().mean() + distances.min(1).values.square().mean()

    def neighbours(x: Any, k: int) -> Any:
        index = torch.cdist(x.detach(), x.detach()).topk(k, largest=False).indices
        return x[torch.arange(len(x), device=x.device)[:, None, None], index]

    return _Functions(lambda x, y=None: torch.cdist(x, x if y is None else y), chamfer, neighbours)


def _dgcnn(torch: Any, x: Any, neighbours: Callable[[Any, int], Any]) -> Callable[[], Any]:
    nn = torch.nn

    def block(inputs: int, outputs: int) -> Any:
        return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2))

    edges = [block(2 * before, width) for before, width in zip((x.shape[2], *_EDGE_WIDTHS), _EDGE_WIDTHS, strict=False)]
    points, head = block(sum(_EDGE_WIDTHS), 1024), nn.Linear(1024, _CLASSES)
    optimiser = torch.optim.SGD(nn.ModuleList([*edges, points, head]).to(x.device).parameters(), 1e-3, momentum=0.9)
    labels = torch.arange(len(x), device=x.device) % _CLASSES

    def step() -> None:
        features = [x]
        for edge in edges:
            near = neighbours(features[-1], min(_EDGES, x.shape[1]))
            own = features[-1][:, :, None].expand_as(near)
            features.append(edge(torch.cat([near - own, own], 3).flatten(0, 2)).unflatten(0, near.shape[:3]).amax(2))
        pooled = points(torch.cat(features[1:], 2).flatten(0, 1)).unflatten(0, x.shape[:2]).amax(1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(pooled), labels).backward()
        optimiser.step()

    return step


def _passes(torch: Any, step: Step, on_gpu: bool, functions: _Functions) -> Callable[[], Any]:
    x, y = peers.tensors(Points(step.x, step.y), on_gpu, None)
    if step.loss == "dgcnn":
        return _dgcnn(torch, x, functions.neighbours)
    if step.loss == "chamfer":
        return lambda: torch.autograd.grad(functions.chamfer(x.requires_grad_(), y.requires_grad_()), (x, y))
    sides, rows = [side.squeeze(0).requires_grad_() for side in (x, y)][: 1 + (step.loss == "cdist")], x.shape[1]
    weights = torch.from_numpy(step.weights).to(x.device)
    incoming = weights.as_strided((len(x), rows, rows), (0, 1, 1)).squeeze(0).contiguous()
    return lambda: torch.autograd.grad(functions.cdist(*sides), sides, incoming)


def _bind(functions_of: Callable[[Any], _Functions], step: Step, on_gpu: bool) -> Bound:
    torch = peers.pytorch(on_gpu)
    call = _passes(torch, step, on_gpu, functions_of(torch))

    def peak_memory() -> dict[str, float]:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return {"torch_megabytes": (torch.cuda.max_memory_allocated() - before) / 1e6}

    return Bound(call, own_figures=peak_memory if on_gpu else dict)


METHODS = {
    "cupymix": Method(functools.partial(_bind, _ours), {}),
    "torch": Method(functools.partial(_bind, _theirs), {}),
}

"""`cupymix.falkon` and its peers, with a Gaussian kernel and no intercept. Fits are checked by held-out scores."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cupymix._pairs.loops import LOOP_NAMES
from cupymix._pairs.switches import switched
from cupymix.experiments import peers
from cupymix.experiments.entry import Skipped
from cupymix.experiments.falkon_cases import KernelCase
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.nodes import Node, one_of, or_null, whole_number

_STEPS = 20
_TORCH_ROWS = 32768


def _product(dmmv: Callable[[Any], Any], case: KernelCase, place: Callable[[Any], Any], **options: Any) -> Bound:
    return Bound(functools.partial(dmmv, place(case.y)), checked=lambda: dmmv(place(case.checked)), **options)


def _cupymix(
    case: KernelCase,
    on_gpu: bool,
    max_iter: int = _STEPS,
    tol: float | None = 0,
    max_gpu_mem: float | None = None,
    on_host: bool = False,
    mainloop: str | None = None,
    choose: bool = False,
) -> Bound:
    from cupymix import falkon  # which loads scikit-learn

    peers.check_mainloop(mainloop, on_gpu)
    place = peers.installed("cupy", "CuPy").asarray if on_gpu and not on_host else np.asarray
    kernel, x, context = falkon.GaussianKernel(case.sigma), place(case.x), functools.partial(switched, loop=mainloop)
    if case.operation == "dmmv":
        dmmv = functools.partial(kernel.dmmv, x, place(case.centres), max_gpu_mem=max_gpu_mem)
        return _product(dmmv, case, place, context=context)
    kind = falkon.Falkon if case.operation == "ridge" else falkon.LogisticFalkon
    options: dict[str, Any] = {"fit_intercept": False, "max_iter": max_iter, "tol": tol, "max_gpu_mem": max_gpu_mem}
    fit = functools.partial(
        kind(*() if choose else (kernel, case.penalty), centers=case.centres, **options).fit, x, place(case.y)
    )
    method = "predict" if case.operation == "ridge" else "decision_function"
    return Bound(fit, checked=lambda: getattr(fit(), method)(place(case.checked)), context=context)


def _gaussian(x: Any, y: Any, factor: Any) -> Any:
    squares = (x * x).sum(1, keepdim=True) - 2 * x @ y.T + (y * y).sum(1)
    return (squares.clamp_min(0) * factor).exp()


def _block_dmmv(x: Any, y: Any, factor: Any, v: Any, w: Any) -> Any:
    block = _gaussian(x, y, factor)
    return block.T @ (block @ v + w)


class _TorchFalkon:
    """The same algorithm, by the plain formula on blocks of rows."""

    def __init__(self, torch: Any, case: KernelCase, place: Callable[[Any], Any], compiled: bool) -> None:
        self._torch, self._penalty, self._x, self._centres = torch, case.penalty, place(case.x), place(case.centres)
        self._block = torch.compile(_block_dmmv, dynamic=False) if compiled else _block_dmmv
        self._factor, self._zeros = place(np.array(-0.5 / case.sigma**2)), self._x.new_zeros(len(self._x))

    def dmmv(self, v: Any, w: Any = None) -> Any:
        blocks = zip(self._x.split(_TORCH_ROWS), (self._zeros if w is None else w).split(_TORCH_ROWS), strict=True)
        return sum(self._block(rows, self._centres, self._factor, v, some) for rows, some in blocks)

    def fit(self, y: Any, steps: int) -> Any:
        linalg, size, rows = self._torch.linalg, len(self._centres), len(self._x)

        def factored(matrix: Any, shift: float) -> Any:
            matrix.diagonal().add_(shift)
            lower, failed = linalg.cholesky_ex(matrix)
            if failed:
                raise Skipped(f"PyTorch's Cholesky factorisation failed at pivot {int(failed) - 1}")
            return lower

        def solve(triangle: Any, v: Any, upper: bool) -> Any:
            return linalg.solve_triangular(triangle, v[:, None], upper=upper)[:, 0]

        t = factored(_gaussian(self._centres, self._centres, self._factor), size * (1e-5 if y.itemsize == 4 else 1e-13))
        a = factored(t.T @ t / size, self._penalty)
        direction = residual = solve(a, solve(t, self.dmmv(y.new_zeros(size), y / rows), False), False)
        beta, squares = 0 * residual, residual @ residual
        for _ in range(steps):
            v = solve(a.T, direction, True)
            image = solve(a, solve(t, self.dmmv(solve(t.T, v, True)), False) / rows + self._penalty * v, False)
            length = squares / (direction @ image)
            beta, residual, before = beta + length * direction, residual - length * image, squares
            squares = residual @ residual
            direction = residual + squares / before * direction
        return solve(t.T, solve(a.T, beta, True), True)

    def predict(self, x: Any, alpha: Any) -> Any:
        return _gaussian(x, self._centres, self._factor) @ alpha


def _tensors(case: KernelCase, on_gpu: bool) -> tuple[Any, Callable[[Any], Any]]:
    torch = peers.pytorch(on_gpu)
    return torch, lambda array: torch.tensor(array.astype(case.x.dtype), device="cuda" if on_gpu else "cpu")


def _torch(case: KernelCase, on_gpu: bool, compile: bool = False, max_iter: int = _STEPS) -> Bound:
    if case.operation == "logistic":
        raise Skipped("this peer has no logistic regression")
    torch, place = _tensors(case, on_gpu)
    peer = _TorchFalkon(torch, case, place, compile)
    if case.operation == "dmmv":
        return _product(peer.dmmv, case, place)
    fit = functools.partial(peer.fit, place(case.y), max_iter)
    return Bound(fit, checked=lambda: peer.predict(place(case.checked), fit()))


def _keops(case: KernelCase, on_gpu: bool) -> Bound:
    if case.operation != "dmmv":
        raise Skipped("this peer has only dmmv")
    (_, place), lazy = _tensors(case, on_gpu), peers.installed("pykeops.torch", "KeOps").LazyTensor
    squares = ((lazy(place(case.x)[:, None]) - lazy(place(case.centres)[None])) ** 2).sum(-1)
    matrix = (squares * lazy(place(np.array([-0.5 / case.sigma**2])))).exp()
    return _product(lambda v: matrix.t() @ (matrix @ v[:, None]), case, place)


def _sklearn(case: KernelCase, on_gpu: bool) -> Bound:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression, Ridge

    if case.operation == "dmmv":
        raise Skipped("this peer has no dmmv")
    features, alpha = Nystroem(gamma=0.5 / case.sigma**2, n_components=len(case.centres)), case.penalty * len(case.x)
    if case.operation == "ridge":
        model, method = Ridge(alpha, fit_intercept=False), "predict"
    else:
        options = {"fit_intercept": False, "solver": "newton-cholesky", "tol": np.finfo(case.x.dtype).eps ** 0.6}
        model, method = LogisticRegression(C=1 / alpha if alpha else np.inf, **options), "decision_function"

    def fit() -> Any:
        return model.fit(features.fit(case.centres).transform(case.x), case.y)

    return Bound(fit, on_host=True, checked=lambda: getattr(fit(), method)(features.transform(case.checked)))


METHODS = {
    "cupymix": Method(
        _cupymix,
        {
            "max_iter": whole_number(1),
            "tol": or_null(Node.number),
            "max_gpu_mem": or_null(Node.number),
            "on_host": Node.boolean,
            "choose": Node.boolean,
            "mainloop": or_null(one_of(*LOOP_NAMES)),
        },
    ),
    "torch": Method(_torch, {"compile": Node.boolean, "max_iter": whole_number(1)}),
    "keops": Method(_keops, {}),
    "sklearn.Nystroem": Method(_sklearn, {}),
}

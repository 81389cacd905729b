"""`cdist`, `pdist` and their gradient as PyTorch operators."""

from typing import Any

import torch

from cupymix._cuda.placeholders import Placeholder
from cupymix._metrics import checked_metric
from cupymix._operators.addresses import array_of
from cupymix._operators.arguments import distance_dtype, on_one_device, stack_of, written_to
from cupymix._operators.mapping import as_stack
from cupymix._operators.operator import Operator
from cupymix._operators.replays import Replay
from cupymix.distances._call import CHECK_WAITS, Call
from cupymix.distances._cuda import pipeline_for
from cupymix.distances._gradient import gradient_dtype, gradient_of_x, packed_gradient
from cupymix.distances._requests import checked_tolerance, request_for, request_for_arrays, result_type

_OPTIONS = "str metric, float? rtol, ScalarType dtype, bool check_finite"


@Operator("cdist", f"(Tensor x, Tensor? y, {_OPTIONS}) -> Tensor").computed_by
def _cdist(x: Any, y: Any, metric: str, rtol: float | None, dtype: Any, check_finite: bool) -> Any:
    return Call(*request_for(x, y, metric, rtol, dtype), None, check_finite, False).run()[0]


@Operator("pdist", f"(Tensor x, {_OPTIONS}) -> Tensor").computed_by
def _pdist(x: Any, metric: str, rtol: float | None, dtype: Any, check_finite: bool) -> Any:
    return Call(*request_for(x, None, metric, rtol, dtype, condensed=True), None, check_finite, False).run()[0]


_gradient = Operator(
    "distance_gradient", "(Tensor grad, Tensor distances, Tensor x, Tensor y, str metric, str layout) -> Tensor"
).computed_by(gradient_of_x)


def _packed_cdist(x: Any, y: Any, metric: str, rtol: float | None, dtype: Any, check_finite: bool) -> Replay:
    inputs = [array_of(side, 2) for side in (x, y) if side is not None]
    layout = "SYMMETRIC" if y is None else "FULL"
    problem, shape, result = request_for_arrays(inputs[0], inputs[-1], metric, rtol, dtype, layout)
    out = Placeholder(0, result, shape, (shape[1] * result.itemsize, result.itemsize))
    pipeline, _ = pipeline_for(problem, [out, *inputs], x.get_device())
    return Replay(pipeline.call, shape, dtype, CHECK_WAITS if check_finite else None)


def _options(x: Any, y: Any, metric: str, rtol: Any, dtype: Any, check_finite: bool) -> tuple[Any, ...]:
    if dtype is None:
        dtype = distance_dtype(x, y)
    elif dtype not in (torch.float32, torch.float64):
        dtype = getattr(torch, result_type(dtype))
    return checked_metric(metric), None if rtol is None else checked_tolerance(rtol), dtype, bool(check_finite)


def cdist(X: Any, Y: Any, metric: str, rtol: Any, dtype: Any, out: Any, check_finite: bool) -> Any:
    x, y = on_one_device(X=X, Y=Y)
    return written_to(out, _cdist(x, y, *_options(x, y, metric, rtol, dtype, check_finite)))


def pdist(x: Any, metric: str, rtol: Any, dtype: Any, out: Any, check_finite: bool) -> Any:
    return written_to(out, _pdist(x, *_options(x, None, metric, rtol, dtype, check_finite)))


def _empty_matrix(x: Any, y: Any, _metric: str, _rtol: Any, dtype: Any, _check_finite: bool) -> Any:
    return x.new_empty((*stack_of(x, y), x.shape[-2], (x if y is None else y).shape[-2]), dtype=dtype)


def _empty_pairs(x: Any, _metric: str, _rtol: Any, dtype: Any, _check_finite: bool) -> Any:
    return x.new_empty((x.shape[0] * (x.shape[0] - 1) // 2,), dtype=dtype)


def _empty_gradient(grad: Any, _distances: Any, x: Any, y: Any, *_: str) -> Any:
    return x.new_empty((*grad.shape[:-2], *x.shape[-2:]), dtype=gradient_dtype(grad, x, y))


def _save_cdist(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(output, *inputs[:2])
    ctx.metric = inputs[2]


def _save_pdist(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(output, inputs[0])
    ctx.metric = inputs[1]


def _cdist_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    """Autograd sums each gradient over the axes that its input was broadcast along, and gives it that dtype."""
    (distances, x, y), (wants_x, wants_y, *_) = ctx.saved_tensors, ctx.needs_input_grad
    if y is None:
        return _gradient(grad, distances, x, x, ctx.metric, "SYMMETRIC"), *[None] * 5
    of_x = _gradient(grad, distances, x, y, ctx.metric, "FULL") if wants_x else None
    of_y = _gradient(grad.mT, distances.mT, y, x, ctx.metric, "FULL") if wants_y else None
    return of_x, of_y, *[None] * 4


def _pdist_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    distances, x = ctx.saved_tensors
    return _gradient(grad, distances, x, x, ctx.metric, "CONDENSED"), *[None] * 4


_cdist.set_fake(_empty_matrix)
_cdist.set_gradient(_save_cdist, _cdist_backward)
_cdist.set_vmap(as_stack)
_cdist.set_replay(_packed_cdist)
_pdist.set_fake(_empty_pairs)
_pdist.set_gradient(_save_pdist, _pdist_backward)
_gradient.set_fake(_empty_gradient)
_gradient.set_vmap(as_stack)
_gradient.set_replay(packed_gradient)

"""The convolution as an autograd function."""

from typing import Any

import torch

from cupymix.torch._products import Options, convolve, weight_gradient


class Convolve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, data: Any, weights: Any, bias: Any, options: Options) -> Any:
        context.save_for_backward(data, weights)
        context.options = options
        return convolve(data, weights, bias, options)

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, ...]:
        """Autograd gives `grad` the result's shape and dtype, and each gradient the dtype of its input."""
        if torch.is_grad_enabled():
            raise RuntimeError("cupymix's octree layers have no second derivatives; leave create_graph=False")
        (data, weights), options, wanted = context.saved_tensors, context.options, context.needs_input_grad
        table, adjoint_rows, allow_tf32 = options
        opposite = Options(table, data.shape[0] if adjoint_rows is None else None, allow_tf32)
        return (
            convolve(grad, weights, None, opposite) if wanted[0] else None,
            weight_gradient(grad, data, weights, options) if wanted[1] else None,
            grad.sum(0, dtype=torch.promote_types(grad.dtype, torch.float32)) if wanted[2] else None,
            None,
        )
